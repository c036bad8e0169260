"""Describes the HTTP API from its routes and reply types. `make openapi` saves what this prints."""

import json
from typing import Any

import msgspec

from discoverd.outputs.http.query import PARAMETERS
from discoverd.outputs.http.routes import ROUTES, Route
from discoverd.v1 import replies

_NAME = {"name": "name", "in": "path", "required": True, "schema": {"type": "string"}}
_REFUSED = (
    "400 a bad parameter, 401 no valid token, 403 a Host that is not allowed, "
    "404 no such service, 429 a limit."
)
_UNAVAILABLE = "The answer is unknown, or staler than max_stale. Has Retry-After."


def describe() -> dict[str, Any]:
    types = [replies.Error, *(route.reply for route in ROUTES.values())]
    (error, *schemas), components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "discoverd",
            "version": "1",
            "description": "Versioned address sets from etcd. No request changes state.",
        },
        "security": [{}, {"token": []}],
        "paths": {
            path: {"get": _operation(path, route, schema, error)}
            for (path, route), schema in zip(ROUTES.items(), schemas, strict=True)
        },
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "parameters": {
                "name": _NAME | {"example": "web"},
                **{
                    name: {"name": name, "in": "query", **rest} for name, rest in PARAMETERS.items()
                },
            },
            "schemas": components,
        },
    }


def _operation(path: str, route: Route, schema: object, error: object) -> dict[str, Any]:
    def response(text: str, body: object, kind: str = "application/json") -> dict[str, Any]:
        return {"description": text, "content": {kind: {"schema": body}}}

    responses = {"200": response(route.summary, schema, route.media_type)}
    if "after" in route.parameters:
        responses["304"] = {"description": "If-None-Match names the fresh set."}
    responses["4XX"] = response(_REFUSED, error)
    if route.needs_set:
        responses["503"] = response(_UNAVAILABLE, error)
    names = ["name", *route.parameters] if "{name}" in path else route.parameters
    return {
        "operationId": route.operation,
        "summary": route.summary,
        "parameters": [
            {"name": name, "in": "query", "required": True, **PARAMETERS[name]}
            if name == route.required
            else {"$ref": f"#/components/parameters/{name}"}
            for name in names
        ],
        "responses": responses,
    }


if __name__ == "__main__":
    print(json.dumps(describe(), indent=2))
