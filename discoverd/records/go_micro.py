"""go-micro's `Service`. Its etcd registry writes one key per node."""

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid
from discoverd.model import DEFAULT_WEIGHT
from discoverd.records.document import Document, Parsed, fields, labels, load, required, text

MARKS = {"nodes"}


def read(value: bytes, _config: ServiceConfig) -> Parsed:
    service = load(value)
    nodes = service.get("nodes")
    if not isinstance(nodes, list) or len(nodes) != 1:
        raise Invalid("nodes must be a list of exactly one node")
    get = fields(nodes[0], "the node").get
    return (
        required(get("address"), "the node's address"),
        text(get("id"), "the node's id"),
        text(service.get("version"), "version"),
        "",
        labels(get("metadata"), "the node's metadata"),
        DEFAULT_WEIGHT,
        0,
    )


def wrote(key: str, record: Document) -> bool:
    match record:
        case {"name": str(name), "version": _, "nodes": [{"id": str(node), "address": str()}]}:
            return key.endswith(f"/{name.replace('/', '-')}/{node.replace('/', '-')}")
    return False
