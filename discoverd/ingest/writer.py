"""The only writer of the catalog: it applies the mirror's events, new settings and the time."""

import asyncio
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import filterfalse

import structlog

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.freshness import COLD_WAIT
from discoverd.catalog.roster import Remembered
from discoverd.config.rules import Rule
from discoverd.config.schema import Config
from discoverd.ingest.pacer import Pacer
from discoverd.model import Batch, KeyRange, Lost, Proof, Record, Snapshot
from discoverd.util import collector
from discoverd.util.tasks import race, until_beat, wait_for_event
from discoverd.util.turns import finish

TICK = 0.25

log = structlog.get_logger()


class Writer:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._time = catalog.clock.awake
        self._expecting_until = 0.0
        self._rules: list[Rule] | None = None
        self._chores = asyncio.Event()
        self._pacer = Pacer(catalog.apply, self._time, catalog.stopwatch)
        # Work that spans turns of the loop takes this, so that no two steps interleave.
        self._writing = asyncio.Lock()

    async def configure(self, config: Config, remembered: Remembered) -> None:
        async with self._writing:
            with self._pacer.paused():  # the watches go on while services are rebuilt
                await finish(self._catalog.configure(config, remembered))

    async def set_rules(self, rules: list[Rule]) -> None:
        if rules != self._rules:
            async with self._writing:
                with self._pacer.paused():
                    await finish(self._catalog.set_rules(rules))
            self._rules = rules

    async def replace(self, snapshot: Snapshot) -> None:
        async with self._writing:
            self._pacer.flush()
            with collector.building():
                await finish(self._catalog.replace(snapshot))

    def apply(self, batches: Iterable[Batch]) -> None:
        self._pacer.add(batches)

    def prove(self, proof: Proof) -> None:
        # It speaks of all events so far, so it must not overtake those that are being gathered.
        self._pacer.then(partial(self._catalog.prove, proof))

    def lose(self, lost: Lost) -> None:
        self._catalog.lose(lost)

    def at_stake(self, batch: Batch) -> dict[bytes, Record]:
        pending = self._pacer.pending(batch.key_range)
        deleted = {key: last or pending.get(key) for key, last in batch.deleted.items()}
        return self._catalog.at_stake(batch.key_range, deleted)

    def unlisted(self, keys: KeyRange, listed: Mapping[bytes, int]) -> dict[bytes, Record]:
        pending = self._pacer.pending(keys)
        return self._catalog.unlisted_at_stake(
            keys,
            lambda known: {
                key: pending.get(key) for key in filterfalse(listed.__contains__, known)
            },
        )

    def unreachable(self, address: str) -> None:
        self._catalog.unreachable(address)
        self._chores.set()

    def empty_ranges(self) -> set[KeyRange]:
        return self._catalog.hints.unexplained()

    def found_nearby(self, empty: KeyRange, near: KeyRange) -> None:
        self._catalog.hints.note(empty, near)
        log.warning(
            "a prefix has no key, but a similar one has",
            prefix=empty.start.decode(),
            similar=near.start.decode(),
        )

    def expect_lists(self, within: float) -> None:
        """etcd answers, so it gets more time before saved state or the fallback is served."""
        self._expecting_until = self._time() + within + COLD_WAIT

    async def run(self) -> None:
        await race(self._expire(), self._fill_in(), self._pacer.run())

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(until_beat(TICK))
            self._catalog.expire()
            if self._catalog.has_chores:
                self._chores.set()

    async def _fill_in(self) -> None:
        while True:
            await wait_for_event(self._chores, None)
            async with self._writing:
                self._pacer.flush()
                self._catalog.release_held()
                with self._pacer.paused():
                    await finish(self._catalog.sweep())
                if self._time() >= self._expecting_until:
                    await finish(self._catalog.stand_in())
