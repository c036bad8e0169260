"""Tells a key that went with its lease from one that was deleted. The events are the same."""

import asyncio

from aetcd import rpc

from discoverd.etcd.connection import Connection
from discoverd.model import slices
from discoverd.util import tasks

AT_ONCE = 64


async def lost(connection: Connection, leases: dict[bytes, int]) -> frozenset[bytes]:
    """Of these deleted keys, those whose lease has ended."""

    async def has_ended(lease: int) -> bool:
        request = rpc.LeaseTimeToLiveRequest(ID=lease)
        reply = await connection.persist(
            lambda _: connection.call(connection.lease.LeaseTimeToLive, request)
        )
        return bool(reply.TTL < 0)

    ended: dict[int, bool] = {}
    for part in slices(list(set(leases.values())), AT_ONCE):
        asking = [asyncio.ensure_future(has_ended(lease)) for lease in part]
        try:
            ended.update(zip(part, await asyncio.gather(*asking), strict=True))
        finally:
            await tasks.cancel(asking)
    return frozenset(key for key, lease in leases.items() if ended[lease])
