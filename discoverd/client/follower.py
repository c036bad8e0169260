"""The blocking client's view, and the thread that keeps it current."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Self

from discoverd.client.local import LocalView
from discoverd.client.values import AddressSet


class View(LocalView):
    """Follows its service until it or its client is closed."""

    def __init__(self, first: AddressSet, close: Callable[[], None]) -> None:
        super().__init__(first)
        self._close = close

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Follower:
    """Can be stopped and started again. In between, its view is stale."""

    def __init__(
        self, watch: Callable[[Future[None]], Iterator[AddressSet]], close: Callable[[], None]
    ) -> None:
        """`watch` yields sets until the future is done."""
        self._first: SimpleQueue[View | Exception] = SimpleQueue()
        self._watch, self._close = watch, close
        self._view: View | None = None

    def start(self, delay: float = 0) -> None:
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(
            target=self._follow, args=[delay], name="discoverd view", daemon=True
        )
        self._thread.start()

    def stop(self) -> None:
        self._stop.set_result(None)
        self._thread.join()

    def first_view(self, timeout: float | None) -> View:
        """Wait for the first set. Raises `queue.Empty` when the time is up."""
        if isinstance(first := self._first.get(timeout=timeout), Exception):
            raise first
        return first

    def fail(self, error: Exception) -> None:
        """End the wait for the first set."""
        self._first.put(error)

    def _follow(self, delay: float) -> None:
        wait([self._stop], delay)
        try:
            for current in self._watch(self._stop):
                if self._view:
                    self._view.current = current
                else:
                    self._view = View(current, self._close)
                    self._first.put(self._view)
        except Exception as error:
            if self._view:
                raise
            self.fail(error)
        finally:
            if self._view:
                self._view.mark_stale()
