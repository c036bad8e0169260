"""Listens for DNS on UDP and TCP, and answers repeated queries from their bytes alone."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from itertools import cycle
from typing import Any

import dns.exception
import dns.message
import structlog
from dns import flags, opcode, rcode, rdatatype

from discoverd.catalog.service import Update
from discoverd.catalog.view import View
from discoverd.outputs import listeners
from discoverd.outputs.context import Context
from discoverd.outputs.descriptors import close_oldest
from discoverd.outputs.dns.askers import Askers, Note
from discoverd.outputs.dns.udp import Receive, Send, receiver_and_sender
from discoverd.outputs.dns.wire import Answer, Replies, bare_reply
from discoverd.outputs.dns.zone import Zone
from discoverd.util.tcp import listen
from discoverd.v1.replies import DnsStatus

CACHE_BYTES = 8 << 20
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
        self._zone = Zone(context)
        self.askers = Askers(context.consumers.pollers)
        # By transport, then by the query without its id.
        self._cached: tuple[dict[bytes, tuple[Iterator[bytes], Note]], ...] = ({}, {})
        self._keys: dict[View, list[tuple[bool, bytes]]] = {}
        self._cached_bytes = 0
        self._left_out: dict[View, int] = {}
        context.reports["dns"] = self._status
        context.catalog.listen(self._updated)
        context.router.listen(self._invalidate)
        context.descriptors.watch("dns", lambda: list(self._connections))

    def _status(self) -> DnsStatus:
        return DnsStatus({view.service.name: count for view, count in self._left_out.items()})

    def on_datagrams(self, receive: Receive, send: Send) -> None:
        cached = self._cached[False].get
        with suppress(OSError):  # most often: no more to read
            for _ in range(BURST):
                packet, peer = receive(MAX_QUERY)
                if known := cached(packet[2:]):
                    replies, note = known
                    note(peer)
                    send(packet[:2] + next(replies), peer)
                elif self._busy < MAX_BUSY:
                    self._busy += 1
                    self._supervisor.spawn(self._on_datagram(send, packet, peer))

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

    async def _reply(self, packet: bytes, peer: Any, tcp: bool) -> bytes | None:
        if known := self._cached[tcp].get(packet[2:]):
            replies, note = known
            note(peer)
            return packet[:2] + next(replies)
        # Answering an answer could start a loop between two servers.
        if len(packet) < 12 or int.from_bytes(packet[2:4]) & flags.QR:
            return None
        try:
            return await self._answer(packet, peer, tcp)
        except Exception:  # anyone can send a packet, so none may end the daemon
            log.exception("DNS query failed")
            return bare_reply(packet, rcode.SERVFAIL)

    async def _answer(self, packet: bytes, peer: Any, tcp: bool) -> bytes:
        try:
            query = dns.message.from_wire(packet)
        except (dns.exception.DNSException, ValueError):
            return bare_reply(packet, rcode.FORMERR)
        if query.opcode() != opcode.QUERY:
            return bare_reply(packet, rcode.NOTIMP)
        if len(query.question) != 1:
            return bare_reply(packet, rcode.FORMERR)
        if query.edns > 0:
            answer, view = Answer(rcode.BADVERS), None
        else:
            asked = query.question[0]
            answer, view = await self._zone.answer(asked.name, asked.rdtype, asked.rdclass)
        replies = Replies(query, answer, tcp)
        endless = cycle(replies)
        if view is not None and tcp and replies.left_out:
            self._left_out[view] = replies.left_out
        if view is not None:
            self._cached_bytes += replies.bytes + 1000
            if self._cached_bytes > CACHE_BYTES:
                self._clear()
            (note := self.askers.of(view, rdatatype.to_text(query.question[0].rdtype)))(peer)
            self._cached[tcp][packet[2:]] = endless, note
            self._keys.setdefault(view, []).append((tcp, packet[2:]))
        return packet[:2] + next(endless)

    async def run(self) -> None:
        """Only a query that misses the cache shows that someone still names its service."""
        while True:
            await asyncio.sleep(CACHE_LIFE)
            self._clear()

    def _clear(self) -> None:
        self._cached_bytes = 0
        for each in list(self._keys):
            self._invalidate(each)

    def _updated(self, update: Update) -> None:
        if update.service.whole in update.views:
            self._invalidate(update.service.whole)
            self._left_out.pop(update.service.whole, None)

    def _invalidate(self, view: View) -> None:
        self.askers.end(view)
        for tcp, key in self._keys.pop(view, ()):
            self._cached[tcp].pop(key, None)


@asynccontextmanager
async def serve(context: Context, where: str) -> AsyncIterator[None]:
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
