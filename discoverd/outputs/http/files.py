"""Serves the status page and the API description from the package."""

from importlib.resources import files

from aiohttp import web

from discoverd.outputs.context import Context
from discoverd.outputs.http.query import Query

_STATIC = files(__package__) / "static"
_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "json": "application/json",
}
FILES = {
    "/": _STATIC / "index.html",
    "/openapi.json": _STATIC / "openapi.json",
    **{f"/page/{file.name}": file for file in (_STATIC / "page").iterdir()},
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
    "Vary": "Accept-Encoding",
}


async def static(_context: Context, _query: Query, request: web.BaseRequest) -> web.Response:
    file = FILES[request.path.rstrip("/") or "/"]
    kind = _TYPES.get(file.name.rpartition(".")[2], "text/plain")
    reply = web.Response(
        body=file.read_bytes(), content_type=kind, charset="utf-8", headers=_HEADERS
    )
    reply.enable_compression()  # on a slow link, the page opens a fifth of a second sooner
    return reply
