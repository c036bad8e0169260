"""Decides when the catalog is saved, and whether in part or whole."""

import asyncio
import math
from collections.abc import Callable, Iterator
from itertools import chain

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.pattern import Pattern
from discoverd.config.schema import Config
from discoverd.state.journal import Journal
from discoverd.state.layout import NEVER, Entry, Summary
from discoverd.state.store import Store
from discoverd.state.tracker import Tracker
from discoverd.state.warm_start import FILE
from discoverd.util.tasks import wait_for_event

MIN_GAP = 0.25
LISTING = 2.0  # while services are still being listed, saving would only slow them down
REFRESH = 30.0  # how often the file is told that unchanged records were still fresh
REFRESH_USES = 600.0  # and which empty services were asked for


class Saver:
    def __init__(
        self, store: Store, config: Config, catalog: Catalog, cluster: Callable[[], int]
    ) -> None:
        self._catalog, self._cluster = catalog, cluster
        self._endpoints = sorted(config.etcd.endpoints)
        self._journal, self._tracker = Journal(store, FILE), Tracker(catalog)
        self._patterns: list[Pattern] = []  # those that the file's services refer to
        self._summary: Summary | None = None
        self._uses_noted_at = -math.inf
        self._saving, self._dirty = asyncio.Lock(), asyncio.Event()
        catalog.listen(lambda _update: self._dirty.set())
        catalog.listen_to_patterns(self._dirty.set)

    async def run(self) -> None:
        time = self._catalog.clock.awake
        refresh_at = time() + REFRESH
        while True:
            await wait_for_event(self._dirty, refresh_at - time())
            if not self._catalog.ready:
                await asyncio.sleep(LISTING)
            started = time()
            if ages := started >= refresh_at:
                refresh_at = started + REFRESH
            self._dirty.clear()
            await self.save(ages)
            # Slow saves are made less often, to keep their share of the machine small.
            await asyncio.sleep(max(MIN_GAP, 20 * min(time() - started, 1.0)))

    async def save(self, ages: bool = False) -> None:
        """Put every change so far on disk. With `ages`, also how fresh the rest still is."""
        # It goes on if its caller gives up, or the next one would have to write everything.
        await asyncio.shield(self._save(ages))

    async def _save(self, ages: bool) -> None:
        async with self._saving:
            # A run that never had a set leaves an earlier run's records alone.
            if self._has_anything() and not await self._append(ages):
                await self._rewrite()

    async def _rewrite(self) -> None:
        entries = None
        while entries is None:
            self._patterns = list(self._catalog.roster.patterns.values())
            self._uses_noted_at = self._catalog.clock.now()
            self._tracker.start_over()
            entries = await self._take()
        await self._journal.rewrite(entries)

    async def _append(self, ages: bool) -> bool:
        if not self._journal.is_current:
            return False
        if ages:
            self._tracker.note_ages()
            if (now := self._catalog.clock.now()) >= self._uses_noted_at + REFRESH_USES:
                self._uses_noted_at = now
                self._tracker.note_uses()
        elif not self._tracker.is_dirty and self._is_summed_up():
            return True
        entries = await self._take()
        return entries is not None and await self._journal.append(entries)

    async def _take(self) -> Iterator[Entry] | None:
        """None if a reload has changed the patterns, by which the file knows services' ages."""
        entries = await self._tracker.take()
        if self._patterns != list(self._catalog.roster.patterns.values()):
            return None
        self._summary = self._sum_up()
        return chain(entries, [self._summary])

    def _sum_up(self) -> Summary:
        catalog = self._catalog
        patterns = catalog.roster.patterns.items()
        return Summary(
            self._endpoints,
            catalog.versions.last,
            self._cluster(),
            {name: (each.config.key_range, each.save() or NEVER) for name, each in patterns},
            catalog.clock.unix() - catalog.clock.now(),
            self._uses_noted_at,
        )

    def _is_summed_up(self) -> bool:
        old, new = self._summary, self._sum_up()
        return old is not None and (old.cluster, old.patterns) == (new.cluster, new.patterns)

    def _has_anything(self) -> bool:
        services = self._catalog.services.values()
        return self._catalog.ready or any(
            each.version or each.freshness.proved_at is not None for each in services
        )
