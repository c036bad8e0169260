"""The table of routes, and the parameters that each accepts."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web
from yarl import URL

from discoverd.errors import NotFound, quoted, suggest
from discoverd.hub.context import Context
from discoverd.outputs.http import (
    address_set,
    files,
    inspection,
    metrics,
    prometheus,
    query,
    traefik,
)

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

_POLLING = (*query.FILTERS, "after", "wait", "max_stale")

ROUTES: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "/status": (inspection.status, ()),
    "/healthz": (inspection.healthz, ()),
    "/readyz": (inspection.readyz, ()),
    "/metrics": (metrics.metrics, ()),
    "/v1/services": (inspection.services, ("max_stale",)),
    "/v1/services/{name}": (address_set.JsonRoute, (*_POLLING, "record")),
    "/v1/services/{name}/addresses": (address_set.AddressesRoute, _POLLING),
    "/v1/services/{name}/events": (address_set.events, (*query.FILTERS, "record")),
    "/v1/services/{name}/explain": (inspection.explain, query.FILTERS),
    "/v1/services/{name}/drained": (inspection.drained, ("address",)),
    "/v1/traefik": (traefik.traefik, ("max_stale",)),
    "/v1/prometheus": (prometheus.prometheus, ("max_stale",)),
    **dict.fromkeys(files.FILES, (files.static, ())),
}


def route(context: Context, url: URL) -> Handler:
    parts = (url.path.rstrip("/") or "/").split("/")
    names = parts[3:4] if parts[1:3] == ["v1", "services"] else []
    pattern = "/".join([*parts[:3], "{name}", *parts[4:]] if names else parts)
    if pattern not in ROUTES:
        raise NotFound(f"no route {quoted(url.path)}; {suggest(pattern, ROUTES)}")
    answer, parameters = ROUTES[pattern]
    arguments = (context, *names, query.parse(url, parameters))
    handler: Handler = (
        answer(*arguments) if isinstance(answer, type) else partial(answer, *arguments)
    )
    return handler
