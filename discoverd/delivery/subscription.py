"""One consumer's wait for sets: take the `next`, deliver it, then `acknowledge` it.

It holds which views changed, never a queue of sets. So a slow consumer skips to the newest, and
delays nobody.
"""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from collections.abc import Set as AbstractSet
from typing import Self

from msgspec import Struct

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.service import Cause, Update
from discoverd.catalog.view import View
from discoverd.catalog.views import check_size
from discoverd.model import MAX_DELTA
from discoverd.routing.router import Router
from discoverd.util import turns


class Kind(Struct, frozen=True):
    """What a kind of consumer needs."""

    name: str
    deltas: bool = False  # to know which keys changed
    routes: bool = False  # a delivery at every change, also of how a host name resolves
    every_service: bool = False  # a delivery when a service is added or removed
    strict: bool = False  # an error once a view that it was given has no set any more
    lingers: bool = False  # to count for receipts after it has gone, since it goes on routing
    limited: bool = True  # it counts towards `limits.watchers`
    # How it reads a whole set. A large one is encoded in slices before it is handed over.
    encode: Callable[[View], object] | None = None


class Delivery(Struct, frozen=True):
    """Read its views before the next `await`, and they are as of `at` and `version`."""

    views: Mapping[View, set[bytes] | None]  # with the keys that changed; None: the whole set
    services_changed: bool
    at: float
    version: int
    number: int


