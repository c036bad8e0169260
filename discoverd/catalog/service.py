"""One service: its table, the views of it, and the steps that change them."""

import math
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from enum import Enum, auto
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from discoverd.catalog.counter import VersionCounter
from discoverd.catalog.departures import Departures
from discoverd.catalog.draft import Draft
from discoverd.catalog.freshness import Freshness, Saved, Source
from discoverd.catalog.lost_leases import Claims, LostLeases, is_ready
from discoverd.catalog.narrowed import Charge, Narrowed
from discoverd.catalog.relist import Relist
from discoverd.catalog.table import Move, Table, merged
from discoverd.catalog.view import View
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.config.rules import Rule, Rulebook
from discoverd.config.service import Canary, ServiceConfig
from discoverd.model import SLICE, Batch, Changes, Lost, Proof, Record, Skip, Snapshot
from discoverd.util.cache import Stopwatch
from discoverd.util.clock import Clock

# Picks the departed from the known keys, each with its last record if that is not the known one.
Gone = Callable[[Iterable[bytes]], Changes]
Skipped = Sequence[tuple[bytes, Skip]]


class Cause(Enum):
    ADDED = auto()
    REMOVED = auto()
    WRITTEN = auto()
    REBUILT = auto()  # from a list, or for new settings
    RESTORED = auto()  # from a list that shows a restore or a wipe
    STOOD_IN = auto()
    FRESHNESS = auto()


class Update(Struct):
    """What one step did."""

    service: Service
    cause: Cause
    # The views whose content or freshness differs, with the keys that do. None: any may.
    views: Mapping[View, AbstractSet[bytes] | None]
    moves: Sequence[Move] = ()
    skipped: Skipped = ()  # keys that are out for a new reason
    # How the moves came about.
    batch: Batch | None = None
    released: Mapping[bytes, str] = {}  # why each of these holds has ended
    unseen_since: float | None = None  # for a list: when etcd last confirmed the set, or -inf
    missed: Sequence[Move] | None = None  # for a first list: the moves from the last run's set
    leftovers: list[object] = []  # freeing a large table in one go would hold up the loop


# Long work yields between slices, so its caller can let others run. Readers see it only at its end.
Work = Generator[None, None, Update]


def carry_out(work: Work, tell: Callable[[Update], None]) -> Iterator[None]:
    tell(update := (yield from work))
    leftovers = update.leftovers
    del update
    while leftovers:
        yield
        leftovers.pop()


class Shared(NamedTuple):
    """What all services of a catalog have in common."""

    clock: Clock
    versions: VersionCounter
    stopwatch: Stopwatch
    claims: Claims
    rulebook: Rulebook
    alone: dict[Service, None]  # those that have a freshness of their own


class Leader(Protocol):
    """A pattern. Services share its freshness, so one proof renews them all at no cost."""

    @property
    def freshness(self) -> Freshness: ...


