"""Pure: says what each move of a service means, and why it happened. It never guesses."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from discoverd.catalog.lost_leases import is_ready
from discoverd.catalog.service import Update
from discoverd.catalog.table import Move
from discoverd.errors import quoted
from discoverd.model import Instance, Record
from discoverd.v1.incidents import EventKind

LEASE_ENDED, DELETED = "its lease ended", "its key was deleted"
GONE = "its key is gone, and etcd could not be asked why"
_COMPARED = "version", "weight", "priority", "id", "labels"


class Finding(NamedTuple):
    event: EventKind
    instance: Instance
    reason: str
    lease: int = 0  # if set, the reason starts with GONE until etcd says whether this has ended


def kind(move: Move) -> EventKind | None:
    """Quick, for counting a flood."""
    old, new = move.old, move.new
    if new is None:
        return "left" if old else None
    if new.held and not (old and old.held):
        return "held"
    if old is None:
        return "joined"
    if new.state == "draining" and (old.state == "ready" or move.record != move.old_record):
        return "draining"
    # A canary's range is a rule, and not a change to the instances in it.
    return None if replace(old, canary=new.canary) == new else "changed"


class Reasons:
    def __init__(self, update: Update, between: str | None) -> None:
        """`between` says when it all happened, if the daemon was not watching then."""
        self._update, self._between = update, between
        self._table, self._reader = update.service.table, update.service.table.reader

    def of(self, move: Move) -> Iterator[Finding]:
        old, new, event = move.old, move.new, kind(move)
        when = f", {self._between}" if self._between else ""
        if old and new and old.address != new.address:
            yield Finding("left", old, f"its key now names {new.address}{when}")
            yield Finding("joined", new, f"its key named {old.address} before{when}")
        elif old and not new:
            yield self._left(move, old, when)
        elif event and new and (reason := self._why(event, move, new)):
            yield Finding(event, new, reason + when)

    def _why(self, event: EventKind, move: Move, new: Instance) -> str | None:
        old, record = move.old, move.record
        if record is None:
            return "it is a fallback address"
        if event == "held":
            if move.key in self._update.service.lost_leases.held:
                return f"{LEASE_ENDED}, and no other instance was left ready"
            return "it vanished when etcd was restored or wiped"
        why = self._reader.why_draining(record) if new.state == "draining" else ""
        if old is None:
            how = "its record now passes the filters" if move.old_record else "it registered"
            return how + (why and f", and is draining: {why}")
        if event == "changed":
            return self._changed(move, old, new)
        if old.state == "draining" and move.old_record:
            same = self._reader.why_draining(move.old_record) == why
            return self._changed(move, old, new) if same else why
        return why

    def _changed(self, move: Move, old: Instance, new: Instance) -> str:
        notes = ["it registered again"] if old.held and not new.held else []
        if old.state != new.state:
            was_sick = move.old_record and self._reader.failed_check(move.old_record)
            notes.append("its health check passes again" if was_sick else "it is ready again")
        for field in _COMPARED:
            if (before := getattr(old, field)) != (after := getattr(new, field)):
                notes.append(f"its {field} went from {quoted(before)} to {quoted(after)}")
        return "; ".join(notes)

    def _left(self, move: Move, old: Instance, when: str) -> Finding:
        update = self._update
        if move.record and (skip := self._table.skipped.get(move.key)):
            return Finding("left", old, f"{skip.kind}: {skip.reason}{when}")
        if move.old_record is None:
            return Finding("left", old, "it was only a fallback address")
        if not update.service.freshness.known:
            return Finding("left", old, "the daemon no longer knows the service")
        if old.held and (move.key in update.released or not self._between):
            why = update.released.get(move.key, "its address has registered again")
            return Finding("left", old, f"its hold ended: {why}")
        if self._between or update.batch is None:
            return Finding("left", old, f"it went {self._between or 'unseen'}, cause unknown")
        return self._deleted(old, update.batch.deleted.get(move.key) or move.old_record)

    def _deleted(self, old: Instance, last: Record) -> Finding:
        # `register` deletes its key and then ends its lease, so the lease would mislead.
        if self._reader.is_stopping(last):
            return Finding("left", old, self._reader.ending(last) or "it left after draining")
        cause, batch = self._reader.failed_check(last), self._update.batch
        sick = cause and f", while its health check failed: {cause}"
        if batch and last.key in batch.lost:
            return Finding("left", old, LEASE_ENDED)
        # The daemon has already asked about each lease that could have led to a hold.
        asked = self._update.service.config.lost_lease_limit and is_ready(self._reader.read(last))
        if asked or not last.lease:
            return Finding("left", old, DELETED + sick)
        return Finding("left", old, GONE + sick, last.lease)
