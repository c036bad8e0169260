"""One service's set: as JSON or plain addresses, polled, long-polled or streamed."""

import asyncio
from contextlib import suppress

import msgspec
from aiohttp import web

from discoverd.catalog.view import View
from discoverd.delivery.consumers import describe
from discoverd.delivery.subscription import Kind
from discoverd.errors import Error
from discoverd.model import Instance
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http.connection import connection_of
from discoverd.outputs.http.prebuilt import Prebuilt
from discoverd.outputs.http.query import DEFAULT_WAIT, Query
from discoverd.routing.router import Router
from discoverd.routing.routes import Endpoint

KEEPALIVE = 15.0  # between comments on a quiet event stream, so proxies leave it open

LONG_POLL, SSE = Kind("poller"), Kind("sse", strict=True)


class SetRoute:
    """Answers one URL. The server keeps it, so a repeated poll parses nothing."""

    def __init__(self, context: Context, name: str, query: Query) -> None:
        self._context, self._name, self._query = context, name, query
        self._waits = query.after is not None or query.wait is not None
        self._view = context.catalog.view(name, waiting=self._waits)
        self._now, self._polled = context.catalog.clock.now, context.consumers.polled

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        query, view, answered = self._query, self._view, False
        connection, headers = connection_of(request), request.headers
        try:
            if view.closed or view.filter != query.filter:
                view = self._view = self._context.catalog.view(
                    self._name, query.filter, self._waits
                )
            if self._waits:
                await self._wait(request, view)
                self._context.catalog.service(self._name)  # it may still have had no key
            stale = view.require(now := self._now(), query.max_stale)
            # The answer to a long poll that its client has ended may never be read.
            answered = not (self._waits and connection.hung_up)
        finally:
            if is_get := request.method == "GET":
                self._polled(connection.peer, headers.get("User-Agent", ""), view, answered)
        fresh = self._fresh(view)
        if stale:
            # It has a tag of its own, so a conditional poller sees the recovery too.
            fields = fresh.fields | {"ETag": f'W/"{view.digest}-stale"'}
            fields |= responses.staleness(view.service.freshness.age(now))
            return web.Response(body=self._stale(view, now), headers=fields)
        if (tags := headers.get("If-None-Match")) and (f'"{view.digest}"' in tags or tags == "*"):
            return web.Response(status=304, headers=fresh.fields)
        if is_get and fresh.suits(request):
            return fresh
        return web.Response(body=fresh.content, headers=fresh.fields)

    def _fresh(self, view: View) -> Prebuilt:
        raise NotImplementedError

    def _stale(self, view: View, now: float) -> bytes:
        return self._fresh(view).content

    async def _wait(self, request: web.BaseRequest, view: View) -> None:
        """Wait while the set is unknown, or is the one that the caller has."""
        query, current = self._query, view.identity(self._now())
        # The cursor may be a whole ETag. A stale one tells of a flip between two polls.
        digest, _, was_stale = (query.after or "").removeprefix("W/").strip('"').partition("-")
        had = digest, bool(was_stale) or current[1]
        if view.digest and current != had:
            return
        subscription = self._context.consumers.subscribe(LONG_POLL, _caller(request))
        loop = asyncio.get_running_loop()
        try:
            subscription.resume(view, had)
            connection_of(request).end_on_hang_up(subscription)
            await subscription.next(DEFAULT_WAIT if query.wait is None else query.wait)
        finally:
            loop.call_soon(subscription.close)  # all who were woken with it are answered first


class JsonRoute(SetRoute):
    def _fresh(self, view: View) -> Prebuilt:
        return view.cache.get(_json_reply, view)

    def _stale(self, view: View, now: float) -> bytes:
        return _json(view, now)


class AddressesRoute(SetRoute):
    def _fresh(self, view: View) -> Prebuilt:
        build = _weights_reply if self._query.weights else _addresses_reply
        return view.cache.get(build, view, self._context.router)


async def events(
    context: Context, name: str, query: Query, request: web.BaseRequest
) -> web.StreamResponse:
    view = context.catalog.view(name, query.filter, waiting=True)
    response = web.StreamResponse(
        headers={
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-cache",
            "X-Accel-Buffering": "no",
        }
    )
    with (
        context.consumers.subscribe(SSE, _caller(request)) as subscription,
        suppress(ConnectionError, Error),  # past its headers, a stream can only end
    ):
        subscription.follow([view])
        connection_of(request).end_on_hang_up(subscription)
        await response.prepare(request)
        while request.method == "GET" and (delivery := await subscription.next(KEEPALIVE)):
            await response.write(
                _event(view, delivery.at) if delivery.views else b": keep-alive\n\n"
            )
            subscription.acknowledge(delivery)
    return response


def _caller(request: web.BaseRequest) -> str:
    return describe(connection_of(request).peer, request.headers.get("User-Agent", ""))


def _event(view: View, now: float) -> bytes:
    digest, stale = view.identity(now)
    data = _json(view, now) if stale else view.cache.get(_json_reply, view).content
    return b"id: %s\ndata: %s\n" % (digest.encode(), data)


def _json(view: View, now: float | None) -> bytes:
    """An `AddressSet`, joined from its pages."""
    pages = view.members.render(_json_page) or [b""]
    pages[0] = msgspec.json.encode(view.header(now))[:-1] + b',"instances":[' + pages[0]
    pages[-1] += b"]}\n"
    return b",".join(pages)


def _json_page(instances: list[Instance]) -> bytes:
    return msgspec.json.encode(instances)[1:-1]


def _json_reply(view: View) -> Prebuilt:
    return _reply(view, _json(view, None), responses.JSON)


def _addresses_reply(view: View, router: Router) -> Prebuilt:
    if (routes := router.published(view)).shares.lists_all:
        return _reply(view, b"".join(routes.render(_address_lines)), responses.TEXT)
    return _reply(view, "".join([f"{each}\n" for each in routes.plain()]).encode(), responses.TEXT)


def _weights_reply(view: View, router: Router) -> Prebuilt:
    routes = router.published(view)
    pages = routes.render_weighted(_weight_lines, routes.shares.weights)
    return _reply(view, b"".join(pages), responses.TEXT)


def _weight_lines(endpoints: list[tuple[Endpoint, int]]) -> bytes:
    return "".join([f"{each.address} {weight}\n" for each, weight in endpoints]).encode()


def _address_lines(endpoints: list[Endpoint]) -> bytes:
    return "".join([f"{each.address}\n" for each in endpoints if each.ready]).encode()


def _reply(view: View, content: bytes, content_type: str) -> Prebuilt:
    tag = f'W/"{view.digest}"'
    return Prebuilt(
        content, {"Content-Type": content_type, "ETag": tag, "Cache-Control": "no-cache"}
    )
