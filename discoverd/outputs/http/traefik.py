"""All services, for Traefik's HTTP provider."""

from collections import Counter

import msgspec
from aiohttp import web

from discoverd.catalog.service import Service
from discoverd.errors import Unavailable
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http.listing import poll
from discoverd.outputs.http.query import Query
from discoverd.routing.routes import Endpoint, Routes
from discoverd.util.pieces import pack, with_commas
from discoverd.v1.replies import TraefikServer

JOINED = 4096  # bytes; with many small services, each part costs more than a copy of it


async def traefik(context: Context, query: Query, request: web.BaseRequest) -> web.StreamResponse:
    await context.router.settle(*(each.whole for each in context.catalog.services.values()))
    parts, headers = await poll(context, query, request, _describe)
    # A `TraefikConfig`. Traefik refuses an empty object of services.
    body = [b'{"http":{"services":{', *parts[1:], b"}}}\n"] if parts else [b"{}\n"]
    return responses.json_parts(body, headers)


def _describe(context: Context, service: Service, _now: float) -> list[bytes]:
    """Its first part is a comma."""
    # Traefik dials names itself, but one that does not resolve would take a share of the requests.
    try:
        routes = context.router.resolved(service.whole)
    except Unavailable:  # our DNS is down, which must not hold up the other services
        routes = context.router.published(service.whole)
    return routes.cache.get(_service, routes, service.name, service.config.traefik_scheme)


def _service(routes: Routes, name: str, scheme: str) -> list[bytes]:
    if routes.shares.even and not any(routes.render(_has_shared_name)):
        pages = routes.render(_servers, scheme)
    else:
        pages = routes.render_weighted(_weighted_servers, routes.shares.weights, scheme)
    opening = b'%s:{"loadBalancer":{"servers":[' % msgspec.json.encode(name)
    return [b",", *pack([opening, *with_commas(pages), b"]}}"], JOINED)]


def _has_shared_name(endpoints: list[Endpoint]) -> bool:
    """Whether a host name stands for several IP addresses, each with a share."""
    names = [each.instance.key for each in endpoints if each.address != each.instance.address]
    return len(set(names)) < len(names)


def _servers(endpoints: list[Endpoint], scheme: str) -> bytes:
    addresses = dict.fromkeys([each.instance.address for each in endpoints if each.ready])
    return msgspec.json.encode([TraefikServer(f"{scheme}://{each}") for each in addresses])[1:-1]


def _weighted_servers(endpoints: list[tuple[Endpoint, int]], scheme: str) -> bytes:
    weights: Counter[str] = Counter()
    for each, weight in endpoints:  # a host name stands for all its IP addresses
        weights[f"{scheme}://{each.instance.address}"] += weight
    return msgspec.json.encode([TraefikServer(*each) for each in weights.items()])[1:-1]
