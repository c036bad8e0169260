"""Pure: each address once, where a ready record beats a draining one, and then the first key wins.

Load balancers trip on repeats. Like a set, the result comes in pages that keep their encodings, so
after a change an output encodes one page again.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, TypeVarTuple

from msgspec import Struct

from discoverd.model import Instance
from discoverd.util.cache import Cache, Stopwatch

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Endpoint(Struct, frozen=True, gc=False):
    address: str  # the instance's own or, once resolved, one of its IP addresses
    instance: Instance

    @property
    def ready(self) -> bool:
        return self.instance.state == "ready"


class Page:
    __slots__ = ("_variant", "cache", "draining", "endpoints", "ready")

    def __init__(self, endpoints: list[Endpoint]) -> None:
        self.endpoints = endpoints
        self.cache = Cache()
        self.ready: dict[str, Endpoint] = {}
        self.draining: dict[str, Endpoint] = {}
        for each in endpoints:
            half = self.ready if each.instance.state == "ready" else self.draining
            half.setdefault(each.address, each)
        self._variant: Page | None = None

    @classmethod
    def of(cls, instances: Iterable[Instance]) -> "Page":
        return cls([Endpoint(each.address, each) for each in instances])

    def but(self, endpoints: list[Endpoint]) -> "Page":
        """A page of other endpoints. For the same ones it is the same page, encodings and all."""
        if endpoints == self.endpoints:
            return self
        if self._variant is None or self._variant.endpoints != endpoints:
            self._variant = Page(endpoints)
        return self._variant


class Routes:
    """Where one view's traffic goes. It never changes, so outputs keep their bodies in `cache`."""

    def __init__(self, pages: Sequence[Page], stopwatch: Stopwatch | None = None) -> None:
        self.cache = Cache(stopwatch)
        self.by_address: dict[str, Endpoint] = {}
        for page in reversed(pages):
            self.by_address.update(page.draining)
        for page in reversed(pages):
            self.by_address.update(page.ready)
        if len(self.by_address) < sum(len(page.endpoints) for page in pages):
            winner = self.by_address.get
            pages = [p.but([e for e in p.endpoints if winner(e.address) is e]) for p in pages]
        self._pages = pages

    @property
    def ready_count(self) -> int:
        return sum(len(page.ready) for page in self._pages)

    def ready(self) -> list[Endpoint]:
        """In key order."""
        return [each for page in self._pages for each in page.ready.values()]

    def render(
        self, encode: Callable[[list[Endpoint], *Arguments], T], *arguments: *Arguments
    ) -> list[T]:
        """Encode each page in key order. `encode` is the cache key, so it must be long-lived."""
        return [page.cache.get(encode, page.endpoints, *arguments) for page in self._pages]
