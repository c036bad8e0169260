"""Keeps one key in etcd under a lease, through failovers, expiries, deletes and wipes.

Renewing and writing fail apart: a full etcd takes no write, but still renews.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from time import monotonic
from typing import Any, Protocol

import grpc
import structlog
from aetcd import rpc

from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error
from discoverd.etcd.connection import Connection
from discoverd.etcd.endpoints import Endpoints, Pace
from discoverd.etcd.errors import Denied, EtcdError, LeaseLost, NoSpace, from_text
from discoverd.util import tasks
from discoverd.util.backoff import Backoff

TIMEOUT = 3.0  # for a write, beyond the usual latency
MAX_BEAT = 2.0  # whatever the TTL, a wiped etcd is noticed this soon
_INTERRUPTED = "registration interrupted; trying again"

log = structlog.get_logger()


class Witness(Protocol):
    """Is called before and after each write, so it can see what etcd has kept of the last one."""

    async def check(self, connection: Connection) -> None: ...
    async def wrote(self, revision: int) -> None: ...


class LeasedKey:
    def __init__(
        self,
        config: EtcdConfig,
        key: bytes,
        ttl: int,
        witness: Witness | None = None,
        pace: Pace | None = None,
    ) -> None:
        """Without a `pace` it dials eagerly, since a lease is short."""
        self.written = asyncio.Event()  # etcd has the newest value
        self.offered = False  # etcd has been sent a value, so consumers may have it
        self.revision = 0  # of the last write
        self.out_of_space = False
        self._dial_error = self._write_error = ""
        self._connection: Connection | None = None
        self._beside: dict[bytes, bytes] = {}
        self._endpoints = Endpoints(config)
        self._key, self._ttl, self._witness = key, ttl, witness
        self._value, self._serving = b"", False
        self._pace: Pace = pace or partial(asyncio.sleep, 0)
        self._lease = 0
        self._ever_written = False
        self._changed = asyncio.Event()

    @property
    def failing(self) -> bool:
        return bool(self._dial_error or self._write_error)

    @property
    def error(self) -> str:
        return self._dial_error or self._write_error or "etcd has not answered"

    def set(self, value: bytes, serving: bool, beside: dict[bytes, bytes] | None = None) -> None:
        """If a value that is not `serving` cannot be written, the key is deleted instead.

        The keys `beside` it are written at the same time, and with no lease.
        """
        if (value, beside or {}) != (self._value, self._beside):
            self._value, self._serving, self._beside = value, serving, beside or {}
            self.written.clear()
            self.rewrite()

    def rewrite(self) -> None:
        self._changed.set()

    async def transact(self, **request: Any) -> Any:
        txn = rpc.TxnRequest(**request)
        return await self.borrow(lambda each: each.call(each.kv.Txn, txn, _limit(each)))

    async def grant(self, ttl: int) -> int:
        """Another lease, which nobody renews."""
        return await self.borrow(lambda each: each.grant(ttl, _limit(each)))

    async def borrow[T](self, work: Callable[[Connection], Awaitable[T]]) -> T:
        """Work on the connection that `keep` has, and again until etcd has said yes or no."""
        backoff = Backoff(0.02, 0.5)
        while True:
            if connection := self._connection:
                try:
                    return await tasks.apart(work(connection))
                except Denied, LeaseLost, NoSpace:
                    raise
                except Error, grpc.aio.BaseError:  # gRPC's own is for a closed channel
                    pass
            await asyncio.sleep(backoff.next())

    async def keep(self) -> None:
        """Never returns. Raises only if etcd denies the very first write."""
        backoff, successor = Backoff(0.05, 1.0), None
        while True:
            connection = successor or await self._connect()
            async with aclosing(connection):
                try:
                    self._connection = connection
                    survey = self._endpoints.survey(self._key)
                    successor = await tasks.race(
                        self._renew(connection), self._write(connection), survey
                    )
                except Error as error:
                    self._write_failed(error)
                    successor = None
                    await asyncio.sleep(backoff.next())
                finally:
                    self._connection = None

    async def remove(self, then: Callable[[Connection], Awaitable[None]] | None = None) -> None:
        """Write the last value and remove the key. If that fails, the lease still runs out."""
        if not self._lease:
            return
        try:
            async with aclosing(await self._endpoints.connect(self._key)) as connection:
                # The key first: one that goes with its lease looks lost, and daemons may hold it.
                if self._ever_written:
                    # A daemon that is behind asks after the revoke, so it must see a drain too.
                    with suppress(NoSpace, LeaseLost):
                        if not self.written.is_set():
                            await self._put(connection, self._value, self._lease)
                    await self._delete(connection)
                with suppress(LeaseLost):
                    revoke = rpc.LeaseRevokeRequest(ID=self._lease)
                    await connection.call(connection.lease.LeaseRevoke, revoke, _limit(connection))
                if then:
                    await then(connection)
            self._lease = 0
        except Error as error:
            log.warning("cannot revoke the lease; it will expire", reason=str(error))

    async def _connect(self) -> Connection:
        return await self._endpoints.connect(self._key, self._dial_failed, pace=self._pace)

    def _dial_failed(self, reason: str) -> None:
        if reason != self._dial_error:
            log.warning(_INTERRUPTED, reason=reason)
        self._dial_error = reason

    def _write_failed(self, error: Error) -> None:
        before, self._write_error, self._dial_error = self._write_error, str(error), ""
        if isinstance(error, Denied) and not self._ever_written:
            raise error
        if self._write_error != before:
            log.warning(_INTERRUPTED, reason=self._write_error)

    async def _renew(self, connection: Connection) -> Connection:
        """Renew until another connection answers sooner, and return that one.

        Requests go on while the answers are late, since it is their arrival that counts.
        """
        beat = min(self._ttl / 3, MAX_BEAT)

        async def renew(_attempt: int) -> None:
            lease = self._lease
            if not await connection.renew(lease) and lease == self._lease != 0:
                self._lease = 0
                self._changed.set()

        async def replace() -> Connection:
            await asyncio.sleep(beat + 2 * connection.link.latency)
            return await self._connect()

        while True:
            started = monotonic()
            if successor := await tasks.race(tasks.hedged(renew, beat, beat), replace()):
                return successor
            self._dial_error = (
                ""  # this connection works, whatever became of the search for another
            )
            await asyncio.sleep(started + beat - monotonic())

    async def _write(self, connection: Connection) -> None:
        """It starts with a write, since a restored etcd may hold an older value."""
        backoff = Backoff(0.05, 1.0)
        while True:
            self._changed.clear()
            try:
                revision = await self._store(connection)
                await tasks.race(self._changed.wait(), self._undoing(connection, revision))
            except LeaseLost:
                self._lease = 0
            except EtcdError as error:
                self._write_failed(error)
            await tasks.wait_for_event(self._changed, backoff.next())

    async def _store(self, connection: Connection) -> int:
        value, serving, beside = self._value, self._serving, self._beside
        try:
            # A renewal may forget the lease meanwhile, and a key with none would stay for ever.
            self._lease = lease = self._lease or await connection.grant(
                self._ttl, _limit(connection)
            )
            if self._witness:  # after the grant: if etcd is wiped from here on, the put fails
                await self._witness.check(connection)
            self.offered = True
            revision = await self._put(connection, value, lease)
            self.out_of_space = False
        except NoSpace:
            self.out_of_space = True
            if serving:
                raise
            log.warning("etcd is out of space; deleting the record in place of marking it")
            revision = await self._delete(connection)
        self._ever_written, self.revision = True, revision
        self._dial_error = self._write_error = ""
        if self._witness:
            await self._witness.wrote(revision)
        if (value, beside) == (self._value, self._beside):
            self.written.set()
        return revision

    async def _put(self, connection: Connection, value: bytes, lease: int) -> int:
        request = rpc.PutRequest(key=self._key, value=value, lease=lease)
        method = connection.kv.Txn if self._beside else connection.kv.Put
        if self._beside:
            puts = [*(rpc.PutRequest(key=k, value=v) for k, v in self._beside.items()), request]
            request = rpc.TxnRequest(success=[{"request_put": each} for each in puts])
        reply = await connection.call(method, request, _limit(connection))
        return int(reply.header.revision)

    async def _delete(self, connection: Connection) -> int:
        request = rpc.DeleteRangeRequest(key=self._key)
        reply = await connection.call(connection.kv.DeleteRange, request, _limit(connection))
        return int(reply.header.revision)

    async def _undoing(self, connection: Connection, revision: int) -> None:
        """Return once the write of this revision has been undone, or may have been."""
        async with connection.watching(key=self._key, start_revision=revision + 1) as replies:
            async for reply in replies:
                if any(event.type == rpc.Event.DELETE for event in reply.events):
                    log.warning("the record is gone from etcd; writing it again")
                    return
                # A member that had stalled may yet apply a put that was given up.
                if any(event.kv.lease == self._lease for event in reply.events):
                    log.warning("an older write of the record came late; writing it again")
                    return
                if reply.canceled and not isinstance(from_text(reply.cancel_reason), Denied):
                    return  # a user who may only write goes on without the watch


def _limit(connection: Connection) -> float:
    return TIMEOUT + 2 * connection.link.latency
