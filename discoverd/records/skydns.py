"""SkyDNS's `Service`, which CoreDNS's etcd plugin reads."""

from discoverd.config.service import ServiceConfig
from discoverd.records.document import (
    NO_LABELS,
    Document,
    NoInstance,
    Parsed,
    host_address,
    load,
    number,
    required,
    text,
)

MARKS = {"host"}

_FIELDS = {"host", "port", "priority", "weight", "text", "mail", "ttl", "targetstrip", "group"}
_DEFAULT_WEIGHT, _DEFAULT_PRIORITY = 100, 10


def read(value: bytes, config: ServiceConfig) -> Parsed:
    get = load(value).get
    if get("text") and not get("host"):
        raise NoInstance("a TXT record, which has no host")
    host, group = required(get("host"), "host"), text(get("group"), "group")
    return (
        host_address(host, text(get("port"), "port"), "port", config.port),
        "",
        "",
        "",
        {"group": group} if group else NO_LABELS,
        number(get("weight"), "weight") or _DEFAULT_WEIGHT,
        number(get("priority"), "priority") or _DEFAULT_PRIORITY,
    )


def wrote(key: str, record: Document) -> bool:
    # A host and a port are in many a config, so the root or a field of its own must show it too.
    evident = "/skydns/" in key or key.startswith("/coredns/") or "targetstrip" in record
    return evident and record.keys() <= _FIELDS
