"""A blocking client's channel and threads, which end at `close` and pause for a fork."""

import os
import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager

from discoverd.client import forks
from discoverd.client.calls import CLOSED, Calls
from discoverd.client.follower import Follower
from discoverd.errors import Unavailable

# A child of `subprocess` closes every descriptor on its way to `exec`, which aborts a running gRPC.
CHILD_DELAY = 0.2


class Link:
    def __init__(self, dial: Callable[[], Calls]) -> None:
        self._closed = False
        self._dial = dial
        self._calls: Calls | None = dial()
        self._followers: set[Follower] = set()  # under `forks.lock`, which they never take
        self._lock = threading.RLock()  # guards the channel
        forks.register(self)

    @contextmanager
    def calls(self) -> Generator[Calls]:
        """Start a call inside, and wait for it outside. A fork or `close` cancels it."""
        with self._lock:
            if self._closed:
                raise Unavailable(CLOSED)
            self._calls = self._calls or self._dial()
            yield self._calls

    def has_dropped(self, calls: Calls) -> bool:
        return calls is not self._calls

    def add(self, follower: Follower) -> None:
        with forks.lock:
            if self._closed:
                raise Unavailable(CLOSED)
            follower.start()
            self._followers.add(follower)

    def remove(self, follower: Follower) -> None:
        with forks.lock:
            if follower in self._followers:
                self._followers.remove(follower)
                follower.stop()

    @contextmanager
    def paused(self) -> Generator[None]:
        parent = os.getpid()
        for follower in self._followers:
            follower.stop()
        with self._lock:
            self._drop()
            yield
        for follower in self._followers:
            follower.start(0 if os.getpid() == parent else CHILD_DELAY)

    def close(self) -> None:
        with forks.lock:
            for follower in list(self._followers):
                self.remove(follower)
                follower.fail(Unavailable(CLOSED))
            with self._lock:
                self._closed = True
                self._drop()

    def _drop(self) -> None:
        calls, self._calls = self._calls, None
        if calls:
            calls.channel.close()
