"""The order in which `pick()` gives a set's addresses."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate, count
from math import gcd
from operator import attrgetter
from typing import Protocol

from discoverd.client.bag import PAGE, Bag
from discoverd.util.weights import Group, Shares, group_of

_GOLDEN = 0.6180339887498949  # steps of this part of a circle spread the most evenly
_key = attrgetter("key")


class Member(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def address(self) -> str: ...
    @property
    def state(self) -> str: ...
    @property
    def priority(self) -> int: ...
    @property
    def canary(self) -> bool: ...
    @property
    def weight(self) -> int: ...


class Rotation:
    """The addresses lie on a circle, group by group, each on an arc as long as its weight.

    It never changes. Making one costs a step for each group, and none for an address.
    """

    def __init__(self, groups: Mapping[Group, Bag[str]], percent: float | None) -> None:
        weights = Shares({group: len(bag) for group, bag in groups.items()}, percent).weights
        self._groups = [(groups[group].snapshot(), weight) for group, weight in weights.items()]
        lengths = (weight * len(groups[group]) for group, weight in weights.items())
        *self._starts, self.length = accumulate(lengths, initial=0)
        # With no common factor, one round visits every point once, so the shares are exact.
        self._step = next(n for n in count(round(self.length * _GOLDEN)) if gcd(n, self.length) < 2)
        self._only = self._groups[0][0] if len(weights) == 1 else None  # its weight is 1

    def at(self, turn: int) -> str:
        if pages := self._only:
            place = turn % self.length
        else:
            point = turn * self._step % self.length
            number = bisect_right(self._starts, point) - 1
            pages, weight = self._groups[number]
            place = (point - self._starts[number]) // weight
        return pages[place // PAGE][place % PAGE]


class ReadyAddresses:
    """Keeps each ready address in the group of its first key, as instances come and go."""

    def __init__(self, members: Iterable[Member] = ()) -> None:
        self._claims: dict[str, list[Member]] = {}  # by address, in key order
        self._groups: defaultdict[Group, Bag[str]] = defaultdict(Bag)
        for member in members:
            self.add(member)

    def add(self, member: Member) -> None:
        if member.state == "ready":
            if claims := self._claims.setdefault(address := member.address, []):
                self._leave(group_of(claims[0]), address)
            insort(claims, member, key=_key)
            self._groups[group_of(claims[0])].put(address, address)

    def remove(self, member: Member) -> None:
        if member.state == "ready":
            claims = self._claims[address := member.address]
            self._leave(group_of(claims[0]), address)
            del claims[bisect_right(claims, member.key, key=_key) - 1]
            if claims:
                self._groups[group_of(claims[0])].put(address, address)
            else:
                del self._claims[address]

    def rotation(self, percent: float | None) -> Rotation:
        return Rotation(self._groups, percent)

    def _leave(self, group: Group, address: str) -> None:
        self._groups[group].remove(address)
        if not self._groups[group]:
            del self._groups[group]
