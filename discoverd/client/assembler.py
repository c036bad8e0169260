"""Turns the daemon's messages into sets. No I/O."""

from discoverd.client.bag import Bag
from discoverd.client.rotation import ReadyAddresses
from discoverd.client.values import (
    DEFAULT_WEIGHT,
    AddressSet,
    Canary,
    Instance,
    marked_stale,
    with_members,
)
from discoverd.v1 import discovery_pb2 as wire


class Assembler:
    """Joins a watch's parts and deltas. A delta costs the same at any size of the set."""

    def __init__(self) -> None:
        self._instances: Bag[Instance] = Bag()
        self._ready = ReadyAddresses()
        self._last: AddressSet | None = None

    @property
    def started(self) -> bool:
        return self._last is not None

    def receive(self, response: wire.WatchResponse) -> AddressSet | None:
        for part in response.sets:
            self._add(part)
        if response.more or not response.sets:
            return None
        self._last = with_members(_set(response.sets[-1]), self._instances.snapshot(), self._ready)
        return self._last

    def lose(self) -> AddressSet | None:
        """The daemon is away. Return the last set marked stale, unless it was already."""
        if self._last is None or self._last.stale:
            return None
        self._last = marked_stale(self._last)
        return self._last

    def _add(self, part: wire.AddressSet) -> None:
        if not part.delta:
            self._instances, self._ready = Bag(), ReadyAddresses()
        for key in part.removed:
            if old := self._instances.get(key):
                self._ready.remove(old)
                self._instances.remove(key)
        for new in map(_instance, part.instances):
            if old := self._instances.get(new.key):
                self._ready.remove(old)
            self._instances.put(new.key, new)
            self._ready.add(new)


def whole(message: wire.AddressSet) -> AddressSet:
    return _set(message, tuple(map(_instance, message.instances)))


def _set(head: wire.AddressSet, instances: tuple[Instance, ...] = ()) -> AddressSet:
    return AddressSet(
        head.service,
        head.version,
        head.digest,
        head.revision,
        head.stale,
        head.age_seconds if head.HasField("age_seconds") else None,
        head.fallback,
        instances,
        Canary(head.canary.version, head.canary.percent) if head.HasField("canary") else None,
    )


def _instance(each: wire.Instance) -> Instance:
    labels = each.labels
    return Instance(
        each.key,
        each.address,
        each.id,
        each.version,
        each.state,
        {name: labels[name] for name in labels},  # quicker than `dict(labels)`
        each.held,
        each.record,
        each.weight if each.HasField("weight") else DEFAULT_WEIGHT,
        each.priority,
        each.canary,
    )
