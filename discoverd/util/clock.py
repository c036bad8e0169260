"""The daemon's time. What has rules about time is given a clock, so tests need not wait."""

import time

JUMP = 0.5  # a smaller gap between the two system clocks is only a thread switch


class Clock:
    # Seconds in which the host ran. For waiting others out: they slept when it did.
    awake = staticmethod(time.monotonic)
    unix = staticmethod(time.time)

    def __init__(self) -> None:
        self._slept = 0.0
        self._offset = self.unix() - self.awake()

    def now(self) -> float:
        """Seconds that never fall, and that count the host's sleep. For ages.

        Only the wall clock shows both a suspended host and a paused virtual machine. So setting it
        forward looks like sleep, which at worst calls a fresh set stale until its next proof.
        """
        awake = self.awake()
        offset = self.unix() - awake
        if offset > self._offset + JUMP:
            self._slept += offset - self._offset
        self._offset = offset
        return awake + self._slept


def stamp(unix: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(unix))
