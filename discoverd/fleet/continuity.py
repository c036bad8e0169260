"""Notices that etcd has been restored or wiped, so that the roster may lack sidecars.

A fallen revision is not enough to go by, since etcd may pass the old one before this sidecar looks.
So it also looks for its own roster entry, each time before it writes that again, and at the index
of etcd's raft log, which even a restore that keeps the revision starts over.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable

from aetcd import rpc
from msgspec import Struct
from msgspec.structs import replace

from discoverd.etcd.connection import Connection
from discoverd.fleet.layout import FORGET_AFTER
from discoverd.model import Snapshot
from discoverd.util.clock import Clock

REFILL = 30.0  # after a rewind, the roster may lack sidecars for this long


class Marks(Struct):
    """Where etcd has been. The field names are part of the state file's format."""

    entry: bytes  # this sidecar's key on the roster
    written: int = 0  # the revision of its last write
    expires: float = math.inf  # after a clean stop, the entry goes at this Unix time
    cluster: int = 0
    revision: int = 0
    raft_index: int = 0
    rewound: float = -math.inf  # Unix time


class Continuity:
    def __init__(
        self,
        entry: bytes,
        saved: Marks | None,
        clock: Clock,
        save: Callable[[Marks], Awaitable[None]],
    ) -> None:
        self.doubt = asyncio.Event()  # set while a check is owed
        self._marks = saved if saved and saved.entry == entry else Marks(entry)
        self._clock, self._save = clock, save
        self._saved, self._saving = replace(self._marks), asyncio.Lock()
        ago = max(0, clock.unix() - self._marks.rewound)
        self._rewound_at = clock.awake() - ago if ago < FORGET_AFTER else -math.inf
        self._reached_at = -math.inf  # when the revision was noted
        self._lists = 0

    @property
    def unbroken(self) -> bool:
        return self._rewound_at == -math.inf

    def why_wait(self) -> str | None:
        """Why a receipt that is given now could come early."""
        if self._clock.awake() < self._rewound_at + REFILL:
            return f"etcd was restored or wiped, or lost this sidecar, under {REFILL:g} s ago"
        return "it is checking that etcd has lost nothing" if self.doubt.is_set() else None

    def rewind(self) -> None:
        self._rewound_at, self._marks.rewound = self._clock.awake(), self._clock.unix()

    def reached(self, revision: int) -> None:
        if revision > self._marks.revision:
            self._marks.revision, self._reached_at = revision, self._clock.now()

    def listed(self, snapshot: Snapshot) -> None:
        self._saw(snapshot.cluster, snapshot.revision, snapshot.asked_at)

    def suspect(self) -> None:
        """The watch had a break, in which anything may have happened to etcd."""
        self._lists += 1
        self.doubt.set()

    async def check(self, connection: Connection) -> None:
        marks, lists, asked_at = self._marks, self._lists, self._clock.now()
        before, request = replace(marks), rpc.RangeRequest(key=marks.entry, keys_only=True)
        reply = await connection.ask(connection.kv.Range, request)
        self._saw(reply.header.cluster_id, reply.header.revision, asked_at)
        kept = any(kv.create_revision <= before.written <= kv.mod_revision for kv in reply.kvs)
        if before.written and not kept and self._clock.unix() < before.expires:
            self.rewind()
        if status := await connection.status():
            if status.raftIndex < before.raft_index // 2:  # a member may lag, but not so far
                self.rewind()
            marks.raft_index = status.raftIndex
        await self.save()  # the next write wipes out the evidence
        if lists == self._lists:
            self.doubt.clear()

    async def wrote(self, revision: int) -> None:
        self._marks.written, self._marks.expires = revision, math.inf
        self.reached(revision)
        await self.save()

    async def leaving(self, lasts: float) -> None:
        self._marks.expires = self._clock.unix() + lasts
        await self.save()

    async def save(self) -> None:
        """The revision moves all the time, so it is saved only along with the rest."""
        async with self._saving:
            if replace(self._marks, revision=self._saved.revision) != self._saved:
                self._saved = replace(self._marks)
                await self._save(self._saved)

    def _saw(self, cluster: int, revision: int, asked_at: float) -> None:
        marks = self._marks
        # Reads overlap, so one that was asked for earlier may be answered later.
        fell = revision < marks.revision and asked_at > self._reached_at
        if fell or marks.cluster not in (0, cluster):
            self.rewind()
            marks.revision = 0
        marks.cluster = cluster
        self.reached(revision)
