"""Does long work on the event loop in slices, so that small requests are answered in between."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from time import monotonic

from discoverd.errors import Error

TURN = 0.004
BRIEF = 0.0003  # a first try while others are waiting; enough for a small set
GROWTH = 0.02  # of the time spent so far, so that a set which keeps changing is built in the end
PART = 500  # items
PAUSE = 5  # rounds of the loop; a request on a new connection needs about as many


class Unfinished(Exception):
    """The turn is over. Only `warm` sees this."""


class Turn:
    """Its time counts from the end of its first build, so each turn gets something done."""

    __slots__ = ("_ends", "_length", "job")

    def __init__(self, job: object, length: float) -> None:
        """`job` is the same for all turns of one `warm`."""
        self.job, self._length, self._ends = job, length, 0.0

    def check(self) -> None:
        if self._ends and monotonic() > self._ends:
            raise Unfinished

    def built(self) -> None:
        self._ends = self._ends or monotonic() + self._length


current: ContextVar[Turn | None] = ContextVar("turn", default=None)
_warming = asyncio.Lock()  # one at a time, or they could push each other out of the caches


async def warm(read: Callable[[], object]) -> None:
    """Fill the caches that `read` uses. Until the next `await`, it is then quick.

    `read` is stopped between two builds of a `Cache`, and called again until it gets through.
    So it must change nothing else. Its errors are left for the real read.
    """
    job = object()
    if _gets_through(read, Turn(job, BRIEF if _warming.locked() else TURN)):
        return
    async with _warming:
        started = monotonic()
        await pause()
        while not _gets_through(read, Turn(job, max(TURN, GROWTH * (monotonic() - started)))):
            await pause()


async def finish(steps: Iterable[object]) -> None:
    """Run work that yields between its slices."""
    pause_at = monotonic() + TURN
    for _ in steps:
        if monotonic() > pause_at:
            await pause()
            pause_at = monotonic() + TURN


async def collect[T](items: Iterable[T]) -> list[T]:
    """Like `list`, for items that take long to make."""
    made: list[T] = []
    await finish(map(made.append, items))
    return made


async def in_parts[T](items: Sequence[T]) -> AsyncIterator[Sequence[T]]:
    """For many items that each take little time. It pauses between two parts."""
    for at in range(0, len(items), PART):
        if at:
            await pause()
        yield items[at : at + PART]


async def pause() -> None:
    for _ in range(PAUSE):
        await asyncio.sleep(0)


def _gets_through(read: Callable[[], object], turn: Turn) -> bool:
    token = current.set(turn)
    try:
        with suppress(Error):
            read()
    except Unfinished:
        return False
    finally:
        current.reset(token)
    return True
