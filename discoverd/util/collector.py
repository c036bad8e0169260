"""Keeps the garbage collector's pauses short, however many services there are.

A full collection walks every object, which takes 300 ms at 10,000 services. So once many have
survived one, they are set aside. Some of those will turn into garbage, so all are looked at again
whenever their number has doubled.
"""

import gc

MANY = 20_000  # objects; walking them takes a few milliseconds
SLACK = 1_000_000


class _Policy:
    def __init__(self) -> None:
        self._aside, self._limit = 0, SLACK

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if info["generation"] < 2:
            return
        if phase == "start":
            if self._aside > self._limit:
                gc.unfreeze()
                self._aside = self._limit = 0
        elif (survivors := len(gc.get_objects(2))) > MANY:
            gc.freeze()
            self._aside += survivors
            self._limit = self._limit or 2 * survivors + SLACK


def keep_pauses_short() -> None:
    """Call once the imports are done."""
    gc.freeze()
    gc.callbacks.append(_Policy())
