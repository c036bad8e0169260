"""Remembers which sets went to clients that ask now and then, over HTTP, gRPC or DNS.

Two programs can have one IP address and one agent, so each connection counts by itself. A poller
that opens a new one each time cannot be told from a second poller, and is waited out.
"""

import math
from collections.abc import Callable

from discoverd.catalog.view import View

MAX_SOURCES = 10_000  # past this, new ones are only counted by the second in which they asked
MAX_RECENT = 20_000

Who = tuple[object, str, View | None]  # peer, agent, and the view or None for every service
Poll = tuple[Who, object]  # with its source


class Pollers:
    def __init__(self, time: Callable[[], float]) -> None:
        self.overflowed_at = -math.inf
        self._time = time
        self._polls: dict[Poll, tuple[float, int]] = {}  # when it last asked, and what it has

    def note(self, who: Who, source: object, has: int | None) -> Poll:
        """`source` tells its connection from others, if anything does.

        `has` is None if it was not answered, so that it goes on with its old set.
        """
        polls, poll, now = self._polls, (who, source), self._time()
        if (source is not None and len(polls) < MAX_SOURCES) or poll in polls:
            if has is None:
                has = polls[poll][1] if poll in polls else 0
            polls[poll] = now, has
            return poll
        group, oldest = (who, (int(now),)), has or 0
        if group in polls:
            polls[group] = now, min(oldest, polls[group][1])
        elif len(polls) < MAX_RECENT:
            polls[group] = now, oldest
        else:
            self.overflowed_at = now
        return group

    def knows(self, who: Who, source: object) -> bool:
        return (who, source) in self._polls

    def retract(self, poll: Poll) -> None:
        """The answer did not arrive."""
        if poll in self._polls:
            self._polls[poll] = self._time(), 0

    def forget_before(self, oldest: float) -> None:
        self._polls = {poll: last for poll, last in self._polls.items() if last[0] > oldest}

    def oldest_sets(self) -> dict[Who, int]:
        oldest: dict[Who, int] = {}
        for (who, _), (_, has) in self._polls.items():
            oldest[who] = min(has, oldest.get(who, has))
        return oldest
