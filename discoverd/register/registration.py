"""A session record's life: registered, draining, gone."""

import asyncio
import math
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, as_completed
from contextlib import suppress
from typing import Any, Self

import msgspec
import structlog

from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error, Invalid, Unavailable
from discoverd.etcd.connection import check_files
from discoverd.register.lease import LeasedKey
from discoverd.util import tasks, versions
from discoverd.util.address import dialable
from discoverd.util.http_client import Api, service_path

FIXED_DRAIN = 5.0
RECEIPT_DRAIN = 60.0

log = structlog.get_logger()


class Registration:
    """A context manager, for `with` or `async with`. Leaving it drains, then removes the record.

    Entering raises `Unavailable` if etcd does not take the record within `timeout` seconds.
    With `url` and `service`, the drain ends at that daemon's receipt, and `drain` is its limit.
    """

    def __init__(
        self,
        *,
        etcd: str | EtcdConfig = "127.0.0.1:2379",
        prefix: str,
        address: str,
        version: str,
        labels: Mapping[str, str] | None = None,
        ttl: float = 10,
        drain: float | None = None,
        url: str | Api | None = None,
        service: str | None = None,
        timeout: float | None = 30,
    ) -> None:
        if not (prefix := prefix.strip()):
            raise Invalid("the prefix is empty")
        if bool(url) != bool(service):
            raise Invalid("url and service go together")
        if ttl < 1:
            raise Invalid("the ttl must be at least 1 s")
        versions.require(version)
        config = EtcdConfig(endpoints=[etcd]) if isinstance(etcd, str) else etcd
        check_files(config)
        self.id = secrets.randbits(63)  # an int64, as Milvus reads it
        self.key = f"{prefix}{'/' if prefix[-1].isalnum() else ''}{self.id}"
        self.address = dialable(address)
        self._record: dict[str, Any] = {
            "ServerID": self.id,
            "Address": self.address,
            "Version": version.strip(),
            **({"ServerLabels": dict(labels)} if labels else {}),
        }
        self._api = Api(url) if isinstance(url, str) else url
        self._service, self._ttl, self._timeout = service or "", ttl, timeout
        self._drain = drain if drain is not None else RECEIPT_DRAIN if url else FIXED_DRAIN
        self._key = LeasedKey(config, self.key.encode(), math.ceil(ttl))
        self._keeper: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Return once etcd has the record. From then on it is kept there until `stop`."""
        self._key.set(msgspec.json.encode(self._record))
        self._keeper = [asyncio.create_task(self._key.keep())]
        await tasks.race(self._key.written.wait(), asyncio.shield(self._keeper[0]))
        log.info("registered", key=self.key, address=self.address)
        if self._api:
            _in_thread(self._check_daemon)

    async def drain(self) -> bool:
        """Mark the record `Stopping` and wait. Return False if the drain could not be confirmed."""
        if not self._key.offered:
            return True
        self._key.set(msgspec.json.encode(self._record | {"Stopping": True}))
        try:
            try:
                await tasks.within(self._ttl, self._key.written.wait())
            except TimeoutError:
                raise Unavailable(f"cannot mark the record: {self._key.error}") from None
            log.info("draining", key=self.key)
            if self._api:
                await asyncio.wrap_future(_in_thread(self._await_receipt))
            else:
                await asyncio.sleep(self._drain)
        except Error as error:
            log.warning("stopping without a full drain", reason=str(error))
            return False
        return True

    async def stop(self) -> None:
        """Remove the record at once."""
        await tasks.cancel(self._keeper)
        await self._key.revoke()

    def _check_daemon(self) -> None:
        """Tell of a wrong URL, token or name now, not at the drain."""
        assert self._api is not None
        try:
            self._api.receipt(self._service, self.address)
        except Error as error:
            log.warning("the daemon cannot give a drain receipt", reason=str(error))

    def _await_receipt(self) -> None:
        assert self._api is not None
        address, deadline = self.address, time.monotonic() + self._drain
        with suppress(Error):  # the daemon may publish it under another port or address
            listed = self._api.get(service_path(self._service))["instances"]
            address = next((i["address"] for i in listed if i["key"] == self.key), address)
        try:
            self._api.wait_drained(self._service, address, self._drain)
        except Error:
            # A wrong name or token fails at once. Give consumers the usual time all the same.
            time.sleep(max(0, min(FIXED_DRAIN, deadline - time.monotonic())))
            raise

    async def __aenter__(self) -> Self:
        try:
            await tasks.within(self._timeout, self.start())
        except BaseException as error:
            await self.stop()
            if isinstance(error, TimeoutError):
                raise Unavailable(f"cannot register: {self._key.error}") from None
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.drain()
        finally:
            await self.stop()

    def __enter__(self) -> Self:
        entered: Future[None] = Future()
        self._leave: Future[None] = Future()

        async def live() -> None:
            async with self:
                entered.set_result(None)
                await asyncio.wrap_future(self._leave)

        self._ended = _in_thread(lambda: asyncio.run(live()))
        try:
            next(as_completed([entered, self._ended])).result()
        except BaseException:
            self._leave.set_result(None)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._leave.set_result(None)
        self._ended.result()


def _in_thread(work: Callable[[], None]) -> Future[None]:
    """Unlike `asyncio.to_thread`, a cancelled wait does not keep the process from exiting."""
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            work()
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return done
