"""What a hook's command has been told. It is saved before and after each run."""

import os
from collections.abc import Iterable, Iterator
from copy import copy
from typing import Any

from msgspec import Struct

from discoverd.model import Instance, patch
from discoverd.state.journal import Journal, batches, differences
from discoverd.state.store import Store

Differences = dict[str, dict[str, Instance]]  # "joined", "changed" and "departed", each by key


class Ledger(Struct):
    """Its tables are replaced, never changed, since other threads read them."""

    # As of the last run that succeeded. None before the first.
    applied: dict[str, Instance] | None = None
    # Named in a run that did not succeed, which may have acted on them all the same.
    unsure: dict[str, Instance] = {}
    # A run has begun and not succeeded.
    owed: bool = False
    # While a file is in place that has not passed its check: what to put back (None: no file).
    unchecked: bool = False
    previous: bytes | None = None
    # By service, as of the last run that succeeded.
    canaries: dict[str, Any] = {}
    # A hash of that run's command, which may hold a secret. Format 1 did not record it.
    command: str | None = None

    def differences(self, current: dict[str, Instance]) -> Differences:
        applied, unsure = self.applied or {}, self.unsure
        joined, changed = {}, {}
        for key, each in current.items():
            if (was := applied.get(key)) is None:
                joined[key] = each
            elif key in unsure or (was is not each and was != each):
                changed[key] = each
        gone = {
            k: each for told in (applied, unsure) for k, each in told.items() if k not in current
        }
        return {
            "joined": joined,
            "changed": changed,
            "departed": {k: gone[k] for k in sorted(gone)},
        }


class _Progress(Struct, array_like=True, tag=1):
    """All of a ledger but its tables. Tags and field order are part of the format."""

    has_applied: bool
    owed: bool
    unchecked: bool
    previous: bytes | None
    command: str | None = None


class _Rows(Struct, array_like=True, tag=2):
    applied: dict[str, Instance | None] = {}
    unsure: dict[str, Instance | None] = {}
    canaries: dict[str, Any] = {}


class LedgerFile:
    def __init__(self, store: Store, name: str) -> None:
        self.name = name
        self.was_lost = False  # an earlier run has told the command something, but not known what
        self._store, self._journal = store, Journal(store, name)
        self._saved = Ledger()

    async def load(self) -> Ledger:
        def load() -> Ledger:
            ledger = self._journal.load(_Progress | _Rows, _fold, Ledger)
            self.was_lost = not ledger and os.access(self._store.folder / self.name, os.F_OK)
            return ledger or Ledger()

        return await self._store.in_order(load)

    def share(self, ledger: Ledger, current: dict[str, Instance]) -> None:
        """Drop its own copies of instances, as a load or a rebuilt set leaves them."""
        applied = ledger.applied or {}
        shared = {key: each for key, each in current.items() if applied.get(key) == each}
        shared.update((key, applied[key]) for key in applied.keys() - shared.keys())
        if self._saved.applied is applied:
            self._saved.applied = shared
        ledger.applied = shared

    async def adopt(self, ledger: Ledger, command: str) -> None:
        """Take this for the command of a ledger that names none. If that fails, the old is good."""
        ledger.command = command
        await self._write(ledger)

    async def save(self, ledger: Ledger) -> None:
        await self._write(ledger)
        if not self._journal.is_current:  # an older one would pass for what the command was told
            await self._store.void(self.name)

    async def _write(self, ledger: Ledger) -> None:
        before, self._saved = self._saved, copy(ledger)
        if not await self._journal.append(_entries(before, self._saved)):
            await self._journal.rewrite(_entries(Ledger(), self._saved))


def _entries(old: Ledger, new: Ledger) -> Iterator[_Progress | _Rows]:
    for table in _Rows.__struct_fields__:
        rows = differences(getattr(old, table) or {}, getattr(new, table) or {})
        yield from (_Rows(**{table: batch}) for batch in batches(rows))
    yield _Progress(new.applied is not None, new.owed, new.unchecked, new.previous, new.command)


def _fold(entries: Iterable[_Progress | _Rows]) -> Ledger:
    ledger, applied = Ledger(), dict[str, Instance]()
    for entry in entries:
        if isinstance(entry, _Rows):
            patch(applied, entry.applied)
            patch(ledger.unsure, entry.unsure)
            patch(ledger.canaries, entry.canaries)
        else:
            ledger.applied = applied if entry.has_applied else None
            ledger.owed, ledger.unchecked = entry.owed, entry.unchecked
            ledger.previous, ledger.command = entry.previous, entry.command
    return ledger
