"""Reads a whole range at one revision, in large pages, without stalling the event loop."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from discoverd.etcd.connection import Connection
from discoverd.model import KeyRange, slices
from discoverd.util import tasks

PAGE = 10_000
MAX_PAGES = 20  # etcd counts the whole rest of the range for each page, so many are quadratic
TIMEOUT = 60.0  # a dead connection is the probe's to notice, much sooner


async def read_range(
    connection: Connection,
    key_range: KeyRange,
    take: Callable[[Sequence[Any]], None],
    keys_only: bool = False,
) -> Any:
    """Hand the range's key-values to `take` in key order, and return the first page's header."""

    def ask(start: bytes, limit: int, revision: int) -> asyncio.Task[Any]:
        return asyncio.create_task(
            connection.range(
                TIMEOUT,
                key=start,
                range_end=key_range.end,
                limit=limit,
                revision=revision,
                keys_only=keys_only,
            )
        )

    page = await ask(key_range.start, PAGE, 0)
    # Later pages carry the current revision in their header, not the pinned one.
    header = type(page.header).FromString(page.header.SerializeToString())
    limit = max(PAGE, page.count // MAX_PAGES)
    while True:
        ahead = [ask(page.kvs[-1].key + b"\0", limit, header.revision)] if page.more else []
        try:
            for part in slices(page.kvs):
                await asyncio.sleep(0)
                take(part)
            if not ahead:
                return header
            page = await ahead[0]
        finally:
            await tasks.cancel(ahead)
