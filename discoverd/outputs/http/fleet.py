"""The route that shows the fleet's sidecars and open drains."""

from aiohttp import web

from discoverd.errors import NotFound
from discoverd.outputs.context import Context
from discoverd.outputs.http import responses
from discoverd.outputs.http.query import Query


async def fleet(context: Context, _query: Query, _request: web.BaseRequest) -> web.Response:
    if context.fleet is None:
        raise NotFound("this daemon is in no fleet; --fleet or [fleet] prefix joins one")
    return responses.json(await context.fleet())
