"""An HTTP connection that answers a client which has stopped sending, and knows if it is idle."""

import asyncio
import socket
import weakref
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple, cast

from aiohttp import web

from discoverd.delivery.pollers import Poll, Pollers
from discoverd.delivery.subscription import Subscription
from discoverd.outputs.descriptors import Descriptors
from discoverd.outputs.http.prebuilt import Prebuilt

_numbers = count()


class _Sent(web.StreamResponse):
    keep_alive = True


_SENT = _Sent()


class Connection(web.RequestHandler):
    __slots__ = ("_descriptors", "_pollers", "_waiting", "hung_up", "number", "peer", "poll")

    def __init__(self, server: web.Server, descriptors: Descriptors, pollers: Pollers) -> None:
        unlogged: Any = None
        super().__init__(server, loop=asyncio.get_running_loop(), access_log=unlogged)
        self.hung_up = False  # the client has shut its sending half, or has gone
        self.peer: str | None = None  # its IP address
        self._waiting: Callable[[], Subscription | None] = lambda: None
        self.number = next(_numbers)
        self.poll: Poll | None = None  # its last
        self._descriptors, self._pollers = descriptors, pollers

    @property
    def idle_since(self) -> float | None:
        """For comparing connections. None while a request is being answered."""
        return self._next_keepalive_close_time if self._waiter and not self._messages else None

    def end_on_hang_up(self, subscription: Subscription) -> None:
        """A client that has hung up looks like one that has gone, so nothing may wait for it."""
        self._waiting = weakref.ref(subscription)
        if self.hung_up:
            subscription.end()

    def cut_off(self) -> None:
        """In the middle of an answer."""
        if self.poll:
            self._pollers.retract(self.poll)
        if self.transport:
            self.transport.abort()

    def close_after_last(self) -> None:
        if not self._messages:
            self.close()

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        """aiohttp keeps the result until the next request, which must not keep a set alive."""
        if type(resp) is not Prebuilt:
            sent, reset = await super().finish_response(request, resp, start_time)
            return _SENT if sent.keep_alive else sent, reset
        if (transport := self.transport) is None or transport.is_closing():
            return _SENT, True
        resp.send(transport)
        if transport.get_write_buffer_size():
            await request.writer.drain()
        return _SENT, False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.peer = self.peername[0] if isinstance(self.peername, tuple) else None
        self._descriptors.accepted(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        if self.poll and (exc or self._was_reset()):
            self._pollers.retract(self.poll)
        super().connection_lost(exc)

    def _was_reset(self) -> bool:
        """That is how the system refuses an answer to a client that has given up."""
        sock = self.transport and self.transport.get_extra_info("socket")
        with suppress(OSError):
            return bool(sock and sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))
        return False

    def eof_received(self) -> Any:
        """Return whether to stay open, which TLS cannot."""
        if self.idle_since is not None or self.ssl_context:
            return False
        self.hung_up = True
        self.close_after_last()
        if subscription := self._waiting():
            subscription.end()
        return True


class Answering(NamedTuple):
    """A request, as a `Receiver`."""

    request: web.BaseRequest

    @property
    def progress(self) -> object:
        transport = self.request.transport
        return self.request.writer.output_size, transport and transport.get_write_buffer_size()

    def cut_off(self) -> None:
        connection_of(self.request).cut_off()


class Server(web.Server):
    def __init__(self, handle: Any, descriptors: Descriptors, pollers: Pollers) -> None:
        super().__init__(handle, handler_cancellation=True)
        self._descriptors, self._pollers = descriptors, pollers
        descriptors.watch("http", self._idle)

    def __call__(self) -> Connection:
        return Connection(self, self._descriptors, self._pollers)

    def _idle(self) -> list[asyncio.Transport]:
        connections = cast(list[Connection], self.connections)
        idle = [(at, c.transport) for c in connections if (at := c.idle_since) and c.transport]
        return [transport for _, transport in sorted(idle, key=lambda pair: pair[0])]


connection_of: Callable[[web.BaseRequest], Connection] = attrgetter("_protocol")
