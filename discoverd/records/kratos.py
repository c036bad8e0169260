"""Kratos's `ServiceInstance`, with one endpoint URL per scheme."""

import re
from contextlib import suppress

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid, quoted
from discoverd.model import DEFAULT_WEIGHT
from discoverd.records.document import (
    Document,
    Parsed,
    is_integer,
    labels,
    load,
    number,
    text,
    url_address,
)
from discoverd.util.address import dialable

MARKS = {"endpoints"}

_is_scheme = re.compile(r"[a-z][a-z0-9]{0,15}").fullmatch
_is_secure = re.compile(r"[?&]issecure=(?:true|t|1)(?:&|\Z)").search


def read(value: bytes, config: ServiceConfig) -> Parsed:
    get = load(value).get
    endpoints = get("endpoints")
    if not isinstance(endpoints, list) or not endpoints:
        raise Invalid("endpoints must be a list of URLs")
    urls = [text(endpoint, "an endpoint") for endpoint in endpoints]
    url = next((url for url in urls if _scheme(url) == config.scheme and "://" in url), None)
    if url is None:
        others = ", ".join(quoted(_scheme(url)) for url in urls[:5])
        raise Invalid(f"no {config.scheme}:// endpoint: set scheme to one of {others}")
    metadata = labels(get("metadata"), "metadata")
    weight = metadata.get("weight", "")
    return (
        url_address(url),
        text(get("id"), "id"),
        text(get("version"), "version"),
        "",
        metadata,
        # Kratos passes over a weight that is no integer.
        number(weight, "metadata.weight", clamp=True) if is_integer(weight) else DEFAULT_WEIGHT,
        0,
    )


def wrote(key: str, record: Document) -> bool:
    match record:
        case {"id": str(id_), "name": str(name), "endpoints": [str(url), *_]}:
            return "://" in url and key.endswith(f"/{name}/{id_}")
    return False


def schemes(value: bytes) -> list[str]:
    endpoints = load(value).get("endpoints")
    urls = [url for url in endpoints if "://" in str(url)] if isinstance(endpoints, list) else []
    return sorted(filter(_is_scheme, {_scheme(str(url)) for url in urls}))


def addresses(value: bytes) -> list[str]:
    """Those of all its schemes that can be dialled."""
    found, endpoints = [], load(value).get("endpoints")
    for url in endpoints if isinstance(endpoints, list) else ():
        with suppress(Invalid):
            found.append(dialable(url_address(str(url))))
    return found


def _scheme(url: str) -> str:
    """`grpc://...?isSecure=true` is the older spelling of `grpcs://...`."""
    scheme, _, rest = url.lower().partition("://")
    return f"{scheme}s" if scheme in ("grpc", "http") and _is_secure(rest) else scheme
