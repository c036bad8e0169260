"""Knows who consumes each set, and how much of it they have. Outputs serve sets through here."""

import asyncio
import math
from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from itertools import chain, count
from typing import NamedTuple

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.service import Service
from discoverd.catalog.view import View
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.config.schema import Config
from discoverd.delivery.pollers import MAX_RECENT, Poll, Pollers
from discoverd.delivery.subscription import Fanout, Kind, Subscription
from discoverd.delivery.transfers import Transfers
from discoverd.errors import TooMany
from discoverd.routing.router import Router
from discoverd.util import turns
from discoverd.util.tasks import until_beat
from discoverd.v1.methods import OWN_AGENT

TICK = 0.5
PAUSE = 2.0  # a daemon that has stood still for this long may have missed polls


class Consumer(NamedTuple):
    kind: str
    name: str
    views: Collection[View] | None  # None: every service
    has: int
    came_at: float = 0  # Unix time, if it is known

    def lacks(self, service: Service, version: int) -> bool:
        """Whether it may still hold one of the service's sets from before `version`."""
        views = [service.whole] if self.views is None else self.views
        # A view that has not changed since the consumer read it owes it nothing.
        return any(
            self.has < version and (view.closed or self.has < view.changed_at)
            for view in views
            if view.service is service
        )


class Consumers:
    def __init__(self, catalog: Catalog, router: Router, config: Config) -> None:
        self._catalog, self._config = catalog, config
        self._fanout = Fanout(catalog, router, self._depart)
        self._versions, self._time = catalog.versions, catalog.clock.awake
        self.pollers = Pollers(self._time)
        self.transfers = Transfers()
        self._departed: dict[Subscription, float] = {}
        self._overflowed_at = self._paused_at = -math.inf
        self._now, self._ticked_at = catalog.clock.now, math.inf

    def configure(self, config: Config) -> None:
        self._config = config

    @property
    def window(self) -> float:
        """How long a consumer that is not connected still counts."""
        return self._config.drain.window

    @property
    def waiting(self) -> int:
        return len(self._fanout.subscriptions)

    @property
    def overflowed(self) -> bool:
        return self._time() < max(self._overflowed_at, self.pollers.overflowed_at) + self.window

    @property
    def paused(self) -> bool:
        """Whether the daemon has stood still within the last window."""
        if (now := self._now()) > self._ticked_at + PAUSE:
            self._paused_at = self._ticked_at = now
        return now < self._paused_at + self.window

    def subscribe(self, kind: Kind, name: str) -> Subscription:
        if kind.limited and self.waiting >= (limit := self._config.limits.watchers):
            raise TooMany(f"{limit} clients are waiting already (limits.watchers)")
        return self._fanout.open(kind, name)

    async def make_views(self, wanted: Collection[tuple[str, Filter]]) -> None:
        """For a stream of many sets, before it follows them. Large ones are made in slices."""
        narrowed = dict.fromkeys(each for each in wanted if each[1] != NO_FILTER)
        if len(narrowed) > (limit := self._config.limits.views):
            raise TooMany(f"a stream may have {limit} distinct filters at most (limits.views)")
        await turns.warm(lambda: [self._catalog.view(*each, waiting=True) for each in narrowed])

    @contextmanager
    def counting_refusal(self, peer: object, agent: str) -> Generator[None]:
        """For a stream. A client that a limit turns away goes on routing by its old sets."""
        try:
            yield
        except TooMany:
            self.polled(peer, agent, None, None, answered=False)
            raise

    def reconnected(self, subscription: Subscription) -> bool:
        """Let a new stream stand for one lost one. Names repeat, so its views must match too."""
        for lost, at in self._departed.items():
            same = (lost.kind, lost.name) == (subscription.kind, subscription.name)
            if same and at <= subscription.opened_at and set(lost.views) <= set(subscription.views):
                del self._departed[lost]
                return True
        return False

    def polled(
        self, peer: object, agent: str, source: object, view: View | None, answered: bool
    ) -> Poll:
        """Note a poll of the view, or with None of every service, as its answer is taken."""
        has = self._versions.last if answered else None
        return self.pollers.note((peer, agent[:200], view), source, has)

    def end(self) -> None:
        self._fanout.end()

    async def run(self) -> None:
        for tick in count():
            self._ticked_at = self._now()
            await asyncio.sleep(until_beat(TICK))
            self.transfers.look()
            if not self.paused and tick % 10 == 0:
                self._forget()

    def __iter__(self) -> Iterator[Consumer]:
        self._forget()
        to_unix = self._catalog.clock.unix() - self._time()
        for each in chain(self._fanout.subscriptions, self._departed):
            if OWN_AGENT not in each.name:
                name = f"{each.name}, disconnected" if each in self._departed else each.name
                yield Consumer(each.kind.name, name, each.views, each.has, each.opened_at + to_unix)
        for (peer, agent, view), has in self.pollers.oldest_sets().items():
            if OWN_AGENT not in agent:
                yield Consumer("poller", describe(peer, agent), [view] if view else None, has)

    def _depart(self, subscription: Subscription) -> None:
        if len(self._departed) >= MAX_RECENT:
            self._overflowed_at = self._time()
        elif OWN_AGENT not in subscription.name:
            self._departed[subscription] = self._time()

    def _forget(self) -> None:
        oldest = self._time() - self.window
        self.pollers.forget_before(oldest)
        self._departed = {lost: at for lost, at in self._departed.items() if at > oldest}


def describe(peer: object, agent: str) -> str:
    # A header's stray bytes arrive as lone surrogates, which JSON cannot carry.
    return f"{peer or 'unix'} {agent[:200]}".strip().encode(errors="replace").decode()
