"""One service's records, and what its settings make of each."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from discoverd.catalog.members import Members
from discoverd.config.rules import Rule
from discoverd.config.service import ServiceConfig
from discoverd.model import Changes, Instance, Kind, Record, Skip
from discoverd.records.reader import Reader

_NOT_OLDEST = 'pick = "oldest", and an older key exists'
_NO_SKIPS = {kind.value: 0 for kind in Kind}


class Move(Struct, gc=False):
    """A key's instance and record, before and after. They may be the same, or None."""

    key: bytes
    old: Instance | None
    new: Instance | None
    old_record: Record | None
    record: Record | None


class Counts(NamedTuple):
    keys: dict[str, int]  # by what became of them; a state or a `Kind`
    versions: dict[str, int]  # of the instances
    ready: dict[str, int]  # the same, of the ready ones


class Table:
    """Every key in `records` is in either `members` or `skipped`."""

    def __init__(self, config: ServiceConfig, rules: tuple[Rule, ...] = ()) -> None:
        self.records: dict[bytes, Record] = {}
        self.members = Members()
        self.skipped: dict[bytes, Skip] = {}
        self.held: dict[bytes, str] = {}  # key to address
        self.canary = config.canary
        self._config, self._rules = config, rules
        self._held_at: dict[str, set[bytes]] = {}
        self._picks = config.pick == "oldest"
        self._ranks: dict[bytes, tuple[bool, int, bytes]] = {}
        self._oldest: bytes | None = None
        self._skips = _NO_SKIPS.copy()
        self._counts: Counts | None = None

    @cached_property
    def reader(self) -> Reader:
        """A service's first table is replaced before it has read anything."""
        return Reader(self._config, self._rules)

    @property
    def counts(self) -> Counts:
        if self._counts is None:
            counts = Counts({"ready": 0, "draining": 0, **self._skips}, {}, {})
            for tally in self.members.render(_tally):
                for (state, version), count in tally.items():
                    counts.keys[state] += count
                    counts.versions[version] = counts.versions.get(version, 0) + count
                    if state == "ready":
                        counts.ready[version] = counts.ready.get(version, 0) + count
            self._counts = counts
        return self._counts

    def load(self, records: Sequence[Record]) -> None:
        """Add keys that it does not have yet. Most need nothing but reading, which is quicker."""
        if self.held or self._picks or self.reader.scope or any([each.held for each in records]):  # noqa: C419
            self.apply({each.key: each for each in records})
            return
        keys, instances = [each.key for each in records], {}
        self.records.update(zip(keys, records, strict=True))
        for key, verdict in zip(keys, map(self.reader.read, records), strict=True):
            if isinstance(verdict, Instance):
                instances[key] = verdict
            else:
                self._skip(key, verdict)
        self.members.extend(instances)
        self._counts = None

    def apply(self, changes: Changes) -> list[Move]:
        moves: list[Move] = []
        self._counts = None
        if scope := self.reader.scope:
            again = scope.follow(changes)
            changes = {key: self.records[key] for key in again if key in self.records} | changes
        for key, record in changes.items():
            self._put(key, record, moves)
        if self._picks:
            self._elect(changes, moves)
        return moves

    def live(self, keys: Iterable[bytes]) -> Iterator[tuple[Record, Instance]]:
        """Those of the keys that etcd has and that name an address, filtered ones included."""
        for key in keys:
            skip = self.skipped.get(key)
            instance = skip.instance if skip else self.members.get(key)
            if instance and not instance.held and key in self.records:
                yield self.records[key], instance

    def keys_at(self, addresses: list[str]) -> list[bytes]:
        """The keys whose records may have one of these addresses, as recorded or as published."""
        if (wanted := self.reader.suspects(addresses)) is None:
            return list(self.records)
        wanted.update(addresses)
        members = (each.key.encode() for address in wanted for each in self.members.at(address))
        skips = self.skipped.items() if wanted else ()
        skipped = (key for key, s in skips if s.instance and s.instance.address in wanted)
        return [key for key in (*members, *skipped) if key in self.records]

    def why_draining(self, key: bytes, instance: Instance) -> str:
        # A long answer is made in slices, between which the key may change.
        if key in self.records and self.members.get(key) == instance:
            return self.reader.why_draining(self.records[key])
        return "it was draining, and has just changed"

    def failed_check(self, key: bytes) -> str:
        """Why a draining instance is out only until its health check passes, if it is."""
        return self.reader.failed_check(self.records[key]) if key in self.records else ""

    def held_at(self, address: str) -> set[bytes]:
        return self._held_at.get(address, set())

    def _put(self, key: bytes, record: Record | None, moves: list[Move]) -> None:
        verdict = None if record is None else self.reader.read(record)
        if self.held or (record is not None and record.held):
            self._track_held(key, record, verdict, moves)
        old_record = self.records.get(key)
        if record is None:
            self.records.pop(key, None)
        else:
            self.records[key] = record
        if self._picks:
            verdict = self._rank(key, record, verdict)
        if self.skipped and (skip := self.skipped.pop(key, None)):
            self._skips[skip.kind] -= 1
        if isinstance(verdict, Skip):
            self._skip(key, verdict)
            verdict = None
        moves.append(Move(key, self.members.put(key, verdict), verdict, old_record, record))

    def _skip(self, key: bytes, skip: Skip) -> None:
        self.skipped[key] = skip
        self._skips[skip.kind] += 1

    def _track_held(
        self, key: bytes, record: Record | None, verdict: Instance | Skip | None, moves: list[Move]
    ) -> None:
        """A held record goes as soon as its key or its address is live again."""
        if key in self.held:
            self._held_at.get(self.held.pop(key), set()).discard(key)
        instance = verdict.instance if isinstance(verdict, Skip) else verdict
        address = instance.address if instance else ""
        if record is not None and record.held:
            self.held[key] = address
            self._held_at.setdefault(address, set()).add(key)
        elif address:
            for replaced in self._held_at.pop(address, ()):
                self._put(replaced, None, moves)
        if not self.held:
            self._held_at.clear()

    def _rank(
        self, key: bytes, record: Record | None, verdict: Instance | Skip | None
    ) -> Instance | Skip | None:
        # A filtered or unreadable leader still leads: serving the runner-up would be wrong.
        if record is None or (isinstance(verdict, Skip) and verdict.kind is Kind.IGNORED):
            self._ranks.pop(key, None)
            return verdict
        self._ranks[key] = (record.held, record.created, key)
        if isinstance(verdict, Instance) and key != self._oldest:
            return Skip(Kind.FILTERED, _NOT_OLDEST, verdict)
        return verdict

    def _elect(self, changes: Changes, moves: list[Move]) -> None:
        before, ranks = self._oldest, self._ranks
        # Only a change to the leader itself needs a look at everyone.
        stands = before is not None and before in ranks and before not in changes
        field = (
            [ranks[key] for key in (before, *changes) if key in ranks] if stands else ranks.values()
        )
        self._oldest = min(field)[2] if field else None
        if self._oldest != before:
            for key in (before, self._oldest):
                if key is not None and key in self.records:
                    self._put(key, self.records[key], moves)


def merged(moves: list[Move]) -> list[Move]:
    """One for each key, from its first state to its last."""
    by_key: dict[bytes, Move] = {}
    for move in moves:
        if (first := by_key.setdefault(move.key, move)) is not move:
            first.new, first.record = move.new, move.record
    return list(by_key.values())


def _tally(instances: list[Instance]) -> Counter[tuple[str, str]]:
    return Counter([(instance.state, instance.version) for instance in instances])
