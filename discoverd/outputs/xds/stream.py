"""One client's ADS stream: what it has asked for, and what it is owed."""

from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator
from contextlib import suppress
from functools import partial

import structlog
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryRequest
from google.protobuf.message import DecodeError

from discoverd.catalog.pattern import Pattern
from discoverd.catalog.view import View
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.delivery.consumers import describe
from discoverd.delivery.subscription import Delivery, Kind, Subscription
from discoverd.errors import Invalid, Unavailable
from discoverd.outputs.context import Context
from discoverd.outputs.grpc_calls import Call, caller
from discoverd.outputs.xds import resources
from discoverd.outputs.xds.resources import CDS, EDS, LDS
from discoverd.outputs.xds.type_state import TypeState
from discoverd.util import tasks, turns
from discoverd.v1.replies import XdsClient

ADS = Kind("xds", routes=True, every_service=True, lingers=True)

log = structlog.get_logger()


class Stream:
    def __init__(self, context: Context, call: Call, subscription: Subscription) -> None:
        self._context, self._catalog, self._call = context, context.catalog, call
        self._peer, self._node = caller(call)[0], ""
        self._subscription = subscription
        subscription.rename(describe(self._peer, ""))
        self._types = {url: TypeState(url) for url in (CDS, LDS, EDS)}
        self._recheck: set[str] = set()  # the types whose list of resources may have changed
        self._names: dict[View, list[str]] = {}
        self._owed: set[View] = set()  # those whose assignments may differ from what was sent
        self._resumed = False
        self._sent: Delivery | None = None  # what the client has once it ACKs

    @property
    def nacks(self) -> int:
        return sum(state.nacks for state in self._types.values())

    @property
    def is_refusing(self) -> bool:
        return any(state.nack is not None for state in self._types.values())

    def status(self) -> XdsClient:
        names = {LDS: "lds", CDS: "cds", EDS: "eds"}
        types = {names[url]: each.status() for url, each in self._types.items() if each.requested}
        return XdsClient(self._node, self._peer, **types)

    async def run(self, requests: AsyncIterator[bytes]) -> None:
        await tasks.race(self._read(requests), self._write())

    async def _read(self, requests: AsyncIterator[bytes]) -> None:
        async for encoded in requests:
            try:
                request = DiscoveryRequest.FromString(encoded)
            except DecodeError:
                raise Invalid("the request is not a DiscoveryRequest") from None
            if request.node.id and not self._node:
                self._node = request.node.id[:200]
                self._subscription.rename(describe(self._peer, self._node))
            if state := self._types.get(request.type_url):
                nacks = state.nacks
                if state.receive(request):
                    self._recheck.add(request.type_url)
                if state.nacks > nacks:
                    log.warning("xDS update refused", node=self._node, reason=state.nack)
                self._acknowledge()
                self._subscription.wake()

    async def _write(self) -> None:
        has_sent = True  # since it last followed, so that a run of new services holds up no change
        while delivery := await self._subscription.next():
            if delivery.services_changed:
                concerned = (CDS, LDS) if self._follows_every_name() else self._types
                self._recheck.update(url for url in concerned if self._types[url].requested)
            if EDS in self._recheck:
                self._subscription.wake()
                if has_sent:
                    self._recheck.remove(EDS)
                    await self._follow_assignments()
                    has_sent = False
                    continue
            has_sent = True
            self._owed.update(delivery.views)
            await self._send_all(CDS, resources.cluster)
            await self._send_all(LDS, resources.listener)
            if not self._types[EDS].in_flight:
                await self._send_assignments(delivery)

    def _selected(
        self, names: Iterable[str], unknown: Container[str] = ()
    ) -> Iterator[tuple[str, str, Filter]]:
        """Yield the names that exist, as `SERVICE` or `SERVICE~MIN_VERSION`, and their meaning."""
        for name in sorted(names):
            service, at, minimum = _split(name)
            if service not in self._catalog.services and service not in unknown:
                continue
            if not at:
                yield name, service, NO_FILTER
            else:
                with suppress(Invalid):
                    yield name, service, Filter.of(minimum)

    def _follows_every_name(self) -> bool:
        views = self._subscription.views
        return len(views) == len(self._types[EDS].names) and not any(v.closed for v in views)

    async def _follow_assignments(self) -> None:
        await turns.pause()  # with many names, reading the request was a turn's work
        wanted = await turns.collect(each[1:] for each in self._selected(self._types[EDS].names))
        await self._context.consumers.make_views(wanted)
        subscription, selected = self._subscription, list(self._selected(self._types[EDS].names))
        subscription.follow(self._catalog.view(*each[1:]) for each in selected)
        self._names, self._owed = {}, set()
        for (name, _, _), view in zip(selected, subscription.views, strict=True):
            self._names.setdefault(view, []).append(name)
        self._resumed = self._resumed or self._context.consumers.reconnected(subscription)
        await turns.pause()

    def _missing(self, state: TypeState, patterns: list[Pattern]) -> set[str]:
        """The services that the client names and we lack, which these patterns may have."""
        named = (_split(name)[0] for name in (state.names if patterns else ()))
        missing = (name for name in named if name not in self._catalog.services)
        return {name for name in missing if any(p.config.segment_of(name) for p in patterns)}

    async def _send_all(self, url: str, build: Callable[[str], bytes]) -> None:
        """Listeners and clusters go as complete lists: one that is left out is deleted."""
        state = self._types[url]
        if url not in self._recheck or state.in_flight:
            return
        # A pattern that is not listed yet may have services that the client is using.
        catalog = self._catalog
        if catalog.untold if state.wildcard else self._missing(state, catalog.unnamed):
            return
        self._recheck.remove(url)
        if not (state.names or state.wildcard):
            return
        # Envoy could not use these listeners, so only the clusters have a wildcard.
        names = state.names | (catalog.services.keys() if state.wildcard and url == CDS else set())
        # One that etcd refuses must not hold up the others. Its names just get no assignment.
        refused = [p for p in catalog.roster.patterns.values() if p.freshness.refused]
        selected = [name for name, _, _ in self._selected(names, self._missing(state, refused))]
        # A listener or a cluster follows from its name alone.
        if state.sent.keys() == set(selected) and state.answered == state.names:
            return
        built = dict(await turns.collect((name, build(name)) for name in selected))
        if url in self._recheck:  # the client has asked for others meanwhile
            return
        # Envoy leaves a new cluster warming for 15 s, unless its assignment is sent again.
        new = set(selected) - (set() if self.is_refusing else state.sent.keys())
        state.sent.clear()
        await self._send(state, built)
        if url == CDS:
            self._types[EDS].forget(new)
            self._owed.update(v for v, its in self._names.items() if not new.isdisjoint(its))

    async def _send_assignments(self, delivery: Delivery) -> None:
        state, router = self._types[EDS], self._context.router
        # What was refused is still owed, but goes only with something new.
        views = set(self._names) if state.nack is not None and self._owed else self._owed
        self._owed = set()
        await router.settle(*views)
        current: dict[str, bytes] = {}
        async for part in turns.in_parts(list(views)):
            await turns.warm(partial(self._assignments, part))
            found, unresolved = self._assignments(part)
            current |= found
            self._owed |= unresolved
        # The client may have dropped some meanwhile, and must get them anew if it asks again.
        current = {name: each for name, each in current.items() if name in state.names}
        if not self._owed:
            self._sent = delivery
        if changed := state.unsent(current):
            await self._send(state, changed if state.nack is None else current)
        self._acknowledge()

    async def _send(self, state: TypeState, encoded: dict[str, bytes]) -> None:
        await self._call.write(b"".join(await turns.collect(state.respond(encoded))))

    def _assignments(self, views: Iterable[View]) -> tuple[dict[str, bytes], set[View]]:
        """By name. For a view that has none, the client keeps what it has, which is no receipt."""
        current, unresolved = {}, set()
        for view in views:
            try:
                routes = self._context.router.resolved(view)
            except Unavailable:
                if view.digest:
                    unresolved.add(view)
                continue
            for name in self._names[view]:
                current[name] = routes.cache.get(resources.assignment, routes, name)
        return current, unresolved

    def _acknowledge(self) -> None:
        eds = self._types[EDS]
        if self._sent and eds.acks and not eds.in_flight and eds.nack is None:
            self._subscription.acknowledge(self._sent)


def _split(name: str) -> tuple[str, str, str]:
    return name.replace("@", "~").partition("~")  # grpc-java refuses "@"
