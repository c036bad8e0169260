"""What the routes that list all services in one body share."""

from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from discoverd.catalog.service import Service
from discoverd.hub.context import Context
from discoverd.hub.hub import Hub
from discoverd.outputs.http import replies
from discoverd.outputs.http.query import Query


def every_service(hub: Hub, query: Query) -> tuple[list[Service], dict[str, str]]:
    """Return the services to list, and the headers that tell of the stalest among them."""
    services = hub.ready_services()
    for service in services:
        hub.require(service.whole, query.max_stale)
    ages = [hub.age(service) for service in services if service.stale]
    oldest = max((age for age in ages if age is not None), default=None)
    return services, replies.staleness(oldest) if ages else {}


@contextmanager
def polling(context: Context, request: web.BaseRequest) -> Iterator[None]:
    """Count the caller as a consumer of every service, which has them if the block succeeds."""
    stamp, has = context.hub.clock.last, None
    try:
        yield
        has = stamp
    finally:
        if request.method == "GET":
            context.receipts.polled(
                request.remote, request.headers.get("User-Agent", ""), None, has
            )
