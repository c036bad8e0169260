"""Each address once, where a ready record beats a draining one. Load balancers trip on repeats."""

from collections.abc import Iterable
from typing import Generic, TypeVar

from msgspec import Struct

from discoverd.model import Instance
from discoverd.util import address

T = TypeVar("T")


class Endpoint(Struct, frozen=True, gc=False):
    address: str
    ip: str
    port: int
    instance: Instance

    @classmethod
    def at(cls, ip: str, port: int, instance: Instance) -> "Endpoint":
        return cls(address.join(ip, port), ip, port, instance)


class ByAddress(Struct, Generic[T]):
    """Something for each address. In a merged one, no address is in both halves."""

    ready: dict[str, T]
    draining: dict[str, T]

    @classmethod
    def of(cls, items: Iterable[tuple[str, Instance, T]]) -> "ByAddress[T]":
        result = cls({}, {})
        for where, instance, item in items:
            (result.ready if instance.state == "ready" else result.draining)[where] = item
        return result

    @classmethod
    def merged(cls, parts: Iterable["ByAddress[T]"]) -> "ByAddress[T]":
        result = cls({}, {})
        for part in parts:
            result.ready.update(part.ready)
            result.draining.update(part.draining)
        result.draining = {k: v for k, v in result.draining.items() if k not in result.ready}
        return result


Endpoints = ByAddress[Endpoint]


def by_address(endpoints: Iterable[Endpoint]) -> Endpoints:
    return ByAddress.of((each.address, each.instance, each) for each in endpoints)
