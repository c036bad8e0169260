"""Small asyncio helpers."""

import asyncio
import random
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


async def cancel(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancel tasks and wait until they have ended."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def race(*work: Awaitable[T]) -> T:
    """Return, or raise, what ends first. The rest is cancelled."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task in done).result()
    finally:
        await cancel(tasks)


async def within(timeout: float | None, work: Awaitable[T]) -> T:
    """Before Python 3.12, `asyncio.wait_for` can swallow its caller's cancellation."""
    async with asyncio.timeout(timeout):
        return await work


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> None:
    """Wait until the event is set or the time is up, and clear it."""
    with suppress(TimeoutError):
        await within(timeout, event.wait())
    event.clear()


def jittered(seconds: float) -> float:
    """Up to a quarter less, so that daemons drift apart and stated periods still hold."""
    return seconds * random.uniform(0.75, 1)
