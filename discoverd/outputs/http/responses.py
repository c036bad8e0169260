"""Builds HTTP responses: JSON, errors, and the headers that carry freshness."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence

import msgspec
from aiohttp import web

from discoverd.errors import Error, Invalid, NotFound, TooMany, Unavailable
from discoverd.util.pieces import pack
from discoverd.v1 import replies

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"
PIECE = 512 << 10  # of a long body, written between other work

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_STATUS = {Invalid: 400, NotFound: 404, TooMany: 429, Unavailable: 503}


def json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(value) + b"\n"
    return web.Response(body=body, status=status, headers={"Content-Type": JSON, **(headers or {})})


def json_parts(parts: Sequence[bytes], headers: dict[str, str]) -> web.StreamResponse:
    return in_parts(parts, {"Content-Type": JSON, **headers})


def in_parts(parts: Sequence[bytes], headers: dict[str, str]) -> web.StreamResponse:
    """A body that may be too large to be joined, or sent in one go."""
    if (length := sum(map(len, parts))) <= PIECE:
        return web.Response(body=b"".join(parts), headers=headers)
    return Long(parts, {**headers, "Content-Length": str(length)})


class Long(web.StreamResponse):
    def __init__(self, parts: Sequence[bytes], headers: dict[str, str]) -> None:
        super().__init__(headers=headers)
        self.patience: float | None = None  # for each piece
        self._parts = parts

    async def prepare(self, request: web.BaseRequest) -> None:
        await super().prepare(request)
        parts, self._parts = self._parts, ()
        await write(self, () if request.method == "HEAD" else parts, self.patience)


async def write(
    response: web.StreamResponse, parts: Iterable[bytes], timeout: float | None = None
) -> None:
    """In small pieces, so that a slow client costs no copy of a large page."""
    for number, piece in enumerate(pack(_cut(parts), PIECE)):
        if number:
            await asyncio.sleep(0)
        await asyncio.wait_for(response.write(piece), timeout)


def _cut(parts: Iterable[bytes]) -> Iterator[bytes | memoryview]:
    for part in parts:
        if len(part) <= PIECE:
            yield part
        else:
            yield from (memoryview(part)[at : at + PIECE] for at in range(0, len(part), PIECE))


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> web.Response:
    return json(replies.Error(message), status, headers)


def failure(error: Error) -> web.Response:
    status = _STATUS.get(type(error), 500)
    return refusal(status, str(error), {"Retry-After": "1"} if status in (429, 503) else None)


def staleness(age: float | None) -> dict[str, str]:
    """The headers of a stale reply. Fallback addresses have no age."""
    return {"Discoverd-Stale": "true"} | (
        {} if age is None else {"Discoverd-Age": str(math.ceil(age))}
    )