class Subscription:
    """A context manager: it counts as a consumer until it is closed."""

    def __init__(self, fanout: Fanout, catalog: Catalog, kind: Kind, name: str) -> None:
        self.kind = kind
        self.name = name
        self.views: list[View] = []
        self.opened_at = catalog.clock.awake()
        self._fanout, self._catalog = fanout, catalog
        self._dirty: dict[View, set[bytes] | None] = {}
        self._given: dict[View, tuple[str, bool]] = {}
        self._woken = self._ended = self._services_changed = False
        self._wakeup: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._number = 0  # of the last delivery
        self._first = self._newest = 0  # the first that had all views, and the last that had any
        self._acknowledged: Delivery | None = None
        self._checked = 0  # nothing but what was given had changed up to this version

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._set_timer(None)
        self._fanout.close(self)

    @property
    def has(self) -> int:
        """The consumer has every view as of this version."""
        if (acknowledged := self._acknowledged) is None:
            return 0
        return self._checked if acknowledged.number >= self._newest else acknowledged.version

    @property
    def is_current(self) -> bool:
        has = self.has
        return self._acknowledged is not None and all(has >= v.changed_at for v in self.views)

    def rename(self, name: str) -> None:
        self.name = name

    def follow(self, views: Iterable[View]) -> None:
        """Set the views. The next delivery has each that is known."""
        self._fanout.detach(self)
        self.views, self._given, self._dirty = [], {}, {}
        for view in views:  # one by one, so that making the next view cannot evict this one
            self.views.append(view)
            self._fanout.attach(self, view)
            self._dirty[view] = None
        self._acknowledged, self._first = None, self._number + 1
        self._newest = self._first

    def resume(self, view: View, identity: tuple[str, bool]) -> None:
        """Follow a view for a consumer that already has its set, if it has one at all."""
        self.follow([view])
        self._given[view], self._dirty = identity, {}
        self.acknowledge(self._hand_over({}, 0.0))

    async def next(self, timeout: float | None = None) -> Delivery | None:
        """Wait until a set is owed. After the time-out or `wake` none may be. None is the end."""
        self._set_timer(timeout)
        while True:
            if self.kind.limited and len(self._dirty) > 1:
                check_size(view for view, keys in self._dirty.items() if keys is None)
            if self.kind.encode and self._dirty:
                await turns.warm(self._encode_owed)
            now = self._catalog.clock.now()
            if (owed := self._collect(now)) or self._woken:
                self._woken = False
                return self._hand_over(owed, now)
            if self._ended:
                return None
            self._checked = self._catalog.versions.last
            self._wakeup = asyncio.get_running_loop().create_future()
            await self._wakeup

    def acknowledge(self, delivery: Delivery) -> None:
        """The consumer has this delivery and all before it."""
        if delivery.number >= self._first:
            self._acknowledged = delivery

    def wake(self) -> None:
        self._woken = True
        self._signal()

    def end(self) -> None:
        """Give what is owed now, and wait no more."""
        self._ended = True
        self._signal()

    def mark(self, view: View, keys: AbstractSet[bytes] | None) -> None:
        if self.kind.routes:  # it waits for host names before it reads, so it may have any set
            self._given.pop(view, None)
        if keys is None or not self.kind.deltas:
            self._dirty[view] = None
        elif (known := self._dirty.setdefault(view, set())) is not None:
            known.update(keys)
            if len(known) > MAX_DELTA:
                self._dirty[view] = None
        self._signal()

    def mark_services(self) -> None:
        self._services_changed = True
        self.wake()

    def _set_timer(self, timeout: float | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        self._timer = None if timeout is None else loop.call_later(timeout, self.wake)

    def _signal(self) -> None:
        if self._wakeup is not None and not self._wakeup.done():
            self._wakeup.set_result(None)

    def _encode_owed(self) -> None:
        for view, keys in self._dirty.items():
            if keys is None and view.digest and self.kind.encode:
                self.kind.encode(view)

    def _collect(self, now: float) -> dict[View, set[bytes] | None]:
        dirty, self._dirty, owed = self._dirty, {}, {}
        for view, keys in dirty.items():
            if view.digest:
                if self._given.get(view) != (identity := view.identity(now)):
                    self._given[view], owed[view] = identity, keys
            elif view.closed or (view in self._given and view.service.freshness.error):
                if self.kind.strict:
                    view.require(now)
                self._woken |= view.closed
        return owed

    def _hand_over(self, owed: Mapping[View, set[bytes] | None], now: float) -> Delivery:
        self._number += 1
        self._checked = self._catalog.versions.last
        if owed:
            self._newest = self._number
        changed, self._services_changed = self._services_changed, False
        return Delivery(owed, changed, now, self._checked, self._number)


class Fanout:
    """Passes each change on to the subscriptions that it concerns."""

    def __init__(
        self, catalog: Catalog, router: Router, departed: Callable[[Subscription], None]
    ) -> None:
        """`departed` is told of each closed subscription that lingers."""
        self._departed = departed
        self.subscriptions: set[Subscription] = set()
        self._catalog = catalog
        self._by_view: dict[View, set[Subscription]] = {}
        self._of_every_service: set[Subscription] = set()
        self._ended = False
        catalog.listen(self._updated)
        catalog.listen_to_patterns(self._services_changed)
        router.listen(self._rerouted)

    def open(self, kind: Kind, name: str) -> Subscription:
        self.subscriptions.add(subscription := Subscription(self, self._catalog, kind, name))
        if kind.every_service:
            self._of_every_service.add(subscription)
        if self._ended:
            subscription.end()
        return subscription

    def close(self, subscription: Subscription) -> None:
        self.subscriptions.remove(subscription)
        self._of_every_service.discard(subscription)
        self.detach(subscription)
        if subscription.kind.lingers and subscription.views:
            self._departed(subscription)

    def end(self) -> None:
        """End every subscription, now and later: the daemon is stopping."""
        self._ended = True
        for subscription in self.subscriptions:
            subscription.end()

    def attach(self, subscription: Subscription, view: View) -> None:
        if view not in self._by_view:
            self._by_view[view] = set()
            self._catalog.views.pin(view)
        self._by_view[view].add(subscription)

    def detach(self, subscription: Subscription) -> None:
        for view in subscription.views:
            if others := self._by_view.get(view):
                others.discard(subscription)
                if not others:
                    del self._by_view[view]
                    self._catalog.views.unpin(view)

    def _updated(self, update: Update) -> None:
        for view, keys in update.views.items():
            for subscription in self._by_view.get(view, ()):
                subscription.mark(view, keys)
        if update.cause in (Cause.ADDED, Cause.REMOVED):
            self._services_changed()

    def _services_changed(self) -> None:
        for subscription in self._of_every_service:
            subscription.mark_services()

    def _rerouted(self, view: View) -> None:
        for subscription in self._by_view.get(view, ()):
            if subscription.kind.routes:
                subscription.mark(view, None)
