"""The blocking client."""

import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from queue import Empty
from typing import Self, Unpack

import grpc

from discoverd.client.assembler import Assembler, whole
from discoverd.client.calls import (
    DEFAULT_TARGET,
    Calls,
    Filters,
    check_retry,
    no_set,
    reconnects,
    translate,
)
from discoverd.client.follower import Follower, View
from discoverd.client.link import Link
from discoverd.client.newest import newest
from discoverd.client.values import AddressSet
from discoverd.errors import Unavailable
from discoverd.v1.discovery_pb2 import WatchResponse


class Client:
    """A connection to one daemon, at `host:port` or `unix:PATH`. Safe to share between threads."""

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        token: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
    ) -> None:
        self._link = Link(partial(Calls, grpc, target, token, credentials))

    def get(
        self,
        service: str,
        *,
        max_stale: float | None = None,
        timeout: float = 10,
        **filters: Unpack[Filters],
    ) -> AddressSet:
        """Return the set, or raise `Unavailable` if it is unknown or staler than `max_stale`."""
        while True:
            started = time.monotonic()
            with self._link.calls() as calls:
                call = calls.get(service, max_stale, timeout, filters)
            try:
                return whole(call.result())
            except grpc.RpcError as error:
                if not self._link.has_dropped(calls):  # else another thread's fork cut it short
                    raise translate(error) from None
            timeout -= time.monotonic() - started

    def watch(self, service: str, **filters: Unpack[Filters]) -> Generator[AddressSet]:
        """Yield the set and each change, until the client is closed.

        A slow loop skips to the newest set. When the daemon goes away, yield the last set marked
        stale, and reconnect.
        """
        return self._watch(service, filters, Assembler(), Future(), read_ahead=True)

    def view(self, service: str, *, timeout: float | None = 10, **filters: Unpack[Filters]) -> View:
        """Wait for the first set, then keep it current in a thread."""
        follower: Follower = Follower(
            partial(self._watch, service, filters, Assembler()), lambda: self._link.remove(follower)
        )
        self._link.add(follower)
        try:
            return follower.first_view(timeout)
        except BaseException as error:
            self._link.remove(follower)
            if isinstance(error, Empty):
                raise no_set(service, timeout) from None
            raise

    def close(self) -> None:
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _watch(
        self,
        service: str,
        filters: Filters,
        assembler: Assembler,
        stop: Future[None],
        read_ahead: bool = False,
    ) -> Generator[AddressSet]:
        call, backoff = None, reconnects()
        stop.add_done_callback(lambda _: call and call.cancel())
        while not stop.done():
            try:
                with self._link.calls() as calls:
                    call = calls.watch(service, filters)
            except Unavailable:  # the client is closed
                return
            try:
                sets = _sets(() if stop.done() else call, assembler)
                yield from newest(sets) if read_ahead else sets
            finally:
                call.cancel()
            wait([stop], backoff.next())


def _sets(responses: Iterable[WatchResponse], assembler: Assembler) -> Iterator[AddressSet]:
    """Those of one call, and at its end the last one marked stale."""
    try:
        yield from filter(None, map(assembler.receive, responses))
    except grpc.RpcError as error:
        check_retry(error, assembler.started)
    if stale := assembler.lose():
        yield stale
