"""Remembers where etcd has keys close to a range that has none, which is probably a typo."""

from discoverd.catalog.pattern import Pattern
from discoverd.catalog.roster import Roster
from discoverd.catalog.service import Service
from discoverd.model import KeyRange


class Hints:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._near: dict[KeyRange, KeyRange] = {}

    def unexplained(self) -> set[KeyRange]:
        """The ranges that are known to be empty, with nothing found near them so far."""
        parts: list[Service | Pattern] = [*self._roster.patterns.values()]
        parts += [*services for services in self._roster.by_range.values()]
        return {keys for each in parts if (keys := _empty_range(each))} - self._near.keys()

    def note(self, empty: KeyRange, near: KeyRange) -> None:
        self._near[empty] = near

    def about(self, part: Service | Pattern) -> str | None:
        if not (self._near and (keys := _empty_range(part)) and (near := self._near.get(keys))):
            return None
        return f"etcd has no key at {keys.start.decode()!r}, but has at {near.start.decode()!r}"


def _empty_range(part: Service | Pattern) -> KeyRange | None:
    if not part.freshness.known:
        return None
    if isinstance(part, Pattern):
        return None if part.services or part.unclaimed else part.root
    return None if part.table.records else part.config.key_range
