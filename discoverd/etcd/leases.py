"""Tells a key that went with its lease from one that was deleted. The events are the same."""

import asyncio
from collections.abc import Callable, Iterable
from itertools import compress

from aetcd import rpc

from discoverd.etcd.connection import Connection
from discoverd.model import Batch, KeyRange, Record, slices
from discoverd.util import tasks

AT_ONCE = 200


async def lost(connection: Connection, departed: dict[bytes, Record]) -> dict[bytes, Record]:
    """Of these deleted records, those whose lease has ended."""
    gone = await ended(connection, {record.lease for record in departed.values()})
    return {key: record for key, record in departed.items() if record.lease in gone}


async def ended(connection: Connection, leases: set[int]) -> set[int]:
    async def has_ended(lease: int) -> bool:
        request = rpc.LeaseTimeToLiveRequest(ID=lease)
        reply = await connection.ask(connection.lease.LeaseTimeToLive, request)
        return bool(reply.TTL < 0)

    gone: set[int] = set()
    for part in slices(list(leases), AT_ONCE):
        asking = [asyncio.ensure_future(has_ended(lease)) for lease in part]
        try:
            gone.update(compress(part, await asyncio.gather(*asking)))
        finally:
            await tasks.cancel(asking)
    return gone


class Inquiry:
    """Passes one watch's batches on in order. They gather here while etcd is asked about leases."""

    def __init__(
        self,
        connection: Connection,
        at_stake: Callable[[Batch], dict[bytes, Record]],
        emit: Callable[[Iterable[Batch]], None],
    ) -> None:
        self._connection, self._at_stake, self._emit = connection, at_stake, emit
        self._waiting: dict[KeyRange, Batch] = {}
        self._asking = False
        self._wanted, self._round = asyncio.Event(), asyncio.Event()

    def add(self, batches: Iterable[Batch]) -> None:
        if self._asking or any(batch.deleted and self._at_stake(batch) for batch in batches):
            Batch.gather(self._waiting, batches)
            self._asking = True
            self._wanted.set()
        else:
            self._emit(batches)

    async def passed_on(self) -> None:
        """Wait until all that was added so far has been."""
        if self._asking:
            self._wanted.set()
            await self._round.wait()

    async def run(self) -> None:
        while True:
            await tasks.wait_for_event(self._wanted, None)
            await self._pass_on()

    async def _pass_on(self) -> None:
        batches, self._waiting = self._waiting.values(), {}
        done, self._round = self._round, asyncio.Event()
        for batch in batches:
            batch.lost = await lost(self._connection, self._at_stake(batch))
        self._emit(batches)
        self._asking = bool(self._waiting)
        done.set()
