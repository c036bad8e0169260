"""Builds HTTP responses: JSON, errors, and the headers that carry freshness."""

import math

import msgspec
from aiohttp import web

from discoverd.errors import Error, Invalid, NotFound, TooMany, Unavailable
from discoverd.v1 import replies

JSON = "application/json"
TEXT = "text/plain; charset=utf-8"

_STATUS = {Invalid: 400, NotFound: 404, TooMany: 429, Unavailable: 503}


def json(value: object, status: int = 200, headers: dict[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(value) + b"\n"
    return web.Response(body=body, status=status, headers={"Content-Type": JSON, **(headers or {})})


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
