"""Reads a whole range at one revision, in pages that hold up neither the link nor the loop."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any

from discoverd.etcd.connection import Connection
from discoverd.model import KeyRange, slices
from discoverd.util import tasks

PAGE = 10_000
MAX_PAGES = 20  # etcd counts the whole rest of the range for each page, so many are quadratic
LARGE_RECORD = 32 << 10  # what a range's records are taken to be, until a page has shown them

_Page = tuple[Any, int, float]  # etcd's reply, its size, and the time that it took


async def read_range(
    connection: Connection,
    key_range: KeyRange,
    take: Callable[[Sequence[Any]], None],
    keys_only: bool = False,
    expected: int = 0,
) -> tuple[int, int]:
    """Hand the key-values to `take` in key order. Return their revision and their number.

    `expected` says how many are likely to fit into a first page.
    """
    link, latency = connection.link, connection.link.latency

    async def ask(start: bytes, limit: int, revision: int, usual: float) -> _Page:
        async def attempt(number: int) -> _Page:
            started = monotonic()
            reply = await connection.range(
                key=start,
                range_end=key_range.end,
                limit=1 if number else limit,  # a late page may be too large for the link
                revision=revision,
                keys_only=keys_only,
            )
            return reply, reply.ByteSize(), monotonic() - started

        reply, size, took = await connection.persist(attempt, usual)
        link.carried(size, took - latency)
        return reply, size, took

    limit = min(PAGE, max(expected, link.page_bytes // LARGE_RECORD))
    page, size, took = await ask(key_range.start, limit, 0, 0)
    # Later pages carry the current revision in their header, not the pinned one.
    revision, count = page.header.revision, page.count
    while True:
        ahead = []
        if page.more:
            fitting = max(1, len(page.kvs) * link.page_bytes // size)
            limit = min(fitting, max(PAGE, count // MAX_PAGES))
            ahead.append(asyncio.create_task(ask(page.kvs[-1].key + b"\0", limit, revision, took)))
        try:
            await hand_over(page.kvs, take)
            if not ahead:
                return revision, count
            page, size, took = await ahead[0]
        finally:
            await tasks.cancel(ahead)


async def hand_over(kvs: Sequence[Any], take: Callable[[Sequence[Any]], None]) -> None:
    for part in slices(kvs):
        await asyncio.sleep(0)
        take(part)
