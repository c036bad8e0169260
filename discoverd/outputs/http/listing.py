"""What the routes that list all services in one body share."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from aiohttp import web

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.service import Service
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http.connection import connection_of
from discoverd.outputs.http.query import Query
from discoverd.util import turns

Describe = Callable[[Context, Service, float], list[bytes]]  # one service, at that time


class Listing(NamedTuple):
    services: list[Service]
    now: float
    headers: dict[str, str]  # they tell of the stalest


def every_service(catalog: Catalog, query: Query) -> Listing:
    services, now = catalog.listable(), catalog.clock.now()
    ages = [s.freshness.age(now) for s in services if s.whole.check(now, query.max_stale)]
    oldest = max((age for age in ages if age is not None), default=None)
    return Listing(services, now, responses.staleness(oldest) if ages else {})


async def poll(
    context: Context, query: Query, request: web.BaseRequest, describe: Describe
) -> tuple[list[bytes], dict[str, str]]:
    """The parts and headers of an answer, as of one moment. The consumer then counts as having it.

    The services are described in slices, and only those that change meanwhile are done again.
    """
    catalog, answered = context.catalog, False
    early: dict[Service, tuple[int, list[bytes]]] = {}

    def describe_early(services: Sequence[Service]) -> None:
        now = catalog.clock.now()
        for each in services:
            if each.freshness.known:
                parts = describe(context, each, now)
                if each.freshness.is_fresh(now):
                    early[each] = each.whole.generation, parts

    def describe_at(service: Service, now: float) -> list[bytes]:
        generation, parts = early.get(service, (None, []))
        if generation == service.whole.generation and service.freshness.is_fresh(now):
            return parts
        return describe(context, service, now)

    async for part in turns.in_parts(list(catalog.services.values())):
        await turns.warm(partial(describe_early, part))
    try:
        services, now, headers = every_service(catalog, query)
        parts = [*describe_at(each, now) for each in services]
        answered = True
    finally:
        if request.method == "GET":
            agent, by = request.headers.get("User-Agent", ""), connection_of(request)
            by.poll = context.consumers.polled(by.peer, agent, by.number, None, answered)
    return parts, headers
