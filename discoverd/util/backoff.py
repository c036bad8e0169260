"""The one retry policy."""

import random
import time

JITTER = 1.5


class Backoff:
    """Delays from `first` to `cap` that double, each up to half as long again by chance.

    Only `reset` or a quiet spell starts them over, so what flaps stays slow.
    """

    def __init__(self, first: float, cap: float) -> None:
        self._first = self._step = first
        self._cap = cap
        self._failed_at = 0.0

    def next(self) -> float:
        now = time.monotonic()
        if now - self._failed_at > 10 * self._cap:
            self.reset()
        self._failed_at = now
        step = min(self._step, self._cap / JITTER)
        self._step = 2 * step
        return step * random.uniform(1, JITTER)

    def reset(self) -> None:
        self._step = self._first
