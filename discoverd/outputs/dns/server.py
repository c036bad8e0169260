"""Listens for DNS on UDP and TCP, and answers repeated queries from their bytes alone."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from itertools import cycle
from typing import Any

import dns.exception
import dns.message
from dns import flags, opcode, rcode

from discoverd.catalog.service import Service
from discoverd.hub.context import Context
from discoverd.outputs import listeners
from discoverd.outputs.dns.wire import Answer, Replies, bare_reply
from discoverd.outputs.dns.zone import Zone
from discoverd.util import tasks

CACHE_BYTES = 8 << 20
MAX_QUERY = 1232  # real queries stay under 400 bytes
MAX_BUSY = 2000  # queries being worked on, and TCP connections; past this they are dropped
BURST = 64  # datagrams read before other work gets a turn
TCP_IDLE = 30.0


class _Server:
    def __init__(self, context: Context) -> None:
        self.busy: set[asyncio.Future[Any]] = set()
        self._zone = Zone(context)
        # By transport, then by the query without its id.
        self._cached: tuple[dict[bytes, Iterator[bytes]], ...] = ({}, {})
        self._keys: dict[Service, list[tuple[bool, bytes]]] = {}
        self._cached_bytes = 0
        context.hub.listeners.append(self._invalidate)

    def on_datagrams(self, udp: socket.socket) -> None:
        cached, receive, send = self._cached[False].get, udp.recvfrom, udp.sendto
        with suppress(OSError):  # most often: no more to read
            for _ in range(BURST):
                packet, peer = receive(MAX_QUERY)
                if replies := cached(packet[2:]):
                    send(packet[:2] + next(replies), peer)
                elif len(self.busy) < MAX_BUSY:
                    self._track(asyncio.create_task(self._on_datagram(udp, packet, peer)))

    async def _on_datagram(self, udp: socket.socket, packet: bytes, peer: Any) -> None:
        if reply := await self._reply(packet, tcp=False):
            with suppress(OSError):
                udp.sendto(reply, peer)

    def on_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self.busy) < MAX_BUSY:
            self._track(asyncio.create_task(self._converse(reader, writer)))
        else:
            writer.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError), closing(writer):
            while True:
                async with asyncio.timeout(TCP_IDLE):
                    size = int.from_bytes(await reader.readexactly(2))
                    packet = await reader.readexactly(size) if size <= MAX_QUERY else b""
                    if not (reply := await self._reply(packet, tcp=True)):
                        return
                    writer.write(len(reply).to_bytes(2) + reply)
                    await writer.drain()
                await asyncio.sleep(0)  # a pipelining client never makes the reads wait

    def _track(self, task: asyncio.Future[Any]) -> None:
        self.busy.add(task)
        task.add_done_callback(self.busy.discard)

    async def _reply(self, packet: bytes, tcp: bool) -> bytes | None:
        if known := self._cached[tcp].get(packet[2:]):
            return packet[:2] + next(known)
        # Answering an answer could start a loop between two servers.
        if len(packet) < 12 or int.from_bytes(packet[2:4]) & flags.QR:
            return None
        try:
            query = dns.message.from_wire(packet)
        except (dns.exception.DNSException, ValueError):
            return bare_reply(packet, rcode.FORMERR)
        if query.opcode() != opcode.QUERY:
            return bare_reply(packet, rcode.NOTIMP)
        if len(query.question) != 1:
            return bare_reply(packet, rcode.FORMERR)
        if query.edns > 0:
            answer, service = Answer(rcode.BADVERS), None
        else:
            asked = query.question[0]
            answer, service = await self._zone.answer(asked.name, asked.rdtype, asked.rdclass)
        replies = Replies(query, answer, tcp)
        endless = cycle(replies)
        if service is not None:
            self._cached_bytes += replies.bytes + 1000
            if self._cached_bytes > CACHE_BYTES:
                self._cached_bytes = 0
                for each in list(self._keys):
                    self._invalidate(each)
            self._cached[tcp][packet[2:]] = endless
            self._keys.setdefault(service, []).append((tcp, packet[2:]))
        return packet[:2] + next(endless)

    def _invalidate(self, service: Service) -> None:
        for tcp, key in self._keys.pop(service, ()):
            self._cached[tcp].pop(key, None)


@asynccontextmanager
async def serve(context: Context, where: str) -> AsyncIterator[None]:
    server, loop = _Server(context), asyncio.get_running_loop()
    async with AsyncExitStack() as stack:
        with listeners.binding("DNS", where):
            tcp = stack.enter_context(listeners.tcp_socket(where))
            udp = stack.enter_context(socket.socket(tcp.family, socket.SOCK_DGRAM))
            udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
            udp.bind(tcp.getsockname())
        udp.setblocking(False)
        stack.push_async_callback(tasks.cancel, server.busy)
        stack.callback((await asyncio.start_server(server.on_connection, sock=tcp)).close)
        loop.add_reader(udp, server.on_datagrams, udp)
        stack.callback(loop.remove_reader, udp)
        yield
