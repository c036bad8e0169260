"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Any, Self, Unpack

import grpc

from discoverd.client.assembler import Assembler, whole
from discoverd.client.calls import (
    CLOSED,
    DEFAULT_TARGET,
    Calls,
    Filters,
    check_retry,
    no_set,
    reconnects,
    translate,
)
from discoverd.client.local import LocalView
from discoverd.client.newest import newest_async
from discoverd.client.values import AddressSet
from discoverd.errors import Unavailable
from discoverd.util import tasks


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        token: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
    ) -> None:
        self._calls = Calls(grpc.aio, target, token, credentials)
        self._closed = False
        self._open: set[grpc.aio.Call] = set()
        self._followers: set[asyncio.Task[None]] = set()

    async def get(
        self,
        service: str,
        *,
        max_stale: float | None = None,
        timeout: float = 10,
        **filters: Unpack[Filters],
    ) -> AddressSet:
        try:
            if not self._closed:
                with self._until_closed(
                    self._calls.get(service, max_stale, timeout, filters)
                ) as call:
                    return whole(await call)
        except grpc.RpcError as error:
            raise translate(error) from None
        raise Unavailable(CLOSED)

    def watch(self, service: str, **filters: Unpack[Filters]) -> AsyncGenerator[AddressSet]:
        return newest_async(self._watch(service, filters))

    async def _watch(self, service: str, filters: Filters) -> AsyncGenerator[AddressSet]:
        assembler, backoff = Assembler(), reconnects()
        while not self._closed:
            try:
                with self._until_closed(self._calls.watch(service, filters)) as call:
                    async for response in call:
                        if current := assembler.receive(response):
                            yield current
            except grpc.RpcError as error:
                check_retry(error, assembler.started)
            if stale := assembler.lose():
                yield stale
            await asyncio.sleep(backoff.next())

    @asynccontextmanager
    async def view(
        self, service: str, *, timeout: float | None = 10, **filters: Unpack[Filters]
    ) -> AsyncGenerator[LocalView]:
        async with aclosing(self._watch(service, filters)) as sets:
            try:
                view = LocalView(await asyncio.wait_for(anext(sets), timeout))
            except TimeoutError:
                raise no_set(service, timeout) from None
            except StopAsyncIteration:
                raise Unavailable(CLOSED) from None
            self._followers.add(follower := asyncio.create_task(_follow(sets, view)))
            follower.add_done_callback(lambda _: view.mark_stale())
            follower.add_done_callback(self._followers.remove)
            try:
                yield view
            finally:
                await tasks.cancel([follower])

    async def close(self) -> None:
        self._closed = True
        for call in self._open:
            call.cancel()
        await tasks.cancel(self._followers)
        await self._calls.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @contextmanager
    def _until_closed(self, call: Any) -> Generator[Any]:
        """Run a block that waits on a call. If the client is closed, the block just ends."""
        self._open.add(call)
        try:
            yield call
        except asyncio.CancelledError:
            # gRPC reports a cancelled call as if the caller's task had been cancelled.
            task = asyncio.current_task()
            if not self._closed or (task and task.cancelling()):
                raise
        finally:
            self._open.remove(call)
            call.cancel()


async def _follow(sets: AsyncIterator[AddressSet], view: LocalView) -> None:
    try:
        async for current in sets:
            view.current = current
    except Exception as error:
        view.mark_stale()  # before the handler, which may read it
        report = {"message": f"the view of {view.current.service!r} failed", "exception": error}
        asyncio.get_running_loop().call_exception_handler(report)
