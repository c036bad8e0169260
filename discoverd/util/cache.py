"""The one cache: whatever is derived from a set is built at its first use, and kept on the set."""

from collections.abc import Callable
from typing import Any

from discoverd.util import turns


class Stopwatch:
    """Adds up the time that caches spend on building."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.seconds = 0.0
        self._clock = clock

    def time[R](self, work: Callable[..., R], *arguments: object) -> R:
        before, started = self.seconds, self._clock()
        try:
            return work(*arguments)
        finally:
            self.seconds = before + self._clock() - started  # so nested builds count once


class Cache:
    """Keeps one result for each function, so the functions must be long-lived."""

    __slots__ = ("_kept", "stopwatch")

    def __init__(self, stopwatch: Stopwatch | None = None) -> None:
        self.stopwatch = stopwatch
        self._kept: dict[object, tuple[tuple[Any, ...], Any]] = {}

    def get[S, *Arguments, R](
        self, build: Callable[[S, *Arguments], R], source: S, *arguments: *Arguments
    ) -> R:
        """Return `build(source, *arguments)`, built anew only after `clear` or for other arguments.

        `source` is what the cache belongs to. It is not kept, so dropping it frees all at once.
        """
        kept = self._kept.get(build)
        if kept is None or kept[0] != arguments:
            kept = self._kept[build] = arguments, self.build(build, source, *arguments)
        result: R = kept[1]
        return result

    @property
    def is_empty(self) -> bool:
        return not self._kept

    def peek[R](self, build: Callable[..., R]) -> R | None:
        """Its last result, whatever the arguments were."""
        kept = self._kept.get(build)
        return kept and kept[1]

    def build[*Arguments, R](self, build: Callable[[*Arguments], R], *arguments: *Arguments) -> R:
        """For a result that the caller keeps. `turns.warm` may stop its work here."""
        if turn := turns.current.get():
            turn.check()
        result = self.stopwatch.time(build, *arguments) if self.stopwatch else build(*arguments)
        if turn:
            turn.built()
        return result

    def clear(self) -> None:
        self._kept.clear()
