"""A session record's life: registered, out while its check fails, draining, gone."""

import asyncio
import math
import secrets
import time
from collections.abc import Mapping
from concurrent.futures import Future, as_completed
from functools import partial
from typing import Any, NoReturn, Self

import msgspec
import structlog

from discoverd.config.rules import Scope
from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error, Invalid, Unavailable
from discoverd.etcd.connection import check_files
from discoverd.etcd.leased_key import LeasedKey
from discoverd.fleet.asker import Asker
from discoverd.fleet.layout import under
from discoverd.register import checks
from discoverd.register.health import Health
from discoverd.util import tasks, versions
from discoverd.util.address import dialable
from discoverd.util.http_client import Api

FIXED_DRAIN = 5.0
RECEIPT_DRAIN = 60.0
MAX_WEIGHT = 1_000_000

log = structlog.get_logger()


class Registration:
    """A context manager, for `with` or `async with`. Leaving it drains, then removes the record.

    Entering raises `Unavailable` if it is not healthy and in etcd within `timeout` seconds.
    With `url` and `service`, or `fleet`, the drain waits `drain` seconds at most for a receipt,
    and then `linger` seconds for the requests in flight.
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
        linger: float = 5,
        check: checks.Wanted = None,
        check_command: str | None = None,
        check_interval: float = 1,
        check_timeout: float = 1,
        weight: int | None = None,
        fleet: str | None = None,
        ignore_silent: float | None = None,
    ) -> None:
        if not (prefix := prefix.strip()):
            raise Invalid("the prefix is empty")
        if bool(url) != bool(service):
            raise Invalid("url and service go together")
        if url and fleet is not None:
            raise Invalid("set url or fleet, not both")
        if weight is not None and not 0 < weight <= MAX_WEIGHT:
            raise Invalid(f"the weight must be from 1 to {MAX_WEIGHT}")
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
            **({"Weight": weight} if weight else {}),
        }
        self._api = Api(url) if isinstance(url, str) else url
        self._service, self._ttl, self._timeout = service or "", ttl, timeout
        self._fleet = None if fleet is None else partial(Asker, config, fleet, ignore_silent)
        if self._fleet:
            self._fleet()  # its settings are checked now, not at the drain
        usual = RECEIPT_DRAIN if url or self._fleet else FIXED_DRAIN
        self._drain = usual if drain is None else drain
        self._key = LeasedKey(config, self.key.encode(), math.ceil(ttl))
        self._linger = linger
        wanted = checks.build(check, check_command, self.address)
        self._health = Health(wanted, check_interval, check_timeout)
        self._supervisor = tasks.Supervisor()
        self._checker: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Return once etcd has the record. From then on it is kept there until `stop`."""
        await self._health.first_pass()
        self._publish()
        self._supervisor.spawn(self._key.keep())
        if self._health.checked:
            self._checker = [self._supervisor.spawn(self._follow_health())]
        await tasks.race(self._key.written.wait(), self.failure())
        log.info("registered", key=self.key, address=self.address)
        if self._api:
            tasks.in_thread(self._check_daemon)
        if self._fleet:
            self._supervisor.spawn(self._check_fleet(self._fleet()))

    async def failure(self) -> NoReturn:
        """Wait for a fault that has ended the keeping of the record, and raise it."""
        await self._supervisor.failure()

    async def drain(self) -> bool:
        """Mark the record `Stopping` and wait. Return False if the drain could not be confirmed."""
        await tasks.cancel(self._checker)
        self._publish(Stopping=True)
        if not self._key.offered:
            return True
        try:
            try:
                await asyncio.wait_for(self._key.written.wait(), self._ttl)
            except TimeoutError:
                raise Unavailable(f"cannot mark the record: {self._key.error}") from None
            log.info("draining", key=self.key)
            if self._api or self._fleet:
                await self._await_receipt()
                log.info("drained; lingering for requests in flight", seconds=self._linger)
            await asyncio.sleep(self._linger if self._api or self._fleet else self._drain)
        except Error as error:
            log.warning("stopping without a full drain", reason=str(error))
            return False
        return True

    async def stop(self, ended: str = "") -> None:
        """Remove the record at once. `ended` says how the process did, if it did so unasked."""
        await self._supervisor.aclose()
        self._publish(Stopping=True, **({"Ended": ended} if ended else {}))
        await self._key.remove()

    def _publish(self, **marks: object) -> None:
        self._key.set(msgspec.json.encode(self._record | marks), serving=not marks)

    async def _follow_health(self) -> None:
        while True:
            await self._health.turns(passing=False)
            log.warning("the check fails; leaving rotation", reason=self._health.cause)
            self._publish(Stopping=True, Reason=self._health.cause)
            await self._health.turns(passing=True)
            log.info("the check passes again")
            self._publish()

    def _check_daemon(self) -> None:
        """Tell of a wrong URL, token or name now, not at the drain."""
        assert self._api is not None
        try:
            self._api.receipt(self._service, self.address)
        except Error as error:
            log.warning("the daemon cannot give a drain receipt", reason=str(error))

    async def _check_fleet(self, asker: Asker) -> None:
        try:
            reply = await self._key.transact(success=[under(asker.layout.known, count_only=True)])
            if not reply.responses[0].response_range.count:
                raise Unavailable(f"no sidecar has joined {asker.layout.prefix!r} so far")
        except Error as error:
            log.warning("the fleet cannot give a drain receipt", reason=str(error))

    async def _await_receipt(self) -> None:
        at_least = time.monotonic() + min(FIXED_DRAIN, self._drain)
        try:
            if self._api:
                wait = partial(self._api.wait_drained, self._service, self.address, self._drain)
                await asyncio.wrap_future(tasks.in_thread(partial(wait, self.key)))
            elif self._fleet:
                async with self._fleet() as asker:
                    own, revision = Scope(self.key, exact=True), self._key.revision
                    result = await asker.drained(own, [self.address], revision, self._drain)
                if result.ignored:
                    log.warning("silent sidecars were ignored", sidecars=result.ignored)
        except Error:
            # A wrong name or token fails at once. Give consumers the usual time all the same.
            await asyncio.sleep(at_least - time.monotonic())
            raise

    async def __aenter__(self) -> Self:
        try:
            await asyncio.wait_for(self.start(), self._timeout)
        except BaseException as error:
            await self.stop()
            if isinstance(error, TimeoutError):
                failing = self._health.cause and f"the check fails: {self._health.cause}"
                raise Unavailable(f"cannot register: {failing or self._key.error}") from None
            raise
        self._supervisor.spawn(self._log_failure())
        return self

    async def _log_failure(self) -> None:
        try:
            await self.failure()
        except Exception:
            log.exception("the record is no longer kept", key=self.key)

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

        self._ended = tasks.in_thread(lambda: asyncio.run(live()))
        try:
            next(as_completed([entered, self._ended])).result()
        except BaseException:
            self._leave.set_result(None)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._leave.set_result(None)
        self._ended.result()
