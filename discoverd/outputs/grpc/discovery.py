"""The `discoverd.v1.Discovery` service."""

from functools import lru_cache

import grpc
from google.protobuf.message import DecodeError

from discoverd.catalog.view import View
from discoverd.config.filters import Filter
from discoverd.errors import Error, Invalid, NotFound
from discoverd.hub import sets
from discoverd.hub.context import Context
from discoverd.hub.receipts import describe
from discoverd.hub.watcher import Watcher
from discoverd.outputs.grpc import messages
from discoverd.outputs.grpc_calls import Call, Methods, abort, caller, streaming
from discoverd.util import durations
from discoverd.v1.discovery_pb2 import Selector, WatchRequest

MAX_SELECTORS = 2000
MAX_SELECTOR_BYTES = 8192  # the same as an HTTP request line


class Discovery:
    """Its methods take and give bytes, so a repeated `Get` decodes and encodes nothing."""

    def __init__(self, context: Context) -> None:
        self._hub, self._receipts = context.hub, context.receipts

    def methods(self) -> Methods:
        return {
            "Get": grpc.unary_unary_rpc_method_handler(self._get),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, WatchRequest.FromString),
        }

    async def _get(self, request: bytes, call: Call) -> bytes:
        hub, view = self._hub, None
        try:
            name, filter_, max_stale = _selected(request)
            view = hub.service(name).whole
            view = hub.view(name, filter_)
            hub.require(view, max_stale)
        except Error as error:
            if view:
                self._receipts.polled(*caller(call), view, None)
            await abort(call, error)
        self._receipts.polled(*caller(call), view, hub.clock.last)
        encoded = hub.cached(view, messages.whole_set)
        return encoded + messages.age(hub, view) if view.service.stale else encoded

    async def _watch(self, request: WatchRequest, call: Call) -> None:
        async with streaming(call):
            if not 0 < len(request.selectors) <= MAX_SELECTORS:
                raise Invalid(f"give 1 to {MAX_SELECTORS} selectors")
            selected = [_selected(selector.SerializeToString()) for selector in request.selectors]
            if any(max_stale is not None for _, _, max_stale in selected):
                raise Invalid("max_stale applies to Get only; a watched set carries its age")
            watcher = Watcher("grpc", describe(*caller(call)), deltas=request.deltas)
            try:
                self._hub.watch(watcher, (self._hub.view(*each[:2]) for each in selected))
                await call.send_initial_metadata(())
                await self._stream(watcher, call)
            finally:
                self._hub.unwatch(watcher)

    async def _stream(self, watcher: Watcher, call: Call) -> None:
        selectors: dict[View, list[int]] = {}
        for index, view in enumerate(watcher.views):
            selectors.setdefault(view, []).append(index)
            watcher.mark(view, None)
        sent: dict[View, tuple[str, bool]] = {}
        while not watcher.ended:
            dirty = await watcher.wait()
            stamp, parts = self._hub.clock.last, []
            for view, keys in dirty.items():
                if view.closed:
                    raise NotFound(f"service {view.service.name!r} is no longer configured")
                if view in sent and sets.withdrawn(view):
                    self._hub.require(view)
                if view.digest and sent.get(view) != sets.identity(view):
                    sent[view] = sets.identity(view)
                    for index in selectors[view]:
                        parts += messages.update(self._hub, view, index, keys)
            for message in messages.batch(parts) if parts else ():
                await call.write(message)
            watcher.has = stamp


@lru_cache(maxsize=4096)
def _selected(encoded: bytes) -> tuple[str, Filter, float | None]:
    if len(encoded) > MAX_SELECTOR_BYTES:
        raise Invalid(f"a selector may have {MAX_SELECTOR_BYTES} bytes at most")
    try:
        selector = Selector.FromString(encoded)
    except DecodeError:
        raise Invalid("the request is not a Selector") from None
    filter_ = Filter.of(
        selector.min_version or None,
        selector.version or None,
        selector.labels.items(),
        selector.record,
    )
    max_stale = durations.seconds(selector.max_stale) if selector.max_stale else None
    return selector.service, filter_, max_stale
