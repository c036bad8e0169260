"""What the services on the gRPC port share: status codes for our errors, and who is calling."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NoReturn
from urllib.parse import unquote

import grpc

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
async def streaming(call: Call) -> AsyncIterator[None]:
    try:
        yield
    except Error as error:
        await abort(call, error)
    except grpc.aio.InternalError:  # a write to a client that has gone, which is no fault
        raise asyncio.CancelledError from None


def source(call: Call) -> str | None:
    """What tells its connection from others. Those on a Unix socket all look alike."""
    return peer if (peer := call.peer()).startswith("ip") else None


def caller(call: Call) -> tuple[str | None, str]:
    """The peer's IP address, or None on a Unix socket, and its user agent."""
    kind, _, rest = call.peer().partition(":")
    ip = unquote(rest.rpartition(":")[0]).strip("[]") if kind.startswith("ip") else None
    return ip, str(dict(call.invocation_metadata() or ()).get("user-agent", ""))
