"""Reads a stream ahead of a slow loop, which then skips to the newest item, and gets the last."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from queue import SimpleQueue

from discoverd.util import tasks


def newest[T](items: Iterator[T]) -> Iterator[T]:
    """Its thread runs until `items` ends."""
    last, news, pid = deque[T](maxlen=1), SimpleQueue[None](), os.getpid()

    def read() -> None:
        for item in items:
            last.append(item)
            if news.empty():
                news.put(None)

    reading = tasks.in_thread(read)
    reading.add_done_callback(lambda _: news.put(None))
    while os.getpid() == pid:  # a forked child has no such thread
        ended = reading.done()
        if last:
            yield last.pop()
        elif ended:
            return reading.result()
        else:
            news.get()
    yield from last
    return None


async def newest_async[T](items: AsyncGenerator[T]) -> AsyncGenerator[T]:
    last, news = deque[T](maxlen=1), asyncio.Event()

    async def read() -> None:
        async with aclosing(items):
            async for item in items:
                last.append(item)
                news.set()

    reading = asyncio.create_task(read())
    reading.add_done_callback(lambda _: news.set())
    try:
        while last or not reading.done():
            if last:
                yield last.pop()
            else:
                await tasks.wait_for_event(news, None)
        reading.result()
    finally:
        await tasks.cancel([reading])
