"""Listens for DNS on UDP and TCP, and answers repeated queries from their bytes alone."""

import asyncio
import socket
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from typing import Any

import structlog
from dns import flags, rcode, rdatatype

from discoverd.catalog.service import Cause, Update
from discoverd.catalog.view import View
from discoverd.outputs import listeners
from discoverd.outputs.context import Context
from discoverd.outputs.descriptors import close_oldest
from discoverd.outputs.dns.askers import Askers, Note
from discoverd.outputs.dns.cache import ReplyCache
from discoverd.outputs.dns.query import HEADER, Unreadable, read
from discoverd.outputs.dns.udp import Receive, Send, receiver_and_sender
from discoverd.outputs.dns.wire import Answer, Replies, bare_reply
from discoverd.outputs.dns.zone import Zone
from discoverd.util.tcp import listen
from discoverd.v1.replies import DnsStatus

CACHE_LIFE = 600.0
MAX_QUERY = 1232  # real queries stay under 400 bytes
MAX_BUSY = 2000  # datagrams being worked on; past this they are dropped
MAX_CONNECTIONS = 2000  # past this, those that have been idle longest are closed
BURST = 64  # datagrams read before other work gets a turn
TCP_IDLE = 30.0

log = structlog.get_logger()


class _Server:
    def __init__(self, context: Context) -> None:
        self._supervisor, self._descriptors = context.supervisor, context.descriptors
        self._busy = 0
        self._connections: dict[asyncio.WriteTransport, None] = {}  # the longest idle first
        self._roster = context.catalog.roster
        self._zone = Zone(context)
        self.askers = Askers(context.consumers.pollers)
        self._cache = ReplyCache(self.askers)
        self._left_out: dict[View, int] = {}
        context.reports["dns"] = self._status
        context.catalog.listen(self._updated)
        context.router.listen(self._cache.drop)
        context.descriptors.watch("dns", lambda: list(self._connections))

    def _status(self) -> DnsStatus:
        return DnsStatus({view.service.name: count for view, count in self._left_out.items()})

    def on_datagrams(self, receive: Receive, send: Send) -> None:
        cached = self._cache.reply
        with suppress(OSError):  # most often: no more to read
            for _ in range(BURST):
                packet, peer = receive(MAX_QUERY)
                if reply := cached(packet, peer, False):
                    send(reply, peer)
                elif self._busy < MAX_BUSY:
                    self._busy += 1
                    self._supervisor.spawn(self._on_datagram(send, packet, peer))
                    return  # the next ones may ask the same, and will then find it cached

    async def _on_datagram(self, send: Send, packet: bytes, peer: Any) -> None:
        if reply := await self._reply(packet, peer, tcp=False):
            with suppress(OSError):
                send(reply, peer)
        self._busy -= 1

    def on_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections[writer.transport] = None
        self._descriptors.accepted(writer.transport)
        if len(self._connections) > MAX_CONNECTIONS:
            closed = close_oldest(list(self._connections))
            log.warning("too many DNS connections; closing idle ones", closed=closed)
            self._connections = {each: None for each in self._connections if not each.is_closing()}
        self._supervisor.spawn(self._converse(reader, writer))

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        peer = writer.get_extra_info("peername") or ("",)
        with suppress(OSError, asyncio.IncompleteReadError), closing(writer):
            while True:
                async with asyncio.timeout(TCP_IDLE):
                    size = int.from_bytes(await reader.readexactly(2))
                    packet = await reader.readexactly(size) if size <= MAX_QUERY else b""
                    reply = await self._reply(packet, peer, tcp=True)
                    if not reply or writer.is_closing():
                        break
                    self._connections[writer.transport] = self._connections.pop(writer.transport)
                    writer.write(len(reply).to_bytes(2) + reply)
                    await writer.drain()
                await asyncio.sleep(0)  # a pipelining client never makes the reads wait
        self._connections.pop(writer.transport, None)
        if writer.transport.get_write_buffer_size():  # a close waits until the client has read it
            asyncio.get_running_loop().call_later(1, writer.transport.abort)

    async def _reply(self, packet: bytes, peer: Any, tcp: bool) -> bytes | None:
        # Answering an answer could start a loop between two servers.
        if len(packet) < HEADER or int.from_bytes(packet[2:4]) & flags.QR.value:
            return None
        try:
            return self._cache.reply(packet, peer, tcp) or await self._answer(packet, peer, tcp)
        except Unreadable as error:
            return bare_reply(packet, error.code)
        except Exception:  # anyone can send a packet, so none may end the daemon
            log.exception("DNS query failed")
            return bare_reply(packet, rcode.SERVFAIL)

    async def _answer(self, packet: bytes, peer: Any, tcp: bool) -> bytes:
        query, spelling, key = read(packet)
        if query.edns > 0:
            answer, view = Answer(rcode.BADVERS), None
        else:
            answer, view = await self._zone.answer(query.name, query.kind, query.klass)
        replies = Replies(query, answer, tcp)
        if view and tcp and replies.left_out:
            self._left_out[view] = replies.left_out
        self._cache.make_room(len(self._roster.services))
        kind = rdatatype.RdataType.to_text(query.kind)
        note: Note = _no_note
        if view and answer.code == rcode.SERVFAIL:
            self.askers.unanswered(view, kind, peer)
        elif view:
            note = self.askers.of(view, kind)
        note(peer)
        if not (reply := next(turns := iter(replies), None)):
            return await self._answer(packet, peer, tcp)  # it has ceased to hold just now
        if key and answer.code != rcode.SERVFAIL:
            self._cache.put(key, tcp, view, (turns, note), replies.bytes)
        return b"".join((packet[:2], reply[0], spelling, reply[1]))

    async def run(self) -> None:
        """Only a query that misses the cache shows that someone still names its service."""
        while True:
            await asyncio.sleep(CACHE_LIFE)
            self._cache.clear()

    def _updated(self, update: Update) -> None:
        if update.cause in (Cause.ADDED, Cause.REMOVED):
            self._zone.came_or_went(update.service.name)
            self._cache.drop(None)
            parent = self._roster.folded.get(update.service.name.lower().partition(".")[2])
            if parent:  # the name may have been taken for one of its SRV targets
                self._cache.drop(parent.whole)
        if update.service.whole in update.views:
            self._cache.drop(update.service.whole)
            self._left_out.pop(update.service.whole, None)


def _no_note(_peer: object) -> None:
    """An answer that tells of no set concerns no receipt."""


@asynccontextmanager
async def serve(context: Context, where: str) -> AsyncGenerator[None]:
    server, loop = _Server(context), asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        with listeners.binding("DNS", where):
            tcp = stack.enter_context(listen(where))
            udp = stack.enter_context(socket.socket(tcp.family, socket.SOCK_DGRAM))
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
            udp.bind(tcp.getsockname())
        udp.setblocking(False)
        context.supervisor.spawn(server.run())
        context.supervisor.spawn(server.askers.run())
        stack.callback(
            (await asyncio.start_server(server.on_connection, sock=tcp, backlog=1024)).close
        )
        loop.add_reader(udp, server.on_datagrams, *receiver_and_sender(udp))
        stack.callback(loop.remove_reader, udp)
        yield
