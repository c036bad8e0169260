"""Keeps the instances of a service whose last ready one has lost its lease. Time is passed in.

When etcd stalls, or services cannot reach it, healthy instances lose their leases together.

    live --its lease ends--> recent --no live one is ready any more--> held --over--> gone
                               '--RECENT passes, or its address is live again---------^
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeGuard

from msgspec.structs import replace

from discoverd.catalog.table import Table
from discoverd.model import Changes, Instance, Record

RECENT = 30.0  # how far apart the leases of one incident may end
RECOVERY = 30.0  # once one instance is back, how long the others have to follow


class _Recent(NamedTuple):
    record: Record
    left_at: float


class Claims:
    """The newest live record at each address, over all services. Kept only while any are held."""

    def __init__(self, tables: Callable[[], Iterable[Table]]) -> None:
        self._tables = tables
        self._newest: dict[str, Record] | None = None

    def taken(self, address: str, record: Record) -> bool:
        """Whether what listens at the record's address now is probably someone else."""
        if self._newest is None:
            self._newest = {}
            for table in self._tables():
                self.note(table, table.records)
        newest = self._newest.get(address, record)
        return newest.created > record.created and newest.lease != record.lease

    def note(self, table: Table, keys: Iterable[bytes]) -> None:
        if self._newest is not None:
            for record, instance in table.live(keys):
                if record.created >= self._newest.get(instance.address, record).created:
                    self._newest[instance.address] = record

    def drop(self) -> None:
        self._newest = None


class LostLeases:
    def __init__(self, claims: Claims, held: dict[bytes, float]) -> None:
        self.held = held  # until when each key may stay
        self.holds = 0  # how often a hold has begun
        self._claims = claims
        self._recent: dict[str, _Recent] = {}  # by address, the oldest first
        self._recovered_at = math.inf

    def may_hold(self, address: str, now: float) -> bool:
        return address in self._recent and now < self._recent[address].left_at + RECENT

    def written(self, table: Table, keys: Iterable[bytes], now: float) -> None:
        """These keys have just been put into the table."""
        for record, instance in table.live(keys) if self._recent or self.held else ():
            self._recent.pop(instance.address, None)
            self.held.pop(record.key, None)
            if instance.state == "ready" and record.key not in table.skipped:
                self._recovered_at = min(self._recovered_at, now)
        if len(self.held) > len(table.held):  # the table drops those that are live again
            self.held = {key: until for key, until in self.held.items() if key in table.held}

    def vanished(self, table: Table, lost: list[Record], limit: float, now: float) -> Changes:
        """These have just left the table with their leases. Return the records to put back."""
        ready = [(i.address, r) for r in lost if is_ready(i := table.reader.read(r))]
        for address, record in ready:
            self._recent.pop(address, None)
            self._recent[address] = _Recent(record, now)
        if not ready or any(is_ready(each) and not each.held for _, each in table.members.items()):
            return {}
        kept: Changes = {
            record.key: replace(record, held=True)
            for address, (record, _) in self._recent.items()
            if self.may_hold(address, now)
            and record.key not in table.records
            and not self._claims.taken(address, record)
        }
        self.holds += bool(kept)
        self.held.update(dict.fromkeys(kept, now + limit))
        self._recent, self._recovered_at = {}, math.inf
        return kept

    def unreachable(self, table: Table, address: str) -> None:
        for key in table.held_at(address) & self.held.keys():
            self.held[key] = -math.inf

    def over(self, table: Table, limit: float, now: float) -> list[bytes]:
        """Let go of the keys whose hold has ended, and return them."""
        while self._recent and not self.may_hold(oldest := next(iter(self._recent)), now):
            del self._recent[oldest]
        held = {
            key: min(until, now + limit) for key, until in self.held.items() if key in table.held
        }
        self.held = {
            key: until
            for key, until in held.items()
            if now < min(until, self._recovered_at + RECOVERY)
            and not self._claims.taken(table.held[key], table.records[key])
        }
        return list(held.keys() - self.held.keys())

    @property
    def idle(self) -> bool:
        return not (self.held or self._recent)


def is_ready(verdict: object) -> TypeGuard[Instance]:
    return isinstance(verdict, Instance) and verdict.state == "ready"
