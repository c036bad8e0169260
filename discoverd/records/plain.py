"""A bare `host:port`, as go-zero writes it."""

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid
from discoverd.records.document import NO_LABELS, Parsed


def read(value: bytes, _config: ServiceConfig) -> Parsed:
    address = value.decode("utf-8-sig", "replace").strip()
    if address.startswith("{"):
        raise Invalid("the value is JSON, not a bare host:port")
    return address, "", "", False, NO_LABELS
