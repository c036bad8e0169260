"""Publishes the first change at once, and gathers later ones only under churn."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic

from discoverd.model import Batch, KeyRange

MIN_GAP = 0.001  # the event loop's timers are no finer
MAX_GAP = 0.5  # or a process that was frozen would take the pause for a cost


class Pacer:
    """After each publication, leaves as much time to everything else as that one took.

    The cost is measured, so ten watchers or ten thousand need no tuning, and the watch reader
    always gets the time it needs to keep up.
    """

    def __init__(self, publish: Callable[[Batch], None]) -> None:
        self._publish = publish
        self._pending: dict[KeyRange, Batch] = {}
        self._not_before = 0.0
        self._paused = False
        self._delayed = asyncio.Event()

    def add(self, batches: Iterable[Batch]) -> None:
        """Take one etcd reply. It is published together, whichever ranges it touches."""
        for batch in batches:
            pending = self._pending.setdefault(batch.key_range, batch)
            if pending is not batch:
                pending.changes.update(batch.changes)
                pending.revision = batch.revision
        if monotonic() >= self._not_before:
            self.flush()
        else:
            self._delayed.set()

    def charge(self, seconds: float) -> None:
        """Count later work that the last publication caused, such as encoding a large set."""
        self._hold_until(self._not_before + 2 * seconds)

    def flush(self) -> None:
        if self._paused or not self._pending:
            return
        pending, self._pending, started = self._pending, {}, monotonic()
        self._hold_until(started + MIN_GAP)
        for batch in pending.values():
            self._publish(batch)
        # This runs after the tasks that were just woken.
        asyncio.get_running_loop().call_soon(lambda: self._hold_until(2 * monotonic() - started))

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False
            self._delayed.set()

    async def run(self) -> None:
        """Publish what was delayed."""
        while True:
            await self._delayed.wait()
            await asyncio.sleep(max(MIN_GAP, self._not_before - monotonic()))
            self._delayed.clear()
            self.flush()

    def _hold_until(self, when: float) -> None:
        self._not_before = max(self._not_before, min(when, monotonic() + MAX_GAP))
