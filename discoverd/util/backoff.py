"""Retry delays."""

import random
import time


class Backoff:
    """Doubles up to a cap, with jitter. Only a quiet spell resets it, so flapping stays slow."""

    def __init__(self, first: float, cap: float) -> None:
        self._first = self._delay = first
        self._cap = cap
        self._failed_at = 0.0

    def next(self) -> float:
        now = time.monotonic()
        if now - self._failed_at > 10 * self._cap:
            self._delay = self._first
        self._failed_at = now
        delay, self._delay = self._delay, min(self._delay * 2, self._cap)
        return delay * random.uniform(0.5, 1)
