"""Listens for HTTP, on aiohttp's low-level server, which skips its router and middleware."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import structlog
from aiohttp import web
from aiohttp.hdrs import HOST

from discoverd.errors import Error
from discoverd.outputs import listeners
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http.connection import Server, connection_of
from discoverd.outputs.http.guard import Guard
from discoverd.outputs.http.handlers import Handlers
from discoverd.outputs.http.long_reports import LongReports
from discoverd.outputs.http.responses import Handler
from discoverd.outputs.http.routes import route
from discoverd.util import address

BACKLOG = 4096  # thousands of long-pollers reconnect together after a restart

log = structlog.get_logger()


class _Dispatcher:
    def __init__(self, context: Context, guard: Guard) -> None:
        self._context, self._guard = context, guard
        self._handlers = Handlers()
        self._reports = LongReports()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        guard = self._guard
        if (connection := connection_of(request)).hung_up:
            connection.close_after_last()
        if request.headers.get(HOST) not in guard.cleared:
            refusal = guard.check(request)
            if refusal is not None:
                return refusal
        try:
            if request.method not in ("GET", "HEAD"):
                return responses.refusal(405, "the API is read-only", {"Allow": "GET, HEAD"})
            handler = self._handlers.get(request.raw_path) or self._route(request)
            return await handler(request)
        except Error as error:
            return responses.failure(error)
        except Exception:
            log.exception("request failed", path=request.path)
            return responses.refusal(500, "internal error; see the daemon's log")

    def _route(self, request: web.BaseRequest) -> Handler:
        handler = route(self._context, request.rel_url, self._reports)
        self._handlers.remember(request.raw_path, handler, self._context.catalog.clock.now())
        return handler


@asynccontextmanager
async def serve(context: Context) -> AsyncGenerator[None]:
    config = context.config.listen
    dispatcher, tls = _Dispatcher(context, Guard(config)), listeners.tls_context(config)
    server = Server(dispatcher.handle, context.descriptors, context.consumers.pollers)
    runner = web.ServerRunner(server, shutdown_timeout=0.2)
    await runner.setup()
    path = config.http.removeprefix("unix:") if config.http.startswith("unix:") else None
    async with AsyncExitStack() as stack:
        stack.push_async_callback(runner.cleanup)
        with listeners.binding("HTTP", config.http):
            if path:
                await web.UnixSite(runner, path, ssl_context=tls, backlog=BACKLOG).start()
                stack.callback(Path(path).unlink, missing_ok=True)
            else:
                host, port = address.split(config.http)
                await web.TCPSite(runner, host, port, ssl_context=tls, backlog=BACKLOG).start()
        yield
