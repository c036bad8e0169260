"""Listens for gRPC, and guards it with TLS and the token."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from discoverd.catalog.catalog import Catalog
from discoverd.config.schema import ListenConfig
from discoverd.errors import Invalid
from discoverd.outputs import listeners
from discoverd.outputs.context import Context
from discoverd.outputs.grpc.discovery import Discovery
from discoverd.outputs.grpc_calls import Call, abort
from discoverd.util import files, tasks
from discoverd.util.tcp import listen
from discoverd.v1.methods import SERVICE

MAX_HEALTH_NAME = 256

_OPTIONS = [
    # On by default, and then a second daemon on this port would silently take half the calls.
    ("grpc.so_reuseport", 0),
    # Find the watchers that vanished without a goodbye, and let clients check on us as often.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.keepalive_permit_without_calls", 1),
    # Connections that do nothing must not keep others out. A client redials at its next call.
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_idle_ms", 15_000),
    # It counts every call, for a service that is not offered here.
    ("grpc.enable_channelz", 0),
    # Thousands of watchers reconnect together after a restart.
    ("grpc.server.max_pending_requests", 20_000),
    ("grpc.server.max_pending_requests_hard_limit", 30_000),
]


@asynccontextmanager
async def serve(context: Context) -> AsyncGenerator[None]:
    config = context.config.listen
    guards = [_TokenGuard(listeners.Token(config.token_file))] if config.token_file else []
    options = [*_OPTIONS, ("grpc.max_allowed_incoming_connections", context.descriptors.budget)]
    server = grpc.aio.server(options=options, interceptors=guards)
    for name, methods in {SERVICE: Discovery(context).methods(), **context.grpc_services}.items():
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, methods)])
    checks = _Health()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection(
        [SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    with listeners.binding("gRPC", config.grpc):
        _bind(server, config)
    reporter = context.supervisor.spawn(_report_health(context.catalog, checks))
    await server.start()
    try:
        yield
    finally:
        await tasks.cancel([reporter])
        await checks.enter_graceful_shutdown()
        await server.stop(0.3)


def _bind(server: grpc.aio.Server, config: ListenConfig) -> None:
    if not config.grpc.startswith("unix:"):
        # gRPC does not say why a bind fails; a plain socket does.
        listen(config.grpc).close()
    try:
        if config.cert_file and config.key_file:
            credentials = grpc.ssl_server_credentials(
                [(files.read_bytes(config.key_file), files.read_bytes(config.cert_file))],
                files.read_bytes(config.client_ca_file) if config.client_ca_file else None,
                require_client_auth=bool(config.client_ca_file),
            )
            server.add_secure_port(config.grpc, credentials)
        else:
            server.add_insecure_port(config.grpc)
    except RuntimeError:
        raise OSError("the address cannot be bound") from None


async def _report_health(catalog: Catalog, checks: Any) -> None:
    """SERVING means what a 200 from /readyz means."""
    changed, reported = asyncio.Event(), None
    catalog.listen(lambda _update: None if catalog.ready == reported else changed.set())
    catalog.listen_to_patterns(changed.set)
    while True:
        if catalog.ready != reported:
            reported = catalog.ready
            statuses = health_pb2.HealthCheckResponse
            for name in ("", SERVICE):
                await checks.set(name, statuses.SERVING if reported else statuses.NOT_SERVING)
        await tasks.wait_for_event(changed, None)


class _Health(health.aio.HealthServicer):  # type: ignore[misc]  # the library has no types
    async def Watch(self, request: Any, context: Call) -> None:
        """It needs no token, and the library keeps the name for as long as the call lasts."""
        if len(request.service) > MAX_HEALTH_NAME:
            await abort(context, Invalid(f"a name may have {MAX_HEALTH_NAME} characters at most"))
        await super().Watch(request, context)


class _TokenGuard(grpc.aio.ServerInterceptor):
    def __init__(self, token: listeners.Token) -> None:
        self._token = token

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        given = dict(handler_call_details.invocation_metadata).get("authorization", "")
        is_probe = handler_call_details.method.startswith(f"/{health.SERVICE_NAME}/")
        if is_probe or self._token.accepts(str(given)):
            return await continuation(handler_call_details)
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(_requests: object, call: Call) -> None:
    await call.abort(grpc.StatusCode.UNAUTHENTICATED, "a valid bearer token is needed")
