"""Serves the status page and the API description from the package."""

from importlib.resources import files

from aiohttp import web

from discoverd.outputs.context import Context
from discoverd.outputs.http.query import Query

FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/openapi.json": ("openapi.json", "application/json"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


async def static(_context: Context, _query: Query, request: web.BaseRequest) -> web.Response:
    name, content_type = FILES[request.path.rstrip("/") or "/"]
    body = files(__package__).joinpath("static", name).read_bytes()
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)
