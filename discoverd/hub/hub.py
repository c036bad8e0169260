"""What outputs hold: it hands out views, wakes their watchers, and keeps both within limits."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from discoverd.catalog.clock import Clock
from discoverd.catalog.members import Members
from discoverd.catalog.service import Service
from discoverd.catalog.table import Move
from discoverd.catalog.view import View
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.config.schema import Limits
from discoverd.errors import NotFound, TooMany, Unavailable, quoted, suggest
from discoverd.hub.watcher import Watcher

T = TypeVar("T")

IDLE_VIEW = 120.0  # an unread view is dropped after this long, since each change must update it


class Change(NamedTuple):
    service: str
    version: int
    revision: int
    moves: list[Move] | None  # the first few; None after a whole list


class Hub:
    def __init__(self) -> None:
        self.services: dict[str, Service] = {}
        self.clock = Clock()
        self.limits = Limits()
        self.started_at = monotonic()
        self.watchers: set[Watcher] = set()
        # Called when anything that is served about a service may differ.
        self.listeners: list[Callable[[Service], None]] = []
        # Sections of /status, from the parts that outputs must not import.
        self.reports: dict[str, Callable[[], Any]] = {}
        self.recent: deque[Change] = deque(maxlen=50)
        self.charge: Callable[[float], None] = lambda _seconds: None
        self._watching: dict[View, set[Watcher]] = {}
        self._narrowed: set[View] = set()
        self._ended = False

    def service(self, name: str) -> Service:
        if service := self.services.get(name):
            return service
        raise NotFound(f"no service {quoted(name)}; {suggest(name, self.services)}")

    def view(self, name: str, filter_: Filter = NO_FILTER) -> View:
        service = self.service(name)
        view = service.whole if filter_ == NO_FILTER else service.narrowed.get(filter_)
        if view is None:
            if len(self._narrowed) >= self.limits.views:
                idle = self._narrowed - self._watching.keys()
                if not idle:
                    raise TooMany(
                        f"{self.limits.views} distinct filters are watched (limits.views)"
                    )
                self._drop(min(idle, key=lambda view: view.used_at))
            self._narrowed.add(view := service.add_view(filter_))
        view.used_at = monotonic()
        return view

    def require(self, view: View, max_stale: float | None = None) -> None:
        """Raise unless the view has a set that the caller accepts."""
        service = view.service
        view.used_at = now = monotonic()
        if now < service.fresh_until:
            return
        self.set_stale(service, True)  # the process may have been frozen past the deadline
        if view.closed:
            self.service(service.name)
        why = service.error or "etcd has not answered yet"
        if not view.digest:
            raise Unavailable(f"service {service.name!r} is not known yet: {why}")
        if max_stale is not None and ((age := self.age(service)) is None or age > max_stale):
            raise Unavailable(f"service {service.name!r} is staler than max_stale allows: {why}")

    def age(self, service: Service) -> float | None:
        """Seconds since etcd last proved the service current, if it ever did."""
        return None if service.proved_at is None else round(monotonic() - service.proved_at, 3)

    @property
    def ready(self) -> bool:
        services = self.services.values()
        return any(s.known for s in services) and all(s.known or s.refused for s in services)

    def ready_services(self) -> list[Service]:
        """The services for an answer that lists them all, which must not leave one out unseen."""
        if not self.ready:
            self.require(min(self.services.values(), key=lambda s: (s.known, s.refused)).whole)
        return [service for service in self.services.values() if service.known]

    def cached(self, view: View, build: Callable[[View], T]) -> T:
        """Build something from a view once per version. `build` is the cache key."""
        try:
            result: T = view.cache[build]
        except KeyError:
            started = monotonic()
            result = view.cache[build] = build(view)
            self.charge(monotonic() - started)
        return result

    def watch(self, watcher: Watcher, views: Iterable[View]) -> None:
        """Set the views that wake a watcher. The caller owes an `unwatch`, even if this raises."""
        is_new_client = watcher not in self.watchers and watcher.kind != "hook"
        if is_new_client and len(self.watchers) >= self.limits.watchers:
            raise TooMany(f"{self.limits.watchers} clients are waiting already (limits.watchers)")
        self.unwatch(watcher)
        self.watchers.add(watcher)
        watcher.views, watcher.ended = (taken := []), self._ended
        for view in views:  # one by one, so that making the next view cannot evict this one
            taken.append(view)
            self._watching.setdefault(view, set()).add(watcher)

    def unwatch(self, watcher: Watcher) -> None:
        self.watchers.discard(watcher)
        for view in watcher.views:
            if watchers := self._watching.get(view):
                watchers.discard(watcher)
                if not watchers:
                    del self._watching[view]

    def notify(self, service: Service, views: Mapping[View, Iterable[bytes] | None]) -> None:
        for view, keys in views.items():
            for watcher in self._watching.get(view, ()):
                watcher.mark(view, keys)
        for listener in self.listeners:
            listener(service)

    def notify_resolved(self, service: Service) -> None:
        """One of the service's host names resolves differently."""
        for view in service.views:
            view.cache.clear()
            for watcher in self._watching.get(view, ()):
                if watcher.resolves:
                    watcher.mark(view, None)
        self.notify(service, {})

    def set_stale(self, service: Service, stale: bool) -> None:
        if service.stale != stale:
            service.stale = stale
            for view in service.views:
                view.cache.clear()
            self.notify(service, dict.fromkeys(service.views, ()))

    def add(self, service: Service) -> None:
        self.services[service.name], service.added_at = service, monotonic()
        for watcher in self.watchers:  # some follow "all services"
            watcher.wake()
        self.notify(service, {})

    def remove(self, service: Service) -> None:
        del self.services[service.name]
        service.fresh_until = 0.0
        views = service.views
        for view in views:
            self._drop(view)
            view.digest = ""
        for watcher in self.watchers:
            watcher.wake()
        self.notify(service, dict.fromkeys(views))

    def drop_idle_views(self) -> None:
        for view in self._narrowed - self._watching.keys():
            if monotonic() - view.used_at > IDLE_VIEW:
                self._drop(view)

    def end(self) -> None:
        """Tell every watcher, now and later, that the daemon is stopping."""
        self._ended = True
        for watcher in self.watchers:
            watcher.ended = True
            watcher.wake()

    def _drop(self, view: View) -> None:
        view.closed = True
        view.members = Members()  # whoever still points at the view must not keep its set alive
        view.cache.clear()
        self._narrowed.discard(view)
        view.service.narrowed.pop(view.filter, None)
