"""Any JSON record, read through the dotted paths of the `fields` setting."""

from typing import Any

from discoverd.config.service import ServiceConfig
from discoverd.records.document import (
    Parsed,
    fields,
    flag,
    labels,
    load,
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
        host = required(*at(paths.host))
        address = f"[{host}]" if host.count(":") > 1 and not host.startswith("[") else host
        if paths.port:
            address += f":{required(*at(paths.port))}"
    return (
        address,
        text(*at(paths.id)),
        text(*at(paths.version)),
        flag(*at(paths.draining)),
        labels(*at(paths.labels)),
    )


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
