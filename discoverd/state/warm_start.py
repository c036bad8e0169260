"""Saves each service's raw records, and offers them to the next run."""

import asyncio
import math
from collections.abc import Callable, Mapping

import structlog
from msgspec import Struct
from msgspec.structs import astuple, replace

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.freshness import Saved
from discoverd.catalog.roster import Found, Remembered
from discoverd.config.schema import Config
from discoverd.config.service import ServiceConfig
from discoverd.model import KeyRange
from discoverd.state.store import Store
from discoverd.util.clock import Clock
from discoverd.util.tasks import wait_for_event

FILE = "records"
MIN_GAP = 0.25
LISTING = 2.0  # while services are still being listed, saving would only slow them down
REFRESH = 30.0  # an unchanged state is saved again this often, to record that it was still fresh
CLOCK_SLACK = 60.0  # state from further in the future than this has an age that nobody knows

_NEVER = Saved([], 0, 0, 0, -math.inf, 0)

log = structlog.get_logger()


class State(Struct):
    endpoints: list[str]
    last_version: int
    services: dict[str, tuple[KeyRange, Saved]]
    cluster: int = 0  # the id that a majority of those endpoints gave
    patterns: dict[str, tuple[KeyRange, Saved]] = {}
    found: dict[str, Found] = {}


Stored = dict[str, tuple[KeyRange, Saved]]


def load(store: Store, config: Config, clock: Clock) -> tuple[State, Remembered]:
    """The last run's state, and what of it fits this config, with times by `clock`."""
    endpoints, unix = sorted(config.etcd.endpoints), clock.unix()
    state = store.load(FILE, State) or State(endpoints, 0, {})
    if state.endpoints != endpoints:
        log.info("saved state ignored", reason="other endpoints")
        state = State(endpoints, state.last_version, {})

    def usable(stored: Stored, wanted: Mapping[str, ServiceConfig]) -> dict[str, Saved]:
        result = {}
        for name in stored.keys() & wanted.keys():
            key_range, saved = stored[name]
            if key_range != wanted[name].key_range:
                log.info("saved state ignored", name=name, reason="another prefix")
            elif not -CLOCK_SLACK < unix - saved.proved_at < config.state.max_age:
                log.info("saved state ignored", name=name, reason="older than state.max_age")
            else:
                saved.proved_at = min(saved.proved_at, unix)
                result[name] = _shift(saved, clock.now() - unix)
        return result

    # Names outlast max_age, so that an empty service does not turn into a missing one.
    configured = {name.lower() for name in config.services}
    found = {
        name: each
        for name, each in state.found.items()
        if (pattern := config.patterns.get(each.pattern))
        and pattern.name_of(each.segment) == name
        and pattern.key_range == state.patterns.get(each.pattern, [None])[0]
        and name.lower() not in configured
    }
    settings = {n: config.patterns[f.pattern].service(f.segment) for n, f in found.items()}
    services = usable(state.services, settings | config.services)
    # A pattern that now names its services otherwise does not know them.
    dropped = state.found.keys() - found.keys()
    renamed = {state.found[name].pattern for name in dropped if name.lower() not in configured}
    patterns = {name: each for name, each in config.patterns.items() if name not in renamed}
    return state, Remembered(services, usable(state.patterns, patterns), found)


class Saver:
    def __init__(
        self, store: Store, config: Config, catalog: Catalog, cluster: Callable[[], int]
    ) -> None:
        self._store, self._catalog, self._cluster = store, catalog, cluster
        self._endpoints = sorted(config.etcd.endpoints)
        self._dirty = asyncio.Event()
        catalog.listen(lambda _update: self._dirty.set())
        catalog.listen_to_patterns(self._dirty.set)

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
        services, patterns, found = astuple(catalog.remember())
        # A run that never had a set leaves an earlier run's records alone.
        if services or catalog.ready or any(s.version for s in catalog.services.values()):
            state = State(
                self._endpoints,
                catalog.versions.last,
                {
                    n: (catalog.services[n].config.key_range, _shift(s, offset))
                    for n, s in services.items()
                },
                self._cluster(),
                {
                    n: (p.config.key_range, _shift(patterns.get(n, _NEVER), offset))
                    for n, p in catalog.roster.patterns.items()
                },
                found,
            )
            await self._store.save(FILE, state)


def _shift(saved: Saved, offset: float) -> Saved:
    return replace(
        saved,
        proved_at=saved.proved_at + offset,
        hold_until=saved.hold_until + offset,
        lost={key: until + offset for key, until in saved.lost.items()},
        recent=[(record, left_at + offset) for record, left_at in saved.recent],
    )
