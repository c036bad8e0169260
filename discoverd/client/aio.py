"""The asyncio client."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Self, Unpack

import grpc

from discoverd.client.calls import DEFAULT_TARGET, RETRY, Calls, Filters, check_retry, translate
from discoverd.client.local import LocalView
from discoverd.client.values import AddressSet, Assembler, whole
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

    async def get(
        self,
        service: str,
        *,
        max_stale: float | None = None,
        timeout: float = 10,
        **filters: Unpack[Filters],
    ) -> AddressSet:
        try:
            return whole(await self._calls.get(service, max_stale, timeout, filters))
        except grpc.RpcError as error:
            raise translate(error) from None

    async def watch(
        self, service: str, **filters: Unpack[Filters]
    ) -> AsyncGenerator[AddressSet, None]:
        assembler = Assembler()
        while True:
            call = self._calls.watch(service, filters)
            try:
                async for response in call:
                    if current := assembler.receive(response):
                        yield current
            except grpc.RpcError as error:
                check_retry(error, assembler.started)
            finally:
                call.cancel()
            if stale := assembler.lose():
                yield stale
            await asyncio.sleep(RETRY)

    @asynccontextmanager
    async def view(
        self, service: str, *, timeout: float | None = 10, **filters: Unpack[Filters]
    ) -> AsyncIterator[LocalView]:
        async with aclosing(self.watch(service, **filters)) as sets:
            try:
                view = LocalView(await tasks.within(timeout, anext(sets)))
            except TimeoutError:
                raise Unavailable(f"no set of {service!r} arrived in {timeout} s") from None

            async def follow() -> None:
                async for current in sets:
                    view.update(current)

            follower = asyncio.create_task(follow())
            try:
                yield view
            finally:
                await tasks.cancel([follower])
                view.update(replace(view.current, stale=True))

    async def close(self) -> None:
        await self._calls.channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
