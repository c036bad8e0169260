"""The source of versions."""

from discoverd.util.clock import Clock


class VersionCounter:
    """Unix microseconds that never fall or repeat.

    All services share one, so a single reading says how much of any of them a consumer has.
    """

    def __init__(self, clock: Clock, last: int) -> None:
        self.last = last
        self._clock = clock

    def next(self) -> int:
        self.last = max(self.last + 1, int(self._clock.unix() * 1e6))
        return self.last
