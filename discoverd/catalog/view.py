"""A service's address set as one filter sees it."""

import math
from typing import Protocol

from msgspec import UNSET
from xxhash import xxh3_128_hexdigest

from discoverd.catalog.freshness import Freshness, Source
from discoverd.catalog.members import Members, Paged
from discoverd.catalog.selection import Selection
from discoverd.catalog.spells import Spells
from discoverd.config.filters import Filter
from discoverd.config.service import Canary
from discoverd.errors import NotFound, Unavailable
from discoverd.util.cache import Cache, Stopwatch
from discoverd.v1.replies import SetCanary, SetHeader


class Origin(Protocol):
    """What a view's readers may know of its service."""

    @property
    def name(self) -> str: ...
    @property
    def version(self) -> int: ...
    @property
    def freshness(self) -> Freshness: ...
    @property
    def canary(self) -> Canary | None: ...


class View:
    def __init__(
        self, service: Origin, filter_: Filter, members: Paged, stopwatch: Stopwatch | None
    ) -> None:
        self.service = service
        self.filter = filter_
        self.members = members
        self.digest = ""  # empty while the set is unknown
        self.revision = 0
        self.changed_at = 0  # the version counter's reading when the digest last changed
        self.used_at = -math.inf
        self.closed = False  # evicted, or its service is no longer configured
        self.cache = Cache(stopwatch)  # emptied at each publication
        self.lasting = Cache()  # for what follows the set through its changes
        self.generation = 0  # readers of the same one share their encodings
        self.changes = Spells()

    # For readers

    def require(self, now: float, max_stale: float | None = None) -> bool:
        """Raise unless there is a set that the caller accepts. Return whether it is stale."""
        self.used_at = now
        if now < self.service.freshness.fresh_until and self.digest:
            return False
        return self.check(now, max_stale)

    def check(self, now: float, max_stale: float | None = None) -> bool:
        """The same, for a reader that takes every service and so does not keep this one alive."""
        freshness = self.service.freshness
        if freshness.is_fresh(now) and self.digest:
            return False
        name, why = self.service.name, freshness.error or "etcd has not confirmed it"
        if self.closed:
            raise NotFound(f"service {name!r} is no longer configured")
        if not self.digest:
            raise Unavailable(f"service {name!r} is not known yet: {why}")
        if max_stale is not None and ((age := freshness.age(now)) is None or age > max_stale):
            raise Unavailable(f"service {name!r} is staler than max_stale allows: {why}")
        return True

    def identity(self, now: float) -> tuple[str, bool]:
        """The digest, and whether it is stale. A consumer that has both is owed nothing."""
        return self.digest, not self.service.freshness.is_fresh(now)

    def header(self, now: float | None) -> SetHeader:
        """With None, the header of the set while it is fresh, which is the one to cache."""
        freshness, stale, age = self.service.freshness, False, None
        if now is not None and not freshness.is_fresh(now):
            stale, age = True, freshness.age(now)
        canary = self.service.canary
        return SetHeader(
            service=self.service.name,
            version=self.service.version,
            digest=self.digest,
            revision=self.revision,
            stale=stale,
            age_seconds=UNSET if age is None else age,
            fallback=freshness.source is Source.FALLBACK,
            canary=SetCanary(canary.version, canary.percent) if canary else UNSET,
        )

    # For its service

    def swap(self, members: Paged) -> None:
        self.members = members
        self.forget_encodings()  # even those of an equal set keep the old table's instances alive

    def forget_encodings(self) -> None:
        self.generation += 1
        self.cache.clear()
        self.lasting.clear()
        if isinstance(self.members, Selection):
            self.members.forget()

    def current_digest(self) -> str:
        source = self.service.freshness.source
        # Fallback addresses have no version or labels, so a query that drops them knows nothing.
        if source is Source.NOTHING or (source is Source.FALLBACK and not self.members):
            return ""
        if canary := self.service.canary:
            content = f"{self.members.digest} {canary.percent} {canary.version}"
            return xxh3_128_hexdigest(content.encode())
        return self.members.digest

    def publish(self, digest: str, revision: int, version: int) -> None:
        if digest != self.digest:
            self.digest, self.changed_at = digest, version
            self.changes.note(version)
            self.generation += 1
        self.revision = revision
        self.cache.clear()

    def touch(self, now: float) -> None:
        self.used_at = now

    def close(self) -> None:
        # Whoever still points at the view must not keep its set alive.
        self.closed, self.digest, self.members = True, "", Members()
        self.forget_encodings()
