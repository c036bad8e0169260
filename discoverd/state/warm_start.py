"""Warm start: saves each service's raw records, and offers them to the next run."""

import asyncio
from time import monotonic, time

import structlog
from msgspec import Struct
from msgspec.structs import replace

from discoverd.catalog.service import Service
from discoverd.config.schema import Config
from discoverd.hub.feed import Feed, Saved
from discoverd.hub.hub import Hub
from discoverd.model import KeyRange
from discoverd.state.store import Store
from discoverd.util.tasks import wait_for_event

FILE = "records"
MIN_GAP = 0.25
LISTING = 2.0  # while services are still being listed, saving would only slow them down
REFRESH = 30.0  # an unchanged state is saved again this often, to record that it was still fresh
CLOCK_SLACK = 60.0  # state from further in the future than this has an age that nobody knows

log = structlog.get_logger()


class State(Struct):
    endpoints: list[str]
    last_version: int
    services: dict[str, tuple[KeyRange, Saved]]


class Saver:
    def __init__(self, store: Store, config: Config, hub: Hub, feed: Feed) -> None:
        self._store, self._config, self._hub, self._feed = store, config, hub, feed
        self._endpoints = sorted(config.etcd.endpoints)
        self._dirty = asyncio.Event()

    def load(self) -> None:
        self._hub.listeners.append(lambda _service: self._dirty.set())
        state = self._store.load(FILE, State)
        if state is None:
            return
        self._hub.clock.last = state.last_version
        for name, (key_range, saved) in state.services.items():
            if name not in self._config.services:
                continue
            if (state.endpoints, key_range) != (
                self._endpoints,
                self._config.services[name].key_range,
            ):
                log.info("saved state ignored", service=name, reason="other endpoints or prefix")
            elif not -CLOCK_SLACK < time() - saved.proved_at < self._config.state.max_age:
                log.info("saved state ignored", service=name, reason="older than state.max_age")
            else:
                saved.proved_at = min(saved.proved_at, time())
                self._feed.saved[name] = _shift(saved, monotonic() - time())

    async def run(self) -> None:
        cost = 0.0
        while True:
            # A large state is saved less often, to keep its share of the machine small.
            await wait_for_event(self._dirty, max(REFRESH, 1000 * cost))
            if not self._hub.ready:
                await asyncio.sleep(LISTING)
            started = monotonic()
            self._dirty.clear()
            await self.save()
            cost = min(monotonic() - started, 1.0)
            await asyncio.sleep(max(MIN_GAP, 20 * cost))

    async def save(self) -> None:
        services = {
            name: (service.config.key_range, _shift(saved, time() - monotonic()))
            for name, service in self._hub.services.items()
            if (saved := self._feed.saved.get(name) or _capture(service))
        }
        # A run that never reached etcd leaves an earlier run's records alone.
        if services or any(s.known for s in self._hub.services.values()):
            await self._store.save(FILE, State(self._endpoints, self._hub.clock.last, services))


def _capture(service: Service) -> Saved | None:
    if service.proved_at is None:
        return None
    return Saved(
        list(service.table.records.values()),
        service.synced_revision,
        service.etcd_revision,
        service.cluster,
        service.proved_at,
        service.hold_until,
    )


def _shift(saved: Saved, offset: float) -> Saved:
    return replace(saved, proved_at=saved.proved_at + offset, hold_until=saved.hold_until + offset)
