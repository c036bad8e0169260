"""A set of instances whose digest and encodings cost the same to update at any size."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

import msgspec
from xxhash import xxh3_128_intdigest as hash_bytes

from discoverd.model import Instance
from discoverd.util.cache import Cache

T = TypeVar("T")

PAGE = 256  # a change encodes one page again: some tens of microseconds

_encode = msgspec.json.Encoder().encode
_EMPTY = hash_bytes(b"")


class _Page:
    __slots__ = ("cache", "instances", "ordered")

    def __init__(self, instances: dict[bytes, Instance]) -> None:
        self.instances = instances
        self.ordered: list[Instance] | None = None  # while `cache` holds anything
        self.cache = Cache()

    def render(self, encode: Callable[[list[Instance]], T]) -> T:
        if self.ordered is None:
            self.ordered = [self.instances[key] for key in sorted(self.instances)]
        return self.cache.get(encode, self.ordered)


class Members:
    """Instances in pages of neighbouring keys. Each page remembers what it was encoded to."""

    def __init__(self) -> None:
        self._starts = [b""]
        self._pages = [_Page({})]
        # A sum does not depend on order, so every daemon reaches the same one by any history.
        self._sum = _EMPTY

    @property
    def digest(self) -> str:
        return f"{self._sum % (1 << 128):032x}"

    def __len__(self) -> int:
        return sum(len(page.instances) for page in self._pages)

    def get(self, key: bytes) -> Instance | None:
        return self._pages[bisect_right(self._starts, key) - 1].instances.get(key)

    def items(self) -> Iterator[tuple[bytes, Instance]]:
        """In no particular order."""
        for page in self._pages:
            yield from page.instances.items()

    def render(self, encode: Callable[[list[Instance]], T]) -> list[T]:
        """Encode each page in key order. `encode` is the cache key, so it must be long-lived."""
        return [page.render(encode) for page in self._pages if page.instances]

    def sorted(self) -> list[Instance]:
        return list(chain.from_iterable(self.render(list)))

    def put(self, key: bytes, new: Instance | None) -> Instance | None:
        """Set or remove one instance, and return the one that was there."""
        index = bisect_right(self._starts, key) - 1
        page = self._pages[index]
        instances = page.instances
        old = instances.get(key)
        if old is not None:
            if old == new:
                return old
            self._sum -= hash_bytes(_encode(old))
        elif new is None:
            return None
        if page.ordered is not None:
            page.ordered = None
            page.cache.clear()
        if new is None:
            del instances[key]
            if index and not instances:
                del self._pages[index], self._starts[index]
        else:
            instances[key] = new
            self._sum += hash_bytes(_encode(new))
            if len(instances) > PAGE:
                upper = sorted(instances)[PAGE // 2 :]
                self._starts.insert(index + 1, upper[0])
                self._pages.insert(index + 1, _Page({key: instances.pop(key) for key in upper}))
        return old
