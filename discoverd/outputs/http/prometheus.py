"""All services, for Prometheus's `http_sd`."""

import re
from itertools import chain

import msgspec
from aiohttp import web

from discoverd.model import Instance
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http.listing import polling
from discoverd.outputs.http.query import Query
from discoverd.routing.routes import Endpoint, Routes
from discoverd.v1.replies import TargetGroup

_META = "__meta_discoverd_"
# One bad label name would make Prometheus refuse the whole body.
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_]")
_END = b"}}"


async def prometheus(context: Context, query: Query, request: web.BaseRequest) -> web.Response:
    with polling(context, query, request) as (services, now, headers):
        groups = []
        for service in services:
            routes, stale = (
                context.router.published(service.whole),
                not service.freshness.is_fresh(now),
            )
            groups.append(routes.cache.get(_service_groups, routes, service.name, stale))
    body = b"[%s]\n" % b",".join(filter(None, groups))
    return web.Response(body=body, headers={"Content-Type": responses.JSON, **headers})


def _service_groups(routes: Routes, service: str, stale: bool) -> bytes:
    shared = {f"{_META}service": service, f"{_META}stale": "true" if stale else "false"}
    ending = b"," + msgspec.json.encode(shared)[1:-1] + _END + b","
    return ending.join([*chain.from_iterable(routes.render(_page_groups)), b""])[:-1]


def _page_groups(endpoints: list[Endpoint]) -> list[bytes]:
    return [_group(each.instance) for each in endpoints]


def _group(instance: Instance) -> bytes:
    """Encode a target group, open at its end for the service's own labels."""
    labels = {
        f"{_META}key": instance.key,
        f"{_META}id": instance.id,
        f"{_META}version": instance.version,
        f"{_META}state": instance.state,
    }
    for name, value in instance.labels.items():
        labels[f"{_META}label_{_NOT_IN_NAMES.sub('_', name)}"] = value
    return msgspec.json.encode(TargetGroup([instance.address], labels)).removesuffix(_END)
