"""The kinds of health check. Each raises if it fails.

A cause is published in etcd, so none quotes a URL, a command or its output: they may hold secrets.
"""

import asyncio
import inspect
import os
import signal
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from subprocess import DEVNULL

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
lazy import aiohttp  # a tenth of a second that the other checks need not spend
lazy from yarl import URL

from discoverd.errors import Error, Invalid, quoted
from discoverd.util import address, process, tls
from discoverd.util.tasks import in_thread
from discoverd.util.tcp import dial

Check = Callable[[], Awaitable[None]]
Wanted = str | Callable[[], object] | None

_GRPC_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


class Failed(Error):
    """The message is the cause."""


def build(wanted: Wanted, command: str | None, where: str) -> list[Check]:
    checks: list[Check] = [partial(_run, command)] if command else []
    if callable(wanted):
        return [*checks, _calling(wanted)]
    kind = (text := (wanted or "none").strip()).lower()
    if kind == "tcp":
        checks.append(partial(dial, where, None))
    elif kind == "grpc":
        checks.append(partial(_ask_grpc, where))
    elif kind.startswith(("/", "http://", "https://")):
        checks.append(_fetching(f"http://{where}{text}" if text.startswith("/") else text))
    elif kind != "none":
        raise Invalid(
            f"the check {quoted(text)} must be an http(s):// URL, a /path, tcp, grpc or none"
        )
    return checks


def cause(error: Exception) -> str:
    if isinstance(error, Failed):
        return str(error)
    if isinstance(error, OSError) and error.errno and error.errno > 1:  # TLS errors have a 1
        return os.strerror(error.errno).lower()
    return type(error).__name__


def _fetching(url: str) -> Check:
    try:
        address.dialable(URL(url).host_port_subcomponent or "", 80)
    except ValueError:
        raise Invalid(f"the check {quoted(url)} is not a valid URL") from None

    trust = tls.client_context() if URL(url).scheme == "https" else True

    async def fetch() -> None:
        # A new connection each time, as a new client would need.
        async with aiohttp.request("GET", url, allow_redirects=False, ssl=trust) as response:
            if not 200 <= response.status < 300:
                raise Failed(f"HTTP {response.status}")

    return fetch


async def _ask_grpc(where: str) -> None:
    async with grpc.aio.insecure_channel(f"dns:///{where}", _GRPC_OPTIONS) as channel:
        try:
            reply = await health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        except grpc.aio.AioRpcError as error:
            raise Failed(f"gRPC {error.code().name}") from None
    if reply.status != reply.SERVING:
        raise Failed(f"gRPC {reply.ServingStatus.Name(reply.status)}")


async def _run(command: str) -> None:
    child = await asyncio.create_subprocess_shell(
        command,
        stdin=DEVNULL,
        stdout=DEVNULL,
        stderr=DEVNULL,
        env=process.INHERITED,
        start_new_session=True,
    )
    try:
        if code := await child.wait():
            raise Failed(f"the command {process.ending(code)}")
    finally:
        if child.returncode is None:
            process.signal_group(child.pid, signal.SIGKILL)
            await child.wait()


def _calling(function: Callable[[], object]) -> Check:
    call: Future[object] | None = None

    async def check() -> None:
        nonlocal call
        if call is None or call.done():  # one that hangs is waited for again, not called again
            call = in_thread(function)
        result = await asyncio.wrap_future(call)
        if inspect.isawaitable(result):
            result = await result
        if not result:
            raise Failed(f"the check returned {result!r}")

    return check
