"""Keeps one key in etcd under a lease, through failovers, expiries and wipes."""

import asyncio
from contextlib import aclosing, suppress

import structlog
from aetcd import rpc

from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error
from discoverd.etcd.connection import Connection
from discoverd.etcd.endpoints import Endpoints
from discoverd.etcd.errors import Denied, EtcdError, LeaseLost
from discoverd.util.backoff import Backoff
from discoverd.util.tasks import wait_for_event

TIMEOUT = 3.0
MAX_BEAT = 2.0  # whatever the TTL, a wiped etcd is noticed this soon

log = structlog.get_logger()


class LeasedKey:
    def __init__(self, config: EtcdConfig, key: bytes, ttl: int) -> None:
        self.written = asyncio.Event()  # etcd has the newest value
        self.offered = False  # etcd has been sent a value, so consumers may have it
        self.error = "etcd has not answered"
        self._endpoints = Endpoints(config)
        self._key, self._ttl = key, ttl
        self._value = b""
        self._lease = 0
        self._changed = asyncio.Event()

    def set(self, value: bytes) -> None:
        self._value = value
        self.written.clear()
        self._changed.set()

    async def keep(self) -> None:
        """Never returns. Raises only if etcd denies the very first write."""
        backoff, ever_written = Backoff(0.1, 1.0), False
        while True:
            try:
                async with aclosing(
                    await self._endpoints.connect(self._key, self._report)
                ) as connection:
                    stored = None  # a restored etcd may hold an older value under the same lease
                    while True:
                        if stored != (value := self._value):
                            await self._put(connection, value)
                            stored, ever_written = value, True
                            if value == self._value:
                                self.written.set()
                        await wait_for_event(self._changed, min(self._ttl / 3, MAX_BEAT))
                        await self._renew(connection)
            except Error as error:
                if isinstance(error, LeaseLost):
                    self._lease = 0
                if isinstance(error, Denied) and not ever_written:
                    raise
                self._report(str(error))
            await asyncio.sleep(backoff.next())

    async def revoke(self) -> None:
        """Remove the key now. If that fails, the lease still runs out."""
        if not self._lease:
            return
        try:
            async with aclosing(await self._endpoints.connect(self._key, _give_up)) as connection:
                with suppress(LeaseLost):
                    request = rpc.LeaseRevokeRequest(ID=self._lease)
                    await connection.call(connection.lease.LeaseRevoke, request, TIMEOUT)
            self._lease = 0
        except Error as error:
            log.warning("cannot revoke the lease; it will expire", reason=str(error))

    def _report(self, reason: str) -> None:
        if reason != self.error:
            log.warning("registration interrupted; trying again", reason=reason)
        self.error = reason

    async def _put(self, connection: Connection, value: bytes) -> None:
        if not self._lease:
            grant = rpc.LeaseGrantRequest(TTL=self._ttl)
            self._lease = (await connection.call(connection.lease.LeaseGrant, grant, TIMEOUT)).ID
        put = rpc.PutRequest(key=self._key, value=value, lease=self._lease)
        self.offered = True
        await connection.call(connection.kv.Put, put, TIMEOUT)
        await self._renew(connection)
        self.error = "etcd has not answered"

    async def _renew(self, connection: Connection) -> None:
        request = rpc.LeaseKeepAliveRequest(ID=self._lease)
        try:
            async with (
                asyncio.timeout(min(TIMEOUT, self._ttl / 3)),
                aclosing(connection.stream(connection.lease.LeaseKeepAlive, request)) as replies,
            ):
                if (await anext(replies)).TTL <= 0:
                    raise LeaseLost("the lease is gone")
        except TimeoutError:
            raise EtcdError("etcd did not renew the lease in time") from None


def _give_up(reason: str) -> None:
    raise EtcdError(reason)
