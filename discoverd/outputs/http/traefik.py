"""All services, for Traefik's HTTP provider."""

import msgspec
from aiohttp import web

from discoverd.catalog.service import Service
from discoverd.errors import Unavailable
from discoverd.hub.context import Context
from discoverd.outputs.http import replies
from discoverd.outputs.http.listing import every_service, polling
from discoverd.outputs.http.query import Query


class _Server(msgspec.Struct, gc=False):
    url: str


async def traefik(context: Context, query: Query, request: web.BaseRequest) -> web.Response:
    with polling(context, request):
        services, headers = every_service(context.hub, query)
        await context.resolver.settle(*(service.whole for service in services))
        described = {service.name: await _describe(context, service) for service in services}
    return replies.json({"http": {"services": described}}, headers=headers)


async def _describe(context: Context, service: Service) -> msgspec.Raw:
    # Traefik dials names itself, but one that does not resolve would take a share of the requests.
    try:
        endpoints = await context.resolver.endpoints(service.whole)
        ready = (each.instance for each in endpoints.ready.values())
    except Unavailable:  # our DNS is down, which must not hold up the other services
        context.hub.require(service.whole)
        ready = (each for each in service.whole.members.sorted() if each.state == "ready")
    scheme = service.config.traefik_scheme

    def encode() -> bytes:
        addresses = dict.fromkeys([instance.address for instance in ready])
        servers = [_Server(f"{scheme}://{address}") for address in addresses]
        return msgspec.json.encode({"loadBalancer": {"servers": servers}})

    return msgspec.Raw(service.whole.memo((traefik, scheme), encode))
