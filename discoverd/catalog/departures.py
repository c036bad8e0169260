"""Remembers when each address stopped being ready, as evidence for drain receipts."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

from discoverd.catalog.table import Move
from discoverd.model import slices

REMEMBERED = 10_000  # addresses of one service; a receipt is asked for within a minute or so
REMEMBERED_IN_ALL = 100_000  # of all services together
LASTS = 86_400 * 10**6  # a day, as a difference of versions
SAVED = 100  # the last ones, which a restart keeps


class Departures:
    def __init__(self) -> None:
        self._when: OrderedDict[str, int] = OrderedDict()
        # No address that is missing from `_when` has been ready since this version.
        self.horizon = 0
        self.has_forgotten = False
        self._known_since = 0

    def __len__(self) -> int:
        return len(self._when)

    def note(self, moves: Sequence[Move], version: int, was_known: bool) -> None:
        if not was_known:  # consumers keep their old set meanwhile, so this is their first news
            self.horizon = self._known_since = version
        newest_first = (move.old for move in reversed(moves) if move.old and move.old != move.new)
        changed = list(islice(newest_first, REMEMBERED + 1))
        if len(changed) > REMEMBERED:  # they push out the earlier ones, and some of these
            self._when.clear()
            self.horizon, self.has_forgotten = version, True
        for old in reversed(changed):
            if old.state == "ready" or old.address not in self._when:
                self._when[old.address] = version
                self._when.move_to_end(old.address)
        self.forget(version - LASTS)

    def forget(self, until: int) -> None:
        """Those that left at this version or before, and the oldest of too many."""
        while self._when:
            oldest = max(next(iter(self._when.values())), self._known_since)
            if len(self._when) <= REMEMBERED and oldest > until:
                break
            self._when.popitem(last=False)
            self.horizon, self.has_forgotten = max(self.horizon, oldest), True

    def recall(self, addresses: Iterable[str]) -> None:
        """These left before the first set of this run."""
        for address in islice(addresses, REMEMBERED // 2):
            self._when.setdefault(address, 1)

    @property
    def newest(self) -> int:
        return max(self.horizon, next(reversed(self._when.values()), 0))

    def latest(self) -> list[str]:
        return list(islice(reversed(self._when), SAVED))[::-1]

    def after(self, version: int) -> Iterator[tuple[str, int]]:
        """The newest first. Some may be ready again."""
        return takewhile(lambda each: each[1] > version, reversed(self._when.items()))

    def get(self, address: str) -> int | None:
        when = self._when.get(address)
        return when and max(when, self._known_since)


def forget_oldest(every: Sequence[Departures], version: int) -> Iterator[None]:
    """Halve the time for which all remember, until they are within their common limit."""
    age = LASTS
    while age and sum(map(len, every)) > REMEMBERED_IN_ALL:
        age //= 2
        for part in slices(every):
            for each in part:
                each.forget(version - age)
            yield
