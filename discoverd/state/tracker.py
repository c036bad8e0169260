"""Knows what the file `records` lacks of the catalog, and turns that into entries.

The event loop only takes copies. Comparing and encoding them is left to the writer's thread.
"""

import asyncio
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.freshness import Saved
from discoverd.catalog.service import Cause, Service, Update
from discoverd.model import Record
from discoverd.state.journal import batches, differences
from discoverd.state.layout import NEVER, Drop, Entry, Head, Origin, Rows

TURN = 2000  # records copied in one turn of the event loop: about a millisecond of work
SERVICE_COST = 20  # in records
COPY_COST = 0.02  # of a record whose whole table is copied at once

Records = dict[bytes, Record]


class _Copy(NamedTuple):
    """One service at one moment, beside what the file has of it."""

    name: str
    head: Head | None = None  # None: it has gone
    anew: bool = True  # what the file has does not count
    old_table: Records | None = None  # the one that the file has, if that has been replaced
    touched: Sequence[tuple[bytes, Record | None]] = ()
    before: Saved = NEVER
    saved: Saved = NEVER  # with records only if `anew` or there is an `old_table`

    def entries(self) -> Iterator[Entry]:
        name, before, saved = self.name, self.before, self.saved
        if self.anew:
            yield Drop(name)
        if self.head is None:
            return
        yield self.head
        rows: Iterable[tuple[bytes, Record | None]] = ((r.key, r) for r in saved.records)
        if self.old_table is not None:
            rows = differences(self.old_table, {r.key: r for r in saved.records})
        yield from (Rows(name, records=b) for b in batches(chain(rows, self.touched)))
        if before.lost or saved.lost or before.recent or saved.recent:
            old, new = ({hash(each[0]): each for each in s.recent} for s in (before, saved))
            yield from (Rows(name, recent=b) for b in batches(differences(old, new)))
            yield from (Rows(name, lost=b) for b in batches(differences(before.lost, saved.lost)))


class Tracker:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # All by name. First what has changed, with the keys that were written.
        self._dirty: dict[str, set[bytes] | None] = {}
        # The live table that the file was last brought in line with. A rebuild makes a new one, so
        # this is then the one to compare with, and no second copy of the records need be kept.
        self._tables: dict[str, Records] = {}
        self._leases: dict[str, Saved] = {}  # of those with lost leases
        self._proved_at: dict[str, float | None] = {}  # of those that no pattern speaks for
        catalog.listen(self._note)

    @property
    def is_dirty(self) -> bool:
        return bool(self._dirty)

    def start_over(self) -> None:
        """For an empty file."""
        self._dirty = dict.fromkeys(self._catalog.services)
        self._tables, self._leases, self._proved_at = {}, {}, {}

    def note_ages(self) -> None:
        """A proof is no update, so nothing else tells of it."""
        services = self._catalog.services
        for name, proved_at in self._proved_at.items():
            if name in services and services[name].freshness.proved_at != proved_at:
                self._dirty.setdefault(name)

    def note_uses(self) -> None:
        """Nor is a request for an empty service, which keeps that from being forgotten."""
        for service in self._catalog.roster.origins:
            if not service.table.records:
                self._dirty.setdefault(service.name)

    async def take(self) -> Iterator[Entry]:
        """The entries that bring the file up to the moment at which this returns."""
        copies: list[_Copy] = []
        turn, spent = float(TURN), 0.0
        while self._dirty:  # one that changes again meanwhile is copied again
            for name in list(self._dirty):
                if spent > turn:
                    await asyncio.sleep(0)
                    spent = 0
                copies.append(copy := self._copy(name))
                spent += SERVICE_COST + len(copy.touched) + COPY_COST * len(copy.saved.records)
            turn *= 1.5  # so that it ends under any churn
        return _entries(copies)

    def _note(self, update: Update) -> None:
        name, table = update.service.name, update.service.table.records
        keys = self._dirty.setdefault(name)
        if update.cause is Cause.WRITTEN:
            if update.moves:
                self._dirty[name] = keys = keys or set()
                keys.update([move.key for move in update.moves])
        elif update.cause is not Cause.FRESHNESS and self._tables.get(name) is table:
            del self._tables[name]  # any key may have changed, and nothing is left to compare with

    def _copy(self, name: str) -> _Copy:
        keys = self._dirty.pop(name) or ()
        old, before = self._tables.pop(name, None), self._leases.pop(name, NEVER)
        self._proved_at.pop(name, None)
        if (service := self._catalog.services.get(name)) is None:
            return _Copy(name)
        table = service.table.records
        anew = (
            old is None
            or service.is_dormant
            or service.freshness.proved_at is None
            or len(keys) > max(TURN, len(table) / 10)  # quicker than to look each up
        )
        saved, origin = service.save(records=anew or old is not table), self._origin(service)
        head = Head(name, service.config.key_range, origin, None, None)
        if saved is None:
            return _Copy(name, head)
        head.known = (
            saved.revision,
            saved.etcd_revision,
            saved.cluster,
            saved.proved_at,
            saved.hold_until,
        )
        if anew or keys or old is not table:
            head.departed = saved.departed
        if not service.is_dormant:
            self._tables[name] = table
        if saved.lost or saved.recent:
            self._leases[name] = Saved([], *head.known, saved.lost, saved.recent)
        if not (origin and origin.in_step):
            self._proved_at[name] = saved.proved_at
        if anew:
            return _Copy(name, head, saved=saved)
        touched = [(key, table.get(key)) for key in keys]
        return _Copy(name, head, False, None if old is table else old, touched, before, saved)

    def _origin(self, service: Service) -> Origin | None:
        roster = self._catalog.roster
        if service not in roster.origins:
            return None
        pattern, segment = roster.origins[service]
        own, shared = service.freshness, pattern.freshness
        # Both then hear the same events and proofs, until an update of the service says otherwise.
        in_step = (
            service.follows_events
            and roster.patterns.get(pattern.name) is pattern
            and (own.source, own.proved_at, own.cluster, own.error)
            == (shared.source, shared.proved_at, shared.cluster, shared.error)
        )
        used_at = math.inf
        if not service.table.records:
            used_at = self._catalog.clock.now() - roster.idle_for(service)
        return Origin(pattern.name, segment, used_at, in_step)


def _entries(copies: list[_Copy]) -> Iterator[Entry]:
    copies.reverse()
    while copies:  # each is freed as it goes, not all in one long step
        yield from copies.pop().entries()
