"""The routes for people and probes: status, health, explanations and drain receipts."""

import asyncio
from collections import Counter

import msgspec
from aiohttp import web

from discoverd.catalog import explain as explanation
from discoverd.config.filters import NO_FILTER
from discoverd.errors import Invalid, Unavailable
from discoverd.hub import sets
from discoverd.hub import status as account
from discoverd.hub.context import Context
from discoverd.outputs.http import replies
from discoverd.outputs.http.listing import every_service
from discoverd.outputs.http.query import Query
from discoverd.util import address


async def status(context: Context, _query: Query, _request: web.BaseRequest) -> web.Response:
    body = msgspec.json.format(msgspec.json.encode(account.status(context.hub))) + b"\n"
    return web.Response(body=body, content_type=replies.JSON)


async def healthz(_context: Context, _query: Query, _request: web.BaseRequest) -> web.Response:
    return replies.json({"alive": True})


async def readyz(context: Context, _query: Query, _request: web.BaseRequest) -> web.Response:
    if not context.hub.ready:
        # This route needs no token, so it must not tell what the others would not.
        raise Unavailable("not every service is known yet; see /status")
    return replies.json({"ready": True})


async def services(context: Context, query: Query, _request: web.BaseRequest) -> web.Response:
    hub = context.hub
    known, headers = every_service(hub, query)
    listed = [{"name": s.name, **account.service_status(hub, s)} for s in known]
    return replies.json({"services": listed}, headers=headers)


async def explain(
    context: Context, name: str, query: Query, _request: web.BaseRequest
) -> web.Response:
    hub, view = context.hub, context.hub.view(name)
    await context.resolver.settle(view)
    hub.require(view)
    head = sets.header(view) | sets.age(hub, view)
    headers = replies.staleness(hub.age(view.service)) if view.service.stale else None
    counts: Counter[str] = Counter()
    parts = []
    for rows in explanation.rows(view.service, query.filter):
        for row in rows:
            counts["what_if" if row.what_if else row.status] += 1
            host = address.split(row.address)[0] if row.address else ""
            if row.status in ("ready", "draining") and (problem := context.resolver.problem(host)):
                row.reason = (
                    f"left out of xDS, DNS, Traefik and hooks: {host} does not resolve ({problem})"
                )
        parts.append(msgspec.json.encode(rows)[1:-1])
        await asyncio.sleep(0)
    if query.filter != NO_FILTER:
        head["would_remove"] = counts["what_if"]
        if not counts["ready"]:
            head["warning"] = "this filter would leave no ready instance"
    return replies.json(head | {"keys": msgspec.Raw(b"[%s]" % b",".join(parts))}, headers=headers)


async def drained(
    context: Context, name: str, query: Query, _request: web.BaseRequest
) -> web.Response:
    if query.address is None:
        raise Invalid("the parameter 'address' is needed")
    return replies.json(context.receipts.receipt(context.hub.service(name), query.address))
