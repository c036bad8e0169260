"""Keeps the garbage collector's pauses short, however many services there are.

A full collection walks every object, which takes 300 ms at 10,000 services. So once many have
survived one, they are set aside. Some of those will turn into garbage, so all are looked at again
whenever their number has doubled.
"""

import gc
from collections.abc import Generator
from contextlib import contextmanager
from time import monotonic

MANY = 50_000  # objects; walking them takes about 10 ms
START = 60.0  # what is set aside in this time is taken to be in use


class _Policy:
    def __init__(self) -> None:
        self._aside = self._in_use = 0
        self._started_at, self._is_thorough = monotonic(), False

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"] < 2:
            return
        if phase == "start":
            self._is_thorough = self._aside > 2 * self._in_use + MANY
            if self._is_thorough:
                gc.unfreeze()
                self._aside = 0
        else:
            self.set_aside(len(gc.get_objects(2)))

    def set_aside(self, survivors: int) -> None:
        if survivors > MANY:
            gc.freeze()
            self._aside += survivors
            if self._is_thorough or monotonic() < self._started_at + START:
                self._in_use = self._aside
        self._is_thorough = False


_policy = _Policy()


def keep_pauses_short() -> None:
    """Call once the imports are done."""
    gc.freeze()
    gc.callbacks.append(_policy)


@contextmanager
def building() -> Generator[None]:
    """For brief work whose objects nearly all last. Looking for garbage would add a fifth."""
    gc.disable()
    try:
        yield
    finally:
        _policy.set_aside(gc.get_count()[0])
        gc.enable()
