"""What the services on the gRPC port share: status codes for our errors, and who is calling."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from functools import lru_cache
from typing import Any, NoReturn
from urllib.parse import unquote

import grpc

from discoverd.delivery.consumers import Consumers
from discoverd.errors import Error, Invalid, NotFound, TooMany, Unavailable

Call = grpc.aio.ServicerContext[Any, Any]
Methods = dict[str, "grpc.RpcMethodHandler[Any, Any]"]

_CODES = {
    Invalid: grpc.StatusCode.INVALID_ARGUMENT,
    NotFound: grpc.StatusCode.NOT_FOUND,
    TooMany: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
}


async def abort(call: Call, error: Error) -> NoReturn:
    await call.abort(_CODES[type(error)], str(error))


@asynccontextmanager
async def streaming(call: Call, consumers: Consumers) -> AsyncGenerator[None]:
    try:
        with consumers.counting_refusal(*caller(call)):
            yield
    except Error as error:
        await abort(call, error)
    except grpc.aio.InternalError:  # a write to a client that has gone, which is no fault
        raise asyncio.CancelledError from None


def caller(call: Call) -> tuple[str | None, str]:
    """The peer's IP address, or None on a Unix socket, and its user agent."""
    return connection(call.peer())[0], agent(call)


@lru_cache(maxsize=1024)
def connection(peer: str) -> tuple[str | None, str | None]:
    """Its IP address, and what tells it from others. Those on a Unix socket all look alike."""
    kind, _, rest = peer.partition(":")
    if not kind.startswith("ip"):
        return None, None
    return unquote(rest.rpartition(":")[0]).strip("[]"), peer


def agent(call: Call) -> str:
    """Read at each call, since a proxy carries those of many programs on one connection."""
    for name, value in call.invocation_metadata() or ():
        if name == "user-agent":
            return str(value)
    return ""
