"""Bounds the memory of replies that are long and shared with no other reader."""

import asyncio

from aiohttp import web

from discoverd.errors import TooMany
from discoverd.outputs.http.responses import Handler, Long

AT_ONCE = 4  # each may be tens of megabytes, from its first row until its last byte is sent
PATIENCE = 5.0
STALLED = 30.0  # a client that takes longer over one piece is cut off, which frees its turn
SHORT = 1000  # rows; a `limit` up to this needs no turn


class LongReports:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def send(self, handler: Handler, request: web.BaseRequest) -> web.StreamResponse:
        try:
            await asyncio.wait_for(self._turns.acquire(), PATIENCE)
        except TimeoutError:
            raise TooMany(f"{AT_ONCE} long reports are being sent already; set a limit") from None
        try:
            response = await handler(request)
            if isinstance(response, Long):
                await _write(response, request)
            return response
        finally:
            self._turns.release()


async def _write(response: Long, request: web.BaseRequest) -> None:
    response.patience = STALLED
    try:
        await response.prepare(request)
    except ConnectionError, TimeoutError:
        if request.transport:
            request.transport.abort()
