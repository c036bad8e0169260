"""The routes for an incident: what is wrong, how one service stands, and what has happened."""

from collections import Counter
from collections.abc import Iterator

from aiohttp import web

from discoverd.catalog.service import Service
from discoverd.model import slices
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses, status
from discoverd.outputs.http.query import Query
from discoverd.routing.routes import Routes
from discoverd.util import turns
from discoverd.v1.incidents import Overview, Share, Summary, Totals

SERVICES = 50  # unless `limit` says otherwise
MAX_SHARES = 50


async def overview(context: Context, query: Query, _request: web.BaseRequest) -> web.Response:
    catalog, counts = context.catalog, Counter[str]()
    await status.count(catalog.services.values())
    by_worst: dict[str, list[Service]] = {trouble: [] for trouble in (*status.TROUBLES, "")}

    def rank() -> Iterator[None]:
        for part in slices([catalog.services[name] for name in sorted(catalog.services)]):
            now = catalog.clock.now()
            for service in part:
                if troubles := status.troubles(service, now):
                    counts.update(troubles)
                by_worst[troubles[0] if troubles else ""].append(service)
            yield

    await turns.finish(rank())
    ranked = [*group for group in by_worst.values()]
    page = query._replace(limit=SERVICES if query.limit is None else query.limit).page(ranked)
    rows = await status.services(catalog, list(page), named=True)
    drains, more_drains = (progress := status.progress(context)).drains()
    troubled = len(ranked) - len(by_worst[""])
    reply = Overview(
        **status.daemon(context, progress),
        totals=Totals(len(ranked), counts["stale"], counts["unknown"], troubled),
        services=rows,
        drains=drains,
        more_drains=more_drains,
    )
    return responses.json(reply)


async def summary(
    context: Context, name: str, _query: Query, _request: web.BaseRequest
) -> web.Response:
    def shares() -> list[Share]:
        routes = context.router.published(context.catalog.service(name).whole)
        return routes.cache.get(_shares, routes)

    await turns.warm(lambda: (shares(), context.catalog.service(name).table.counts))
    service = context.catalog.service(name)
    progress, by_traffic = status.progress(context, service), shares()
    (consumers, more_consumers), (drains, more_drains) = progress.consumers(), progress.drains()
    reply = Summary(
        service=status.service_status(context.catalog, service, named=True),
        shares=by_traffic[:MAX_SHARES],
        more_shares=len(by_traffic[MAX_SHARES:]),
        canary=service.whole.header(None).canary or None,
        rules=list(map(str, context.catalog.rulebook.about(service.config.key_range))),
        drains=drains,
        more_drains=more_drains,
        consumers=consumers,
        more_consumers=more_consumers,
    )
    return responses.json(reply)


def _shares(routes: Routes) -> list[Share]:
    """The largest first."""
    weights, ready, traffic = routes.shares.weights, Counter[str](), Counter[str]()
    for (version, group), count in routes.by_version().items():
        ready[version] += count
        traffic[version] += count * weights.get(group, 0)
    total = traffic.total()
    return [Share(v, ready[v], round(100 * part / total, 4)) for v, part in traffic.most_common()]


async def history(
    context: Context, name: str | None, query: Query, _request: web.BaseRequest
) -> web.StreamResponse:
    parts = await context.history.history(name, query.since, query.address, query.limit)
    return responses.json_parts(parts, {})


async def whole_history(
    context: Context, query: Query, request: web.BaseRequest
) -> web.StreamResponse:
    return await history(context, None, query, request)


async def timeline(
    context: Context, name: str, query: Query, _request: web.BaseRequest
) -> web.Response:
    return responses.json(await context.history.timeline(name, query.since))
