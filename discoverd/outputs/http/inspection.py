"""The routes for people and probes: status, health, explanations and drain receipts."""

import asyncio
from collections import Counter

import msgspec
from aiohttp import web
from msgspec.structs import asdict

from discoverd.catalog import explain as explanation
from discoverd.config.filters import NO_FILTER
from discoverd.errors import Invalid, Unavailable
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http import status as account
from discoverd.outputs.http.listing import every_service
from discoverd.outputs.http.query import Query
from discoverd.v1.replies import Alive, ExplanationHeader, Ready, Services

_UNRESOLVED = "left out of xDS, DNS, Traefik and hooks: {} does not resolve ({})"


async def status(context: Context, _query: Query, _request: web.BaseRequest) -> web.Response:
    body = msgspec.json.format(msgspec.json.encode(account.status(context))) + b"\n"
    return web.Response(body=body, content_type=responses.JSON)


async def healthz(_context: Context, _query: Query, _request: web.BaseRequest) -> web.Response:
    return responses.json(Alive(True))


async def readyz(context: Context, _query: Query, _request: web.BaseRequest) -> web.Response:
    if not context.catalog.ready:
        # This route needs no token, so it must not tell what the others would not.
        raise Unavailable("not every service is known yet; see /status")
    return responses.json(Ready(True))


async def services(context: Context, query: Query, _request: web.BaseRequest) -> web.Response:
    known, now, headers = every_service(context.catalog, query)
    listed = [
        account.service_status(context.catalog, service, now, named=True) for service in known
    ]
    return responses.json(Services(listed), headers=headers)


async def explain(
    context: Context, name: str, query: Query, _request: web.BaseRequest
) -> web.Response:
    service = context.catalog.service(name)
    await context.router.settle(view := service.whole)
    stale = view.require(now := context.catalog.clock.now())
    head = ExplanationHeader(**asdict(view.header(now)))
    headers = responses.staleness(service.freshness.age(now)) if stale else None
    problems = context.router.problems(view)
    # A host name that does not resolve can move the traffic on, for some outputs only.
    idle = {} if problems else context.router.published(view).idle()
    counts: Counter[str] = Counter()
    parts = []
    for rows in explanation.rows(service, query.filter):
        for row in rows:
            counts["what_if" if row.what_if else row.status] += 1
            host = row.address.rpartition(":")[0] if problems and row.address else ""
            if host in problems and row.status in ("ready", "draining"):
                row.reason = _UNRESOLVED.format(host, problems[host])
            elif row.status == "ready" and row.address in idle:
                row.reason += f", but it gets no traffic: {idle[row.address]}"
        parts.append(msgspec.json.encode(rows)[1:-1])
        await asyncio.sleep(0)
    if hint := context.catalog.hints.about(service):
        head.warning = hint
    elif query.filter != NO_FILTER:
        head.would_remove = counts["what_if"]
        if not counts["ready"]:
            head.warning = "this filter would leave no ready instance"
    body = b'%s,"keys":[%s]}\n' % (msgspec.json.encode(head)[:-1], b",".join(parts))
    return web.Response(body=body, content_type=responses.JSON, headers=headers)


async def drained(
    context: Context, name: str, query: Query, _request: web.BaseRequest
) -> web.Response:
    if query.address is None:
        raise Invalid("the parameter 'address' is needed")
    return responses.json(context.receipts.receipt(context.catalog.service(name), query.address))
