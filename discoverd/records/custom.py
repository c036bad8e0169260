"""Any JSON record, read through the dotted paths of the `fields` setting."""

from typing import Any

from discoverd.config.service import ServiceConfig
from discoverd.errors import quoted
from discoverd.model import DEFAULT_WEIGHT
from discoverd.records.document import (
    STOPPING,
    Parsed,
    fields,
    flag,
    host_address,
    labels,
    load,
    number,
    required,
    text,
    url_address,
)


def read(value: bytes, config: ServiceConfig) -> Parsed:
    assert config.fields is not None
    paths, document = config.fields, load(value)

    def at(path: str | None) -> tuple[Any, str]:
        return _follow(document, path.lower().split(".")) if path else None, path or ""

    if paths.address:
        address = url_address(required(*at(paths.address)))
    else:
        address = required(*at(paths.host))
        # With no path to a port, the host may bring its own.
        if paths.port or not _has_port(address):
            port = text(*at(paths.port))
            address = host_address(address, port, paths.port or "the port", config.port)
    if isinstance(paths.labels, dict):
        found = labels({name: at(path)[0] for name, path in paths.labels.items()}, "labels")
    else:
        found = labels(*at(paths.labels))
    why_draining = STOPPING if flag(*at(paths.draining)) else ""
    for path, wanted in paths.ready.items():
        if text(*at(path)) != wanted:
            why_draining = f"{path} is not {quoted(wanted)}"
    return (
        address,
        text(*at(paths.id)),
        text(*at(paths.version)),
        why_draining,
        found,
        number(*at(paths.weight), DEFAULT_WEIGHT),
        0,
    )


def _has_port(host: str) -> bool:
    return host.count(":") == 1 or "]:" in host


def _follow(document: dict[str, Any], steps: list[str]) -> Any:
    value = document.get(steps[0])
    for step in steps[1:]:
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif isinstance(value, dict):
            value = fields(value, step).get(step)
        else:
            return None
    return value
