"""All services, for Prometheus's `http_sd`."""

import re

import msgspec
from aiohttp import web

from discoverd.catalog.view import View
from discoverd.hub.context import Context
from discoverd.model import Instance
from discoverd.outputs.http import replies
from discoverd.outputs.http.listing import every_service
from discoverd.outputs.http.query import Query

_META = "__meta_discoverd_"
# One bad label name would make Prometheus refuse the whole body.
_NOT_IN_NAMES = re.compile(r"[^a-zA-Z0-9_]")
_END = b"}}"


async def prometheus(context: Context, query: Query, request: web.BaseRequest) -> web.Response:
    services, headers = every_service(context.hub, query)
    groups = (context.hub.cached(service.whole, _service_groups) for service in services)
    body = b"[%s]\n" % b",".join(filter(None, groups))
    context.receipts.polled(request.remote, request.headers.get("User-Agent", ""), None)
    return web.Response(body=body, headers={"Content-Type": replies.JSON, **headers})


def _service_groups(view: View) -> bytes:
    chosen: dict[str, tuple[Instance, bytes]] = {}
    for page in view.members.render(_page_groups):
        for group in page:
            instance = group[0]
            first = chosen.setdefault(instance.address, group)[0]
            if first.state != instance.state == "ready":
                chosen[instance.address] = group
    stale = "true" if view.service.stale else "false"
    shared = {f"{_META}service": view.service.name, f"{_META}stale": stale}
    ending = b"," + msgspec.json.encode(shared)[1:-1] + _END
    return (ending + b",").join([start for _, start in chosen.values()]) + ending if chosen else b""


def _page_groups(instances: list[Instance]) -> list[tuple[Instance, bytes]]:
    """Encode each instance's target group, open at its end for the service's own labels."""
    groups = []
    for each in instances:
        labels = {
            f"{_META}key": each.key,
            f"{_META}id": each.id,
            f"{_META}version": each.version,
            f"{_META}state": each.state,
        }
        for name, value in each.labels.items():
            labels[f"{_META}label_{_NOT_IN_NAMES.sub('_', name)}"] = value
        encoded = msgspec.json.encode({"targets": [each.address], "labels": labels})
        groups.append((each, encoded.removesuffix(_END)))
    return groups
