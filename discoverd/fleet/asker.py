"""Puts questions to a fleet's sidecars, and gathers their answers."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import msgspec
from msgspec.structs import replace

from discoverd.config.rules import Scope
from discoverd.config.schema import EtcdConfig
from discoverd.errors import Error, Invalid, Unavailable
from discoverd.etcd.connection import check_files
from discoverd.etcd.leased_key import LeasedKey
from discoverd.fleet import roster
from discoverd.fleet.layout import TTL, Answer, Ask, Layout, decode, under
from discoverd.util import tasks
from discoverd.util.backoff import Backoff

T = TypeVar("T")

CONNECT = 10.0


@dataclass
class Round:
    """Where one question stands. Each sidecar that it concerns is in one of these."""

    answers: dict[str, Answer] = field(default_factory=dict)
    laggards: dict[str, str] = field(default_factory=dict)  # each with the reason
    ignored: list[str] = field(default_factory=list)
    expected: int = 0  # laggards that may answer at any moment

    @property
    def complete(self) -> bool:
        return bool(self.answers) and not self.laggards

    def why_not(self) -> str:
        named = [f"sidecar {name}: {why}" for name, why in self.laggards.items()]
        more = f"; and {len(named) - 20} more" if named[20:] else ""
        return "; ".join(named[:20]) + more or "no running sidecar of the fleet serves these keys"


class Asker:
    """An async context manager."""

    def __init__(self, etcd: EtcdConfig, prefix: str, ignore_silent: float | None = None) -> None:
        check_files(etcd)
        self.layout, self._ignore_silent = Layout(prefix), ignore_silent
        self._id, self._number = secrets.token_hex(8).encode(), 0
        self.key = LeasedKey(etcd, self.layout.asks + self._id, TTL)
        self._supervisor = tasks.Supervisor()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._supervisor.aclose()
        with suppress(TimeoutError):
            await tasks.within(2, self.key.remove())

    async def ask(
        self, ask: Ask, timeout: float, enough: Callable[[Round], bool] = lambda _: False
    ) -> Round:
        """Return once all have answered, or `enough`, or the time is up."""
        if not self._number:
            self._supervisor.spawn(self.key.keep())
        self._number += 1
        self.key.set(msgspec.json.encode(replace(ask, number=self._number)), serving=True)
        deadline, backoff = time.monotonic() + timeout, Backoff(0.005, 0.2)
        try:
            written = tasks.race(self.key.written.wait(), self._supervisor.failure())
            await tasks.within(CONNECT, written)
        except TimeoutError:
            raise Unavailable(f"cannot ask the fleet: {self.key.error}") from None
        latest = await self._read(ask.keys, CONNECT)
        if not (latest.answers or latest.laggards):
            return latest
        while not (latest.complete or enough(latest)) and time.monotonic() < deadline:
            await asyncio.sleep(backoff.next())
            with suppress(Unavailable):
                latest = await self._read(ask.keys, max(1, deadline - time.monotonic()))
        return latest

    async def transact(self, timeout: float = CONNECT, **request: Any) -> Any:
        return await self.in_time(self.key.transact(**request), timeout)

    async def in_time(self, call: Awaitable[T], timeout: float = CONNECT) -> T:
        try:
            return await tasks.within(timeout, call)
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

    async def _read(self, keys: Scope | None, timeout: float) -> Round:
        prefix = self.layout.answers + self._id + b"/"
        reply = await self.transact(timeout, success=[under(self.layout.roster), under(prefix)])
        listed, written = (each.response_range.kvs for each in reply.responses)
        answers: dict[str, Answer] = {}
        for kv in written:
            with suppress(Invalid):
                if (answer := decode(kv.value, Answer)).number == self._number:
                    answers[kv.key[len(prefix) :].decode(errors="replace")] = answer
        by_name = {name.rpartition("/")[0]: answer for name, answer in answers.items()}
        result, unix = Round(), time.time()
        for name, sidecar in roster.read(self.layout, listed).items():
            has_twin = len(sidecar.runs) > 1  # then its entry may be the other's
            if not (has_twin or sidecar.entry.serves(keys)) or sidecar.is_forgotten(unix):
                continue
            runs, limit = sidecar.runs, self._ignore_silent
            given = answers.get(f"{name}/{runs[0]}") if runs else by_name.get(name)
            if given and not (given.wait or has_twin):
                result.answers[name] = given
            elif limit is not None and sidecar.silent_for(unix) > limit:
                result.ignored.append(name)
            else:
                why = given.wait if given else "it has not answered"
                result.laggards[name] = sidecar.trouble(unix) or why or ""
                result.expected += len(runs) == 1
        return result
