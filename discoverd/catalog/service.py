"""One service: its table, the views of it, and how far it can be trusted."""

from collections.abc import Generator, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from discoverd.catalog.clock import Clock
from discoverd.catalog.departures import Departures
from discoverd.catalog.members import Members
from discoverd.catalog.table import Move, Table
from discoverd.catalog.view import View
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.config.schema import ServiceConfig
from discoverd.model import SLICE, Changes, Instance, Record, Skip, slices


class Outcome(NamedTuple):
    """What one step did."""

    views: dict[View, set[bytes] | None]  # those whose digest changed, and the keys, if known
    moves: list[Move]
    skipped: list[tuple[bytes, Skip]]  # keys that are out for a new reason


# Long work yields between slices, so its caller can let others run. Readers see it only at its end.
Work = Generator[None, None, Outcome]


class Service:
    def __init__(self, name: str, config: ServiceConfig, clock: Clock) -> None:
        self.name = name
        self.config = config
        self.table = Table(config)
        self.whole = View(self, NO_FILTER)
        self.whole.members = self.table.members
        self.narrowed: dict[Filter, View] = {}
        self.departures = Departures()
        self.version = 0
        self._clock = clock

        self.known = False  # there is a set to serve: listed, saved or fallback
        self.listed = False  # etcd itself has answered for it in this run
        self.fallback = False
        self.stale = True
        self.refused = False
        self.error: str | None = None
        self.added_at = 0.0  # monotonic, as are the next three
        self.proved_at: float | None = None
        self.fresh_until = 0.0
        self.hold_until = 0.0
        self.synced_revision = 0
        self.etcd_revision = 0  # the highest that etcd is known to have reached
        self.cluster = 0

    @property
    def views(self) -> list[View]:
        return [self.whole, *self.narrowed.values()]

    def add_view(self, filter_: Filter) -> View:
        view = self.narrowed[filter_] = View(self, filter_)
        view.narrow(view.members, self.table.members.items(), self.table.records)
        view.digest, view.revision = view.current_digest(), self.whole.revision
        view.changed_at = self.version
        if filter_.record:
            view.revision = max(view.revision, self.synced_revision)
        return view

    def apply(self, changes: Changes, revision: int) -> Outcome:
        table = self.table
        before = {key: table.skipped.get(key) for key in changes}
        moves = table.apply(changes)
        keys: dict[View, set[bytes] | None] = {
            self.whole: {key for key, old, new in moves if old != new}
        }
        for view in self.narrowed.values():
            keys[view] = view.narrow(view.members, ((k, new) for k, _, new in moves), table.records)
        skipped = [(k, s) for k, old in before.items() if (s := table.skipped.get(k)) and s != old]
        return self._publish(Outcome(keys, moves, skipped), revision)

    def replace(
        self, records: list[Record], revision: int, hold: bool, saved: list[Record] | None = None
    ) -> Work:
        """Make `records` the whole content. With `hold`, the ones that vanish stay, marked held.

        `saved` stands for the old content of a service that has none yet.
        """
        old = {record.key: record for record in saved} if saved else self.table.records
        vanished, changes = old.copy(), Changes()
        for part in slices(records if old else [], 10 * SLICE):
            for record in part:
                if vanished.pop(record.key, None) != record:
                    changes[record.key] = record
            yield
        kept = []
        for part in slices(list(vanished.values())):
            kept += [replace(record, held=True) for record in part if hold or record.held]
            yield
        if self.table.records and not kept and len(changes) + len(vanished) <= SLICE:
            return self.apply(changes | dict.fromkeys(vanished), revision)
        # Held ones first, so that each live one displaces those at its address.
        return (yield from self.rebuild(kept + records, revision))

    def rebuild(self, records: list[Record], revision: int) -> Work:
        """Build a new table and views off to the side, and swap them in."""
        old, table = self.table, Table(self.config)
        skipped = []
        for part in slices(records):
            table.apply({record.key: record for record in part})
            skips = ((r.key, table.skipped.get(r.key)) for r in part) if table.skipped else ()
            skipped += [(key, s) for key, s in skips if s and s != old.skipped.get(key)]
            yield
        return (yield from self._swap(table, skipped, revision, fallback=False))

    def fall_back(self) -> Work:
        table = Table(self.config)
        for address in self.config.fallback:
            key = f"fallback/{address}"
            table.members.put(key.encode(), Instance(key, address, "", "", "ready", {}))
        return self._swap(table, [], 0, fallback=True)

    def forget(self) -> Outcome:
        """Go back to unknown: the service now reads other keys."""
        self.known = self.listed = self.fallback = self.refused = False
        self.stale, self.proved_at, self.fresh_until = True, None, 0.0
        self.synced_revision = self.etcd_revision = self.cluster = 0
        moves: list[Move] = [(key, old, None) for key, old in self.table.members.items()]
        self._install(Table(self.config), {})
        return self._publish(Outcome(dict.fromkeys(self.views), moves, []), 0)

    def _swap(
        self, table: Table, skipped: list[tuple[bytes, Skip]], revision: int, fallback: bool
    ) -> Work:
        built = {view: Members() for view in self.narrowed.values()}
        for view, members in built.items():
            for part in _chunks(table.members):
                view.narrow(members, part, table.records)
                yield
        moves: list[Move] = []
        for part in _chunks(self.table.members):
            moves += [(k, old, new) for k, old in part if (new := table.members.get(k)) != old]
            yield
        self.known, self.fallback = True, fallback
        self._install(table, built)
        return self._publish(Outcome(dict.fromkeys(self.views), moves, skipped), revision)

    def _install(self, table: Table, built: dict[View, Members]) -> None:
        self.table, self.whole.members = table, table.members
        for view in self.narrowed.values():
            if view not in built:  # made while the others were being built
                built[view] = Members()
                view.narrow(built[view], table.members.items(), table.records)
            view.members = built[view]

    def _publish(self, outcome: Outcome, revision: int) -> Outcome:
        changed = {v: keys for v, keys in outcome.views.items() if v.digest != v.current_digest()}
        now = self._clock.tick() if changed else 0
        if self.whole in changed:
            self.version = now
            self.departures.note(outcome.moves, now)
        # A falling revision is a restore, after which the old number means nothing.
        republish = self.whole in changed or revision < self.synced_revision
        for view in self.views if republish else changed:
            view.revision = revision
            view.cache.clear()
        for view in changed:
            view.digest, view.changed_at = view.current_digest(), now
        self.synced_revision = revision
        return Outcome(changed, outcome.moves, outcome.skipped)


def _chunks(members: Members) -> Iterator[list[tuple[bytes, Instance]]]:
    items = members.items()
    while part := list(islice(items, SLICE)):
        yield part
