"""One service: its table, the views of it, and the steps that change them."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from enum import Enum, auto
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from discoverd.catalog.counter import VersionCounter
from discoverd.catalog.departures import Departures
from discoverd.catalog.freshness import Freshness, Saved, Source
from discoverd.catalog.members import Members
from discoverd.catalog.table import Move, Table
from discoverd.catalog.view import View
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.config.schema import ServiceConfig
from discoverd.model import SLICE, Changes, Instance, Lost, Proof, Record, Skip, Snapshot, slices
from discoverd.util.cache import Stopwatch
from discoverd.util.clock import Clock

Skipped = Sequence[tuple[bytes, Skip]]


class Cause(Enum):
    ADDED = auto()
    REMOVED = auto()
    WRITTEN = auto()
    REBUILT = auto()  # from a list, or for new settings
    RESTORED = auto()  # from a list that shows a restore or a wipe
    STOOD_IN = auto()
    FRESHNESS = auto()


class Update(NamedTuple):
    """What one step did."""

    service: "Service"
    cause: Cause
    # The views whose content or freshness differs, with the keys that do. None: any may.
    views: Mapping[View, AbstractSet[bytes] | None]
    moves: Sequence[Move] = ()
    skipped: Skipped = ()  # keys that are out for a new reason


# Long work yields between slices, so its caller can let others run. Readers see it only at its end.
Work = Generator[None, None, Update]


class _Draft(NamedTuple):
    """A new table and views, built off to the side."""

    table: Table
    views: dict[View, Members]
    moves: list[Move]
    skipped: Skipped


class Service:
    def __init__(
        self,
        name: str,
        config: ServiceConfig,
        clock: Clock,
        versions: VersionCounter,
        stopwatch: Stopwatch,
        saved: Saved | None = None,
    ) -> None:
        self.name = name
        self.config = config
        self.added_at = clock.awake()
        self.freshness = Freshness.start(clock.now(), saved)
        self.table = Table(config)
        self.whole = View(self, NO_FILTER, stopwatch)
        self.narrowed: dict[Filter, View] = {}
        self.departures = Departures()
        self.version = 0
        self.synced_revision = 0
        self._saved = saved  # until it is served, or etcd has answered
        self._clock, self._versions, self._stopwatch = clock, versions, stopwatch

    @property
    def views(self) -> list[View]:
        return [self.whole, *self.narrowed.values()]

    def add_view(self, filter_: Filter) -> View:
        view = self.narrowed[filter_] = View(self, filter_, self._stopwatch)
        view.narrow(view.members, self.table.members.items(), self.table.records)
        stored = self.synced_revision if filter_.record else 0
        view.publish(max(self.whole.revision, stored), self.version)
        return view

    def drop_view(self, filter_: Filter) -> None:
        self.narrowed.pop(filter_).close()

    def save(self) -> Saved | None:
        """What the next run may start from."""
        known = self.freshness
        if self._saved or known.proved_at is None:
            return self._saved
        return Saved(
            list(self.table.records.values()),
            self.synced_revision,
            known.etcd_revision,
            known.cluster,
            known.proved_at,
            known.hold_until,
        )

    # etcd's events

    def apply(self, changes: Changes, revision: int) -> Update:
        self.freshness = self.freshness.advanced(revision)
        return self._apply(changes, revision)

    def replace(self, snapshot: Snapshot, hold: float) -> Work:
        """Make a list the whole content. What a restore made vanish stays for `hold` seconds."""
        restored = hold > 0 and self.freshness.rewound_by(snapshot)
        old = self.table.records
        # Saved records count only as what a restore made vanish.
        if self._saved and (restored or self._saved.hold_until > self._clock.now()):
            old = {record.key: record for record in self._saved.records}
        vanished, changes = old.copy(), Changes()
        for part in slices(snapshot.records if old else [], 10 * SLICE):
            for record in part:
                if vanished.pop(record.key, None) != record:
                    changes[record.key] = record
            yield
        kept = []
        for part in slices(list(vanished.values())):
            kept += [replace(record, held=True) for record in part if restored or record.held]
            yield
        draft = None
        if not self.table.records or kept or len(changes) + len(vanished) > SLICE:
            # Held ones first, so that each live one displaces those at its address.
            draft = yield from self._draft(kept + snapshot.records)
        flip = self._become(self.freshness.listed(snapshot, self._clock.now(), hold))
        self._saved = None
        if draft:
            update = self._install(draft, snapshot.revision)
        else:
            update = self._apply(changes | dict.fromkeys(vanished), snapshot.revision)
        cause = Cause.RESTORED if restored else update.cause
        return update._replace(cause=cause, views={**flip.views, **update.views})

    def prove(self, proof: Proof) -> Update:
        return self._become(self.freshness.proved(proof))

    def lose(self, lost: Lost) -> Update:
        # Streams that are left without a set end once there is a reason to give.
        withdrawn = self.forget().views if lost.disowned else {}
        is_news = not self.freshness.known and self.freshness.error != lost.reason
        self.freshness = self.freshness.lost(lost, self._clock.now())
        return Update(self, Cause.FRESHNESS, dict.fromkeys(self.views) if is_news else withdrawn)

    # The passing of time

    def flip(self) -> Update:
        """Tell of a change of freshness alone."""
        return Update(self, Cause.FRESHNESS, dict.fromkeys(self.views, frozenset()))

    def release_held(self) -> Update:
        return self._apply(dict.fromkeys(self.table.held), self.synced_revision)

    @property
    def has_stand_in(self) -> bool:
        return bool(self._saved or self.config.fallback)

    def stand_in(self) -> Work:
        """Serve the saved records or, with none, the fallback addresses."""
        saved = self._saved
        draft = yield from self._draft(saved.records if saved else None)
        if saved is not self._saved:  # disowned meanwhile
            return Update(self, Cause.FRESHNESS, {})
        self.freshness = self.freshness.stood_in(Source.SAVED if saved else Source.FALLBACK)
        self._saved = None
        return self._install(draft, saved.revision if saved else 0)._replace(cause=Cause.STOOD_IN)

    # Settings

    def reconfigure(self, config: ServiceConfig) -> Work:
        before, self.config = self.config, config
        if before.key_range != config.key_range or self.freshness.source is Source.FALLBACK:
            return self.forget()
        if not self.freshness.known:
            return Update(self, Cause.REBUILT, {})
        draft = yield from self._draft(list(self.table.records.values()))
        return self._install(draft, self.synced_revision)

    def forget(self) -> Update:
        """Go back to unknown."""
        self.freshness, self._saved = Freshness.start(self._clock.now()), None
        moves: list[Move] = [(key, old, None) for key, old in self.table.members.items()]
        return self._install(_Draft(Table(self.config), {}, moves, ()), 0)

    def close(self) -> Update:
        views, self.freshness = self.views, Freshness()
        for view in views:
            view.close()
        return Update(self, Cause.REMOVED, dict.fromkeys(views))

    def _become(self, freshness: Freshness) -> Update:
        now, before, self.freshness = self._clock.now(), self.freshness, freshness
        flipped = before.is_fresh(now) != freshness.is_fresh(now)
        return self.flip() if flipped else Update(self, Cause.FRESHNESS, {})

    def _apply(self, changes: Changes, revision: int) -> Update:
        table = self.table
        before = {key: table.skipped.get(key) for key in changes}
        moves = table.apply(changes)
        keys: dict[View, set[bytes] | None] = {
            self.whole: {key for key, old, new in moves if old != new}
        }
        for view in self.narrowed.values():
            keys[view] = view.narrow(view.members, ((k, new) for k, _, new in moves), table.records)
        skipped = [(k, s) for k, old in before.items() if (s := table.skipped.get(k)) and s != old]
        return Update(self, Cause.WRITTEN, self._publish(keys, moves, revision), moves, skipped)

    def _draft(self, records: list[Record] | None) -> Generator[None, None, _Draft]:
        """With None, of the fallback addresses."""
        old, table = self.table, Table(self.config)
        skipped = []
        for address in self.config.fallback if records is None else ():
            key = f"fallback/{address}"
            table.members.put(key.encode(), Instance(key, address, "", "", "ready", {}))
        for part in slices(records or []):
            table.apply({record.key: record for record in part})
            skips = ((r.key, table.skipped.get(r.key)) for r in part) if table.skipped else ()
            skipped += [(key, s) for key, s in skips if s and s != old.skipped.get(key)]
            yield
        views = {view: Members() for view in self.narrowed.values()}
        for view, members in views.items():
            for chunk in _chunks(table.members):
                view.narrow(members, chunk, table.records)
                yield
        moves: list[Move] = []
        for chunk in _chunks(old.members):
            moves += [(k, was, new) for k, was in chunk if (new := table.members.get(k)) != was]
            yield
        return _Draft(table, views, moves, skipped)

    def _install(self, draft: _Draft, revision: int) -> Update:
        self.table = table = draft.table
        self.whole.swap(table.members)
        for view in self.narrowed.values():
            if view not in draft.views:  # made while the others were being built
                view.narrow(
                    draft.views.setdefault(view, Members()), table.members.items(), table.records
                )
            view.swap(draft.views[view])
        changed = self._publish(dict.fromkeys(self.views), draft.moves, revision)
        return Update(self, Cause.REBUILT, changed, draft.moves, draft.skipped)

    def _publish(
        self, keys: dict[View, set[bytes] | None], moves: list[Move], revision: int
    ) -> dict[View, set[bytes] | None]:
        changed = {view: k for view, k in keys.items() if view.digest != view.current_digest()}
        version = self._versions.next() if changed else 0
        if self.whole in changed:
            self.version = version
            self.departures.note(moves, version, was_known=bool(self.whole.digest))
        # A falling revision is a restore, after which the old number means nothing.
        republish = self.whole in changed or revision < self.synced_revision
        for view in self.views if republish else changed:
            view.publish(revision, version)
        self.synced_revision = revision
        return changed


def _chunks(members: Members) -> Iterator[list[tuple[bytes, Instance]]]:
    items = members.items()
    while part := list(islice(items, SLICE)):
        yield part
