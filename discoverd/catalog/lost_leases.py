"""Keeps the instances of a service whose last ready one has lost its lease. Time is passed in.

When etcd stalls, or services cannot reach it, healthy instances lose their leases together.

    live --its lease ends--> recent --no live one is ready any more--> held --over--> gone
                               '--RECENT passes, or its address is live again---------^
"""

import math
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple, Protocol, TypeGuard

from msgspec.structs import replace

from discoverd.catalog.freshness import Saved
from discoverd.catalog.table import Move, Table
from discoverd.model import Changes, Instance, Record

RECENT = 30.0  # how far apart the leases of one incident may end
RECOVERY = 30.0  # once one instance is back, how long the others have to follow


class Holder(Protocol):
    """A service."""

    @property
    def table(self) -> Table: ...
    @property
    def lost_leases(self) -> LostLeases: ...


class Claims:
    """Who has each address, over all services. It is kept only while leases are being lost."""

    def __init__(self, services: Callable[[], Iterable[Holder]]) -> None:
        self.holders: dict[str, set[Holder]] = {}  # those that hold it, or did
        self.holds = 0  # how often a hold has begun, also in services that are gone
        self._services = services
        self._newest: dict[str, tuple[Holder, Record]] | None = None

    def taken(self, address: str, record: Record) -> bool:
        """Whether what listens at the record's address now is probably someone else."""
        if self._newest is None:
            self._newest = {}
            for service in self._services():
                self.note(service, service.table.records)
        newest = self._live_at(address)
        return bool(newest and newest.created > record.created and newest.lease != record.lease)

    def note(self, service: Holder, keys: Collection[bytes]) -> None:
        """These keys have changed. End the holds whose address one of them has taken."""
        for key in service.lost_leases.held.keys() & keys if service.lost_leases.held else ():
            if address := service.table.held.get(key):
                self.holders.setdefault(address, set()).add(service)
        if self._newest is None and not self.holders:
            return
        for record, instance in service.table.live(keys):
            newest = self._live_at(address := instance.address)
            if self._newest is not None and (not newest or record.created > newest.created):
                self._newest[address] = service, record
            for holder in list(self.holders.get(address, ())):
                held = (holder.table.records[key] for key in holder.table.held_at(address))
                taken = [each.key for each in held if self.taken(address, each)]
                holder.lost_leases.end(taken, "a newer record has taken its address")

    def drop(self) -> None:
        self.holders, self._newest = {}, None

    def _live_at(self, address: str) -> Record | None:
        if not self._newest or address not in self._newest:
            return None
        service, record = self._newest[address]
        return record if service.table.records.get(record.key) == record else None


class _Recent(NamedTuple):
    record: Record
    left_at: float


class LostLeases:
    def __init__(self, claims: Claims, table: Table, saved: Saved | None = None) -> None:
        self.held = dict(saved.lost) if saved else {}  # until when each key may stay
        self.holds = 0  # how often a hold has begun
        self._claims = claims
        self._recent: dict[str, _Recent] = {}  # by address, the oldest first
        self._ended: dict[bytes, str] = {}  # each with the reason
        self._first_until = min(self.held.values(), default=math.inf)
        self._recovered_at = math.inf  # since then some live one has been ready
        self._back: bytes | None = None  # one that is, so that only its change costs a search
        for record, left_at in saved.recent if saved else ():
            self._remember(table, record, left_at)

    @property
    def recent(self) -> list[tuple[Record, float]]:
        return list(self._recent.values())

    @property
    def idle(self) -> bool:
        return not (self.held or self._recent)

    def may_hold(self, address: str, now: float) -> bool:
        return address in self._recent and now < self._recent[address].left_at + RECENT

    def changed(self, table: Table, keys: Collection[bytes], now: float) -> None:
        """These keys have just changed in the table, which drops held ones that are live again."""
        if self.idle:
            return
        back = None
        for record, instance in table.live(keys):
            self._recent.pop(instance.address, None)
            if instance.state == "ready" and record.key not in table.skipped:
                back = record.key
        self._follow_recovery(table, now, back)
        for key in keys:
            if key not in table.held:
                self.held.pop(key, None)
                self._ended.pop(key, None)

    def left(self, moves: Iterable[Move]) -> None:
        """How the last record at an address leaves counts, not how an earlier one did."""
        for move in moves:
            if move.old and not move.old.held:
                self._recent.pop(move.old.address, None)

    def vanished(self, table: Table, lost: Iterable[Record], limit: float, now: float) -> Changes:
        """These have just left the table with their leases. Return the records to put back."""
        ready = sum(self._remember(table, record, now) for record in lost)
        if not ready or _live_and_ready(table):
            return {}
        kept: Changes = {
            record.key: replace(record, held=True)
            for address, (record, _) in self._recent.items()
            if self.may_hold(address, now)
            and record.key not in table.records
            and not self._claims.taken(address, record)
        }
        self.holds += bool(kept)
        self._claims.holds += bool(kept)
        self.held.update(dict.fromkeys(kept, now + limit))
        self._first_until = min(self._first_until, now + limit)
        self._recent, self._recovered_at, self._back = {}, math.inf, None
        return kept

    def end(self, keys: Iterable[bytes], why: str) -> None:
        self._ended.update({key: why for key in keys if key in self.held})

    def end_by(self, until: float) -> None:
        self.held = {key: min(own, until) for key, own in self.held.items()}
        self._first_until = min(self._first_until, until)

    def over(self, table: Table, now: float) -> dict[bytes, str]:
        """Let go of the keys whose hold has ended, and return why each has."""
        while self._recent and not self.may_hold(oldest := next(iter(self._recent)), now):
            del self._recent[oldest]
        self._follow_recovery(table, now)  # a reload can take one out, with no key changed
        if now >= self._recovered_at + RECOVERY:
            self.end(self.held, f"others have been ready again for {RECOVERY:g} s")
        elif now >= self._first_until:
            self.end((k for k, until in self.held.items() if until <= now), "hold_lost has passed")
            self._first_until = min((u for u in self.held.values() if u > now), default=math.inf)
        ended, self._ended = self._ended, {}
        for key in ended:
            del self.held[key]
        return ended

    def _follow_recovery(self, table: Table, now: float, back: bytes | None = None) -> None:
        """`back` has just become live and ready."""
        if back or (self._back and not _is_live_and_ready(table.members.get(self._back))):
            self._back = back or _live_and_ready(table)
            self._recovered_at = min(self._recovered_at, now) if self._back else math.inf

    def _remember(self, table: Table, record: Record, left_at: float) -> bool:
        if not is_ready(instance := table.reader.read(record)):
            return False
        self._recent.pop(instance.address, None)
        self._recent[instance.address] = _Recent(record, left_at)
        return True


def _live_and_ready(table: Table) -> bytes | None:
    return next((k for k, each in table.members.items() if _is_live_and_ready(each)), None)


def _is_live_and_ready(instance: Instance | None) -> bool:
    return is_ready(instance) and not instance.held


def is_ready(verdict: object) -> TypeGuard[Instance]:
    return isinstance(verdict, Instance) and verdict.state == "ready"
