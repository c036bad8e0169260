"""Kratos's `ServiceInstance`, with one endpoint URL per scheme."""

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid, quoted
from discoverd.records.document import Parsed, labels, load, text, url_address


def read(value: bytes, config: ServiceConfig) -> Parsed:
    get = load(value).get
    endpoints = get("endpoints")
    if not isinstance(endpoints, list) or not endpoints:
        raise Invalid("endpoints must be a list of URLs")
    urls = [text(endpoint, "an endpoint") for endpoint in endpoints]
    url = next((url for url in urls if url.lower().startswith(f"{config.scheme}://")), None)
    if url is None:
        others = ", ".join(quoted(url.partition("://")[0]) for url in urls[:5])
        raise Invalid(f"no {config.scheme}:// endpoint: set scheme to one of {others}")
    return (
        url_address(url),
        text(get("id"), "id"),
        text(get("version"), "version"),
        False,
        labels(get("metadata"), "metadata"),
    )
