"""go-micro's `Service`. Its etcd registry writes one key per node."""

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid
from discoverd.records.document import Parsed, fields, labels, load, required, text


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
        False,
        labels(get("metadata"), "the node's metadata"),
    )
