"""Sends small reads that are due together as one transaction: a call costs more than they do."""

import asyncio
from contextlib import aclosing
from typing import Any

from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import EtcdError, Rewound
from discoverd.util import tasks

MAX_READS = 64  # etcd allows 128 by default
GATHER = 0.01  # so that those who ask again at once join those who have waited
PATIENCE = 1.0  # for the batch before; with two round trips of 4 s, a proof still comes in time

_Read = tuple[dict[str, Any], asyncio.Future[Any]]


class Batcher:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._waiting: list[_Read] = []
        self._wanted = asyncio.Event()

    async def range(self, request: dict[str, Any]) -> Any:
        """etcd's reply, or None: if one read is refused, all are, so each must ask on its own."""
        self._waiting.append((request, reply := asyncio.get_running_loop().create_future()))
        self._wanted.set()
        return await reply

    async def run(self) -> None:
        async with aclosing(tasks.Supervisor()) as sending:
            await tasks.race(self._keep_sending(sending), sending.failure())

    async def _keep_sending(self, sending: tasks.Supervisor) -> None:
        while True:
            await tasks.wait_for_event(self._wanted, None)
            while batch := self._waiting[:MAX_READS]:
                del self._waiting[:MAX_READS]
                await asyncio.wait([sending.spawn(self._answer(batch))], timeout=PATIENCE)
                await asyncio.sleep(GATHER)

    async def _answer(self, batch: list[_Read]) -> None:
        replies = await self._send([request for request, _ in batch])
        for (_, future), reply in zip(batch, replies, strict=True):
            if not future.done():
                future.set_result(reply)

    async def _send(self, requests: list[dict[str, Any]]) -> list[Any]:
        try:
            return await self._connection.persist(lambda _: self._connection.ranges(requests))
        except Rewound:
            raise
        except EtcdError:
            return [None] * len(requests)
