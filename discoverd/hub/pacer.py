"""Publishes the first change at once, and gathers later ones only under churn."""

import asyncio
from collections.abc import Callable
from time import monotonic

from discoverd.model import Batch, Span

MIN_GAP = 0.001  # the event loop's timers are no finer


class Pacer:
    """After each publication, leaves as much time to everything else as that one took.

    The cost is measured, so ten watchers or ten thousand need no tuning, and the watch reader
    always gets the time it needs to keep up.
    """

    def __init__(self, publish: Callable[[Batch], None]) -> None:
        self._publish = publish
        self._pending: dict[Span, Batch] = {}
        self._not_before = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def add(self, batch: Batch) -> None:
        pending = self._pending.setdefault(batch.span, batch)
        if pending is not batch:
            pending.changes.update(batch.changes)
            pending.revision = batch.revision
        if self._timer is None:
            self._flush_when_due()

    def charge(self, seconds: float) -> None:
        """Count later work that the last publication caused, such as encoding a large set."""
        self._not_before += 2 * seconds

    def flush(self) -> None:
        if not self._pending:
            return
        pending, self._pending, started = self._pending, {}, monotonic()
        self._not_before = started + MIN_GAP
        for batch in pending.values():
            self._publish(batch)
        # This runs after the tasks that were just woken.
        asyncio.get_running_loop().call_soon(self._measure, started)

    def _measure(self, started: float) -> None:
        self._not_before = max(self._not_before, 2 * monotonic() - started)

    def _flush_when_due(self) -> None:
        self._timer = None
        if (delay := self._not_before - monotonic()) <= 0:
            self.flush()
        else:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(max(delay, MIN_GAP), self._flush_when_due)
