"""Small asyncio helpers."""

import asyncio
import random
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from typing import Any, NoReturn

from discoverd.errors import Unavailable

MAX_OVERLAP = 8  # attempts of `hedged`
_PHASE = random.random()  # so that the daemons of one host do not all wake together


class Supervisor:
    """Owns background tasks, so that none dies unnoticed or outlives its owner."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failures: asyncio.Queue[BaseException] = asyncio.Queue()

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._ended)
        return task

    async def failure(self) -> NoReturn:
        """Wait until a task raises, and raise the same."""
        raise await self._failures.get()

    async def aclose(self) -> None:
        await cancel(self._tasks)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        if not task.cancelled() and (error := task.exception()):
            self._failures.put_nowait(error)


async def cancel(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancel tasks and wait until they have ended."""
    tasks = list(tasks)
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def race[T](*work: Awaitable[T]) -> T:
    """Return, or raise, what ends first. The rest is cancelled."""
    tasks = [asyncio.ensure_future(item) for item in work]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        await cancel(tasks)
        tasks.clear()  # or an error's traceback leads back to it, and only a collection frees both


async def hedged[T](attempt: Callable[[int], Awaitable[T]], patience: float, cap: float) -> T:
    """Return, or raise, the first result of `attempt(0)`, `attempt(1)` and so on.

    Each starts when the earlier ones have been silent for `patience`, which doubles up to `cap`.
    They go on, unlike after a time-out, so this suits a slow peer as well as a lost request.
    """
    attempts: list[asyncio.Future[T]] = []
    try:
        for number in count():
            attempts.append(asyncio.ensure_future(attempt(number)))
            if len(attempts) > MAX_OVERLAP:
                await cancel([attempts.pop(0)])
            await asyncio.wait(attempts, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            if any(each.done() for each in attempts):
                break
            patience = max(patience, min(2 * patience, cap))
        return next(each for each in attempts if each.done()).result()
    finally:
        await cancel(attempts)
        attempts.clear()  # as in `race`


async def apart[T](work: Awaitable[T]) -> T:
    """gRPC cancels a call whose channel is closed, which must not look like the caller's end."""
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task])
    finally:
        await cancel([task])
    if task.cancelled():
        raise Unavailable("the connection was closed")
    return task.result()


async def wait_for_event(event: asyncio.Event, timeout: float | None) -> None:
    """Wait until the event is set or the time is up, and clear it."""
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), timeout)
    event.clear()


def in_thread[T](work: Callable[[], T]) -> Future[T]:
    """Unlike `asyncio.to_thread`, a cancelled wait does not keep the process from exiting."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return done


def jittered(seconds: float) -> float:
    """Up to a sixth less, so that daemons drift apart and stated periods still hold."""
    return seconds * random.uniform(5 / 6, 1)


def until_beat(period: float) -> float:
    """The time to wait, for periodic work. Timers that end together wake the process only once."""
    return period - (time.monotonic() + _PHASE + 0.005) % period + 0.005
