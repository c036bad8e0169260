"""Remembers when a set has changed, to say how long ago a consumer fell behind."""

from bisect import bisect_right
from operator import itemgetter

ERROR = 0.1  # changes are merged into a spell that is at most this part of its age


class Spells(list[tuple[int, int]]):
    """Each is its first and its last version, and the oldest comes first."""

    _room = 64

    def note(self, version: int) -> None:
        self.append((version, version))
        if len(self) > self._room:
            merged = self[:1]
            for first, last in self[1:]:
                if last - merged[-1][0] <= ERROR * (version - last):
                    first = merged.pop()[0]
                merged.append((first, last))
            self[:], self._room = merged, 2 * len(merged)

    def first_after(self, version: int) -> int:
        """The first change after this version, or a little before it. There must be one."""
        return max(version, self[bisect_right(self, version, key=itemgetter(1))][0])
