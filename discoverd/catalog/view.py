"""A service's address set as one filter sees it."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from discoverd.catalog.members import Members
from discoverd.config.filters import Filter
from discoverd.model import Instance, Record

if TYPE_CHECKING:
    from discoverd.catalog.service import Service

T = TypeVar("T")


class View:
    def __init__(self, service: "Service", filter_: Filter) -> None:
        self.service = service
        self.filter = filter_
        self.members = Members()
        self.digest = ""  # empty while the set is unknown
        self.revision = 0
        self.changed_at = 0  # the catalog's clock when the digest last changed
        self.used_at = 0.0
        self.closed = False  # evicted, or its service is no longer configured
        # Outputs keep their bodies here. Emptied whenever one of them could differ.
        self.cache: dict[object, Any] = {}
        self._check = filter_.checker()

    def narrow(
        self,
        members: Members,
        instances: Iterable[tuple[bytes, Instance | None]],
        records: dict[bytes, Record],
    ) -> set[bytes]:
        """Bring `members` in line with the service's instances. Return the keys that changed."""
        changed = set()
        for key, instance in instances:
            if instance is None or self._check(instance):
                instance = None
            elif self.filter.record and key in records:
                instance = replace(instance, record=records[key].value.decode(errors="replace"))
            if members.put(key, instance) != instance:
                changed.add(key)
        return changed

    def memo(self, key: object, build: Callable[[], T]) -> T:
        """Build something once, for as long as all that is served about the view stays the same."""
        if key not in self.cache:
            self.cache[key] = build()
        result: T = self.cache[key]
        return result

    def current_digest(self) -> str:
        # Fallback addresses have no version or labels, so a query that drops them knows nothing.
        if not self.service.known or (self.service.fallback and not self.members):
            return ""
        return self.members.digest
