"""Keeps the followers of one connection proved, and notices when that connection is dead.

While etcd's revision stands still, one tiny read proves them all. Once it has moved, each needs an
audit of its own, which is put off for as long as its last proof allows.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import NoReturn

from discoverd.config.schema import EtcdConfig
from discoverd.etcd.audit import Wait, audit_changes, audit_every_key, audit_silence
from discoverd.etcd.batcher import MAX_READS, Batcher
from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import Compacted, Denied, EtcdError
from discoverd.etcd.follower import Follower
from discoverd.model import FRESH_FOR, Proof
from discoverd.util import tasks
from discoverd.util.clock import Clock

PROBE_INTERVAL = 2.4
OVERDUE = 3.0  # past the usual latency; with the probe interval it keeps failover under 10 s
AUDIT_AT = FRESH_FOR - 2.5  # a proof's age; the rest is for a lost request or a leader election
SLOW = 1.5  # with more latency, there is no time to wait for a probe before an audit
CONCURRENT_AUDITS = 64
MANY = 8  # from so many followers on, small ones are audited together
NO_KEY = b"\0"


class Prover:
    def __init__(
        self,
        connection: Connection,
        config: EtcdConfig,
        clock: Clock,
        emit: Callable[[Proof], None],
    ) -> None:
        self._connection, self._config, self._clock, self._emit = connection, config, clock, emit
        # Each is given the refusal if etcd denies a probe of its range.
        self._followers: dict[Follower, asyncio.Future[NoReturn]] = {}
        self._audits = asyncio.Semaphore(CONCURRENT_AUDITS)
        self._batcher = Batcher(connection)
        # Each is shared by as many followers as one batch takes. When one is due, all go.
        self._cohorts = defaultdict[int, asyncio.Event](asyncio.Event)
        self._revision = 0
        self._moved = asyncio.Event()

    @property
    def watches(self) -> int:
        return len(self._followers)

    async def keep_proved(self, follower: Follower, passed_on: Wait) -> None:
        """Run this beside the follower's watch. It ends only by raising, at any doubt."""
        cohort = self._cohorts[self.watches // MAX_READS]
        self._followers[follower] = denied = asyncio.get_running_loop().create_future()
        try:
            await tasks.race(
                self._audit_changes(follower, passed_on, cohort),
                self._audit_all(follower, passed_on),
                denied,
            )
        finally:
            del self._followers[follower]

    async def run(self, listing: Callable[[], bool]) -> None:
        """Probe until the connection fails. A list can fill the link, so it excuses a delay."""
        await tasks.race(self._keep_probing(listing), self._batcher.run())

    async def _keep_probing(self, listing: Callable[[], bool]) -> None:
        answered_at, took = self._clock.now(), 0.0
        while True:
            await asyncio.sleep(tasks.jittered(PROBE_INTERVAL) - took)
            asked_at = self._clock.now()
            revision = await self._probe(listing)
            now = self._clock.now()
            # A proxy keeps the connection through whatever happens to etcd in such a gap.
            if now - answered_at > FRESH_FOR and not listing():
                raise EtcdError(f"out of touch for {now - answered_at:.0f} s")
            answered_at, took = now, now - asked_at
            self._prove_unchanged(revision, asked_at)

    async def _probe(self, listing: Callable[[], bool]) -> int:
        """Return etcd's revision, or 0 if there is nothing that this user may read."""
        for follower, denied in list(self._followers.items()):
            try:
                return await self._revision_at(follower.key_range.start, listing)
            except Denied as error:  # a live watch outlasts its permission
                if not denied.done():
                    denied.set_exception(error)
        with suppress(Denied):
            return await self._revision_at(NO_KEY, listing)
        return 0

    async def _revision_at(self, key: bytes, listing: Callable[[], bool]) -> int:
        async def overdue() -> NoReturn:
            while True:
                await asyncio.sleep(OVERDUE + connection.link.latency)
                if not listing():
                    raise EtcdError("no answer in time")

        connection = self._connection
        reply = await tasks.race(connection.persist(lambda _: connection.probe(key)), overdue())
        return int(reply.header.revision)

    def _prove_unchanged(self, revision: int, asked_at: float) -> None:
        unchanged = [each for each in self._followers if each.proved_revision == revision]
        for follower in unchanged:
            follower.prove(revision, asked_at)
        self._emit(Proof([*each.inner for each in unchanged], revision, asked_at))
        if revision > self._revision or self._is_slow:
            self._revision = max(self._revision, revision)
            self._moved.set()
            self._moved.clear()

    @property
    def _is_slow(self) -> bool:
        return self._connection.link.latency > SLOW

    def _batches(self, follower: Follower) -> bool:
        """On a slow link too: if etcd is slow from overload, more calls would keep it so."""
        return follower.is_small and self.watches >= MANY

    async def _passing(self, revision: int) -> None:
        """Wait until etcd may be past this revision."""
        while self._revision <= revision and not self._is_slow:
            await self._moved.wait()

    async def _audit_changes(
        self, follower: Follower, passed_on: Wait, cohort: asyncio.Event
    ) -> None:
        usual = self._clock.now() - follower.proved_at  # the list's time, to begin with
        took = usual
        while True:
            await self._passing(follower.proved_revision)
            wait = tasks.jittered(
                min(
                    self._config.audit_interval, AUDIT_AT - max(took, self._connection.link.latency)
                )
            )
            left = follower.proved_at + wait - self._clock.now()
            if self._batches(follower):
                await tasks.wait_for_event(cohort, left)
                cohort.set()
                cohort.clear()
            else:
                await asyncio.sleep(left)
            queued = monotonic()
            async with self._audits:
                batcher = self._batcher if self._batches(follower) else None
                if not batcher and await audit_silence(follower, passed_on):
                    spare = min(usual, SLOW)  # the next one may have to be followed by the other
                else:
                    started = monotonic()
                    await audit_changes(follower, passed_on, usual, batcher)
                    usual, spare = monotonic() - started, 0
            took = monotonic() - queued + spare
            self._emit(Proof([*follower.inner], follower.proved_revision, follower.proved_at))

    async def _audit_all(self, follower: Follower, passed_on: Wait) -> None:
        """It takes nobody's word, so it loads the values even where the other audit need not."""
        while True:
            await asyncio.sleep(tasks.jittered(self._config.full_audit_interval))
            with suppress(Compacted):
                await audit_every_key(follower, passed_on)
