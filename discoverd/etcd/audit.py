"""Proves a follower's content against etcd's. A watch can lag, hang or lose events unnoticed.

One read gives the number of keys, and the revision of each key written since the last proof. If
both match, no put was missed, and so no delete either. But that read makes etcd load every value in
the range. So where etcd can be trusted to say that a silent watch has missed nothing, it is asked.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Any

from discoverd.etcd.batcher import Batcher
from discoverd.etcd.errors import EtcdError
from discoverd.etcd.follower import Follower, Journal
from discoverd.etcd.listing import hand_over, read_range

SILENCE = 1.0  # how long a watch may be silent while etcd is known to have more for it

Wait = Callable[[], Awaitable[None]]  # until the events that were taken have been passed on
Take = Callable[[Sequence[Any]], None]
# Hands over key-values, and returns the revision that it read and the number of keys at it.
Read = Callable[[Take], Awaitable[tuple[int, int]]]


class Diverged(EtcdError):
    """The follower's content differs from etcd's. A new list repairs it."""


async def audit_silence(follower: Follower, passed_on: Wait) -> bool:
    """Try to prove that nothing was written since the last proof, at no cost in values."""
    connection, keys, asked_at = follower.connection, follower.key_range, follower.clock.now()
    since = follower.proved_revision
    if follower.changed_at > since or not follower.progress.available:
        return False
    # The count also shows a delete that a compaction hid, as it can before 3.4.36 and 3.5.18.
    reply = await connection.count(keys)
    reached = await follower.progress.reaches(revision := reply.header.revision)
    if not reached or follower.changed_at > since or reply.count != len(follower.modified):
        return False
    await passed_on()
    follower.prove(revision, asked_at)
    return True


async def audit_changes(
    follower: Follower, passed_on: Wait, usual: float, batcher: Batcher | None = None
) -> None:
    """Prove the follower current, or raise `Diverged`. `usual` is the time that this last took."""
    connection, keys, since = follower.connection, follower.key_range, follower.proved_revision
    request: dict[str, Any] = {"key": keys.start, "range_end": keys.end, "keys_only": True}
    request["min_mod_revision"] = since + 1

    async def read(take: Take) -> tuple[int, int]:
        reply = await batcher.range(request) if batcher else None
        if reply is None:
            reply = await connection.persist(lambda _: connection.range(**request), usual)
        await hand_over(reply.kvs, take)
        return reply.header.revision, reply.count  # the count ignores the revision filter

    await _compare(follower, passed_on, read)


async def audit_every_key(follower: Follower, passed_on: Wait) -> None:
    """Also finds a past that was rewritten, as by a restore that a proxy hid."""
    await _compare(
        follower,
        passed_on,
        lambda take: read_range(follower.connection, follower.key_range, take, keys_only=True),
    )


async def _compare(follower: Follower, passed_on: Wait, read: Read) -> None:
    asked_at, started, modified = follower.clock.now(), monotonic(), follower.modified
    differing: dict[bytes, int] = {}  # for now: the watch may be behind the read, or ahead of it

    def take(kvs: Sequence[Any]) -> None:
        differing.update(
            (kv.key, kv.mod_revision) for kv in kvs if modified.get(kv.key) != kv.mod_revision
        )

    with follower.journal() as journal:
        revision, count = await read(take)
        newest = max(differing.values(), default=0)
        patience = SILENCE + min(monotonic() - started, 2 * follower.connection.link.latency)
        while follower.cursor < revision and (follower.cursor < newest or len(modified) != count):
            follower.heard.clear()
            try:
                await asyncio.wait_for(follower.heard.wait(), patience)
            except TimeoutError:
                raise Diverged("the watch did not deliver a change") from None
    then = _undone(journal, revision)
    for key, written in differing.items():
        if then.get(key, modified.get(key)) != written:
            raise Diverged(f"the watch missed the write of revision {written}")
    created = [key for key, before in then.items() if not before and key in modified]
    deleted = [key for key, before in then.items() if before and key not in modified]
    if (had := len(modified) - len(created) + len(deleted)) != count:
        raise Diverged(f"etcd had {count} keys at revision {revision}, the watch {had}")
    follower.equals(revision)
    await passed_on()
    follower.prove(revision, asked_at)


def _undone(journal: Journal, revision: int) -> dict[bytes, int]:
    """The mod revision at `revision`, or 0, of each key that has been written since."""
    return {key: before for at, key, before in reversed(journal) if at > revision}
