"""One service's set: as JSON or plain addresses, polled, long-polled or streamed."""

from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

import msgspec
from aiohttp import web

from discoverd.catalog.view import View
from discoverd.hub import sets
from discoverd.hub.context import Context
from discoverd.hub.endpoints import ByAddress
from discoverd.hub.receipts import describe
from discoverd.hub.watcher import Watcher
from discoverd.model import Instance
from discoverd.outputs.http import replies
from discoverd.outputs.http.prebuilt import Prebuilt
from discoverd.outputs.http.query import DEFAULT_WAIT, Query

KEEPALIVE = 15.0  # between comments on a quiet event stream, so proxies leave it open


class Body(NamedTuple):
    data: bytes
    etag: str
    headers: dict[str, str]
    prebuilt: Prebuilt


def as_json(view: View) -> Body:
    start = msgspec.json.encode(sets.header(view))[:-1] + b',"instances":['
    pages = view.members.render(_json_page) or [b""]
    pages[0] = start + pages[0]
    pages[-1] += b"]}\n"
    return _body(view, b",".join(pages), replies.JSON)


def as_addresses(view: View) -> Body:
    addresses = ByAddress.merged(view.members.render(_address_page)).ready
    return _body(view, "\n".join([*addresses, ""]).encode(), replies.TEXT)


def _address_page(instances: list[Instance]) -> ByAddress[None]:
    return ByAddress.of((each.address, each, None) for each in instances)


def _json_page(instances: list[Instance]) -> bytes:
    return msgspec.json.encode(instances)[1:-1]


def _body(view: View, data: bytes, content_type: str) -> Body:
    # A stale set has a tag of its own, so a conditional poller sees the recovery too.
    etag = f'"{view.digest}-stale"' if view.service.stale else f'"{view.digest}"'
    headers = {"Content-Type": content_type, "ETag": f"W/{etag}", "Cache-Control": "no-cache"}
    return Body(data, etag, headers, Prebuilt(data, headers))


def _with_age(context: Context, view: View, data: bytes) -> bytes:
    age = sets.age(context.hub, view)
    return msgspec.json.encode(age)[:-1] + b"," + data[1:] if age else data


class SetRoute:
    """Answers one URL. The server keeps it, so a repeated poll parses nothing."""

    _render: Callable[[View], Body]

    def __init__(self, context: Context, name: str, query: Query) -> None:
        self._context, self._name, self._query = context, name, query
        self._view = context.hub.view(name)

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        hub, query, view, has = self._context.hub, self._query, self._view, None
        try:
            if view.closed or view.filter != query.filter:
                view = self._view = hub.view(self._name, query.filter)
            if query.after is not None or query.wait is not None:
                await self._wait(request, view)
            hub.require(view, query.max_stale)
            has = hub.clock.last
        finally:
            if is_get := request.method == "GET":
                agent = request.headers.get("User-Agent", "")
                self._context.receipts.polled(request.remote, agent, view, has)
        data, etag, headers, prebuilt = hub.cached(view, self._render)
        if view.service.stale:
            if self._render is as_json:
                data = _with_age(self._context, view, data)
            return web.Response(
                body=data, headers=headers | replies.staleness(hub.age(view.service))
            )
        if (tags := request.headers.get("If-None-Match")) and (etag in tags or tags == "*"):
            return web.Response(status=304, headers=headers)
        if is_get and prebuilt.suits(request):
            return prebuilt
        return web.Response(body=data, headers=headers)

    async def _wait(self, request: web.BaseRequest, view: View) -> None:
        """Wait while the set is unknown, or is the one that the caller has."""
        hub, query = self._context.hub, self._query
        # The cursor may be a whole ETag. A stale one tells of a flip between two polls.
        digest, _, was_stale = (query.after or "").removeprefix("W/").strip('"').partition("-")
        had = digest, bool(was_stale) or view.service.stale
        if view.digest and sets.identity(view) != had:
            return
        watcher = Watcher("poller", describe(request.remote, request.headers.get("User-Agent", "")))
        watcher.has = hub.clock.last
        left = DEFAULT_WAIT if query.wait is None else query.wait
        deadline = monotonic() + left
        try:
            hub.watch(watcher, [view])
            while left > 0 and not (watcher.ended or view.closed):
                await watcher.wait(left)
                if view.digest and sets.identity(view) != had:
                    break
                watcher.has, left = hub.clock.last, deadline - monotonic()
        finally:
            hub.unwatch(watcher)


class JsonRoute(SetRoute):
    _render = staticmethod(as_json)


class AddressesRoute(SetRoute):
    _render = staticmethod(as_addresses)


async def events(
    context: Context, name: str, query: Query, request: web.BaseRequest
) -> web.StreamResponse:
    hub, view = context.hub, context.hub.view(name, query.filter)
    watcher = Watcher("sse", describe(request.remote, request.headers.get("User-Agent", "")))
    response = web.StreamResponse(
        headers={
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-cache",
            "X-Accel-Buffering": "no",
        }
    )
    try:
        hub.watch(watcher, [view])
        await response.prepare(request)
        sent, changed = None, True
        while not (watcher.ended or view.closed or request.method == "HEAD"):
            stamp = hub.clock.last
            if view.digest and sets.identity(view) != sent:
                sent = sets.identity(view)
                await response.write(_event(context, view))
            elif sent and sets.withdrawn(view):
                break
            elif not changed:
                await response.write(b": keep-alive\n\n")
            watcher.has = stamp
            changed = bool(await watcher.wait(KEEPALIVE))
    except ConnectionError:
        pass
    finally:
        hub.unwatch(watcher)
    return response


def _event(context: Context, view: View) -> bytes:
    data = _with_age(context, view, context.hub.cached(view, as_json).data)
    return b"id: %s\ndata: %s\n" % (view.digest.encode(), data)
