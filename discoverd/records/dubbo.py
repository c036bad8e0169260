"""dubbo-go's application-level instance, `DefaultServiceInstance`."""

from discoverd.config.service import ServiceConfig
from discoverd.records.document import (
    Document,
    Parsed,
    flag,
    host_address,
    labels,
    load,
    number,
    required,
    text,
)

MARKS = {"servicename", "host"}

_DEFAULT_WEIGHT = 100


def read(value: bytes, config: ServiceConfig) -> Parsed:
    get = load(value).get
    host = required(get("host"), "Host")
    off = [name for name in ("Enable", "Healthy") if not flag(get(name.lower()), name, True)]
    found = labels(get("metadata"), "Metadata")
    if tag := text(get("tag"), "Tag"):
        found = labels(found | {"tag": tag}, "Metadata")
    return (
        host_address(host, text(get("port"), "Port"), "Port", config.port),
        text(get("id"), "ID"),
        "",
        f"{off[0]} is false" if off else "",
        found,
        number(get("weight"), "Weight", clamp=True) or _DEFAULT_WEIGHT,
        0,
    )


def wrote(key: str, record: Document) -> bool:
    own_key = f"/{record['servicename']}/{record['host']}:{record.get('port')}"
    return record.keys() >= {"enable", "healthy"} and key.endswith(own_key)
