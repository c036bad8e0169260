"""Publishes the first change at once, and gathers later ones only under churn."""

import asyncio
from collections.abc import Callable, Generator, Iterable
from contextlib import contextmanager

from discoverd.model import Batch, Changes, KeyRange
from discoverd.util.cache import Stopwatch

MIN_GAP = 0.001  # the event loop's timers are no finer
MAX_GAP = 0.5  # or a process that was frozen would take the pause for a cost


class Pacer:
    """After each publication, leaves as much time to everything else as that one took.

    The cost is measured, so ten watchers or ten thousand need no tuning, and the watch reader
    always gets the time it needs to keep up.
    """

    def __init__(
        self, publish: Callable[[Batch], None], time: Callable[[], float], encoding: Stopwatch
    ) -> None:
        """`encoding` counts later work that a publication causes, such as encoding a large set."""
        self._publish, self._time, self._encoding = publish, time, encoding
        self._charged = 0.0
        self._afterwards: list[Callable[[], None]] = []
        self._pending: dict[KeyRange, Batch] = {}
        self._not_before = 0.0
        self._paused = False
        self._delayed = asyncio.Event()

    def add(self, batches: Iterable[Batch]) -> None:
        """Take one etcd reply. It is published together, whichever ranges it touches."""
        Batch.gather(self._pending, batches)
        if self._wait() <= 0:
            self.flush()
        else:
            self._delayed.set()

    def pending(self, key_range: KeyRange) -> Changes:
        return self._pending[key_range].changes if key_range in self._pending else {}

    def then(self, action: Callable[[], None]) -> None:
        """Act once all that was added so far is published."""
        if self._pending:
            self._afterwards.append(action)
        else:
            action()

    def flush(self) -> None:
        if self._paused or not self._pending:
            return
        pending, self._pending, started = self._pending, {}, self._time()
        self._hold_until(started + MIN_GAP)
        for batch in pending.values():
            self._publish(batch)
        while self._afterwards:
            self._afterwards.pop(0)()
        # This runs after the tasks that were just woken.
        asyncio.get_running_loop().call_soon(lambda: self._hold_until(2 * self._time() - started))

    @contextmanager
    def paused(self) -> Generator[None]:
        self._paused = True
        try:
            yield
        finally:
            self._paused = False
            if self._pending:
                self._delayed.set()

    async def run(self) -> None:
        """Publish what was delayed."""
        while True:
            await self._delayed.wait()
            await asyncio.sleep(max(MIN_GAP, self._wait()))
            self._delayed.clear()
            self.flush()

    def _wait(self) -> float:
        spent, self._charged = self._encoding.seconds - self._charged, self._encoding.seconds
        self._hold_until(self._not_before + 2 * spent)
        return self._not_before - self._time()

    def _hold_until(self, when: float) -> None:
        self._not_before = max(self._not_before, min(when, self._time() + MAX_GAP))
