"""The routes that list keys, each with why it is in a set or out: for one service, or a search."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain

import msgspec
from aiohttp import web
from msgspec.structs import asdict

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.explain import Explainer, matches, skipped_row
from discoverd.config.filters import NO_FILTER
from discoverd.errors import Invalid
from discoverd.model import Kind, Skip
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http.query import Query
from discoverd.outputs.http.status import service_status
from discoverd.routing.routes import Routes
from discoverd.util import turns
from discoverd.util.pieces import with_commas
from discoverd.v1.incidents import Found, FoundKey
from discoverd.v1.replies import ExplanationHeader, Key

FOUND = 50  # of each kind, unless `limit` says otherwise
_UNRESOLVED = "left out of xDS, DNS, Traefik and hooks: {} does not resolve ({})"


async def explain(
    context: Context, name: str, query: Query, _request: web.BaseRequest
) -> web.StreamResponse:
    service, router = context.catalog.service(name), context.router
    await router.settle(view := service.whole)
    await turns.warm(lambda: router.published(view).shares)
    stale = view.require(now := context.catalog.clock.now())
    head = ExplanationHeader(**asdict(view.header(now)))
    headers = responses.staleness(service.freshness.age(now)) if stale else {}
    problems, routes = router.problems(view), router.published(view)
    has_notes = bool(problems) or routes.shares.has_idle
    explainer, is_what_if = Explainer(service, query.filter), query.filter != NO_FILTER
    counts, parts = Counter[str](), list[bytes]()

    def steps() -> Iterator[None]:
        for part in explainer.parts():
            first = counts["matching"]
            if query.search and not (has_notes or explainer.may_match(part, query.search)):
                pass
            elif not (query.search or is_what_if or query.page(range(part.size), first)):
                counts["matching"] += part.size
            else:
                rows = explainer.rows(part)
                for row in rows if has_notes else ():
                    _add_routing(row, problems, routes)
                if is_what_if:
                    counts.update(["what_if" if row.what_if else row.status for row in rows])
                rows = explainer.matching(rows, query.search) if query.search else rows
                counts["matching"] += len(rows)
                parts.append(msgspec.json.encode(query.page(rows, first))[1:-1])
            yield

    await turns.finish(steps())
    head.matching = counts["matching"]
    if hint := context.catalog.hints.about(service):
        head.warning = hint
    elif is_what_if:
        head.would_remove = counts["what_if"]
        if not counts["ready"]:
            head.warning = "this filter would leave no ready instance"
    opening = msgspec.json.encode(head)[:-1] + b',"keys":['
    return responses.json_parts([opening, *with_commas(parts), b"]}\n"], headers)


def _add_routing(row: Key, problems: dict[str, str], routes: Routes) -> None:
    host = row.address.rpartition(":")[0] if problems and row.address else ""
    if host in problems and row.status in ("ready", "draining"):
        row.reason = _UNRESOLVED.format(host, problems[host])
    # A host name that does not resolve can move the traffic on, for some outputs only.
    elif row.status == "ready" and not problems and (why := routes.why_idle(row.address or "")):
        row.reason += f", but it gets no traffic: {why}"


async def search(context: Context, query: Query, _request: web.BaseRequest) -> web.Response:
    if not query.search:
        raise Invalid("the parameter 'search' is needed")
    catalog, limit = context.catalog, FOUND if query.limit is None else query.limit
    names = [name for name in catalog.roster.folded if query.search in name]
    best = sorted(names, key=lambda name: (name != query.search, name))[:limit]
    services = [service_status(catalog, catalog.roster.folded[name], named=True) for name in best]
    found = Found(services, len(names) - len(best), [], 0)

    def steps() -> Iterator[None]:
        for service, rows in _matching_keys(catalog, query.search):
            shown = rows[: limit - len(found.keys)]
            found.keys += [FoundKey(service, row) for row in shown]
            found.more_keys += len(rows) - len(shown)
            yield

    await turns.finish(steps())
    return responses.json(found)


def _matching_keys(catalog: Catalog, text: str) -> Iterator[tuple[str | None, list[Key]]]:
    """In small steps, of which most find nothing."""
    for service in list(catalog.services.values()):
        explainer = Explainer(service)
        for part in explainer.parts():
            rows = explainer.rows(part) if explainer.may_match(part, text) else []
            yield service.name, explainer.matching(rows, text)
    for pattern in list(catalog.roster.patterns.values()):
        for segment, records in list(pattern.unclaimed.items()):
            why = pattern.problems.get(segment, "it makes no service of this key")
            skip = Skip(Kind.IGNORED, f"pattern {pattern.name!r}: {why}")
            for record in list(records.values()):
                row = skipped_row(record.key, skip)
                is_hit = matches(row, record, text) and not _is_served(catalog, record.key)
                yield None, [row] if is_hit else []


def _is_served(catalog: Catalog, key: bytes) -> bool:
    """A configured service has taken the pattern's place."""
    configured = chain.from_iterable(catalog.roster.by_range.values())
    return any(key in service.table.records for service in configured)
