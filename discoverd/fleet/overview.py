"""Reads the roster and the open drains from etcd, for whoever asks this daemon about its fleet."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace

from discoverd.errors import Error, Invalid, Unavailable
from discoverd.etcd.leased_key import LeasedKey
from discoverd.fleet import roster
from discoverd.fleet.layout import MAX_ASKS, Ask, Layout, decode, under
from discoverd.fleet.tally import answers_to, tally
from discoverd.util.clock import Clock
from discoverd.v1.incidents import Fleet, FleetDrain, Sidecar

REUSE = 2.0  # however many ask, etcd is read this often at most
TIMEOUT = 2.0
MAX_SIDECARS, MAX_DRAINS, MAX_LAGGARDS, MAX_ADDRESSES = 200, 20, 20, 20


class Overview:
    def __init__(self, key: LeasedKey, layout: Layout, clock: Clock) -> None:
        """It reads on the connection of `key`."""
        self._key, self._layout, self._clock = key, layout, clock
        self._turn = asyncio.Lock()
        self._last: Fleet | str = ""  # or why there is none
        self._asked_at = self._ended_at = -math.inf

    async def get(self) -> Fleet:
        await asyncio.shield(self._refresh())  # also for a client that hangs up
        if isinstance(self._last, str):
            raise Unavailable(f"cannot read the fleet from etcd: {self._last}")
        return replace(self._last, age_seconds=round(self._clock.now() - self._asked_at, 3))

    async def _refresh(self) -> None:
        async with self._turn:
            if (now := self._clock.now()) > self._ended_at + REUSE:
                try:
                    self._last = await self._read()
                except TimeoutError:
                    self._last = self._key.error
                except Error as error:
                    self._last = str(error)
                self._asked_at, self._ended_at = now, self._clock.now()

    async def _read(self) -> Fleet:
        layout, unix = self._layout, self._clock.unix()
        listed, asked = await self._ranges(under(layout.roster), under(layout.asks, limit=MAX_ASKS))
        sidecars, questions = roster.read(layout, listed), list(self._drains(asked))
        shown, drains = questions[:MAX_DRAINS], []
        written = await self._ranges(*(under(prefix) for prefix, _ in shown)) if shown else []
        for (prefix, ask), kvs in zip(shown, written, strict=True):
            await asyncio.sleep(0)
            result = tally(ask, sidecars, answers_to(ask, prefix, kvs), unix)
            laggards = dict(islice(result.laggards.items(), MAX_LAGGARDS))
            drains.append(
                FleetDrain(
                    keys=ask.keys.prefix if ask.keys else "",
                    addresses=ask.addresses[:MAX_ADDRESSES],
                    answered=len(result.answers),
                    laggards=laggards,
                    more_laggards=len(result.laggards) - len(laggards),
                )
            )
        counted = (each for each in sidecars.values() if not each.is_forgotten(unix))
        rows = [Sidecar(each.name, each.state, each.trouble(unix)) for each in counted]
        rows.sort(key=lambda row: (row.state == "running", row.state == "stopped"))
        more_sidecars = max(0, len(rows) - MAX_SIDECARS)
        return Fleet(0, rows[:MAX_SIDECARS], more_sidecars, drains, len(questions) - len(drains))

    def _drains(self, kvs: Sequence[Any]) -> Iterator[tuple[bytes, Ask]]:
        """The oldest first, each with the prefix of its answers."""
        for kv in sorted(kvs, key=lambda each: each.create_revision):
            with suppress(Invalid):
                if (ask := decode(kv.value, Ask)).kind == "drain":
                    yield self._layout.answers_to(kv.key), ask

    async def _ranges(self, *reads: object) -> list[Sequence[Any]]:
        reply = await asyncio.wait_for(self._key.transact(success=reads), TIMEOUT)
        return [each.response_range.kvs for each in reply.responses]
