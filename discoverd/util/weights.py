"""Pure: how traffic divides among ready addresses. The daemon and the client both use this.

Addresses with the same priority, side and weight get the same share, so the arithmetic is done on
such groups and costs the same at any size.
"""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from itertools import groupby, islice
from math import gcd
from operator import attrgetter, itemgetter

Group = tuple[int, bool, int]  # priority, whether it is the canary's, and the record's weight
Weights = dict[Group, int]  # of each address in the group; a group with no share is left out

group_of = attrgetter("priority", "canary", "weight")

# After a failure nginx wins a weight back by one a request, so they are kept small. Rounding
# then moves a share by half a percent of itself at most.
_RESOLUTION = 100
_MAX_TOTAL = 1 << 30  # xDS refuses a sum past 32 bits
_MAX_SEARCHED = 64  # groups; with more, the search for the best rounding would hold up the loop


class Shares:
    def __init__(self, counts: Mapping[Group, int], percent: float | None) -> None:
        """`counts` has the number of ready addresses in each group. `percent` is the canary's."""
        self.counts = counts
        self._part = Fraction(str(percent or 0)) / 100
        by_priority = groupby(sorted(counts), itemgetter(0))
        # The first gets the traffic. Each of the others would, without those before it.
        self.tiers = [self._weigh(list(groups)) for _, groups in by_priority]
        self.weights = self.tiers[0] if self.tiers else {}
        self.even = len(counts) <= 1
        self.divided = len({canary for _, canary, _ in self.weights}) == 2  # both sides get some
        self.has_idle = len(self.weights) < len(counts)  # some ready address gets no traffic
        self.lists_all = not (self.has_idle or self.divided)

    @property
    def others(self) -> int:
        """The number of addresses that get traffic and are not the canary's."""
        return sum(self.counts[group] for group in self.weights if not group[1])

    def plain(self, ready: Iterable[tuple[str, Group]]) -> list[str]:
        """The names for a list that has no weights, each once. Give them in key order."""
        active = [(name, group[1]) for name, group in ready if group in self.weights]
        names = dict.fromkeys([name for name, _ in active])
        if not self.divided:
            return list(names)
        others = {name for name, canary in active if not canary}
        canaries = (name for name in names if name not in others)
        listed = others.union(islice(canaries, min(self.room(len(others)), len(names))))
        return [name for name in names if name in listed]

    def room(self, others: int) -> int:
        """How many of the canary's may stand beside that many others, if all get equal shares."""
        return int(others * self._part / (1 - self._part))

    def up_to(self, limit: int) -> Weights:
        """The closest weights of which none is above the limit."""
        if (top := max(self.weights.values(), default=0)) <= limit:
            return self.weights
        tops = range(limit, 0, -1) if len(self.weights) <= _MAX_SEARCHED else [limit]
        return min((_scaled(self.weights, each / top) for each in tops), key=self.error)

    def error(self, weights: Weights) -> float:
        """The most by which these weights miss an address's share, as a part of that share."""
        scale = self.total(self.weights) / self.total(weights)
        return max(abs(weights[g] * scale / wanted - 1) for g, wanted in self.weights.items())

    def total(self, weights: Weights) -> int:
        return sum(weight * self.counts[group] for group, weight in weights.items())

    def _weigh(self, groups: list[Group]) -> Weights:
        if len(groups) == 1:  # the usual case needs no arithmetic
            return {groups[0]: 1}
        canary, others = ({g: g[2] for g in groups if g[1] == side} for side in (True, False))
        if canary and others:
            part, whole = self._part.as_integer_ratio()
            up, down = part * self.total(others), (whole - part) * self.total(canary)
            exact = {g: weight for g in groups if (weight := g[2] * (up if g[1] else down))}
        else:
            exact = canary or others
        unit = max(Fraction(gcd(*exact.values())), Fraction(min(exact.values()), _RESOLUTION))
        return _scaled(exact, min(1 / unit, Fraction(_MAX_TOTAL, self.total(exact))))


def _scaled(weights: Weights, factor: Fraction | float) -> Weights:
    up, down = factor.as_integer_ratio()  # many times quicker than multiplying by a `Fraction`
    return {group: round(weight * up / down) or 1 for group, weight in weights.items()}
