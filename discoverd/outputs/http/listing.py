"""What the routes that list all services in one body share."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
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


class Listing(NamedTuple):
    services: list[Service]
    now: float
    headers: dict[str, str]  # they tell of the stalest


def every_service(catalog: Catalog, query: Query) -> Listing:
    services, now = catalog.listable(), catalog.clock.now()
    ages = [s.freshness.age(now) for s in services if s.whole.check(now, query.max_stale)]
    oldest = max((age for age in ages if age is not None), default=None)
    return Listing(services, now, responses.staleness(oldest) if ages else {})


async def warm(catalog: Catalog, describe: Callable[[Service], object]) -> None:
    """Describe each service once in slices, so that describing all at one moment is quick."""

    def describe_known(services: Sequence[Service]) -> list[object]:
        return [describe(each) for each in services if each.freshness.known]

    async for part in turns.in_parts(list(catalog.services.values())):
        await turns.warm(partial(describe_known, part))


@contextmanager
def polling(context: Context, query: Query, request: web.BaseRequest) -> Generator[Listing]:
    """List them for a consumer, which has them if the block succeeds. It must not await."""
    answered = False
    try:
        yield every_service(context.catalog, query)
        answered = True
    finally:
        if request.method == "GET":
            agent, by = request.headers.get("User-Agent", ""), connection_of(request)
            by.poll = context.consumers.polled(by.peer, agent, by.number, None, answered)
