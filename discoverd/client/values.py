"""The client's values."""

from collections import Counter
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from discoverd.client.bag import Pages
from discoverd.client.rotation import ReadyAddresses, Rotation
from discoverd.util.weights import Group, Shares, group_of

DEFAULT_WEIGHT = 100


class Instance(NamedTuple):
    key: str
    address: str
    id: str
    version: str
    state: str  # "ready" or "draining"
    labels: Mapping[str, str]
    held: bool
    record: str
    weight: int = DEFAULT_WEIGHT
    priority: int = 0
    canary: bool = False  # its version is in the range of the set's canary


class Canary(NamedTuple):
    version: str
    percent: float


@dataclass(frozen=True)
class AddressSet:
    service: str
    version: int
    digest: str
    revision: int
    stale: bool  # etcd, or the daemon itself, is out of reach
    age_seconds: float | None  # on arrival, of a set that the daemon called stale
    fallback: bool
    instances: tuple[Instance, ...]  # in key order
    canary: Canary | None = None

    @cached_property
    def addresses(self) -> tuple[str, ...]:
        """The ready ones, as plain `/addresses` has them."""
        members = [each for each in self.instances if each.state == "ready"]
        if len(set(map(group_of, members))) <= 1:  # the usual case, at half the cost
            return tuple(dict.fromkeys([each.address for each in members]))
        ready: dict[str, Group] = {}
        for each in members:
            ready.setdefault(each.address, group_of(each))
        shares = Shares(Counter(ready.values()), self._percent)
        return tuple(ready if shares.lists_all else shares.plain(ready.items()))

    @cached_property
    def _rotation(self) -> Rotation:
        return ReadyAddresses(self.instances).rotation(self._percent)

    @property
    def _percent(self) -> float | None:
        return self.canary.percent if self.canary else None


def with_members(head: AddressSet, pages: Pages[Instance], ready: ReadyAddresses) -> AddressSet:
    """A set like `head`, whose `instances` are made from the pages only if someone reads them."""
    result = _changed(head, _pages=pages, _rotation=ready.rotation(head._percent))
    del vars(result)["instances"]
    return result


def instances(unsorted: AddressSet) -> tuple[Instance, ...]:
    return tuple(sorted(chain.from_iterable(vars(unsorted)["_pages"]), key=attrgetter("key")))


# Set in the class's body, it would be taken for the field's default.
_instances = cached_property(instances)
_instances.__set_name__(AddressSet, "instances")
AddressSet.instances = _instances  # type: ignore[assignment]


def marked_stale(current: AddressSet) -> AddressSet:
    return _changed(current, stale=True)


def _changed(original: AddressSet, **attributes: object) -> AddressSet:
    """Unlike `dataclasses.replace`, it builds nothing that is lazy, and keeps what is built."""
    vars(result := copy(original)).update(attributes)
    return result
