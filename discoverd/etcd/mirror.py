"""Keeps every range followed on one connection, proves it fresh, and starts over after a break."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import structlog

from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error
from discoverd.etcd.audit import Diverged, audit
from discoverd.etcd.connection import Connection
from discoverd.etcd.endpoints import Endpoints
from discoverd.etcd.errors import Compacted, Denied, EtcdError
from discoverd.etcd.flood import Flooded, list_until_calm
from discoverd.etcd.follower import Follower
from discoverd.model import Batch, KeyRange, Lost, Proof, Snapshot
from discoverd.util import tasks
from discoverd.util.backoff import Backoff

PROBE_INTERVAL = 2.5
LEARN_INTERVAL = 10.0
REFUSED_RETRY = 5.0
CONCURRENT_LISTS = 4  # enough to overlap etcd's work with ours

# A watched range, and the ranges that share its watch.
Group = tuple[KeyRange, tuple[KeyRange, ...]]

log = structlog.get_logger()


class Sink(Protocol):
    async def replace(self, snapshot: Snapshot) -> None: ...
    def apply(self, batches: Iterable[Batch]) -> None: ...
    def prove(self, proof: Proof) -> None: ...
    def lose(self, lost: Lost) -> None: ...


class Mirror:
    def __init__(self, config: EtcdConfig, sink: Sink) -> None:
        self._config = config
        self._sink = sink
        self._endpoints = Endpoints(config)
        self._key_ranges: set[KeyRange] = set()
        self._refused: set[KeyRange] = set()
        self._relist: set[KeyRange] = set()
        self._replan = asyncio.Event()
        self._moved = asyncio.Event()
        self._lists = asyncio.Semaphore(CONCURRENT_LISTS)
        self._watching: set[Follower] = set()
        self._url: str | None = None
        self._error: str | None = "not connected yet"
        self._revision = self._cluster = 0
        self._connections = self._listed = self._repairs = 0

    def follow(self, key_ranges: Iterable[KeyRange], relist: Iterable[KeyRange] = ()) -> None:
        """Set the ranges to follow. Those in `relist` get a new snapshot even if they had one."""
        self._key_ranges = set(key_ranges)
        self._refused &= self._key_ranges
        self._relist.update(relist)
        self._replan.set()

    def status(self) -> dict[str, Any]:
        return {
            "connected": self._url is not None,
            "endpoint": self._url,
            "endpoints": self._endpoints.urls,
            "error": self._error,
            "cluster_id": f"{self._cluster:x}" if self._cluster else None,
            "watches": len(self._watching),
            "connections": self._connections,
            "lists": self._listed,
            "audit_repairs": self._repairs,
        }

    async def run(self) -> None:
        backoff = Backoff(0.1, 1.0)  # a low cap: fresh within 5 s of etcd's return
        while True:
            try:
                await self._session()
            except Error as error:
                if str(error) != self._error:
                    log.warning("etcd is out of reach", reason=str(error))
                self._url, self._error = None, str(error)
                self._sink.lose(Lost(list(self._key_ranges), f"etcd is out of reach: {error}"))
            await asyncio.sleep(backoff.next())

    async def _session(self) -> None:
        connection = await self._endpoints.connect(min(self._key_ranges).start)
        self._url, self._error = connection.url, None
        self._connections += 1
        self._revision = 0
        log.info("connected to etcd", endpoint=connection.url)
        try:
            await tasks.race(self._supervise(connection), self._probe(connection))
        except Error as error:
            raise EtcdError(f"{connection.url}: {error}") from None
        finally:
            await connection.aclose()

    async def _supervise(self, connection: Connection) -> None:
        """Run one task per group, and leave alone those that a new plan does not change."""
        running: dict[Group, asyncio.Task[None]] = {}
        try:
            while True:
                self._replan.clear()
                for task in running.values():
                    if task.done():
                        task.result()
                groups, relist, self._relist = (
                    plan(self._key_ranges, self._refused),
                    self._relist,
                    set(),
                )
                ended = [g for g in running if g not in groups or relist.intersection(g[1])]
                await tasks.cancel([running.pop(group) for group in ended])
                for group in sorted(groups - running.keys()):
                    running[group] = asyncio.create_task(self._keep(connection, *group))
                    running[group].add_done_callback(lambda _: self._replan.set())
                await self._replan.wait()
        finally:
            await tasks.cancel(running.values())

    async def _keep(
        self, connection: Connection, key_range: KeyRange, inner: tuple[KeyRange, ...]
    ) -> None:
        """Follow one group through the faults that are its own, not the connection's."""
        backoff = Backoff(0.05, 1.0)
        while True:
            try:
                await self._follow(Follower(connection, key_range, inner))
            except Denied as error:
                self._sink.lose(Lost([key_range], str(error), refused=True))
                if key_range not in self._refused:
                    log.error(
                        "etcd refuses a prefix", prefix=key_range.start.decode(), reason=str(error)
                    )
                    self._refused.add(key_range)
                    self._replan.set()
                await asyncio.sleep(tasks.jittered(REFUSED_RETRY))
            except (Compacted, Diverged) as error:
                self._repairs += isinstance(error, Diverged)
                log.warning("listing again", prefix=key_range.start.decode(), reason=str(error))
                self._sink.lose(Lost(list(inner), str(error)))
                await asyncio.sleep(backoff.next())

    async def _follow(self, follower: Follower) -> None:
        await self._list(follower)
        if follower.key_range in self._refused:
            self._refused.remove(follower.key_range)
            self._replan.set()
        while True:
            with suppress(Flooded):
                await self._watch(follower)
            log.info(
                "too many writes for a watch; listing", prefix=follower.key_range.start.decode()
            )
            await list_until_calm(follower, partial(self._list, follower))

    async def _list(self, follower: Follower) -> None:
        async with self._lists:
            for snapshot in await follower.snapshots():
                await self._sink.replace(snapshot)
        self._cluster = follower.cluster
        self._listed += 1

    async def _watch(self, follower: Follower) -> None:
        self._watching.add(follower)
        try:
            await tasks.race(
                follower.watch(self._sink.apply),
                audit(follower, self._config, self._passing),
            )
        finally:
            self._watching.remove(follower)

    async def _passing(self, revision: int) -> int:
        while self._revision <= revision:
            await self._moved.wait()
        return self._revision

    async def _probe(self, connection: Connection) -> None:
        """Prove freshness with a linearizable read. An isolated member fakes watch progress."""
        learn_at = 0.0
        while True:
            if self._config.learn_members and time.monotonic() >= learn_at:
                await self._endpoints.learn(connection)
                learn_at = time.monotonic() + LEARN_INTERVAL
            await asyncio.sleep(tasks.jittered(PROBE_INTERVAL))
            asked_at, cursors = time.monotonic(), {f: f.cursor for f in self._watching}
            for key_range in [follower.key_range for follower in cursors] or [
                min(self._key_ranges)
            ]:
                try:
                    header = (await connection.range(key=key_range.start, count_only=True)).header
                    break
                except Denied:  # a live watch outlasts its permission; a new list is refused
                    if cursors:
                        self.follow(self._key_ranges, relist=[key_range])
            else:
                continue
            # Behind a proxy the connection can outlive a restore.
            if header.revision < max([self._revision, *cursors.values()]) or any(
                follower.cluster != header.cluster_id for follower in cursors
            ):
                raise EtcdError("etcd was restored or replaced")
            if header.revision > self._revision:
                self._revision = header.revision
                self._moved.set()
                self._moved.clear()
            proven = [key_range for f in cursors if f in self._watching for key_range in f.inner]
            self._sink.prove(Proof(proven, header.revision, asked_at))


def plan(key_ranges: set[KeyRange], refused: set[KeyRange]) -> set[Group]:
    """Let nested ranges share the outermost watch, unless etcd refuses that one."""
    groups: dict[KeyRange, list[KeyRange]] = {key_range: [key_range] for key_range in refused}
    outer = None
    for key_range in sorted(key_ranges - refused):
        if outer is None or not outer.covers(key_range):
            outer = key_range
        groups.setdefault(outer, []).append(key_range)
    return {(key_range, tuple(inner)) for key_range, inner in groups.items()}
