"""The order in which `pick()` gives a set's addresses."""

from bisect import bisect_right
from collections import Counter
from itertools import accumulate, count
from math import gcd

from discoverd.util.weights import Group, Shares

_GOLDEN = 0.6180339887498949  # steps of this part of a circle spread the most evenly


class Rotation:
    """The addresses lie on a circle, each on an arc as long as its weight."""

    def __init__(self, addresses: list[str], groups: list[Group], percent: float | None) -> None:
        """Of the ready instances, in key order."""
        self.ends: list[int] = []  # of the arcs; none if all shares are equal
        if not groups or groups.count(groups[0]) == len(groups):
            self.plain = tuple(dict.fromkeys(addresses))
            return
        ready: dict[str, Group] = {}
        for address, group in zip(addresses, groups, strict=True):
            ready.setdefault(address, group)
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
