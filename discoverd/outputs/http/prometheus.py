"""All services, for Prometheus's `http_sd`."""

import re

import msgspec
from aiohttp import web

from discoverd.catalog.service import Service
from discoverd.model import Instance
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http.listing import poll
from discoverd.outputs.http.query import Query
from discoverd.routing.routes import Endpoint, Routes
from discoverd.v1.replies import TargetGroup

# One bad label name would make Prometheus refuse the whole body.
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_]")


async def prometheus(
    context: Context, query: Query, request: web.BaseRequest
) -> web.StreamResponse:
    parts, headers = await poll(context, query, request, _pages)
    first, *others = parts or [b","]
    return responses.json_parts([b"[", first[1:], *others, b"]\n"], headers)


def _pages(context: Context, service: Service, now: float) -> list[bytes]:
    """Each group has a comma before it."""
    routes, stale = context.router.published(service.whole), not service.freshness.is_fresh(now)
    return routes.cache.get(_service_pages, routes, service.name, stale)


def _service_pages(routes: Routes, service: str, stale: bool) -> list[bytes]:
    return list(filter(None, routes.render(_page, service, "true" if stale else "false")))


def _page(endpoints: list[Endpoint], service: str, stale: str) -> bytes:
    groups = [_group(each.instance, service, stale) for each in endpoints]
    return b"," + msgspec.json.encode(groups)[1:-1] if groups else b""


def _group(instance: Instance, service: str, stale: str) -> TargetGroup:
    labels = {
        "__meta_discoverd_key": instance.key,
        "__meta_discoverd_id": instance.id,
        "__meta_discoverd_version": instance.version,
        "__meta_discoverd_state": instance.state,
        "__meta_discoverd_service": service,
        "__meta_discoverd_stale": stale,
    }
    for name, value in instance.labels.items():
        labels[f"__meta_discoverd_label_{_NOT_IN_NAMES.sub('_', name)}"] = value
    return TargetGroup([instance.address], labels)
