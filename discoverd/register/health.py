"""Runs an instance's health checks, and says when their verdict changes."""

import asyncio
from time import monotonic

import structlog

from discoverd.errors import Invalid
from discoverd.register import checks
from discoverd.util.backoff import Backoff

STREAK = 2  # results in a row that change the verdict
QUIET_START = 5.0  # a server that is still starting is no news
MIN_PERIOD = 0.01

log = structlog.get_logger()


class Health:
    def __init__(self, wanted: list[checks.Check], interval: float, timeout: float) -> None:
        if min(interval, timeout) < MIN_PERIOD:
            raise Invalid("the check's interval and time-out must be at least 10ms")
        self.checked = bool(wanted)
        self.cause = ""  # of the last check, if it failed
        self._checks, self._interval, self._timeout = wanted, interval, timeout
        self._started_at = 0.0

    async def first_pass(self) -> None:
        backoff, quiet_until, logged = Backoff(0.02, self._interval), monotonic() + QUIET_START, ""
        while not await self._passes():
            if monotonic() > quiet_until and self.cause != logged:
                log.warning("not registered: the check fails", reason=(logged := self.cause))
            await asyncio.sleep(backoff.next())

    async def turns(self, passing: bool) -> None:
        """Wait until enough checks in a row have passed, or failed."""
        streak = 0
        while streak < STREAK:
            await asyncio.sleep(self._started_at + self._interval - monotonic())
            streak = streak + 1 if await self._passes() == passing else 0

    async def _passes(self) -> bool:
        self._started_at = monotonic()
        try:
            async with asyncio.timeout(self._timeout):
                for check in self._checks:
                    await check()
        except TimeoutError:
            self.cause = f"no answer in {self._timeout:g} s"
        except Exception as error:  # a user's own check can raise anything
            self.cause = checks.cause(error)
        else:
            self.cause = ""
        return not self.cause
