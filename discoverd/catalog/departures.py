"""Remembers when each address stopped being ready, as evidence for drain receipts."""

from collections import OrderedDict
from collections.abc import Iterable

from discoverd.catalog.table import Move

REMEMBERED = 10_000  # addresses of one service; a receipt is asked for within a minute or so


class Departures:
    def __init__(self) -> None:
        self._when: OrderedDict[str, int] = OrderedDict()
        # No address that is missing from `_when` has been ready since this version.
        self.horizon = 0
        self._known_since = 0

    def note(self, moves: Iterable[Move], version: int, was_known: bool) -> None:
        if not was_known:  # consumers keep their old set meanwhile, so this is their first news
            self.horizon = self._known_since = version
        for _, old, new in moves:
            if old is None or old == new:
                continue
            if old.state == "ready" or old.address not in self._when:
                self._when[old.address] = version
                self._when.move_to_end(old.address)
                if len(self._when) > REMEMBERED:
                    self.horizon = max(self.horizon, self._when.popitem(last=False)[1])

    def get(self, address: str) -> int | None:
        when = self._when.get(address)
        return when and max(when, self._known_since)
