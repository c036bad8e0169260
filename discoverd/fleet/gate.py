"""Stands between the mirror and the writer, so that no set is fresher than its rules."""

import asyncio
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from discoverd.fleet.continuity import Continuity
from discoverd.fleet.layout import TTL
from discoverd.fleet.orders import Orders
from discoverd.ingest.writer import Writer
from discoverd.model import Batch, KeyRange, Lost, Proof, Record, Snapshot
from discoverd.util.clock import Clock


class Gate:
    """A `Sink`. It takes the fleet's own events out, and passes on the rest."""

    def __init__(
        self,
        writer: Writer,
        keys: KeyRange,
        orders: Orders,
        continuity: Continuity,
        clock: Clock,
        lost: Callable[[], None],
    ) -> None:
        self.changed = asyncio.Event()
        self._in_reach = asyncio.Event()
        self._in_reach.set()
        self.listed = False
        self.error: str | None = "etcd has not answered yet"
        self._writer, self._keys, self._orders = writer, keys, orders
        self._continuity, self._clock, self._lost = continuity, clock, lost
        self._confirmed_at = -math.inf  # etcd had these orders then
        self.applied_at = -math.inf  # the catalog has the rules that etcd had then
        self._ahead: dict[KeyRange, Proof] = {}  # proofs that are newer than that
        self._changes = self._applied = 0  # counts, which differ while rules wait to be applied

    @property
    def has_rules(self) -> bool:
        return self.applied_at > -math.inf

    async def in_reach(self) -> None:
        """Wait while the mirror dials etcd in vain, so that a sidecar does not dial it twice."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._in_reach.wait(), TTL)

    async def apply_rules(self) -> None:
        changes, confirmed_at = self._changes, self._confirmed_at
        await self._writer.set_rules(self._orders.in_force(self._clock.unix()))
        self._applied = changes
        self._release(self._confirmed_at if changes == self._changes else confirmed_at)

    def _change(self, lost_a_rule: bool) -> None:
        self._changes += 1
        if lost_a_rule:
            self._continuity.rewind()
        self.changed.set()

    def _release(self, applied_at: float) -> None:
        self.applied_at, ahead, self._ahead = applied_at, self._ahead, {}
        for proof in {id(each): each for each in ahead.values()}.values():
            self._pass(
                replace(proof, key_ranges=[k for k in proof.key_ranges if ahead.get(k) is proof])
            )

    def _pass(self, proof: Proof) -> None:
        if proof.asked_at > self.applied_at:
            self._ahead |= dict.fromkeys(proof.key_ranges, proof)
        self._writer.prove(replace(proof, asked_at=min(proof.asked_at, self.applied_at)))

    async def replace(self, snapshot: Snapshot) -> None:
        self._in_reach.set()
        self._continuity.listed(snapshot)
        if (keys := snapshot.key_range) == self._keys:
            self._continuity.suspect()
            self._change(self._orders.listed(snapshot, self._clock.unix()))
            self.listed, self.error, self._confirmed_at = True, None, snapshot.asked_at
            return
        self._ahead.pop(keys, None)
        await self._writer.replace(
            replace(snapshot, asked_at=min(snapshot.asked_at, self.applied_at))
        )
        self._pass(Proof([keys], snapshot.revision, snapshot.asked_at))

    def apply(self, batches: Iterable[Batch]) -> None:
        others = []
        for batch in batches:
            self._continuity.reached(batch.revision)
            if batch.key_range == self._keys:
                self._change(self._orders.apply(batch.changes, self._clock.unix()))
                self._orders.heard(self._clock.unix())
            else:
                others.append(batch)
        self._writer.apply(others)

    def prove(self, proof: Proof) -> None:
        self._continuity.reached(proof.revision)
        if self._keys in proof.key_ranges and not self.error:
            self._confirmed_at = max(self._confirmed_at, proof.asked_at)
            self._orders.heard(self._clock.unix())
            if self._applied == self._changes:
                self._release(self._confirmed_at)
        self._pass(proof)

    def lose(self, lost: Lost) -> None:
        for keys in lost.key_ranges:
            self._ahead.pop(keys, None)
        self._writer.lose(lost)
        if self._keys in lost.key_ranges:
            self.error = lost.reason
            if lost.refused:
                self._in_reach.set()
            else:
                self._in_reach.clear()
            self._lost()

    def expect_lists(self, within: float) -> None:
        self._writer.expect_lists(within)

    def empty_ranges(self) -> set[KeyRange]:
        return self._writer.empty_ranges()

    def found_nearby(self, empty: KeyRange, near: KeyRange) -> None:
        self._writer.found_nearby(empty, near)

    def at_stake(self, batch: Batch) -> dict[bytes, Record]:
        return self._writer.at_stake(batch)

    def unlisted(self, keys: KeyRange, listed: Mapping[bytes, int]) -> dict[bytes, Record]:
        return self._writer.unlisted(keys, listed)
