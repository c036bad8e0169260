"""The `discoverd.v1.Discovery` service."""

from functools import lru_cache
from itertools import chain

import grpc
from google.protobuf.message import DecodeError

from discoverd.catalog.view import View
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.delivery.consumers import describe
from discoverd.delivery.subscription import Delivery, Kind, Subscription
from discoverd.errors import Error, Invalid, NotFound, Unavailable
from discoverd.outputs.context import Context
from discoverd.outputs.grpc import messages
from discoverd.outputs.grpc_calls import Call, Methods, abort, agent, caller, connection, streaming
from discoverd.util import durations, turns
from discoverd.v1.discovery_pb2 import Selector, WatchRequest

MAX_SELECTORS = 2000
MAX_SELECTOR_BYTES = 8192  # the same as an HTTP request line
CACHED_SELECTOR_BYTES = 256  # with the cache's count, this keeps it to a few MB


class Discovery:
    """Its methods take and give bytes, so a repeated `Get` decodes and encodes nothing."""

    def __init__(self, context: Context) -> None:
        self._catalog, self._consumers = context.catalog, context.consumers

    def methods(self) -> Methods:
        return {
            "Get": grpc.unary_unary_rpc_method_handler(self._get),
            "Watch": grpc.unary_stream_rpc_method_handler(self._watch, WatchRequest.FromString),
        }

    async def _get(self, request: bytes, call: Call) -> bytes:
        catalog, view = self._catalog, None
        ip, source = connection(call.peer())
        try:
            select = _selected if len(request) > CACHED_SELECTOR_BYTES else _selected_before
            name, filter_, max_stale = select(request)
            view = catalog.service(name).whole
            if filter_ != NO_FILTER or view.cache.peek(messages.whole_set) is None:
                await turns.warm(lambda: messages.pieces_of(catalog.view(name, filter_)))
                view = catalog.view(name, filter_)
            stale = view.require(now := catalog.clock.now(), max_stale)
        except Error as error:
            if view:
                self._consumers.polled(ip, agent(call), source, view, False)
            await abort(call, error)
        self._consumers.polled(ip, agent(call), source, view, True)
        return messages.whole_set(view, now) if stale else view.cache.get(messages.whole_set, view)

    async def _watch(self, request: WatchRequest, call: Call) -> None:
        async with streaming(call, self._consumers):
            if not 0 < len(request.selectors) <= MAX_SELECTORS:
                raise Invalid(f"give 1 to {MAX_SELECTORS} selectors")
            selected = [_selected(selector.SerializeToString()) for selector in request.selectors]
            if any(max_stale is not None for _, _, max_stale in selected):
                raise Invalid("max_stale applies to Get only; a watched set carries its age")
            kind = Kind(
                "grpc", deltas=request.deltas, strict=True, lingers=True, encode=messages.pieces_of
            )
            await self._consumers.make_views([each[:2] for each in selected])
            with self._consumers.subscribe(kind, describe(*caller(call))) as subscription:
                try:
                    subscription.follow(
                        self._catalog.view(*each[:2], waiting=True) for each in selected
                    )
                except NotFound:  # it goes on routing by the sets that it had of the others
                    known = self._catalog.services
                    subscription.follow(
                        known[name].whole for name, _, _ in selected if name in known
                    )
                    raise
                await call.send_initial_metadata(())
                await self._stream(subscription, call)

    async def _stream(self, subscription: Subscription, call: Call) -> None:
        selectors: dict[View, list[int]] = {}
        for index, view in enumerate(subscription.views):
            selectors.setdefault(view, []).append(index)
        while delivery := await subscription.next():
            whole = [view for view, keys in delivery.views.items() if keys is None]
            with self._consumers.transfers.begin(whole, batch := _Batch(delivery, selectors)):
                await batch.send(call)
            subscription.acknowledge(delivery)


class _Batch:
    """One delivery's messages. It is a `Receiver`."""

    def __init__(self, delivery: Delivery, selectors: dict[View, list[int]]) -> None:
        self.progress = 0
        self._is_cut_off = False
        sets = [
            messages.update(view, delivery.at, selectors[view], keys)
            for view, keys in delivery.views.items()
        ]
        self._messages = messages.batch(chain.from_iterable(sets))

    async def send(self, call: Call) -> None:
        for message in self._messages:
            await call.write(message)
            self.progress += 1
        if self._is_cut_off:
            raise Unavailable("the client stopped reading while memory for sets was short")

    def cut_off(self) -> None:
        """A write cannot be taken back, so the stream ends only once the client reads again."""
        self._is_cut_off = True
        self._messages.close()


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


_selected_before = lru_cache(maxsize=2048)(_selected)
