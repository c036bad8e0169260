"""The routes for probes and scripts: status, health and drain receipts."""

import msgspec
from aiohttp import web

from discoverd.errors import Invalid, Unavailable
from discoverd.model import chunks
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http import status as account
from discoverd.outputs.http.listing import every_service
from discoverd.outputs.http.query import Query
from discoverd.util import turns
from discoverd.util.pieces import with_commas
from discoverd.v1.replies import Alive, Ready, Services, Status


async def status(context: Context, _query: Query, _request: web.BaseRequest) -> web.StreamResponse:
    # First, so that no service is older than the revision that the reply names.
    await account.count(context.catalog.services.values())
    fields = account.daemon(context, account.progress(context))
    listed = dict(context.catalog.services)
    rows = await account.services(context.catalog, list(listed.values()), named=False)
    rest = Status(**fields, services={}, changes=context.reports["changes"]())
    before, opening, after = _indented(rest).partition(b'\n  "services": {')
    # In slices, since thousands of services would keep other requests waiting.
    parts = (_indented(dict(part))[1:-2] for part in chunks(zip(listed, rows, strict=True)))
    middle = await turns.collect(part.replace(b"\n", b"\n  ") for part in parts)
    body = [before, opening, *with_commas(middle), b"\n  " if middle else b"", after, b"\n"]
    return responses.json_parts(body, {})


def _indented(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value))


async def healthz(_context: Context, _query: Query, _request: web.BaseRequest) -> web.Response:
    return responses.json(Alive(True))


async def readyz(context: Context, _query: Query, _request: web.BaseRequest) -> web.Response:
    if not context.catalog.ready:
        # This route needs no token, so it must not tell what the others would not.
        raise Unavailable("not every service is known yet; see /status")
    return responses.json(Ready(True))


async def services(context: Context, query: Query, _request: web.BaseRequest) -> web.Response:
    known, _, headers = every_service(context.catalog, query)
    listed = await account.services(context.catalog, known, named=True)
    return responses.json(Services(listed), headers=headers)


async def drained(
    context: Context, name: str, query: Query, _request: web.BaseRequest
) -> web.Response:
    if (address := query.address) is None:
        raise Invalid("the parameter 'address' is needed")
    await turns.warm(lambda: context.catalog.service(name).table.members.at(address))
    service = context.catalog.service(name)
    return responses.json(context.receipts.receipt(service, address, query.key))
