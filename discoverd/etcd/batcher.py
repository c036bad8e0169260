"""Sends small reads that are due together as one transaction: a call costs more than they do."""

import asyncio
from typing import Any

from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import EtcdError, Rewound
from discoverd.util import tasks

MAX_READS = 64  # etcd allows 128 by default
GATHER = 0.01  # so that those who ask again at once join those who have waited


class Batcher:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._waiting: list[tuple[dict[str, Any], asyncio.Future[Any]]] = []
        self._wanted = asyncio.Event()

    async def range(self, request: dict[str, Any]) -> Any:
        """etcd's reply, or None: if one read is refused, all are, so each must ask on its own."""
        self._waiting.append((request, reply := asyncio.get_running_loop().create_future()))
        self._wanted.set()
        return await reply

    async def run(self) -> None:
        while True:
            await tasks.wait_for_event(self._wanted, None)
            while batch := self._waiting[:MAX_READS]:
                del self._waiting[:MAX_READS]
                replies = await self._send([request for request, _ in batch])
                for (_, future), reply in zip(batch, replies, strict=True):
                    if not future.done():
                        future.set_result(reply)
                await asyncio.sleep(GATHER)

    async def _send(self, requests: list[dict[str, Any]]) -> list[Any]:
        try:
            return await self._connection.persist(lambda _: self._connection.ranges(requests))
        except Rewound:
            raise
        except EtcdError:
            return [None] * len(requests)
