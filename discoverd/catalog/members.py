"""A set of instances whose digest and encodings cost the same to update at any size."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import chain, count

import msgspec
from xxhash import xxh3_128_intdigest as hash_bytes

from discoverd.model import Instance, slices
from discoverd.util.cache import Cache

PAGE = 256  # a change encodes one page again: some tens of microseconds

encode = msgspec.json.Encoder().encode
_EMPTY = hash_bytes(b"")
_stamps = count()


class Page:
    """Instances in key order. It never changes, so it keeps what it was encoded to."""

    __slots__ = ("cache", "instances", "stamp")

    def __init__(self, instances: list[Instance]) -> None:
        self.instances, self.cache, self.stamp = instances, Cache(), next(_stamps)


class Paged:
    """What the readers of a set use."""

    # Of the instances' hashes. It does not depend on order, so all daemons reach the same one.
    _sum = 0

    @property
    def digest(self) -> str:
        return f"{(self._sum + _EMPTY) % (1 << 128):032x}"

    def __len__(self) -> int:
        raise NotImplementedError

    def get(self, key: bytes) -> Instance | None:
        raise NotImplementedError

    def pages(self) -> list[Page]:
        """In key order. None is empty."""
        raise NotImplementedError

    def render[*Arguments, T](
        self, build: Callable[[list[Instance], *Arguments], T], *arguments: *Arguments
    ) -> list[T]:
        """Encode each page in key order. `build` is the cache key, so it must be long-lived."""
        return [page.cache.get(build, page.instances, *arguments) for page in self.pages()]

    def sorted(self) -> list[Instance]:
        return [*page.instances for page in self.pages()]


class Members(Paged):
    """Instances in groups of neighbouring keys. A group becomes a page when it is read."""

    def __init__(self) -> None:
        self._starts = [b""]
        self._groups: list[dict[bytes, Instance]] = [{}]
        self._pages: list[Page | None] = [None]

    def __len__(self) -> int:
        return sum(map(len, self._groups))

    def get(self, key: bytes) -> Instance | None:
        return self._groups[bisect_right(self._starts, key) - 1].get(key)

    def items(self) -> Iterator[tuple[bytes, Instance]]:
        """In no particular order."""
        return chain.from_iterable(map(dict.items, self._groups))

    def pages(self) -> list[Page]:
        pages = [page or self._page(index) for index, page in enumerate(self._pages)]
        return pages if pages[0].instances else pages[1:]

    def parts(self) -> list[object]:
        """Together they hold all that it holds."""
        return list(zip(self._groups, self._pages, strict=True))

    def at(self, address: str) -> list[Instance]:
        near = (p for p in self.pages() if address in p.cache.get(_addresses, p.instances))
        return [each for page in near for each in page.instances if each.address == address]

    def put(self, key: bytes, new: Instance | None) -> Instance | None:
        """Set or remove one instance, and return the one that was there."""
        index = bisect_right(self._starts, key) - 1
        group = self._groups[index]
        old = group.get(key)
        if old is None and new is None:
            return None
        self._pages[index] = None  # also for an equal instance, whose record may differ
        if old == new:
            return old
        if old is not None:
            self._sum -= hash_bytes(encode(old))
        if new is None:
            del group[key]
            if index and not group:
                del self._groups[index], self._starts[index], self._pages[index]
        else:
            group[key] = new
            self._sum += hash_bytes(encode(new))
            if len(group) > PAGE:
                upper = sorted(group)[PAGE // 2 :]
                self._starts.insert(index + 1, upper[0])
                self._groups.insert(index + 1, {key: group.pop(key) for key in upper})
                self._pages.insert(index + 1, None)
        return old

    def extend(self, instances: dict[bytes, Instance]) -> None:
        """Like `put` for each. It is much quicker if they all come after the others."""
        if instances and self._groups[-1] and min(instances) <= max(self._groups[-1]):
            for key, instance in instances.items():
                self.put(key, instance)
            return
        self._sum += sum(map(hash_bytes, map(encode, instances.values())))
        for keys in slices(sorted(instances), PAGE):
            page = Page(list(map(instances.__getitem__, keys)))
            group = dict(zip(keys, page.instances, strict=True))
            if self._groups[-1]:
                self._starts.append(keys[0])
                self._groups.append(group)
                self._pages.append(page)
            else:
                self._groups[0], self._pages[0] = group, page

    def _page(self, index: int) -> Page:
        group = self._groups[index]
        page = self._pages[index] = Page(list(map(group.__getitem__, sorted(group))))
        return page


def _addresses(instances: list[Instance]) -> dict[str, None]:
    return dict.fromkeys([each.address for each in instances])  # half the size of a set
