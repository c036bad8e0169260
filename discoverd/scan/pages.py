"""Reads all that a user may read of etcd, gently, however much that is."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import suppress
from os.path import commonprefix
from time import monotonic
from typing import Any, NamedTuple

from aetcd import rpc

from discoverd.errors import Unavailable
from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import Denied

PAGE, PAGE_BYTES = 500, 1 << 20
MANY = 3000  # keys left in a range, past which narrower ranges cost etcd less
_BEYOND = b"\xff" * 64  # stands for etcd's "no end", and sorts as that should
_WRITE_ONLY = 1


class Span(NamedTuple):
    start: bytes
    end: bytes

    @classmethod
    def under(cls, prefix: bytes) -> Span:
        stem = prefix.rstrip(b"\xff")
        return cls(prefix or b"\0", stem[:-1] + bytes([stem[-1] + 1]) if stem else _BEYOND)

    def covers(self, other: Span) -> bool:
        return self.start <= other.start and other.end <= self.end


async def readable(connection: Connection, wanted: Span, user: str | None) -> list[Span]:
    """The parts of `wanted` that the user's roles allow."""
    with suppress(Denied):
        await _ask(connection, wanted, 1)
        return [wanted]
    if not user:
        raise Unavailable("etcd denies these keys to this certificate: name others with --prefix")
    spans = []
    account = await connection.call(connection.auth.UserGet, rpc.AuthUserGetRequest(name=user))
    for role in account.roles:
        reply = await connection.call(connection.auth.RoleGet, rpc.AuthRoleGetRequest(role=role))
        for grant in (each for each in reply.perm if each.permType != _WRITE_ONLY):
            end = _BEYOND if grant.range_end == b"\0" else grant.range_end or grant.key + b"\0"
            spans.append(Span(max(grant.key, wanted.start), min(end, wanted.end)))
    if allowed := _merged(span for span in spans if span.start < span.end):
        return allowed
    raise Unavailable(f"the etcd user {user!r} may read none of these keys")


async def read(connection: Connection, span: Span) -> AsyncIterator[Sequence[Any]]:
    """Yield pages in key order. No revision is pinned, so a compaction does no harm.

    For each page etcd counts the whole rest of the range. So where keys are many, a request
    ends with those that share the first `depth` bytes.
    """
    start, depth, limit = span.start, 0, 16
    while start < span.end:
        end, began = min(span.end, Span.under(start[:depth]).end), monotonic()
        reply = await _ask(connection, Span(start, end), limit)
        took, kvs = monotonic() - began, reply.kvs
        if kvs:
            limit = max(1, min(PAGE, 2 * limit, len(kvs) * PAGE_BYTES // reply.ByteSize()))
        if not reply.more:
            start, depth = end, max(0, min(depth, len(end)) - 1)
        else:
            start = kvs[-1].key + b"\0"
            if reply.count > MANY:
                depth = max(depth, len(commonprefix([kvs[0].key, start])))  # noqa: RUF071
        yield kvs
        # etcd works for us half of the time at most. It has rested while the page was looked at.
        await asyncio.sleep(began + 2 * took - monotonic())


async def _ask(connection: Connection, span: Span, limit: int) -> Any:
    end = b"\0" if span.end == _BEYOND else span.end
    return await connection.range(key=span.start, range_end=end, limit=limit)


def _merged(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start <= merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged
