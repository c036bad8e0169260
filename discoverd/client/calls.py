"""What the sync and async clients share: the channel's settings, requests and errors. No I/O."""

from collections.abc import Mapping
from typing import Any, TypedDict

import grpc

from discoverd import __version__
from discoverd.errors import Error, Invalid, NotFound, TooMany, Unavailable
from discoverd.util.backoff import Backoff
from discoverd.v1 import discovery_pb2 as wire
from discoverd.v1.methods import GET, WATCH

DEFAULT_TARGET = "127.0.0.1:7381"
CLOSED = "the client is closed"

_OPTIONS = [
    ("grpc.primary_user_agent", f"discoverd-client/{__version__}"),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # A frozen daemon must turn the set stale too.
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    ("grpc.http2.max_pings_without_data", 0),
]
_ERRORS = {
    grpc.StatusCode.INVALID_ARGUMENT: Invalid,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.RESOURCE_EXHAUSTED: TooMany,
    grpc.StatusCode.UNAUTHENTICATED: Error,
}


class Filters(TypedDict, total=False):
    min_version: str
    version: str
    labels: Mapping[str, str]
    record: bool


class Calls:
    def __init__(
        self, api: Any, target: str, token: str | None, credentials: grpc.ChannelCredentials | None
    ) -> None:
        """`api` is `grpc` or `grpc.aio`."""
        if credentials:
            self.channel = api.secure_channel(target, credentials, _OPTIONS)
        else:
            self.channel = api.insecure_channel(target, _OPTIONS)
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        get = self.channel.unary_unary(
            GET, wire.Selector.SerializeToString, wire.AddressSet.FromString
        )
        self._get = get.future if api is grpc else get  # starting a call never blocks
        self._watch = self.channel.unary_stream(
            WATCH, wire.WatchRequest.SerializeToString, wire.WatchResponse.FromString
        )

    def get(self, service: str, max_stale: float | None, timeout: float, filters: Filters) -> Any:
        age = None if max_stale is None else f"{max_stale:f}"
        request = wire.Selector(service=service, max_stale=age, **filters)
        return self._get(request, timeout=timeout, metadata=self._metadata)

    def watch(self, service: str, filters: Filters) -> Any:
        request = wire.WatchRequest(
            selectors=[wire.Selector(service=service, **filters)], deltas=True
        )
        return self._watch(request, metadata=self._metadata)


def reconnects() -> Backoff:
    return Backoff(0.05, 0.5)  # a low cap: the channel's own delay comes on top


def no_set(service: str, timeout: float | None) -> Unavailable:
    return Unavailable(f"no set of {service!r} arrived in {timeout} s")


def translate(error: Any) -> Error:
    return _ERRORS.get(error.code(), Unavailable)(error.details() or error.code().name)


def check_retry(error: grpc.RpcError, started: bool) -> None:
    """A watch that has never had a set reports a mistake. Later, it outlives any fault."""
    if not started and not isinstance(typed := translate(error), Unavailable):
        raise typed from None