class Service:
    def __init__(
        self, name: str, config: ServiceConfig, shared: Shared, saved: Saved | None
    ) -> None:
        self._clock, self._versions, stopwatch, self._claims, self._rulebook, self._alone = shared
        self.leader: Leader | None = None
        self.name = name
        self.config = config
        self.added_at = self._clock.awake()
        self._own(Freshness.start(self._clock.now(), saved))
        self.table = Table(config)
        self.whole = View(self, NO_FILTER, self.table.members, stopwatch)
        self.narrowed = Narrowed()
        self.departures = Departures()
        self.departures.recall(saved.departed if saved else ())
        self.lost_leases = LostLeases(self._claims, self.table, saved)
        self.had_keys_at = self._clock.now()  # as of the last change
        self.remembered = False  # a pattern found it in an earlier run
        self._moved = False  # it comes from another watch now, whose list is on its way
        self.version = 0
        self.synced_revision = 0
        self._saved = saved  # until it is served, or etcd has answered

    @property
    def freshness(self) -> Freshness:
        return self.leader.freshness if self.leader else self._freshness

    def _own(self, freshness: Freshness) -> None:
        """From now on it has a freshness of its own."""
        self._freshness, self.leader = freshness, None
        self._alone[self] = None

    def follow(self, leader: Leader) -> None:
        """Share its freshness if that says the same, until one of ours differs."""
        theirs = leader.freshness
        same = replace(self.freshness, hold_until=theirs.hold_until) == theirs
        if same and self.follows_events and not self.table.held:
            self.leader = leader
            self._alone.pop(self, None)

    def stand_alone(self) -> None:
        self._own(self.freshness)

    @property
    def views(self) -> list[View]:
        return [self.whole, *self.narrowed.values()]

    @property
    def canary(self) -> Canary | None:
        """The one in force, which is the one that the table's instances were read with."""
        return self.table.canary

    @property
    def follows_events(self) -> bool:
        """Otherwise it has just been configured, and its list is on its way."""
        return self.freshness.source is Source.ETCD and not self._moved

    def add_view(self, filter_: Filter, charge: Charge) -> View:
        view = self.narrowed.add(self.whole, self.table, filter_, charge)
        stored = self.synced_revision if filter_.record else 0
        view.publish(view.current_digest(), max(self.whole.revision, stored), self.version)
        return view

    @property
    def is_dormant(self) -> bool:
        """Its records are an earlier run's, and not in its table yet."""
        return self._saved is not None

    def save(self, records: bool = True) -> Saved | None:
        """What the next run may start from."""
        known = self.freshness
        if self._saved or known.proved_at is None:
            return self._saved
        return Saved(
            list(self.table.records.values()) if records else [],
            self.synced_revision,
            known.etcd_revision,
            known.cluster,
            known.proved_at,
            known.hold_until if self.table.held else 0,
            dict(self.lost_leases.held),
            self.lost_leases.recent,
            self.departures.latest(),
        )

    # etcd's events

    def at_stake(self, deleted: Changes) -> dict[bytes, Record]:
        """The departed records that would count for a hold, if their leases have ended."""
        limit, saved = self.config.lost_lease_limit, self._saved
        if not limit or (saved and saved.proved_at + limit < self._clock.now()):
            return {}
        known, read = self._last_known(), self.table.reader.read
        last = (record or known.get(key) for key, record in deleted.items())
        return {r.key: r for r in last if r and r.lease and not r.held and is_ready(read(r))}

    def unlisted_at_stake(self, gone: Gone) -> dict[bytes, Record]:
        return self.at_stake(deleted) if (deleted := gone(self._last_known())) else {}

    def apply(self, batch: Batch) -> Update:
        if not self.leader:
            self._freshness = self._freshness.advanced(batch.revision)
        return self._apply(batch.changes, batch.revision, batch.lost.values(), batch)

    def replace(self, snapshot: Snapshot, hold: float, announce: bool = False) -> Work:
        """Make a list the whole content. What a restore made vanish stays for `hold` seconds.

        With `announce`, even a first list gives a move for each instance.
        """
        restored, saved = hold > 0 and self.freshness.rewound_by(snapshot), self._saved
        # A hold from an earlier run goes on only if it has not ended meanwhile.
        still_held, held = not saved or saved.hold_until > self._clock.now(), self.lost_leases.held
        relist = Relist(self._last_known(), snapshot.records)
        if saved or self.table.records:
            yield from relist.compare(
                lambda r: restored or (r.held and still_held) or r.key in held
            )
        if saved:
            yield from relist.find_moves(self._draft)
            self.departures.recall(move.old.address for move in relist.moves if move.old)
        draft, lost = None, [] if restored else list(snapshot.lost.values())
        if not (self.table.records and relist.is_small):
            draft = self._draft()
            # Held ones first, so that each live one displaces those at its address.
            yield from draft.add(relist.kept + snapshot.records)
            if lost or not self.lost_leases.idle:
                self._hold(draft.table, [*draft.table.records, *self.lost_leases.held], lost)
            yield from draft.compare(self.narrowed, announce or self.freshness.known)
        proved_at = self.freshness.proved_at
        flip = self._become(self.freshness.listed(snapshot, self._clock.now(), hold))
        self._saved, self._moved = None, False
        if draft:
            update = self._install(draft, snapshot.revision)
        else:
            changes = relist.written | dict.fromkeys(relist.vanished)
            update = self._apply(changes, snapshot.revision, lost)
        cause = Cause.RESTORED if restored else update.cause
        return replace(
            update,
            cause=cause,
            views={**flip.views, **update.views},
            unseen_since=-math.inf if proved_at is None else proved_at,
            missed=relist.missed(self.table) if saved else None,
        )

    def prove(self, proof: Proof) -> Update:
        return self._become(self.freshness if self._moved else self.freshness.proved(proof))

    def lose(self, lost: Lost) -> Update:
        # Streams that are left without a set end once there is a reason to give.
        withdrawn = self.forget().views if lost.disowned else {}
        is_news = not self.freshness.known and self.freshness.error != lost.reason
        self._own(self.freshness.lost(lost, self._clock.now()))
        return Update(self, Cause.FRESHNESS, dict.fromkeys(self.views) if is_news else withdrawn)

    # The passing of time

    def flip(self) -> Update:
        """Tell of a change of freshness alone."""
        return Update(self, Cause.FRESHNESS, dict.fromkeys(self.views, frozenset()))

    def release_held(self) -> Update | None:
        now, table, held = self._clock.now(), self.table, self.lost_leases.held
        rewound = set()
        if len(table.held) > len(held) and self.freshness.hold_is_over(now):
            rewound = table.held.keys() - held.keys()
        over = dict.fromkeys(rewound, "it has not registered again since etcd was restored")
        over |= {} if self._saved else self.lost_leases.over(table, now)
        if not over:
            return None
        # A restore ends leases too, and their owners may not have reached etcd since. Whatever has
        # registered since then is newer, though its revision be lower.
        lost = [replace(r, created=0) for key in rewound if (r := table.records[key]).lease]
        return replace(self._apply(dict.fromkeys(over), self.synced_revision, lost), released=over)

    @property
    def has_stand_in(self) -> bool:
        return bool(self._saved or self.config.fallback)

    def stand_in(self) -> Work:
        """Serve the saved records or, with none, the fallback addresses."""
        saved, draft = self._saved, self._draft()
        yield from draft.add(saved.records if saved else [])
        draft.add_fallback([] if saved else self.config.fallback)
        yield from draft.compare(self.narrowed)
        if saved is not self._saved:  # disowned meanwhile
            return Update(self, Cause.FRESHNESS, {})
        self._own(self.freshness.stood_in(Source.SAVED if saved else Source.FALLBACK))
        self._saved = None
        return replace(self._install(draft, saved.revision if saved else 0), cause=Cause.STOOD_IN)

    # Settings

    def begin(self, config: ServiceConfig) -> None:
        """Consumers have been waiting for this name, and now there is such a service."""
        self.config, self.table, self.added_at = config, Table(config), self._clock.awake()
        self.whole.swap(self.table.members)
        self._own(Freshness.start(self._clock.now()))

    def recall(self, idle: float) -> None:
        self.remembered, self.had_keys_at = True, self._clock.now() - idle

    def reconfigure(self, config: ServiceConfig, moved: bool) -> Work:
        before, self.config = self.config, config
        self._moved |= moved
        if before.key_range != config.key_range or self.freshness.source is Source.FALLBACK:
            return self.forget()
        self.lost_leases.end_by(self._clock.now() + config.lost_lease_limit)
        if not self.freshness.known:
            return Update(self, Cause.REBUILT, {})
        draft = self._draft()
        yield from draft.add(list(self.table.records.values()))
        yield from draft.compare(self.narrowed)
        if not self.freshness.known:  # disowned meanwhile
            return Update(self, Cause.REBUILT, {})
        return self._install(draft, self.synced_revision)

    def obey(self, rules: tuple[Rule, ...]) -> Work:
        """A disabled address concerns few keys. Other rules have all of them read again."""
        table = self.table
        differing = set(rules) ^ set(table.reader.rules)
        if self.freshness.source is Source.ETCD and all(rule.address for rule in differing):
            keys = table.keys_at([rule.address for rule in differing])
            if len(keys) <= SLICE:
                table.reader.obey(rules)
                return self._apply({k: table.records[k] for k in keys}, self.synced_revision, [])
        return (yield from self.reconfigure(self.config, moved=False))

    def forget(self) -> Update:
        """Go back to unknown."""
        self._own(Freshness.start(self._clock.now()))
        self._saved = None
        self.lost_leases = LostLeases(self._claims, self.table)
        draft = self._draft()
        list(draft.compare([]))
        return self._install(draft, 0)

    def close(self) -> Update:
        views = self.views
        self._own(Freshness())
        del self._alone[self]
        self.table = Table(self.config)  # the collector may come late
        for view in views:
            view.close()
        return Update(self, Cause.REMOVED, dict.fromkeys(views))

    def _draft(self) -> Draft:
        return Draft(self.config, self.table, self._rulebook.about(self.config.key_range))

    def _become(self, freshness: Freshness) -> Update:
        now, before = self._clock.now(), self.freshness
        self._own(freshness)
        flipped = before.is_fresh(now) != freshness.is_fresh(now)
        return self.flip() if flipped else Update(self, Cause.FRESHNESS, {})

    def _last_known(self) -> dict[bytes, Record]:
        return (
            {each.key: each for each in self._saved.records} if self._saved else self.table.records
        )

    def _hold(self, table: Table, changed: Collection[bytes], lost: Iterable[Record]) -> list[Move]:
        """Put back those that have just lost their leases, if that has left none ready."""
        now, limit = self._clock.now(), self.config.lost_lease_limit
        self.lost_leases.changed(table, changed, now)
        return table.apply(self.lost_leases.vanished(table, lost if limit else [], limit, now))

    def _apply(
        self, changes: Changes, revision: int, lost: Collection[Record], batch: Batch | None = None
    ) -> Update:
        table, self.had_keys_at = self.table, self._clock.now()
        before = {key: table.skipped.get(key) for key in changes} if table.skipped else {}
        moves = table.apply(changes)
        if lost or not self.lost_leases.idle:
            self.lost_leases.left(moves)
            moves += self._hold(table, [move.key for move in moves], lost)
        if len(moves) > len(changes):
            moves = merged(moves)
        keys: dict[View, set[bytes] | None] = {self.whole: {m.key for m in moves if m.old != m.new}}
        if self.narrowed:
            keys |= self.narrowed.apply(table, moves)
        skips = ((key, table.skipped.get(key)) for key in changes) if table.skipped else ()
        skipped = [(key, skip) for key, skip in skips if skip and skip != before.get(key)]
        changed = self._publish(keys, moves, revision)
        return Update(self, Cause.WRITTEN, changed, moves, skipped, batch)

    def _install(self, draft: Draft, revision: int) -> Update:
        if self.table.records or draft.table.records:
            self.had_keys_at = self._clock.now()
        self.table = draft.table
        self.whole.swap(draft.table.members)
        self.narrowed.install(draft)
        changed = self._publish(dict.fromkeys(self.views), draft.moves, revision)
        return Update(
            self, Cause.REBUILT, changed, draft.moves, draft.skipped, leftovers=draft.leftovers
        )

    def _publish(
        self, keys: dict[View, set[bytes] | None], moves: list[Move], revision: int
    ) -> dict[View, set[bytes] | None]:
        digests = {view: view.current_digest() for view in keys}
        changed = {view: keys[view] for view, digest in digests.items() if view.digest != digest}
        version = self._versions.next() if changed else 0
        if self.whole in changed:
            self.version = version
            self.departures.note(moves, version, was_known=bool(self.whole.digest))
        # A falling revision is a restore, after which the old number means nothing.
        republish = self.whole in changed or revision < self.synced_revision
        for view in digests if republish else changed:
            view.publish(digests[view], revision, version)
        self.synced_revision = revision
        return changed
