"""Keeps every range followed on one connection, and starts over after a break."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Protocol

import structlog

from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error, Unavailable
from discoverd.etcd import leases, nearby
from discoverd.etcd.audit import Diverged
from discoverd.etcd.connection import Connection
from discoverd.etcd.endpoints import Endpoints
from discoverd.etcd.errors import Compacted, Denied
from discoverd.etcd.flood import Flooded, list_until_calm
from discoverd.etcd.follower import Follower
from discoverd.etcd.prover import NO_KEY, Prover
from discoverd.model import Batch, KeyRange, Lost, Proof, Record, Snapshot
from discoverd.util import tasks
from discoverd.util.backoff import Backoff
from discoverd.util.clock import Clock
from discoverd.v1.replies import EtcdStatus

LEARN_INTERVAL = 10.0
CONCURRENT_LISTS = 4  # enough to overlap etcd's work with ours

# A watched range, and the ranges that share its watch.
Group = tuple[KeyRange, tuple[KeyRange, ...]]

log = structlog.get_logger()


class Sink(Protocol):
    async def replace(self, snapshot: Snapshot) -> None: ...
    def apply(self, batches: Iterable[Batch]) -> None: ...
    def prove(self, proof: Proof) -> None: ...
    def lose(self, lost: Lost) -> None: ...
    def expect_lists(self, within: float) -> None: ...
    def empty_ranges(self) -> set[KeyRange]: ...
    def found_nearby(self, empty: KeyRange, near: KeyRange) -> None: ...
    # The last records of the departed keys of which it matters how they went.
    def at_stake(self, batch: Batch) -> dict[bytes, Record]: ...
    def unlisted(self, keys: KeyRange, listed: Mapping[bytes, int]) -> dict[bytes, Record]: ...


class Mirror:
    def __init__(self, config: EtcdConfig, sink: Sink, clock: Clock, cluster_id: int) -> None:
        self._config, self._sink, self._clock = config, sink, clock
        self._endpoints = Endpoints(config, cluster_id)
        self._key_ranges: set[KeyRange] = set()
        self._refused: set[KeyRange] = set()
        self._relist: set[KeyRange] = set()
        self._small: set[KeyRange] = set()  # at their last list, so the next takes one call
        self._replan = asyncio.Event()
        self._list_turns = asyncio.Semaphore(CONCURRENT_LISTS)
        self._listing = 0
        self._prover: Prover | None = None
        self._connection: Connection | None = None
        self._error: str | None = "not connected yet"
        self._cluster = 0  # the one that the content came from
        self._connections = self._listed = self._repairs = 0

    @property
    def settled_cluster(self) -> int:
        """The cluster id that a majority of the endpoints has given, or 0."""
        return self._endpoints.identity.settled

    def follow(self, key_ranges: Iterable[KeyRange], relist: Iterable[KeyRange]) -> None:
        """Set the ranges to follow. Those in `relist` get a new snapshot even if they had one."""
        self._key_ranges = set(key_ranges)
        self._refused &= self._key_ranges
        self._small &= self._key_ranges
        self._relist.update(relist)
        self._replan.set()

    def status(self) -> EtcdStatus:
        identity = self._endpoints.identity
        return EtcdStatus(
            connected=self._connection is not None,
            endpoint=self._connection.url if self._connection else None,
            endpoints=self._endpoints.urls,
            error=self._error,
            cluster_id=f"{identity.followed:x}" if identity.followed else None,
            provisional=identity.followed != identity.settled,
            other_clusters={url: f"{cluster:x}" for url, cluster in identity.strays.items()},
            watches=self._prover.watches if self._prover else 0,
            connections=self._connections,
            lists=self._listed,
            audit_repairs=self._repairs,
        )

    async def ended_leases(self, asked: set[int]) -> set[int]:
        """Those of these leases that etcd no longer has."""
        if self._connection is None:
            raise Unavailable("etcd is out of reach")
        return await leases.ended(self._connection, asked)

    async def run(self) -> None:
        backoff = Backoff(0.05, 1.0)
        while True:
            key = min(self._key_ranges).start if self._key_ranges else NO_KEY
            connection = await self._endpoints.connect(key, self._lose, self._sink.expect_lists)
            async with aclosing(connection):
                try:
                    await self._session(connection, key)
                except Error as error:
                    self._lose(f"{connection.url}: {error}")
            await asyncio.sleep(backoff.next())

    def _lose(self, reason: str) -> None:
        if reason != self._error:
            log.warning("etcd is out of reach", reason=reason)
        self._connection, self._error = None, reason
        self._sink.lose(Lost(list(self._key_ranges), f"etcd is out of reach: {reason}"))
        self._drop_disowned()

    def _drop_disowned(self) -> None:
        if self._endpoints.identity.disowns(self._cluster):
            reason = f"not all endpoints belong to cluster {self._cluster:x}; see /status"
            self._sink.lose(Lost(list(self._key_ranges), reason, disowned=True))
            self._cluster = 0

    async def _session(self, connection: Connection, key: bytes) -> None:
        self._drop_disowned()
        self._connection, self._error, self._cluster = connection, None, connection.cluster_id
        self._connections += 1
        log.info("connected to etcd", endpoint=connection.url)
        self._prover = prover = Prover(connection, self._config, self._clock, self._sink.prove)
        async with aclosing(tasks.Supervisor()) as supervisor:
            supervisor.spawn(self._keep_groups(connection, prover, supervisor))
            supervisor.spawn(prover.run(lambda: self._listing > 0))
            supervisor.spawn(self._endpoints.survey(key))
            supervisor.spawn(connection.status())  # its release decides how to audit
            supervisor.spawn(
                nearby.keep_looking(connection, self._sink.empty_ranges, self._sink.found_nearby)
            )
            if self._config.learn_members:
                supervisor.spawn(self._learn_members(connection))
            await supervisor.failure()

    async def _learn_members(self, connection: Connection) -> None:
        while True:
            await self._endpoints.learn(connection)
            await asyncio.sleep(tasks.jittered(LEARN_INTERVAL))

    async def _keep_groups(
        self, connection: Connection, prover: Prover, supervisor: tasks.Supervisor
    ) -> None:
        """Run one task per group, and leave alone those that a new plan does not change."""
        running: dict[Group, asyncio.Task[None]] = {}
        while True:
            self._replan.clear()
            groups = plan(self._key_ranges, self._refused)
            relist, self._relist = self._relist, set()
            ended = [g for g in running if g not in groups or relist.intersection(g[1])]
            await tasks.cancel([running.pop(group) for group in ended])
            for group in sorted(groups - running.keys()):
                running[group] = supervisor.spawn(self._keep(connection, prover, group))
            await self._replan.wait()

    async def _keep(self, connection: Connection, prover: Prover, group: Group) -> None:
        """Follow one group through the faults that are its own, not the connection's."""
        key_range, inner = group
        prefix, after_loss, after_refusal = (
            key_range.start.decode(),
            Backoff(0.05, 1),
            Backoff(2, 5),
        )
        while True:
            try:
                await self._follow(Follower(connection, key_range, inner, self._clock), prover)
            except Denied as error:
                self._sink.lose(Lost([key_range], str(error), refused=True))
                if key_range not in self._refused:
                    log.error("etcd refuses a prefix", prefix=prefix, reason=str(error))
                    self._refused.add(key_range)
                    self._replan.set()
                await asyncio.sleep(after_refusal.next())
            except (Compacted, Diverged) as error:
                self._repairs += isinstance(error, Diverged)
                log.warning("listing again", prefix=prefix, reason=str(error))
                self._sink.lose(Lost(list(inner), str(error)))
                await asyncio.sleep(after_loss.next())

    async def _follow(self, follower: Follower, prover: Prover) -> None:
        await self._list(follower)
        if follower.key_range in self._refused:
            self._refused.remove(follower.key_range)
            self._replan.set()
        while True:
            inquiry = leases.Inquiry(follower.connection, self._sink.at_stake, self._sink.apply)
            with suppress(Flooded):
                await tasks.race(
                    follower.watch(inquiry.add),
                    inquiry.run(),
                    prover.keep_proved(follower, inquiry.passed_on),
                )
            prefix = follower.key_range.start.decode()
            log.info("too many writes for a watch; listing", prefix=prefix)
            await list_until_calm(follower, partial(self._list, follower))

    async def _list(self, follower: Follower) -> None:
        self._listing += 1
        try:
            async with self._list_turns:
                for snapshot in await follower.snapshots(follower.key_range in self._small):
                    at_stake = self._sink.unlisted(snapshot.key_range, follower.modified)
                    snapshot.lost = await leases.lost(follower.connection, at_stake)
                    await self._sink.replace(snapshot)
        finally:
            self._listing -= 1
        self._listed += 1
        (self._small.add if follower.is_small else self._small.discard)(follower.key_range)


def plan(key_ranges: set[KeyRange], refused: set[KeyRange]) -> set[Group]:
    """Let nested ranges share the outermost watch, unless etcd refuses that one."""
    groups: dict[KeyRange, list[KeyRange]] = {each: [each] for each in refused}
    outer = None
    for each in sorted(key_ranges - refused):
        if outer is None or not outer.covers(each):
            outer = each
        groups.setdefault(outer, []).append(each)
    return {(outer, tuple(inner)) for outer, inner in groups.items()}
