"""One consumer's wait for changes. It holds which views changed, never a queue of sets."""

import asyncio
from collections.abc import Collection, Iterable

from discoverd.catalog.view import View

MAX_KEYS = 10_000  # past this many undelivered keys of a view, the whole set is owed instead

Dirty = dict[View, set[bytes] | None]  # None: the whole set


class Watcher:
    def __init__(self, kind: str, name: str, deltas: bool = False, resolves: bool = False) -> None:
        self.kind = kind
        self.name = name
        self.deltas = deltas  # wants to know which keys changed
        self.resolves = resolves  # wants to wake when a host name resolves differently
        self.views: Collection[View] = ()
        self.has = 0  # it has every view as of this reading of the clock
        self.ended = False  # the daemon is stopping
        self._dirty: Dirty = {}
        self._woken = False
        self._wakeup: asyncio.Future[None] | None = None

    def mark(self, view: View, keys: Iterable[bytes] | None) -> None:
        if keys is None or not self.deltas:
            self._dirty[view] = None
        elif (known := self._dirty.setdefault(view, set())) is not None:
            known.update(keys)
            if len(known) > MAX_KEYS:
                self._dirty[view] = None
        self.wake()

    def wake(self) -> None:
        self._woken = True
        if self._wakeup is not None and not self._wakeup.done():
            self._wakeup.set_result(None)

    async def wait(self, timeout: float | None = None) -> Dirty:
        """Return the views marked since the last call. After a time-out or `wake`, maybe none."""
        if not (self._woken or self.ended):
            loop = asyncio.get_running_loop()
            self._wakeup = loop.create_future()
            timer = None if timeout is None else loop.call_later(timeout, self.wake)
            try:
                await self._wakeup
            finally:
                if timer is not None:
                    timer.cancel()
        dirty, self._dirty, self._woken = self._dirty, {}, False
        return dirty
