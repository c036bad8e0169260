"""Saves each service's raw records, and offers them to the next run."""

import asyncio
from collections.abc import Callable

import structlog
from msgspec import Struct
from msgspec.structs import replace

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.freshness import Saved
from discoverd.config.schema import Config
from discoverd.model import KeyRange
from discoverd.state.store import Store
from discoverd.util.clock import Clock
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
    cluster: int = 0  # the id that a majority of those endpoints gave


def load(store: Store, config: Config, clock: Clock) -> State:
    """The last run's state, less what does not fit this config, with times by `clock`."""
    endpoints = sorted(config.etcd.endpoints)
    state = store.load(FILE, State) or State(endpoints, 0, {})
    usable, unix = {}, clock.unix()
    for name, (key_range, saved) in state.services.items():
        if name not in config.services:
            continue
        if (state.endpoints, key_range) != (endpoints, config.services[name].key_range):
            log.info("saved state ignored", service=name, reason="other endpoints or prefix")
        elif not -CLOCK_SLACK < unix - saved.proved_at < config.state.max_age:
            log.info("saved state ignored", service=name, reason="older than state.max_age")
        else:
            saved.proved_at = min(saved.proved_at, unix)
            usable[name] = key_range, _shift(saved, clock.now() - unix)
    cluster = state.cluster if state.endpoints == endpoints else 0
    return State(endpoints, state.last_version, usable, cluster)


class Saver:
    def __init__(
        self, store: Store, config: Config, catalog: Catalog, cluster: Callable[[], int]
    ) -> None:
        self._store, self._catalog, self._cluster = store, catalog, cluster
        self._endpoints = sorted(config.etcd.endpoints)
        self._dirty = asyncio.Event()
        catalog.listen(lambda _update: self._dirty.set())

    async def run(self) -> None:
        cost, time = 0.0, self._catalog.clock.awake
        while True:
            # A large state is saved less often, to keep its share of the machine small.
            await wait_for_event(self._dirty, max(REFRESH, 1000 * cost))
            if not self._catalog.ready:
                await asyncio.sleep(LISTING)
            started = time()
            self._dirty.clear()
            await self.save()
            cost = min(time() - started, 1.0)
            await asyncio.sleep(max(MIN_GAP, 20 * cost))

    async def save(self) -> None:
        catalog = self._catalog
        offset = catalog.clock.unix() - catalog.clock.now()
        services = {
            name: (service.config.key_range, _shift(saved, offset))
            for name, service in catalog.services.items()
            if (saved := service.save())
        }
        # A run that never had a set leaves an earlier run's records alone.
        if services or catalog.ready or any(s.version for s in catalog.services.values()):
            state = State(self._endpoints, catalog.versions.last, services, self._cluster())
            await self._store.save(FILE, state)


def _shift(saved: Saved, offset: float) -> Saved:
    return replace(
        saved,
        proved_at=saved.proved_at + offset,
        hold_until=saved.hold_until + offset,
        lost={key: until + offset for key, until in saved.lost.items()},
        recent=[(record, left_at + offset) for record, left_at in saved.recent],
    )
