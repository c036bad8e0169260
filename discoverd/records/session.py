"""Milvus's session record, which `discoverd register` writes too."""

from discoverd.config.schema import ServiceConfig
from discoverd.records.document import Parsed, flag, labels, load, required, text


def read(value: bytes, _config: ServiceConfig) -> Parsed:
    get = load(value).get
    return (
        required(get("address"), "Address"),
        text(get("serverid"), "ServerID"),
        text(get("version"), "Version"),
        flag(get("stopping"), "Stopping"),
        labels(get("serverlabels"), "ServerLabels"),
    )
