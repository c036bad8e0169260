"""The source of versions."""

import time


class Clock:
    """Unix microseconds that never fall or repeat.

    All services share one, so a single reading says how much of any of them a consumer has.
    """

    def __init__(self) -> None:
        self.last = 0

    def tick(self) -> int:
        self.last = max(self.last + 1, time.time_ns() // 1000)
        return self.last
