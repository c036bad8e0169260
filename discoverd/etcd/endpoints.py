"""Chooses the etcd member to talk to."""

import asyncio
import random
from contextlib import suppress

from aetcd import rpc

from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error, Invalid
from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import Denied, EtcdError
from discoverd.util import tasks

STAGGER = 0.25  # the head start of each member over the next


class Endpoints:
    """The configured seeds, which are never forgotten, and the members learnt from the cluster."""

    def __init__(self, config: EtcdConfig) -> None:
        self._config = config
        self._learnt: list[str] = []

    @property
    def urls(self) -> list[str]:
        urls = (*self._config.endpoints, *self._learnt)
        return list(dict.fromkeys(self._config.overrides.get(url, url) for url in urls))

    async def connect(self, key: bytes) -> Connection:
        """Return a connection to the first member that answers a linearizable read of `key`.

        Attempts overlap, so dead members cost no time-outs. Their order is random, so daemons
        spread over the cluster.
        """
        urls = random.sample(self.urls, len(self.urls))
        step = min(STAGGER, 2 * STAGGER / len(urls))
        opened: list[Connection] = []
        failures: list[str] = []

        async def attempt(url: str, delay: float) -> Connection | None:
            await asyncio.sleep(delay)
            try:
                opened.append(connection := Connection(url, self._config))
                await connection.login()
                with suppress(Denied):  # etcd checks its quorum before the permission
                    await connection.range(key=key, count_only=True)
            except Error as error:
                failures.append(f"{url}: {error}")
                return None
            return connection

        attempts = [asyncio.create_task(attempt(url, n * step)) for n, url in enumerate(urls)]
        winner = None
        try:
            for finished in asyncio.as_completed(attempts):
                if winner := await finished:
                    return winner
        finally:
            await tasks.cancel(attempts)
            for connection in opened:
                if connection is not winner:
                    await connection.aclose()
        raise EtcdError("; ".join(sorted(failures)))

    async def learn(self, connection: Connection) -> None:
        reply = await connection.call(connection.cluster.MemberList, rpc.MemberListRequest())
        self._learnt = []
        for url in (
            u for member in reply.members if not member.isLearner for u in member.clientURLs
        ):
            with suppress(Invalid):  # a Unix socket, or plain HTTP where TLS is configured
                self._learnt.append(self._config.url(url))
