"""The blocking client."""

import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import replace
from typing import Self, Unpack

import grpc

from discoverd.client.calls import DEFAULT_TARGET, RETRY, Calls, Filters, check_retry, translate
from discoverd.client.local import LocalView
from discoverd.client.values import AddressSet, Assembler, whole
from discoverd.errors import Unavailable


class Client:
    """A connection to one daemon, at `host:port` or `unix:PATH`. Safe to share between threads."""

    def __init__(
        self,
        target: str = DEFAULT_TARGET,
        *,
        token: str | None = None,
        credentials: grpc.ChannelCredentials | None = None,
    ) -> None:
        self._calls = Calls(grpc, target, token, credentials)
        self._closed = False

    def get(
        self,
        service: str,
        *,
        max_stale: float | None = None,
        timeout: float = 10,
        **filters: Unpack[Filters],
    ) -> AddressSet:
        """Return the set, or raise `Unavailable` if it is unknown or staler than `max_stale`."""
        try:
            return whole(self._calls.get(service, max_stale, timeout, filters))
        except grpc.RpcError as error:
            raise translate(error) from None

    def watch(self, service: str, **filters: Unpack[Filters]) -> Generator[AddressSet, None, None]:
        """Yield the set and each change, until the client is closed.

        When the daemon goes away, yield the last set marked stale, and reconnect.
        """
        return self._watch(service, filters, Future())

    @contextmanager
    def view(
        self, service: str, *, timeout: float | None = 10, **filters: Unpack[Filters]
    ) -> Iterator[LocalView]:
        """Wait for the first set, then keep it current in a thread."""
        first: Future[LocalView] = Future()
        stop: Future[None] = Future()

        def follow() -> None:
            sets = self._watch(service, filters, stop)
            try:
                first.set_result(view := LocalView(next(sets)))
            except Exception as error:
                first.set_exception(error)
                return
            for current in sets:
                view.update(current)
            view.update(replace(view.current, stale=True))

        follower = threading.Thread(target=follow, daemon=True)
        follower.start()
        try:
            if not wait([first], timeout).done:
                raise Unavailable(f"no set of {service!r} arrived in {timeout} s")
            yield first.result()
        finally:
            stop.set_result(None)
            follower.join()

    def close(self) -> None:
        self._closed = True
        self._calls.channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _watch(
        self, service: str, filters: Filters, stop: Future[None]
    ) -> Generator[AddressSet, None, None]:
        assembler, call = Assembler(), None
        stop.add_done_callback(lambda _: call and call.cancel())
        while not (self._closed or stop.done()):
            call = self._calls.watch(service, filters)
            try:
                for response in () if stop.done() else call:
                    if current := assembler.receive(response):
                        yield current
            except grpc.RpcError as error:
                check_retry(error, assembler.started)
            finally:
                call.cancel()
            if stale := assembler.lose():
                yield stale
            wait([stop], RETRY)
