"""Bounds the memory of replies that are long and shared with no other reader."""

import asyncio
from contextlib import suppress

from aiohttp import web

from discoverd.errors import TooMany
from discoverd.outputs.http.responses import Handler, Long
from discoverd.util import tasks

AT_ONCE = 4  # each may be tens of megabytes, from its first row until its last byte is sent
PATIENCE = 5.0
SHORT = 1000  # rows; a `limit` up to this needs no turn


class LongReports:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def send(self, handler: Handler, request: web.BaseRequest) -> web.StreamResponse:
        try:
            await tasks.within(PATIENCE, self._turns.acquire())
        except TimeoutError:
            raise TooMany(f"{AT_ONCE} long reports are being sent already; set a limit") from None
        try:
            response = await handler(request)
            if isinstance(response, Long):
                with suppress(ConnectionError):
                    await response.prepare(request)
            return response
        finally:
            self._turns.release()
