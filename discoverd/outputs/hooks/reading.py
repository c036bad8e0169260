"""What a hook reads: one service or all of them, as of one moment."""

from typing import Any, NamedTuple

import msgspec

from discoverd.catalog.freshness import Source
from discoverd.catalog.view import View
from discoverd.config.schema import EVERY_SERVICE
from discoverd.errors import Unavailable
from discoverd.model import Instance
from discoverd.outputs.context import Context
from discoverd.routing.routes import Routes


class Set(NamedTuple):
    head: dict[str, Any]
    instances: list[Instance]
    routes: Routes
    source: Source


class Reading:
    def __init__(self, context: Context, service: str) -> None:
        self.of_all = service == EVERY_SERVICE
        self._context, self._service = context, service

    def views(self) -> list[View]:
        catalog = self._context.catalog
        if self.of_all:
            return [service.whole for service in catalog.services.values()]
        return [catalog.view(self._service, waiting=True)]

    async def sets(self, views: list[View], resolved: bool) -> dict[str, Set]:
        """By service, in the order of their names. Raises while any that matters is unknown."""
        catalog, router = self._context.catalog, self._context.router
        if resolved:
            await router.settle(*views)
        if any(view.closed for view in views):
            raise Unavailable("a service has just gone")
        now, sets = catalog.clock.now(), {}
        for view in [service.whole for service in catalog.listable()] if self.of_all else views:
            view.check(now)
            sets[view.service.name] = Set(
                msgspec.to_builtins(view.header(now)),
                view.members.sorted(),
                router.resolved(view) if resolved else Routes([]),
                view.service.freshness.source,
            )
        return dict(sorted(sets.items()))

    def by_key(self, sets: dict[str, Set]) -> dict[str, Instance]:
        """Keys can repeat between services, so for all services each has its name in front."""
        return {
            f"{name} {instance.key}" if self.of_all else instance.key: instance
            for name, each in sets.items()
            for instance in each.instances
        }

    def canaries(self, sets: dict[str, Set]) -> dict[str, Any]:
        return {name: each.head["canary"] for name, each in sets.items() if "canary" in each.head}

    def stdin(self, sets: dict[str, Set], differences: dict[str, dict[str, Instance]]) -> bytes:
        inputs: dict[str, dict[str, Any]] = {}

        def input_of(name: str) -> dict[str, Any]:
            if name not in inputs:
                whole = (
                    sets[name].head | {"instances": sets[name].instances} if name in sets else None
                )
                inputs[name] = {"set": whole, **{kind: [] for kind in differences}}
            return inputs[name]

        for name in sets:
            input_of(name)
        for kind, instances in differences.items():
            for key, instance in instances.items():
                input_of(key.partition(" ")[0] if self.of_all else self._service)[kind].append(
                    instance
                )
        return msgspec.json.encode({"services": inputs} if self.of_all else inputs[self._service])
