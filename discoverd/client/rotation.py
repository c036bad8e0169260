"""The order in which `pick()` gives a set's addresses."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, count
from math import gcd
from typing import Protocol

from discoverd.util.weights import Group, Shares, group_of

_GOLDEN = 0.6180339887498949  # steps of this part of a circle spread the most evenly


class Member(Protocol):
    @property
    def address(self) -> str: ...
    @property
    def priority(self) -> int: ...
    @property
    def canary(self) -> bool: ...
    @property
    def weight(self) -> int: ...


class Rotation:
    """The addresses lie on a circle, each on an arc as long as its weight."""

    def __init__(self, members: Sequence[Member], percent: float | None) -> None:
        """Of the ready instances, in key order."""
        self.ends: list[int] = []  # of the arcs; none if all shares are equal
        if not members or _alike(members):
            self.plain = tuple(dict.fromkeys([each.address for each in members]))
            return
        ready: dict[str, Group] = {}
        for each in members:
            ready.setdefault(each.address, group_of(each))
        shares = Shares(Counter(ready.values()), percent)
        self.plain = tuple(shares.plain(ready.items()))
        if len(weights := shares.weights) > 1:
            self._addresses = [address for address, group in ready.items() if group in weights]
            self.ends = list(accumulate(weights[ready[address]] for address in self._addresses))
            # With no common factor, one round visits every point once, so the shares are exact.
            total = self.ends[-1]
            self._step = next(n for n in count(round(total * _GOLDEN)) if gcd(n, total) == 1)

    def weighted(self, turn: int) -> str:
        return self._addresses[bisect_right(self.ends, turn * self._step % self.ends[-1])]


def _alike(members: Sequence[Member]) -> bool:
    """Quicker than making each one's group."""
    priority, canary, weight = group_of(members[0])
    return not [
        m for m in members if m.weight != weight or m.priority != priority or m.canary != canary
    ]
