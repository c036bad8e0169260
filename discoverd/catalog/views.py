"""Bounds the filtered views: their number, and the memory that their encodings take."""

from collections.abc import Iterable
from itertools import chain

from discoverd.catalog.selection import own_size
from discoverd.catalog.service import Service
from discoverd.catalog.view import View
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.errors import TooMany
from discoverd.util import turns

IDLE = 120.0  # an unread view is dropped after this long
CACHE_BYTES = 64 << 20  # past this, those read longest ago are encoded anew at their next read
STREAM_BYTES = 1 << 30  # of the filtered sets of one stream, which holds them all at once


class Views:
    def __init__(self) -> None:
        self._narrowed: dict[View, Service] = {}
        self._pinned: set[View] = set()
        self._jobs: dict[View, object] = {}  # the sliced read that last asked for each of those
        # The one that was encoded longest ago first. Each with its bytes, and for which job.
        self._cached: dict[View, tuple[int, object]] = {}
        self._cached_bytes = 0

    def get(self, service: Service, filter_: Filter, limit: int, now: float) -> View:
        view = service.whole if filter_ == NO_FILTER else service.narrowed.get(filter_)
        turn = turns.current.get()
        if view is None:
            if len(self._narrowed) >= limit:
                # A read that pushed out its own views would never get through.
                idle = [
                    v
                    for v in self._narrowed.keys() - self._pinned
                    if not (turn and self._jobs.get(v) is turn.job)
                ]
                if not idle:
                    raise TooMany(f"{limit} distinct filters are watched (limits.views)")
                self._drop(min(idle, key=lambda view: view.used_at))
            self._narrowed[view := service.add_view(filter_, self._charge)] = service
        if turn and view in self._narrowed:
            self._jobs[view] = turn.job
        view.touch(now)
        return view

    def pin(self, view: View) -> None:
        """Keep a view for as long as someone waits on it."""
        self._pinned.add(view)

    def unpin(self, view: View) -> None:
        self._pinned.discard(view)

    def is_pinned(self, service: Service) -> bool:
        return not self._pinned.isdisjoint(service.views)

    def drop_idle(self, now: float) -> None:
        for view in self._narrowed.keys() - self._pinned:
            if now - view.used_at > IDLE:
                self._drop(view)

    def forget_unread(self, services: Iterable[Service], now: float) -> None:
        """What a view keeps for its next read holds on to the instances of its last one."""
        for view in chain((each.whole for each in services), self._narrowed):
            if view.cache.is_empty and now - view.used_at > IDLE:
                view.forget_encodings()

    def drop_all(self, service: Service) -> None:
        for view in service.views[1:]:
            self._drop(view)

    def _charge(self, view: View, size: int) -> None:
        """One reader of many views keeps them all, or it would never get through."""
        job = turn.job if (turn := turns.current.get()) else object()
        self._discharge(view)
        self._cached[view] = size, job
        self._cached_bytes += size
        while self._cached_bytes > CACHE_BYTES:
            oldest, (_, its_job) = next(iter(self._cached.items()))
            if its_job is job:
                return
            self._discharge(oldest)
            oldest.forget_encodings()

    def _discharge(self, view: View) -> None:
        self._cached_bytes -= self._cached.pop(view, (0, None))[0]

    def _drop(self, view: View) -> None:
        self._discharge(view)
        self._jobs.pop(view, None)
        self._narrowed.pop(view).narrowed.drop(view.filter)


def check_size(views: Iterable[View]) -> None:
    sizes = [size for each in views if (size := own_size(each.members))]
    if len(sizes) > 1 and sum(sizes) > STREAM_BYTES:
        raise TooMany(f"the filtered sets of one stream may have {STREAM_BYTES >> 30} GiB together")
