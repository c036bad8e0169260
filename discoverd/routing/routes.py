"""Pure: each address once, where a ready record beats a draining one, and then the first key wins.

Load balancers trip on repeats. Like a set, the result comes in pages that keep their encodings, so
after a change an output encodes one page again.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from itertools import islice

from msgspec import Struct

from discoverd.model import Instance
from discoverd.util.cache import Cache, Stopwatch
from discoverd.util.weights import Group, Shares, Weights, group_of


class Endpoint(Struct, frozen=True, gc=False):
    address: str  # the instance's own or, once resolved, one of its IP addresses
    instance: Instance

    @property
    def ready(self) -> bool:
        return self.instance.state == "ready"

    @property
    def group(self) -> Group:
        return group_of(self.instance)


class Page:
    __slots__ = ("_counts", "_variant", "cache", "draining", "endpoints", "ready")

    def __init__(self, endpoints: list[Endpoint]) -> None:
        self.endpoints = endpoints
        self.cache = Cache()
        self.ready: dict[str, Endpoint] = {}
        self.draining: dict[str, Endpoint] = {}
        for each in endpoints:
            half = self.ready if each.instance.state == "ready" else self.draining
            half.setdefault(each.address, each)
        self._variant: Page | None = None
        self._counts: Counter[Group] | None = None

    @classmethod
    def of(cls, instances: Iterable[Instance]) -> Page:
        return cls([Endpoint(each.address, each) for each in instances])

    @property
    def counts(self) -> Counter[Group]:
        """Of the ready ones."""
        if self._counts is None:
            self._counts = Counter(map(group_of, [each.instance for each in self.ready.values()]))
        return self._counts

    def but(self, endpoints: list[Endpoint]) -> Page:
        """A page of other endpoints. For the same ones it is the same page, encodings and all."""
        if endpoints == self.endpoints:
            return self
        if self._variant is None or self._variant.endpoints != endpoints:
            self._variant = Page(endpoints)
        return self._variant


class Repeats:
    """The addresses that a set has more than once. It follows the set, one page at a time."""

    def __init__(self) -> None:
        self._repeated: set[str] = set()
        self._counts: dict[str, int] = {}
        self._pages: set[Page] = set()

    def without(self, pages: Sequence[Page]) -> Sequence[Page]:
        """These pages, with each address once."""
        current = set(pages)
        for sign, changed in (-1, self._pages - current), (1, current - self._pages):
            for page in changed:
                page.cache.build(self._count, page, sign)
        if not (repeated := self._repeated):
            return pages
        rivals = [p for p in pages if p.ready.keys() & repeated or p.draining.keys() & repeated]
        winner = _by_address(rivals).get
        thinned = {p: p.but([e for e in p.endpoints if winner(e.address) is e]) for p in rivals}
        return [thinned.get(page, page) for page in pages]

    def _count(self, page: Page, sign: int) -> None:
        counts = self._counts
        for address in [each.address for each in page.endpoints]:
            counts[address] = count = counts.get(address, 0) + sign
            if count == 0:
                del counts[address]
            elif count > 1:
                self._repeated.add(address)
            elif sign < 0:
                self._repeated.discard(address)
        self._pages ^= {page}


class Routes:
    """Where one view's traffic goes. It never changes, so outputs keep their bodies in `cache`."""

    def __init__(
        self,
        pages: Sequence[Page],
        stopwatch: Stopwatch | None = None,
        percent: float | None = None,
        repeats: Repeats | None = None,
    ) -> None:
        """`percent` is the canary's. `repeats` has seen an earlier form of these pages."""
        self.cache = Cache(stopwatch)
        self._percent = percent
        self._pages = (repeats or Repeats()).without(pages)

    @cached_property
    def by_address(self) -> dict[str, Endpoint]:
        return _by_address(self._pages)

    @property
    def count(self) -> int:
        return sum(len(page.endpoints) for page in self._pages)

    @property
    def ready_count(self) -> int:
        return sum(len(page.ready) for page in self._pages)

    def ready(self) -> list[Endpoint]:
        """In key order."""
        return [*page.ready.values() for page in self._pages]

    @cached_property
    def shares(self) -> Shares:
        counts: Counter[Group] = Counter()
        for page in self._pages:
            counts.update(page.counts)
        return Shares(counts, self._percent)

    def active(self) -> list[Endpoint]:
        """Those that get traffic, in key order."""
        if not self.shares.has_idle:
            return self.ready()
        return [each for each in self.ready() if each.group in self.shares.weights]

    def why_idle(self, address: str) -> str | None:
        each, weights = self.by_address.get(address), self.shares.weights
        if not (each and each.ready) or each.group in weights:
            return None
        if each.instance.priority > next(iter(weights))[0]:
            return "an instance of a lower priority is ready"
        return f"the canary is at {self._percent:g}%"

    def plain(self) -> list[str]:
        """The addresses for a list that has no weights."""
        return [*page for page in self.render_plain(list)]

    def render_plain[T](self, encode: Callable[[list[str]], T]) -> list[T]:
        """Like `render`, for those addresses. The canary's first ones take the room that it has."""
        shares, build, pages = self.shares, _plain(encode), list[T]()
        room = shares.room(shares.others) if shares.divided else self.ready_count
        for page in self._pages:
            groups = [group for group in page.counts if group in shares.weights]
            canaries = min(room, sum([page.counts[group] for group in groups if group[1]]))
            room -= canaries
            pages.append(page.cache.get(build, page, groups, canaries))
        return pages

    def by_version(self) -> Counter[tuple[str, Group]]:
        """The number of ready ones."""
        counts: Counter[tuple[str, Group]] = Counter()
        for page in self.render(_by_version):
            counts.update(page)
        return counts

    def render_weighted[*Arguments, T](
        self,
        encode: Callable[[list[tuple[Endpoint, int]], *Arguments], T],
        weights: Weights,
        *arguments: *Arguments,
    ) -> list[T]:
        """Like `render`, for the ready ones that have a weight, each with that weight."""
        build = _weighted(encode)
        pages: list[T] = [
            page.cache.get(build, page, {g: weights.get(g, 0) for g in page.counts}, arguments)
            for page in self._pages
        ]
        return pages

    def render[*Arguments, T](
        self, encode: Callable[[list[Endpoint], *Arguments], T], *arguments: *Arguments
    ) -> list[T]:
        """Encode each page in key order. `encode` is the cache key, so it must be long-lived."""
        return [page.cache.get(encode, page.endpoints, *arguments) for page in self._pages]


def _by_address(pages: Sequence[Page]) -> dict[str, Endpoint]:
    winners: dict[str, Endpoint] = {}
    for page in reversed(pages):
        winners.update(page.draining)
    for page in reversed(pages):
        winners.update(page.ready)
    return winners


@cache  # so that it is long-lived
def _weighted[T](encode: Callable[..., T]) -> Callable[..., T]:
    def encode_page(page: Page, weights: Weights, arguments: tuple[object, ...]) -> T:
        pairs = [(each, weight) for each in page.ready.values() if (weight := weights[each.group])]
        return encode(pairs, *arguments)

    return encode_page


@cache
def _plain[T](encode: Callable[[list[str]], T]) -> Callable[..., T]:
    def encode_page(page: Page, groups: list[Group], canaries: int) -> T:
        active = [each for each in page.ready.values() if each.group in groups]
        barred = set(islice((e.address for e in active if e.instance.canary), canaries, None))
        return encode([each.address for each in active if each.address not in barred])

    return encode_page


def _by_version(endpoints: list[Endpoint]) -> Counter[tuple[str, Group]]:
    return Counter([(each.instance.version, each.group) for each in endpoints if each.ready])
