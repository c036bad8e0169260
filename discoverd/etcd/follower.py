"""Lists one range, then watches it from the listed revision."""

import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import aclosing
from operator import attrgetter
from typing import Any

from aetcd import rpc

from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import Compacted, from_text
from discoverd.etcd.flood import Gauge
from discoverd.etcd.listing import read_range
from discoverd.model import Batch, KeyRange, Record, Snapshot

_key = attrgetter("key")


class Follower:
    """Never resumes: each watch starts from a list that has replaced all it knew."""

    def __init__(
        self, connection: Connection, key_range: KeyRange, inner: Sequence[KeyRange]
    ) -> None:
        """`inner` are the ranges that share this watch; `key_range` covers them all."""
        self.connection = connection
        self.key_range = key_range
        self.inner = inner
        self.modified: dict[bytes, int] = {}  # each key's mod revision, for the audit
        self.cursor = 0
        self.cluster = 0
        self._lengths = sorted({len(key_range.start) for key_range in inner})
        self._by_start: dict[bytes, list[KeyRange]] = {}
        for each in inner:
            self._by_start.setdefault(each.start, []).append(each)

    async def snapshots(self) -> Iterator[Snapshot]:
        asked_at, records = time.monotonic(), []
        modified = self.modified = {}

        def take(kvs: Sequence[Any]) -> None:
            for kv in kvs:
                key = kv.key
                modified[key] = kv.mod_revision
                records.append(Record(key, kv.value, kv.create_revision))

        header = await read_range(self.connection, self.key_range, take)
        self.cursor, self.cluster = header.revision, header.cluster_id

        def snapshot(key_range: KeyRange) -> Snapshot:
            first, last = (
                bisect_left(records, edge, key=_key) for edge in (key_range.start, key_range.end)
            )
            return Snapshot(key_range, records[first:last], self.cursor, self.cluster, asked_at)

        return map(snapshot, self.inner)

    async def watch(self, emit: Callable[[Iterable[Batch]], None]) -> None:
        """Never returns: every end of a watch is an error."""
        # From the listed revision, not the next: if that one is a delete and has been compacted,
        # etcd would drop it without a word.
        create = rpc.WatchCreateRequest(
            key=self.key_range.start, range_end=self.key_range.end, start_revision=self.cursor
        )
        request, listed, gauge = rpc.WatchRequest(create_request=create), self.cursor, Gauge()
        async with aclosing(self.connection.stream(self.connection.watch.Watch, request)) as stream:
            async for reply in stream:
                # A refusal comes with `created` set too, and leaves the stream open.
                if reply.canceled:
                    if reply.compact_revision:
                        raise Compacted("the watch fell behind a compaction")
                    raise from_text(reply.cancel_reason or "etcd cancelled the watch")
                emit(self._batches(events := reply.events, listed))
                gauge.check(len(events), reply.header.revision - self.cursor, len(self.modified))

    def _batches(self, events: Sequence[Any], listed: int) -> Iterable[Batch]:
        batches: dict[KeyRange, Batch] = {}
        for event in events:
            kv = event.kv
            key, revision = kv.key, kv.mod_revision
            if revision <= listed:
                continue
            # Never from the header, which runs ahead of the events during catch-up.
            self.cursor = revision
            if event.type == rpc.Event.DELETE:
                record = None
                self.modified.pop(key, None)
            else:
                record = Record(key, kv.value, kv.create_revision)
                self.modified[key] = revision
            for length in self._lengths:
                for key_range in self._by_start.get(key[:length], ()):
                    if not key_range.exact or key == key_range.start:
                        batch = batches.get(key_range) or batches.setdefault(
                            key_range, Batch(key_range, {}, 0)
                        )
                        batch.changes[key], batch.revision = record, revision
        return batches.values()
