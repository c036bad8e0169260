"""All services, for Prometheus's `http_sd`."""

import re

import msgspec
from aiohttp import web

from discoverd.catalog.view import View
from discoverd.hub.context import Context
from discoverd.hub.endpoints import ByAddress
from discoverd.model import Instance
from discoverd.outputs.http import replies
from discoverd.outputs.http.listing import every_service, polling
from discoverd.outputs.http.query import Query

_META = "__meta_discoverd_"
# One bad label name would make Prometheus refuse the whole body.
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_]")
_END = b"}}"


async def prometheus(context: Context, query: Query, request: web.BaseRequest) -> web.Response:
    with polling(context, request):
        services, headers = every_service(context.hub, query)
    groups = (context.hub.cached(service.whole, _service_groups) for service in services)
    body = b"[%s]\n" % b",".join(filter(None, groups))
    return web.Response(body=body, headers={"Content-Type": replies.JSON, **headers})


def _service_groups(view: View) -> bytes:
    groups = ByAddress.merged(view.members.render(_page_groups))
    stale = "true" if view.service.stale else "false"
    shared = {f"{_META}service": view.service.name, f"{_META}stale": stale}
    ending = b"," + msgspec.json.encode(shared)[1:-1] + _END + b","
    return ending.join([*groups.ready.values(), *groups.draining.values(), b""])[:-1]


def _page_groups(instances: list[Instance]) -> ByAddress[bytes]:
    return ByAddress.of((each.address, each, _group(each)) for each in instances)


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
    return msgspec.json.encode({"targets": [instance.address], "labels": labels}).removesuffix(_END)
