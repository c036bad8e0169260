"""One client's ADS stream: what it has asked for, and what it is owed."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import structlog
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryRequest
from google.protobuf.message import DecodeError

from discoverd.catalog.view import View
from discoverd.config.filters import Filter
from discoverd.errors import Invalid, NotFound, Unavailable
from discoverd.hub.context import Context
from discoverd.hub.receipts import describe
from discoverd.hub.watcher import Watcher
from discoverd.outputs.grpc_calls import Call, caller
from discoverd.outputs.xds import resources
from discoverd.outputs.xds.resources import CDS, EDS, LDS
from discoverd.outputs.xds.type_state import TypeState
from discoverd.util import tasks

log = structlog.get_logger()


class Stream:
    def __init__(self, context: Context, call: Call) -> None:
        self._context, self._hub, self._call = context, context.hub, call
        self._peer, self._node = caller(call)[0], ""
        self._watcher = Watcher("xds", describe(self._peer, ""), resolves=True)
        self._types = {url: TypeState(url) for url in (CDS, LDS, EDS)}
        self._configured: set[str] = set()
        self._recheck: set[str] = set()  # the types whose list of resources may have changed
        self._views: dict[str, View] = {}
        self._owed: set[str] = set()  # assignments that may differ from what was sent
        self._resumed = False
        self._stamp = 0  # the clock reading that the client has once it ACKs what was sent

    @property
    def nacks(self) -> int:
        return sum(subscription.nacks for subscription in self._types.values())

    def status(self) -> dict[str, Any]:
        names = {LDS: "lds", CDS: "cds", EDS: "eds"}
        types = {names[url]: each.status() for url, each in self._types.items() if each.requested}
        return {"node": self._node, "peer": self._peer, **types}

    async def run(self, requests: AsyncIterator[bytes]) -> None:
        try:
            self._hub.watch(self._watcher, [])
            await tasks.race(self._read(requests), self._write())
        finally:
            self._hub.unwatch(self._watcher)
            if self._views:
                self._context.receipts.disconnected(self._watcher)

    async def _read(self, requests: AsyncIterator[bytes]) -> None:
        async for encoded in requests:
            try:
                request = DiscoveryRequest.FromString(encoded)
            except DecodeError:
                raise Invalid("the request is not a DiscoveryRequest") from None
            if request.node.id and not self._node:
                self._node = request.node.id[:200]
                self._watcher.name = describe(self._peer, self._node)
            if subscription := self._types.get(request.type_url):
                nacks = subscription.nacks
                if subscription.receive(request):
                    self._recheck.add(request.type_url)
                if subscription.nacks > nacks:
                    log.warning("xDS update refused", node=self._node, reason=subscription.nack)
                self._note_receipt()
                self._watcher.wake()

    async def _write(self) -> None:
        while not self._watcher.ended:
            dirty = await self._watcher.wait()
            stamp = self._hub.clock.last
            if self._configured != self._hub.services.keys() or any(v.closed for v in dirty):
                self._configured = set(self._hub.services)
                self._recheck.update(url for url, each in self._types.items() if each.requested)
            if EDS in self._recheck:
                self._recheck.remove(EDS)
                self._watch_assignments()
            self._owed.update(name for name, view in self._views.items() if view in dirty)
            await self._send_all(CDS, resources.cluster)
            await self._send_all(LDS, resources.listener)
            if not self._types[EDS].in_flight:
                await self._send_assignments(stamp)

    def _selected(self, names: Iterable[str]) -> Iterator[tuple[str, str, Filter]]:
        """Yield the names that exist, as `SERVICE` or `SERVICE@MIN_VERSION`, and their meaning."""
        for name in sorted(names):
            service, at, minimum = name.partition("@")
            if service in self._hub.services:
                with suppress(Invalid):
                    yield name, service, Filter.of(minimum if at else None)

    def _watch_assignments(self) -> None:
        selected = list(self._selected(self._types[EDS].names))
        self._hub.watch(self._watcher, (self._hub.view(*each[1:]) for each in selected))
        self._views = dict(zip((each[0] for each in selected), self._watcher.views, strict=True))
        self._owed = set(self._views)
        self._resumed = self._resumed or self._context.receipts.reconnected(self._watcher)

    async def _send_all(self, url: str, build: Callable[[str], bytes]) -> None:
        """Listeners and clusters go as complete lists: one that is left out is deleted."""
        subscription = self._types[url]
        if url not in self._recheck or subscription.in_flight:
            return
        self._recheck.remove(url)
        # Envoy could not use these listeners, so only the clusters have a wildcard.
        names = subscription.names | (
            self._configured if subscription.wildcard and url == CDS else set()
        )
        current = {name: build(name) for name, _, _ in self._selected(names)}
        if current == subscription.sent and subscription.answered == subscription.names:
            return
        subscription.sent.clear()
        await self._call.write(subscription.respond(current))
        if url == CDS:  # or Envoy leaves a changed cluster warming for 15 s
            self._types[EDS].sent.clear()
            self._owed = set(self._views)

    async def _send_assignments(self, stamp: int) -> None:
        subscription = self._types[EDS]
        # What was refused is still owed, but goes only with something new.
        names = set(self._views) if subscription.nack is not None and self._owed else self._owed
        self._owed = set()
        await self._context.resolver.settle(*(self._views[name] for name in names))
        current = {}
        for name in sorted(names):
            view = self._views[name]
            try:
                endpoints = await self._context.resolver.endpoints(view)
            except (Unavailable, NotFound):
                # Say nothing, and the client keeps what it has. That is no receipt for a known set.
                if view.digest:
                    self._owed.add(name)
                continue
            encode = partial(resources.assignment, name, view, endpoints)
            current[name] = view.memo((EDS, name), encode)
        if not self._owed:
            self._stamp = stamp
        changed = {
            n: encoded for n, encoded in current.items() if subscription.sent.get(n) != encoded
        }
        if changed:
            await self._call.write(
                subscription.respond(changed if subscription.nack is None else current)
            )
        self._note_receipt()

    def _note_receipt(self) -> None:
        eds = self._types[EDS]
        if eds.acks and not eds.in_flight and eds.nack is None:
            self._watcher.has = self._stamp
