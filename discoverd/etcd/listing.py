"""Reads a whole range at one revision, in pages that hold up neither the link nor the loop."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from discoverd.etcd.connection import Connection
from discoverd.model import KeyRange, slices
from discoverd.util import tasks

FIRST_PAGE = 2000  # keys; most services need no second one
PAGE = 10_000
MAX_PAGES = 20  # etcd counts the whole rest of the range for each page, so many are quadratic
GROWTH = 10
PAGE_SECONDS = 1.0  # on a narrow link, the other services' changes wait this long behind a page
MIN_PAGE_BYTES = 128 << 10  # if a page this small is slow, a smaller one would be too


async def read_range(
    connection: Connection,
    key_range: KeyRange,
    take: Callable[[Sequence[Any]], None],
    keys_only: bool = False,
) -> tuple[int, int]:
    """Hand the key-values to `take` in key order. Return their revision and their number."""
    latency = connection.latency

    async def ask(start: bytes, limit: int, revision: int, usual: float) -> tuple[Any, float]:
        async def attempt(number: int) -> tuple[Any, float]:
            started = monotonic()
            page = await connection.range(
                key=start,
                range_end=key_range.end,
                limit=1 if number else limit,  # a late page may be too large for the link
                revision=revision,
                keys_only=keys_only,
            )
            return page, monotonic() - started

        return await connection.persist(attempt, usual)

    page, took = await ask(key_range.start, FIRST_PAGE, 0, 0)
    # Later pages carry the current revision in their header, not the pinned one.
    revision, count = page.header.revision, page.count
    while True:
        ahead = []
        if page.more:
            limit = min(_fitting(page, took - latency), max(PAGE, count // MAX_PAGES))
            ahead.append(asyncio.create_task(ask(page.kvs[-1].key + b"\0", limit, revision, took)))
        try:
            await hand_over(page.kvs, take)
            if not ahead:
                return revision, count
            page, took = await ahead[0]
        finally:
            await tasks.cancel(ahead)


async def hand_over(kvs: Sequence[Any], take: Callable[[Sequence[Any]], None]) -> None:
    for part in slices(kvs):
        await asyncio.sleep(0)
        take(part)


def _fitting(page: Any, seconds: float) -> int:
    """How many keys to ask for next, given the time that this page spent on the link."""
    factor = PAGE_SECONDS / max(seconds, PAGE_SECONDS / GROWTH)
    if factor < GROWTH:
        factor = max(factor, min(MIN_PAGE_BYTES / page.ByteSize(), GROWTH))
    return max(1, int(len(page.kvs) * factor))
