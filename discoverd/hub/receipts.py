"""Knows who consumes each set and how much of it they have, and so when an address has drained."""

import asyncio
import math
from collections.abc import Collection, Iterator
from time import monotonic, time
from typing import Any, NamedTuple

from discoverd.catalog.service import Service
from discoverd.catalog.view import View
from discoverd.hub.hub import Hub
from discoverd.hub.watcher import Watcher
from discoverd.model import Instance
from discoverd.util.http_client import OWN_AGENT

MAX_RECENT = 20_000  # twice the default limit on watchers


class Consumer(NamedTuple):
    kind: str
    name: str
    views: Collection[View] | None  # None: every service
    has: int

    def lacks(self, service: Service, version: int) -> bool:
        """Whether it may still hold one of the service's sets from before `version`."""
        views = [service.whole] if self.views is None else self.views
        # A view that has not changed since the consumer read it owes it nothing.
        return any(
            self.has < version and (view.closed or self.has < view.changed_at)
            for view in views
            if view.service is service
        )


class Receipts:
    def __init__(self, hub: Hub) -> None:
        self.window = 0.0
        self.reloading = False  # hooks are being replaced, so some may be missing
        self._hub = hub
        self._polls: dict[tuple[object, str, View | None], tuple[float, int]] = {}
        self._departed: dict[Watcher, float] = {}
        self._overflowed_at = -math.inf

    def polled(self, peer: object, agent: str, view: View | None, has: int | None) -> None:
        """Note a poll of the view, or with None of every service.

        `has` is None if it failed. That poller goes on with its old set, so it still counts.
        """
        key = (peer, agent[:200], view)
        if len(self._polls) >= MAX_RECENT and key not in self._polls:
            self._overflowed_at = monotonic()
        else:
            self._polls[key] = (monotonic(), has or self._polls.get(key, (0, 0))[1])

    def disconnected(self, watcher: Watcher) -> None:
        """An xDS client that loses its stream goes on routing, so it counts for one more window."""
        if len(self._departed) >= MAX_RECENT:
            self._overflowed_at = monotonic()
        else:
            self._departed[watcher] = monotonic()

    def reconnected(self, watcher: Watcher) -> bool:
        """Let a new stream stand for one lost one. Names repeat, so its views must match too."""
        for lost in self._departed:
            if lost.name == watcher.name and set(lost.views) <= set(watcher.views):
                del self._departed[lost]
                return True
        return False

    async def run(self) -> None:
        while True:
            await asyncio.sleep(5)
            self._forget()

    def consumers(self) -> Iterator[Consumer]:
        self._forget()
        for watcher in self._hub.watchers:
            if OWN_AGENT not in watcher.name:
                yield Consumer(watcher.kind, watcher.name, watcher.views, watcher.has)
        for lost in self._departed:
            yield Consumer(lost.kind, f"{lost.name}, disconnected", lost.views, lost.has)
        for (peer, agent, view), (_, has) in self._polls.items():
            if OWN_AGENT not in agent:
                yield Consumer("poller", describe(peer, agent), [view] if view else None, has)

    def receipt(self, service: Service, address: str) -> dict[str, Any]:
        since = service.departures.get(address)
        states = {i.state for i in _instances_at(service, address)}
        # A filtered record was seen, and is in no set.
        seen = (
            since
            or states
            or any(
                skip.instance and skip.instance.address == address
                for skip in service.table.skipped.values()
            )
        )
        since = since or service.departures.horizon
        laggards = [f"{c.kind} {c.name}" for c in self.consumers() if c.lacks(service, since)]
        now = monotonic()
        if now >= service.fresh_until:
            reason = f"the set is {'stale' if service.known else 'unknown'}, so it proves nothing"
        elif "ready" in states:
            reason = f"{address} is still ready"
        elif not seen:
            reason = f"the daemon has never seen {address} in {service.name}; is it a typo?"
        elif laggards:
            reason = f"{len(laggards)} consumer(s) may still send to {address}"
        elif self.reloading:
            reason = "the config is being reloaded"
        elif now < service.added_at + self.window:
            reason = (
                f"the service has been up for under {self.window:g} s, and may not know everyone"
            )
        elif now < self._overflowed_at + self.window:
            reason = f"more than {MAX_RECENT} recent consumers, so some are not tracked"
        else:
            reason = None
        return {
            "service": service.name,
            "address": address,
            "drained": reason is None,
            "reason": reason,
            "laggards": sorted(laggards)[:100],
        }

    def status(self) -> list[dict[str, Any]]:
        everything = [service.whole for service in self._hub.services.values()]
        rows = []
        for consumer in self.consumers():
            views = everything if consumer.views is None else consumer.views
            missed = [view.changed_at for view in views if view.changed_at > consumer.has]
            rows.append(
                {
                    "kind": consumer.kind,
                    "name": consumer.name,
                    "services": sorted({view.service.name for view in views})[:20],
                    "current": not missed,
                    "lag_seconds": round(max(0, time() - min(missed) / 1e6), 3) if missed else 0,
                }
            )
        return sorted(rows, key=lambda row: (row["current"], row["kind"], row["name"]))[:200]

    def _forget(self) -> None:
        oldest = monotonic() - self.window
        self._polls = {key: poll for key, poll in self._polls.items() if poll[0] > oldest}
        self._departed = {lost: at for lost, at in self._departed.items() if at > oldest}


def describe(peer: object, agent: str) -> str:
    # A header's stray bytes arrive as lone surrogates, which JSON cannot carry.
    return f"{peer or 'unix'} {agent[:200]}".strip().encode(errors="replace").decode()


def _instances_at(service: Service, address: str) -> Iterator[Instance]:
    return (i for _, i in service.table.members.items() if i.address == address)
