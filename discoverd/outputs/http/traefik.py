"""All services, for Traefik's HTTP provider."""

import msgspec
from aiohttp import web

from discoverd.hub.context import Context
from discoverd.hub.sets import ready_addresses
from discoverd.outputs.http import replies
from discoverd.outputs.http.listing import every_service
from discoverd.outputs.http.query import Query


async def traefik(context: Context, query: Query, request: web.BaseRequest) -> web.Response:
    hub, stamp = context.hub, context.hub.clock.last
    services, headers = every_service(hub, query)
    await context.resolver.settle(*(service.whole for service in services))
    described = {}
    for service in services:
        # Traefik dials names itself, but one that does not resolve would take a share of requests.
        endpoints = await context.resolver.endpoints(service.whole)
        cache, scheme = service.whole.cache, service.config.traefik_scheme
        if (traefik, scheme) not in cache:
            addresses = ready_addresses(endpoint.instance for endpoint in endpoints)
            servers = [{"url": f"{scheme}://{address}"} for address in addresses]
            encoded = msgspec.json.encode({"loadBalancer": {"servers": servers}})
            cache[traefik, scheme] = msgspec.Raw(encoded)
        described[service.name] = cache[traefik, scheme]
    context.receipts.polled(request.remote, request.headers.get("User-Agent", ""), None, stamp)
    return replies.json({"http": {"services": described}}, headers=headers)
