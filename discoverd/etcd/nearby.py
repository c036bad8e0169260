"""Looks for keys close to a prefix that has none: a leading slash is easily added or left out."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import Denied
from discoverd.model import KeyRange
from discoverd.util.backoff import Backoff


async def keep_looking(
    connection: Connection,
    empty: Callable[[], Iterable[KeyRange]],
    found: Callable[[KeyRange, KeyRange], None],
) -> None:
    backoff = Backoff(0.1, 30)
    while True:
        await asyncio.sleep(backoff.next())
        for keys in empty():
            start = keys.start[1:] if keys.start.startswith(b"/") else b"/" + keys.start
            with suppress(Denied):
                near = KeyRange(start, keys.exact)
                if start and (await connection.count(near)).count:
                    found(keys, near)
