"""The client's values, and how a watch's messages add up to them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from discoverd.client.rotation import Rotation
from discoverd.v1 import discovery_pb2 as wire

_DEFAULT_WEIGHT = 100


class Instance(NamedTuple):
    key: str
    address: str
    id: str
    version: str
    state: str  # "ready" or "draining"
    labels: Mapping[str, str]
    held: bool
    record: str
    weight: int = _DEFAULT_WEIGHT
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
    instances: tuple[Instance, ...]
    canary: Canary | None = None
    addresses: tuple[str, ...] = field(init=False, repr=False)  # as plain `/addresses` has them
    _rotation: Rotation = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        # Not a `cached_property`: on Python 3.11 that takes a lock, which a fork can leave held.
        ready = [i for i in self.instances if i.state == "ready"]
        percent = self.canary.percent if self.canary else None
        rotation = Rotation(ready, percent)
        object.__setattr__(self, "_rotation", rotation)
        object.__setattr__(self, "addresses", rotation.plain)


class Assembler:
    """Joins parts and deltas into whole sets. No I/O."""

    def __init__(self) -> None:
        self._instances: dict[str, Instance] = {}
        self._last: AddressSet | None = None

    @property
    def started(self) -> bool:
        return self._last is not None

    def add(self, part: wire.AddressSet) -> None:
        if not part.delta:
            self._instances = {}
        for key in part.removed:
            self._instances.pop(key, None)
        for i in part.instances:
            self._instances[i.key] = Instance(
                i.key,
                i.address,
                i.id,
                i.version,
                i.state,
                dict(i.labels),
                i.held,
                i.record,
                i.weight if i.HasField("weight") else _DEFAULT_WEIGHT,
                i.priority,
                i.canary,
            )

    def finish(self, head: wire.AddressSet) -> AddressSet:
        self._last = AddressSet(
            head.service,
            head.version,
            head.digest,
            head.revision,
            head.stale,
            head.age_seconds if head.HasField("age_seconds") else None,
            head.fallback,
            tuple(map(self._instances.__getitem__, sorted(self._instances))),
            Canary(head.canary.version, head.canary.percent) if head.HasField("canary") else None,
        )
        return self._last

    def receive(self, response: wire.WatchResponse) -> AddressSet | None:
        for part in response.sets:
            self.add(part)
        return None if response.more or not response.sets else self.finish(response.sets[-1])

    def lose(self) -> AddressSet | None:
        """The daemon is away. Return the last set marked stale, unless it was already."""
        if self._last is None or self._last.stale:
            return None
        self._last = replace(self._last, stale=True)
        return self._last


def whole(message: wire.AddressSet) -> AddressSet:
    assembler = Assembler()
    assembler.add(message)
    return assembler.finish(message)
