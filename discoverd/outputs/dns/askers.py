"""Tells the drain receipts who has been given which DNS answer."""

import asyncio
from collections.abc import Callable
from itertools import islice
from typing import Any

from discoverd.catalog.view import View
from discoverd.delivery.pollers import Pollers
from discoverd.outputs.dns.wire import TTL
from discoverd.util.tasks import until_beat

# A cache passes on its old answer for a TTL, and HAProxy acts on a new one as late.
SETTLE = TTL + 0.5
MAX_TOLD_APART = 64  # sockets that ask for one service between two reports

Note = Callable[[Any], None]  # takes a socket's address, whose first item is its IP address


class Askers:
    """Adding to a set is all that a query costs. The sets are reported later."""

    def __init__(self, pollers: Pollers) -> None:
        self._pollers = pollers
        # By view and record type: the version that the answers have, and who has had one.
        self._groups: dict[View, dict[str, tuple[int, set[Any]]]] = {}
        self._unanswered = 0  # queries since the last report

    def of(self, view: View, kind: str) -> Note:
        groups = self._groups.setdefault(view, {})
        return groups.setdefault(kind, (view.changed_at, set()))[1].add

    def unanswered(self, view: View, kind: str, peer: Any) -> None:
        """It goes on with the answer that it has."""
        who, self._unanswered = (peer[0], f"DNS {kind}", view), self._unanswered + 1
        is_told_apart = self._unanswered <= MAX_TOLD_APART or self._pollers.knows(who, peer)
        self._pollers.note(who, peer if is_told_apart else None, None)

    def end(self, view: View) -> None:
        """Its answers are out of date."""
        self._report(view)
        self._groups.pop(view, None)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(until_beat(0.5))
            self._unanswered = 0
            for view in self._groups:
                self._report(view)

    def _report(self, view: View) -> None:
        pollers, later = self._pollers, asyncio.get_running_loop().call_later
        for kind, (version, sockets) in self._groups.get(view, {}).items():
            told: list[tuple[str, Any]] = [(each[0], each) for each in sockets]
            if len(told) > MAX_TOLD_APART:
                told = [(ip, None) for ip in islice({ip for ip, _ in told}, MAX_TOLD_APART)]
            sockets.clear()
            for ip, source in told:
                who = ip, f"DNS {kind}", view
                if is_known := pollers.knows(who, source):
                    later(SETTLE, pollers.note, who, source, version)
                pollers.note(who, source, None if is_known else version)
