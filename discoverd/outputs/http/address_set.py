"""One service's set: as JSON or plain addresses, polled, long-polled or streamed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import msgspec
from aiohttp import web
from aiohttp.hdrs import IF_NONE_MATCH, USER_AGENT

from discoverd.catalog.selection import own_size
from discoverd.catalog.view import View
from discoverd.config.filters import NO_FILTER
from discoverd.delivery.consumers import describe
from discoverd.delivery.subscription import Kind, Subscription
from discoverd.delivery.transfers import SMALL
from discoverd.errors import Error
from discoverd.model import Instance
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http.connection import Answering, connection_of
from discoverd.outputs.http.prebuilt import Prebuilt
from discoverd.outputs.http.query import DEFAULT_WAIT, Query
from discoverd.routing.router import Router
from discoverd.routing.routes import Endpoint
from discoverd.util import turns

KEEPALIVE = 15.0  # between comments on a quiet event stream, so proxies leave it open

LONG_POLL = Kind("poller")


class SetRoute:
    """Answers one URL. The server keeps it, so a repeated poll parses nothing."""

    def __init__(self, context: Context, name: str, query: Query) -> None:
        self._context, self._name, self._query = context, name, query
        self._waits = query.after is not None or query.wait is not None
        self._view = context.catalog.view(name, waiting=self._waits)
        self._now, self._polled = context.catalog.clock.now, context.consumers.polled
        self._build = self._builder()
        self._is_filtered = query.filter != NO_FILTER

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        query, view, answered = self._query, self._view, False
        connection, headers = connection_of(request), request.headers
        tags, waiting = headers.get(IF_NONE_MATCH), None
        try:
            if view.closed or view.filter != query.filter:
                await turns.warm(self._find_view)
                view = self._find_view()
            if self._waits:
                if waiting := self._subscribe(request, view):
                    await waiting.next(DEFAULT_WAIT if query.wait is None else query.wait)
                self._context.catalog.service(self._name)  # it may still have had no key
            fresh = view.cache.peek(self._build)
            if fresh is None and not (tags and _names(tags, view)):
                await turns.warm(lambda: self._fresh(self._find_view()))
                view = self._find_view()
            stale = view.require(now := self._now(), query.max_stale)
            # The answer to a long poll that its client has ended may never be read.
            answered = not (self._waits and connection.hung_up)
        finally:
            if is_get := request.method == "GET":
                agent, number = headers.get(USER_AGENT, ""), connection.number
                connection.poll = self._polled(connection.peer, agent, number, view, answered)
            if waiting:  # all who were woken with it are answered first
                asyncio.get_running_loop().call_soon(waiting.close)
        if tags and not stale and _names(tags, view):
            return web.Response(status=304, headers=_validators(view))
        if fresh is None:
            fresh = self._fresh(view)
        if self._is_filtered and own_size(view.members) > SMALL:
            self._watch_transfer(request, view)
        if stale:
            # It has a tag of its own, so a conditional poller sees the recovery too.
            fields = fresh.fields | {"ETag": f'W/"{view.digest}-stale"'}
            fields |= responses.staleness(view.service.freshness.age(now))
            return responses.in_parts(self._stale(view, now), fields)
        if is_get and fresh.suits(request):
            return fresh
        return responses.in_parts(fresh.content, fresh.fields)

    def _watch_transfer(self, request: web.BaseRequest, view: View) -> None:
        """aiohttp sends the answer after its handler has returned, in the same task."""
        task = asyncio.current_task()
        assert task is not None
        transfer = self._context.consumers.transfers.begin([view], Answering(request))
        task.add_done_callback(lambda _: transfer.close())

    def _builder(self) -> Callable[[View, Router], Prebuilt]:
        return _json_reply

    def _fresh(self, view: View) -> Prebuilt:
        return view.cache.get(self._build, view, self._context.router)

    def _stale(self, view: View, now: float) -> list[bytes]:
        return _json(view, now)

    def _find_view(self) -> View:
        self._view = self._context.catalog.view(self._name, self._query.filter, self._waits)
        return self._view

    def _subscribe(self, request: web.BaseRequest, view: View) -> Subscription | None:
        """The caller must wait if the set is unknown, or is the one that it has."""
        query, current = self._query, view.identity(self._now())
        # The cursor may be a whole ETag. A stale one tells of a flip between two polls.
        digest, _, was_stale = (query.after or "").removeprefix("W/").strip('"').partition("-")
        had = digest, bool(was_stale) or current[1]
        if view.digest and current != had:
            return None
        subscription = self._context.consumers.subscribe(LONG_POLL, _caller(request))
        subscription.resume(view, had)
        connection_of(request).end_on_hang_up(subscription)
        return subscription


class AddressesRoute(SetRoute):
    def _builder(self) -> Callable[[View, Router], Prebuilt]:
        return _weights_reply if self._query.weights else _addresses_reply

    def _stale(self, view: View, now: float) -> list[bytes]:
        return self._fresh(view).content


async def events(
    context: Context, name: str, query: Query, request: web.BaseRequest
) -> web.StreamResponse:
    agent = request.headers.get("User-Agent", "")
    with context.consumers.counting_refusal(connection_of(request).peer, agent):
        return await _stream(context, name, query, request)


async def _stream(
    context: Context, name: str, query: Query, request: web.BaseRequest
) -> web.StreamResponse:
    await turns.warm(lambda: context.catalog.view(name, query.filter, waiting=True))
    kind = Kind("sse", strict=True, lingers=True, encode=lambda view: _json(view, None))
    view = context.catalog.view(name, query.filter, waiting=True)
    response = web.StreamResponse(
        headers={
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-cache",
            "X-Accel-Buffering": "no",
        }
    )
    with (
        context.consumers.subscribe(kind, _caller(request)) as subscription,
        suppress(ConnectionError, Error),  # past its headers, a stream can only end
    ):
        subscription.follow([view])
        connection_of(request).end_on_hang_up(subscription)
        await response.prepare(request)
        while request.method == "GET" and (delivery := await subscription.next(KEEPALIVE)):
            parts = _event(view, delivery.at) if delivery.views else [b": keep-alive\n\n"]
            with context.consumers.transfers.begin(delivery.views, Answering(request)):
                await responses.write(response, parts)
            del parts  # or a quiet stream would keep its last set alive
            subscription.acknowledge(delivery)
    return response


def _caller(request: web.BaseRequest) -> str:
    return describe(connection_of(request).peer, request.headers.get("User-Agent", ""))


def _names(tags: str, view: View) -> bool:
    return f'"{view.digest}"' in tags or tags == "*"


def _event(view: View, now: float) -> list[bytes]:
    return [b"id: %s\ndata: " % view.digest.encode(), *_json(view, now), b"\n"]


def _json(view: View, now: float | None) -> list[bytes]:
    """An `AddressSet`, of which all but the ends are its pages."""
    first, *others = view.cache.get(_json_pages, view) or [b","]
    opening = msgspec.json.encode(view.header(now))[:-1] + b',"instances":['
    return [opening, first[1:], *others, b"]}\n"]


def _json_pages(view: View) -> list[bytes]:
    return view.members.render(_json_page)


def _json_page(instances: list[Instance]) -> bytes:
    return b"," + msgspec.json.encode(instances)[1:-1]


def _json_reply(view: View, _router: Router) -> Prebuilt:
    return _reply(view, _json(view, None), responses.JSON)


def _addresses_reply(view: View, router: Router) -> Prebuilt:
    return _reply(view, router.published(view).render_plain(_address_lines), responses.TEXT)


def _weights_reply(view: View, router: Router) -> Prebuilt:
    routes = router.published(view)
    pages = routes.render_weighted(_weight_lines, routes.shares.weights)
    return _reply(view, pages, responses.TEXT)


def _weight_lines(endpoints: list[tuple[Endpoint, int]]) -> bytes:
    return "".join([f"{each.address} {weight}\n" for each, weight in endpoints]).encode()


def _address_lines(addresses: list[str]) -> bytes:
    return "\n".join([*addresses, ""]).encode()


def _reply(view: View, content: list[bytes], content_type: str) -> Prebuilt:
    return Prebuilt(content, {"Content-Type": content_type, **_validators(view)})


def _validators(view: View) -> dict[str, str]:
    return {"ETag": f'W/"{view.digest}"', "Cache-Control": "no-cache"}
