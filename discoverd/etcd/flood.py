"""Under a flood of writes a watch falls behind, so the range is listed over and over instead.

etcd sends a watch that has once lagged 1,000 revisions every 100 ms, so under faster writes it
lags for ever. Well before that, one message per write costs both ends more than a small list does.
"""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import Protocol

from discoverd.etcd.errors import EtcdError

CATCH_UP_BATCH = 1000
LIST_SPEEDUP = 10  # keys listed in the time in which etcd catches up by one revision
FLOOD_RATE = 4000  # writes a second; at half of this, the flood is over
SAMPLE = 250  # replies over which that rate is measured; more would let a backlog form first
SMALL_RANGE = 5000  # keys; such a list takes some tens of milliseconds
GAP = 0.015  # between lists
CALM_LISTS = 5


class Flooded(EtcdError):
    """Lists would be more current than this watch."""


class Content(Protocol):
    cursor: int
    modified: dict[bytes, int]


class Gauge:
    def __init__(self) -> None:
        self._replies, self._since = 0, monotonic()

    def check(self, events: int, backlog: int, keys: int) -> None:
        """Call this for each watch reply. `backlog` is how many revisions etcd is ahead of it."""
        if events >= CATCH_UP_BATCH and backlog > keys // LIST_SPEEDUP:
            raise Flooded
        self._replies += 1
        if self._replies == SAMPLE:
            if keys <= SMALL_RANGE and monotonic() - self._since < self._replies / FLOOD_RATE:
                raise Flooded
            self._replies, self._since = 0, monotonic()


async def list_until_calm(follower: Content, relist: Callable[[], Awaitable[None]]) -> None:
    await relist()
    calm, took = 0, 0.0
    while calm < CALM_LISTS and len(follower.modified) <= SMALL_RANGE:
        cursor, modified, since = follower.cursor, follower.modified, monotonic()
        await asyncio.sleep(max(GAP, took / 2))
        started = monotonic()
        await relist()
        took = monotonic() - started
        fast = follower.cursor - cursor > (monotonic() - since) * FLOOD_RATE / 2
        calm = 0 if fast and follower.modified != modified else calm + 1
