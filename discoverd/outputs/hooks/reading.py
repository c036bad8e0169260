"""What a hook reads: one service or all of them, as of one moment."""

import asyncio
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from discoverd.catalog.freshness import Source
from discoverd.catalog.view import View
from discoverd.config.schema import EVERY_SERVICE
from discoverd.errors import Error, Unavailable
from discoverd.model import Instance, slices
from discoverd.outputs.context import Context
from discoverd.routing.routes import Routes

AT_ONCE = 50  # services read in one turn of the event loop
NO_ROUTES = Routes([])
GONE = "a service has just gone"

_NAME = attrgetter("service.name")


class Set(NamedTuple):
    head: dict[str, Any]
    instances: list[Instance]
    routes: Routes
    source: Source
    refused: bool = False


class Reading:
    def __init__(self, context: Context, service: str) -> None:
        self.of_all = service == EVERY_SERVICE
        self._context, self._service = context, service

    def views(self, had: list[View]) -> list[View]:
        catalog = self._context.catalog
        if self.of_all:
            return [service.whole for service in catalog.services.values()]
        try:
            return [catalog.view(self._service, waiting=True)]
        except Error:  # as in the middle of a reload, which has yet to add it
            return had

    async def sets(self, views: list[View], resolved: bool) -> dict[str, Set]:
        """By service, in the order of their names. Raises while any that matters is unknown."""
        sets: dict[View, Set] = {}
        versions: dict[View, int] = {}
        behind, at_once = views, AT_ONCE
        # Many are read in slices, and those that changed meanwhile again, until one slice does it.
        while True:
            await asyncio.sleep(0)
            if resolved:
                await self._context.router.settle(*behind)
            listed = self._listed(views)
            behind = [view for view in listed if versions.get(view) != view.changed_at]
            for part in slices(behind, at_once):
                if len(behind) > at_once:
                    await asyncio.sleep(0)
                for view in part:
                    sets[view], versions[view] = self._read(view, resolved), view.changed_at
            if len(behind) <= at_once:
                break
            behind = [view for view in behind if versions[view] != view.changed_at]
            at_once *= 2  # so that it ends under any churn
        await asyncio.sleep(0)
        return {view.service.name: sets[view] for view in sorted(listed, key=_NAME)}

    def by_key(self, sets: dict[str, Set]) -> dict[str, Instance]:
        """Keys can repeat between services, so for all services each has its name in front."""
        return {
            f"{name} {instance.key}" if self.of_all else instance.key: instance
            for name, each in sets.items()
            for instance in each.instances
        }

    def canaries(self, sets: dict[str, Set]) -> dict[str, Any]:
        return {name: each.head["canary"] for name, each in sets.items() if "canary" in each.head}

    def _listed(self, views: list[View]) -> list[View]:
        if any(view.closed for view in views) or not (views or self.of_all):
            raise Unavailable(GONE)
        return [each.whole for each in self._context.catalog.listable()] if self.of_all else views

    def _read(self, view: View, resolved: bool) -> Set:
        if view.closed:
            raise Unavailable(GONE)
        view.check(now := self._context.catalog.clock.now())
        return Set(
            msgspec.to_builtins(view.header(now)),
            view.members.sorted(),
            self._context.router.resolved(view) if resolved else NO_ROUTES,
            view.service.freshness.source,
            view.service.freshness.refused,
        )


def service_of(key: str) -> str:
    """For a key that `by_key` gave for all services."""
    return key.partition(" ")[0]
