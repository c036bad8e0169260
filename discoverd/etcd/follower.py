"""Lists one range, then watches it from the listed revision."""

import asyncio
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from aetcd import rpc

from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import Compacted, from_text
from discoverd.etcd.flood import Gauge
from discoverd.etcd.listing import read_range
from discoverd.etcd.progress import WATCH_ID, Progress
from discoverd.model import Batch, KeyRange, Record, Snapshot
from discoverd.util.clock import Clock

SMALL_KEYS, SMALL_BYTES = 100, 32 << 10

# An event's revision and key, and the mod revision that the key had before it, or 0.
Journal = list[tuple[int, bytes, int]]


class Follower:
    """Never resumes: each watch starts from a list that has replaced all it knew."""

    def __init__(
        self, connection: Connection, key_range: KeyRange, inner: Sequence[KeyRange], clock: Clock
    ) -> None:
        """`inner` are the ranges that share this watch; `key_range` covers them all."""
        self.connection = connection
        self.key_range = key_range
        self.inner = inner
        self.clock = clock
        self.modified: dict[bytes, int] = {}  # each key's mod revision, for the audit
        self.cursor = 0  # the revision that the content has reached
        # The last revision at which the content was seen to equal etcd's, and when etcd was at it.
        self.proved_revision, self.proved_at = 0, 0.0
        self._equalled = 0
        self.changed_at = 0  # the revision of the last event
        self.progress = Progress(connection)
        self.heard = asyncio.Event()  # set at each reply of the watch
        self._largest, self._was_large = 0, False  # of its values; of its list
        self._journals: dict[int, Journal] = {}
        self._lengths = sorted({len(each.start) for each in inner})
        self._by_start: dict[bytes, list[KeyRange]] = {}
        for each in inner:
            self._by_start.setdefault(each.start, []).append(each)

    @property
    def is_small(self) -> bool:
        """Whether etcd loads all its values in less time than it spends on a call."""
        keys = len(self.modified)
        return not self._was_large and keys <= SMALL_KEYS and keys * self._largest <= SMALL_BYTES

    async def snapshots(self, was_small: bool = False) -> Iterator[Snapshot]:
        asked_at, records = self.clock.now(), []
        modified = self.modified = {}

        def take(kvs: Sequence[Any]) -> None:
            for kv in kvs:
                key, created, written = kv.key, kv.create_revision, kv.mod_revision
                modified[key] = created if written == created else written  # one object, not two
                records.append(Record(key, kv.value, created, False, kv.lease))

        expected = SMALL_KEYS if was_small else 0
        revision, _ = await read_range(self.connection, self.key_range, take, expected=expected)
        self.prove(revision, asked_at)
        self._largest = max((len(each.value) for each in records[:SMALL_KEYS]), default=0)
        self._was_large = len(records) > SMALL_KEYS
        cluster = self.connection.cluster_id
        return (Snapshot(p, p.among(records), revision, cluster, asked_at) for p in self.inner)

    def equals(self, revision: int) -> None:
        """The content equalled etcd's at this revision, so events up to it would turn it back."""
        self.cursor = max(self.cursor, revision)
        self._equalled = max(self._equalled, revision)

    def prove(self, revision: int, asked_at: float) -> None:
        """The same, once that content has been passed on too."""
        self.equals(revision)
        self.proved_revision = max(self.proved_revision, revision)
        self.proved_at = max(self.proved_at, asked_at)

    @contextmanager
    def journal(self) -> Generator[Journal]:
        """Note the events of this block, so that the content before each can be worked out."""
        journal: Journal = []
        self._journals[id(journal)] = journal
        try:
            yield journal
        finally:
            del self._journals[id(journal)]

    async def watch(self, emit: Callable[[Iterable[Batch]], None]) -> None:
        """Never returns: every end of a watch is an error."""
        # From the listed revision, not the next: if that one is a delete and has been compacted,
        # etcd would drop it without a word.
        self.progress = progress = Progress(self.connection)
        gauge, keys = Gauge(), self.key_range
        async with self.connection.watching(
            progress.opened,
            key=keys.start,
            range_end=keys.end,
            start_revision=self.cursor,
            watch_id=WATCH_ID,
        ) as stream:
            async for reply in stream:
                # A refusal comes with `created` set too, and leaves the stream open.
                if reply.canceled:
                    if reply.compact_revision:
                        raise Compacted("the watch fell behind a compaction")
                    raise from_text(reply.cancel_reason or "etcd cancelled the watch")
                progress.note(reply)
                emit(self.take(events := reply.events))
                gauge.check(len(events), reply.header.revision - self.cursor, len(self.modified))
                del reply, events  # they may be large, and the next far off
                await asyncio.sleep(0)  # those who wait for the change go before the next read

    def take(self, events: Sequence[Any]) -> Iterable[Batch]:
        """Apply one reply of the watch, and return what it changes in each inner range."""
        batches: dict[KeyRange, Batch] = {}
        for event in events:
            kv = event.kv
            key, revision = kv.key, kv.mod_revision
            if revision <= self._equalled:
                continue
            # Never from the header, which runs ahead of the events during catch-up.
            self.cursor = self.changed_at = revision
            for journal in self._journals.values():
                journal.append((revision, key, self.modified.get(key, 0)))
            if event.type == rpc.Event.DELETE:
                record = None
                self.modified.pop(key, None)
            else:
                record = Record(key, kv.value, kv.create_revision, False, kv.lease)
                self.modified[key] = revision
                self._largest = max(self._largest, len(record.value))
            for length in self._lengths:
                for part in self._by_start.get(key[:length], ()):
                    if not part.exact or key == part.start:
                        batch = batches.get(part) or batches.setdefault(part, Batch(part, {}, 0))
                        batch.set(key, record)
                        batch.revision = revision
        self.connection.reached(self.cursor)
        self.heard.set()
        return batches.values()
