"""The table of routes, with the parameters that each accepts and the type of its reply."""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, cast

from aiohttp import web
from yarl import URL

from discoverd.errors import NotFound, quoted, suggest
from discoverd.outputs.context import Context
from discoverd.outputs.http import (
    address_set,
    explanation,
    files,
    fleet,
    inspection,
    metrics,
    overview,
    prometheus,
    query,
    traefik,
)
from discoverd.outputs.http.long_reports import SHORT, LongReports
from discoverd.outputs.http.responses import Handler
from discoverd.v1 import incidents, replies

_POLLING = (*query.FILTERS, "after", "wait", "max_stale")
_HISTORY = ("since", "address", "limit")


class Route(NamedTuple):
    answer: Callable[..., Any]
    operation: str
    summary: str
    reply: Any = str
    parameters: tuple[str, ...] = ()
    media_type: str = "application/json"
    needs_set: bool = False  # so it can answer 503
    required: str | None = None  # one of the parameters
    is_report: bool = False  # with no `limit`, it lists every key or event


ROUTES = {
    "/status": Route(
        inspection.status, "status", "The etcd link, services, consumers and hooks", replies.Status
    ),
    "/healthz": Route(inspection.healthz, "healthz", "Liveness", replies.Alive),
    "/readyz": Route(
        inspection.readyz, "readyz", "Readiness, even if stale", replies.Ready, needs_set=True
    ),
    "/metrics": Route(metrics.metrics, "metrics", "Prometheus metrics", media_type="text/plain"),
    "/v1/services": Route(
        inspection.services,
        "listServices",
        "The known services",
        replies.Services,
        ("max_stale",),
        needs_set=True,
    ),
    "/v1/services/{name}": Route(
        address_set.SetRoute,
        "getSet",
        "A service's address set",
        replies.AddressSet,
        (*_POLLING, "record"),
        needs_set=True,
    ),
    "/v1/services/{name}/addresses": Route(
        address_set.AddressesRoute,
        "getAddresses",
        "The addresses to send to, one host:port a line",
        parameters=(*_POLLING, "weights"),
        media_type="text/plain",
        needs_set=True,
    ),
    "/v1/services/{name}/events": Route(
        address_set.events,
        "watchSet",
        "An AddressSet at each change",
        parameters=(*query.FILTERS, "record"),
        media_type="text/event-stream",
    ),
    "/v1/services/{name}/explain": Route(
        explanation.explain,
        "explain",
        "Why each key is in or out, and what a filter would remove",
        replies.Explanation,
        (*query.FILTERS, "search", "offset", "limit"),
        needs_set=True,
        is_report=True,
    ),
    "/v1/services/{name}/drained": Route(
        inspection.drained,
        "getReceipt",
        "Whether an address has drained from every consumer",
        replies.Receipt,
        ("address", "key"),
        required="address",
    ),
    "/v1/services/{name}/summary": Route(
        overview.summary,
        "getSummary",
        "A service's shares, rules, drains and consumers",
        incidents.Summary,
        needs_set=True,
    ),
    "/v1/services/{name}/history": Route(
        overview.history,
        "getHistory",
        "What has happened to a service, and why",
        incidents.History,
        _HISTORY,
        needs_set=True,
        is_report=True,
    ),
    "/v1/services/{name}/timeline": Route(
        overview.timeline,
        "getTimeline",
        "A service's ready instances by version, over time",
        incidents.Timeline,
        ("since",),
        needs_set=True,
    ),
    "/v1/history": Route(
        overview.whole_history,
        "getWholeHistory",
        "What has happened to all services",
        incidents.History,
        _HISTORY,
        needs_set=True,
        is_report=True,
    ),
    "/v1/overview": Route(
        overview.overview,
        "getOverview",
        "The status, with one page of services and the worst first",
        incidents.Overview,
        ("offset", "limit"),
    ),
    "/v1/search": Route(
        explanation.search,
        "search",
        "The services, addresses and keys that hold a text",
        incidents.Found,
        ("search", "limit"),
        required="search",
    ),
    "/v1/fleet": Route(
        fleet.fleet,
        "getFleet",
        "The fleet's sidecars, and who holds up each open drain",
        incidents.Fleet,
        needs_set=True,
    ),
    "/v1/traefik": Route(
        traefik.traefik,
        "traefik",
        "All services, for Traefik's HTTP provider",
        replies.TraefikConfig,
        ("max_stale",),
        needs_set=True,
    ),
    "/v1/prometheus": Route(
        prometheus.prometheus,
        "prometheus",
        "All services, for Prometheus's http_sd",
        list[replies.TargetGroup],
        ("max_stale",),
        needs_set=True,
    ),
}
_SERVED = ROUTES | dict.fromkeys(files.FILES, Route(files.static, "file", "A file of the package"))


def route(context: Context, url: URL, reports: LongReports) -> Handler:
    parts = (url.path.rstrip("/") or "/").split("/")
    names = parts[3:4] if parts[1:3] == ["v1", "services"] else []
    pattern = "/".join([*parts[:3], "{name}", *parts[4:]] if names else parts)
    if pattern not in _SERVED:
        raise NotFound(f"no route {quoted(url.path)}; {suggest(pattern, _SERVED)}")
    found = _SERVED[pattern]
    asked = query.parse(url, found.parameters)
    if isinstance(found.answer, type):
        return cast(Handler, found.answer(context, *names, asked).handle)
    handler = partial(_timed, partial(found.answer, context, *names, asked))
    if found.is_report and (asked.limit is None or asked.limit > SHORT):
        return partial(reports.send, handler)
    return handler


async def _timed(handler: Handler, request: web.BaseRequest) -> web.StreamResponse:
    """The status page asks less often for what takes long."""
    started = monotonic()
    response = await handler(request)
    if not response.prepared:
        response.headers["Server-Timing"] = f"total;dur={(monotonic() - started) * 1000:.1f}"
    return response
