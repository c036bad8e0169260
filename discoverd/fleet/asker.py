"""Puts questions to a fleet's sidecars, and gathers their answers."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from discoverd.config.rules import Scope
from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error, Unavailable
from discoverd.etcd.connection import Connection, check_files
from discoverd.etcd.errors import Denied
from discoverd.etcd.leased_key import LeasedKey
from discoverd.fleet import roster
from discoverd.fleet.layout import TTL, Ask, Layout, under
from discoverd.fleet.tally import Round, answers_to, tally
from discoverd.model import KeyRange
from discoverd.util import tasks
from discoverd.util.backoff import Backoff

CONNECT = 10.0
READ_GAP, MAX_PAUSE = 10, 5.0  # reading a large roster takes a tenth of the time at most


class Asker:
    """An async context manager."""

    def __init__(self, etcd: EtcdConfig, prefix: str, ignore_silent: float | None = None) -> None:
        check_files(etcd)
        self.layout, self._ignore_silent = Layout(prefix), ignore_silent
        self._own = key = self.layout.asks + secrets.token_hex(8).encode()
        self.key, self._answers = LeasedKey(etcd, key, TTL), self.layout.answers_to(key)
        self.began_at = 0  # the revision of its first question: all answers know the earlier rules
        self._ask, self._read_time = Ask(format=1, kind="status"), 0.0
        self._heard, self._news = set[str](), asyncio.Event()
        self._supervisor = tasks.Supervisor()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._supervisor.aclose()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.key.remove(), 2)

    async def ask(
        self, ask: Ask, timeout: float, enough: Callable[[Round], bool] = lambda _: False
    ) -> Round:
        """Return once all have answered, or `enough`, or the time is up."""
        if not self._ask.number:
            self._supervisor.spawn(self.key.keep())
            self._supervisor.spawn(self._listen())
        self._ask = replace(ask, number=self._ask.number + 1, ignore_silent=self._ignore_silent)
        self.key.set(msgspec.json.encode(self._ask), serving=True)
        deadline, backoff = time.monotonic() + timeout, Backoff(0.1, 0.5)
        try:
            written = tasks.race(self.key.written.wait(), self._supervisor.failure())
            await asyncio.wait_for(written, CONNECT)
        except TimeoutError:
            raise Unavailable(f"cannot ask the fleet: {self.key.error}") from None
        latest = await self._read(CONNECT)
        if not (latest.answers or latest.laggards):
            return latest
        while not (latest.complete or enough(latest)) and (left := deadline - time.monotonic()) > 0:
            # The watch tells of the answers. The roster changes too, and a watch may hang.
            pause = min(left, MAX_PAUSE, max(backoff.next(), READ_GAP * self._read_time))
            await tasks.race(self._hear({*latest.expected}), asyncio.sleep(pause))
            with suppress(Unavailable):
                latest = await self._read(max(1, deadline - time.monotonic()))
        return latest

    async def transact(self, timeout: float = CONNECT, **request: Any) -> Any:
        return await self.in_time(self.key.transact(**request), timeout)

    async def in_time[T](self, call: Awaitable[T], timeout: float = CONNECT) -> T:
        try:
            return await asyncio.wait_for(call, timeout)
        except TimeoutError:
            raise Unavailable(f"cannot reach etcd: {self.key.error}") from None

    async def drained(
        self, keys: Scope, addresses: list[str], revision: int, timeout: float
    ) -> Round:
        """Raise unless every sidecar gives its receipt. The addresses are the records' own."""
        ask = Ask(format=1, kind="drain", keys=keys, addresses=addresses, revision=revision)
        if not (result := await self.ask(ask, timeout)).complete:
            raise Error(f"not drained: {result.why_not()}")
        return result

    async def _read(self, timeout: float) -> Round:
        """Only this decides, as it has the roster and the answers of one revision."""
        self._heard.clear()
        started, reads = time.monotonic(), [under(self.layout.roster), under(self._answers)]
        reply = await self.transact(timeout, success=[*reads, under(self._own, keys_only=True)])
        listed, written, own = (each.response_range.kvs for each in reply.responses)
        self.began_at = self.began_at or (own[0].create_revision if own else 0)
        answers = answers_to(self._ask, self._answers, written)
        result = tally(self._ask, roster.read(self.layout, listed), answers, time.time())
        self._read_time = time.monotonic() - started
        return result

    async def _hear(self, awaited: set[str]) -> None:
        """Return once the watch has shown a final answer of each, if there are any."""
        if not awaited:
            await asyncio.Future()
        while awaited:
            await tasks.wait_for_event(self._news, None)
            awaited -= self._heard
            self._heard.clear()

    async def _listen(self) -> None:
        async def watch(connection: Connection) -> None:
            keys = KeyRange(self._answers)
            async with connection.watching(
                key=keys.start,
                range_end=keys.end,
                start_revision=self.key.revision,
                filters=["NODELETE"],
            ) as replies:
                async for reply in replies:
                    answers = answers_to(self._ask, keys.start, (e.kv for e in reply.events))
                    self._heard.update(run for run, each in answers.items() if not each.wait)
                    self._news.set()

        await self.key.written.wait()
        with suppress(Denied):
            await self.key.borrow(watch)
