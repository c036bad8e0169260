"""Keeps this sidecar on its fleet's roster, and notes when others have fallen silent."""

import asyncio
import math
import random
import re
from collections.abc import Iterable

import msgspec
import structlog
from aetcd import rpc
from msgspec.structs import replace

from discoverd.config.rules import Scope
from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error
from discoverd.etcd.connection import Connection
from discoverd.etcd.endpoints import Pace
from discoverd.etcd.errors import Denied
from discoverd.etcd.leased_key import LeasedKey
from discoverd.fleet import roster
from discoverd.fleet.continuity import Continuity
from discoverd.fleet.layout import TTL, Entry, Layout, delete, put, unchanged, under
from discoverd.model import KeyRange
from discoverd.util import tasks
from discoverd.util.clock import Clock

MAX_READS = 200
SWEEP = 5.0  # some sidecar of the fleet reads the roster about this often

log = structlog.get_logger()


class Presence:
    def __init__(
        self,
        etcd: EtcdConfig,
        layout: Layout,
        name: str,
        run: str,
        continuity: Continuity,
        pace: Pace,
        clock: Clock,
    ) -> None:
        self.id = f"{name}/{run}".encode()
        self.key = LeasedKey(etcd, layout.alive + self.id, TTL, continuity, pace)
        self.entry = Entry(format=1)
        self.first_joined = 0  # the revision, over all runs of this name
        self.twins = False
        self._layout, self._name, self._clock = layout, name, clock
        self._runs = KeyRange(layout.alive + f"{name}/".encode())
        self._entry_key, self._continuity = layout.entry_key(name), continuity

    def reads(self, services: Iterable[KeyRange], roots: Iterable[KeyRange]) -> None:
        """A sidecar that serves other records holds up no receipt, even if it is silent."""
        # A pattern's root may end inside a word, where a prefix would not match.
        stems = {re.sub(r"[^\W_]+\Z", "", each.start.decode()) for each in roots}
        scopes = sorted({*map(Scope.of, services), *map(Scope, stems)})
        listable = "" not in stems and len(scopes) <= MAX_READS
        self.entry = Entry(format=1, reads=tuple(scopes) if listable else None)
        self._announce()

    def _announce(self) -> None:
        """Twins share one entry, which must hold for whichever of them is left."""
        entry = roster.SERVES_ALL if self.twins else self.entry
        self.key.set(b"", True, {self._entry_key: msgspec.json.encode(entry)})

    async def run(self) -> None:
        await tasks.race(self._keep(), self._sweep(), self._check())

    async def put(self, change: dict[str, object], joined: int) -> bool:
        """Write, unless etcd has lost this sidecar or had it join again since that revision."""
        still = unchanged(self._layout.alive + self.id, joined)
        return bool(
            joined and (await self.key.transact(compare=[still], success=[change])).succeeded
        )

    async def leave(self, window: float) -> None:
        """Call after `run`. Its load balancers go on routing, so it counts for one window more."""

        async def farewell(connection: Connection) -> None:
            lease = await connection.grant(max(1, math.ceil(window)))
            last = put(self._entry_key, replace(self.entry, stopped=True), lease)
            # While another daemon has this name, the entry must stay.
            alone: dict[str, object] = {"key": self._runs.start, "range_end": self._runs.end}
            alone |= {"target": "VERSION", "result": "EQUAL", "version": 0}
            shared = put(self._entry_key, roster.SERVES_ALL)
            request = rpc.TxnRequest(compare=[alone], success=[last], failure=[shared])
            await connection.call(connection.kv.Txn, request)

        await self._continuity.leaving(window)
        await self.key.remove(farewell)

    async def _keep(self) -> None:
        while True:
            try:
                await self.key.keep()
            except Denied as error:
                log.error("cannot join the fleet", reason=str(error))
                await asyncio.sleep(2)

    async def _check(self) -> None:
        while True:
            await self._continuity.doubt.wait()
            try:
                await self.key.borrow(self._continuity.check)
            except Denied:  # `_keep` reports it
                await asyncio.sleep(2)

    async def _sweep(self) -> None:
        await self.key.written.wait()
        # At first only its own keys, or a fleet that starts together would read N rosters.
        own, first = (under(self._entry_key, range_end=b""), under(self._runs.start)), True
        while True:
            try:
                reads = own if first or self.twins else [under(self._layout.roster)]
                sharing = await self._sweep_once(reads)
                # The first pause spreads the fleet's sweeps evenly.
                pause = SWEEP if self.twins else SWEEP * sharing * (random.random() if first else 1)
                first = False
            except Error as error:
                pause = SWEEP
                log.warning("cannot read the fleet's roster", reason=str(error))
            await asyncio.sleep(tasks.jittered(pause))

    async def _sweep_once(self, reads: Iterable[object]) -> int:
        """Return how many sidecars share this work."""
        reply = await self.key.transact(
            success=[*reads, under(self._layout.alive, count_only=True)]
        )
        *listed, running = (each.response_range for each in reply.responses)
        sidecars = roster.read(self._layout, (*each.kvs for each in listed))
        unix, own = self._clock.unix(), sidecars.get(self._name, roster.Sidecar(self._name))
        self.first_joined = self.first_joined or own.created
        if len(own.runs) > 1 and not self.twins:
            log.error("another running daemon has this fleet name", name=self._name)
        self.twins = len(own.runs) > 1
        self._announce()
        if not own.created or (own.modified != self.key.revision and not self.twins):
            self.key.rewrite()
        for each in sidecars.values():
            key = self._layout.entry_key(each.name)
            if each.runs or each.entry.stopped:
                continue
            if each.entry.silent_since is None:
                change = put(key, replace(each.entry, silent_since=unix))
            elif each.is_forgotten(unix):
                change = delete(key)
            else:
                continue
            still = [unchanged(key, each.modified)]
            if not (await self.key.transact(compare=still, success=[change])).succeeded:
                break  # another sidecar is at it, or the fleet is coming back from an outage
        return max(1, int(running.count))
