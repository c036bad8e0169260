"""Checks a follower against etcd, because some releases drop watch events without an error."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from aetcd import rpc

from discoverd.config.schema import EtcdConfig
from discoverd.etcd.errors import Compacted, EtcdError
from discoverd.etcd.follower import Follower
from discoverd.etcd.listing import TIMEOUT, read_range
from discoverd.util.tasks import jittered, race

GRACE = 2.0  # how long the watch gets to deliver what etcd is known to have


class Diverged(EtcdError):
    """The follower's copy differs from etcd. A new list repairs it."""


async def audit(
    follower: Follower, config: EtcdConfig, passing: Callable[[int], Awaitable[int]]
) -> None:
    """Never returns: raises `Diverged` at the first difference.

    `passing(n)` waits until etcd's revision is above n, and returns it.
    """

    async def repeat(check: Callable[[Follower], Awaitable[None]], interval: float) -> None:
        checked = follower.cursor
        while True:
            await asyncio.sleep(jittered(max(interval - GRACE, interval / 2)))
            # While nothing at all is written to etcd, there is no event to lose.
            checked = await passing(checked)
            await check(follower)

    await race(
        repeat(_check_count_and_newest, config.audit_interval),
        repeat(_check_every_key, config.full_audit_interval),
    )


async def _check_count_and_newest(follower: Follower) -> None:
    keys = {"key": follower.key_range.start, "range_end": follower.key_range.end}
    cursor, count = follower.cursor, len(follower.modified)
    reply = await follower.connection.range(
        TIMEOUT,
        **keys,
        min_mod_revision=cursor + 1,
        sort_target=rpc.RangeRequest.MOD,
        sort_order=rpc.RangeRequest.DESCEND,
        limit=1,
        keys_only=True,
    )
    if not reply.kvs and reply.count == count:  # the count ignores the revision filter
        return
    # Something changed past the cursor: it is either on its way or lost.
    newest = reply.kvs[0].mod_revision if reply.kvs else cursor + 1
    for _ in range(20):
        if follower.cursor >= newest:
            break
        await asyncio.sleep(GRACE / 20)
    else:
        raise Diverged("the watch did not deliver a change")
    cursor, count = follower.cursor, len(follower.modified)
    with suppress(Compacted):
        reply = await follower.connection.range(TIMEOUT, **keys, revision=cursor, count_only=True)
        if reply.count != count:
            raise Diverged(f"etcd had {reply.count} keys at revision {cursor}, the watch {count}")


async def _check_every_key(follower: Follower) -> None:
    cursor, modified = follower.cursor, follower.modified.copy()

    def compare(kvs: Sequence[Any]) -> None:
        for kv in kvs:
            if cursor >= kv.mod_revision != modified.get(kv.key):
                raise Diverged(f"the watch missed the write of revision {kv.mod_revision}")

    with suppress(Compacted):
        await read_range(follower.connection, follower.key_range, compare, keys_only=True)
