"""The record of etcd's own gRPC naming (`client/v3/naming/endpoints`)."""

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid
from discoverd.model import DEFAULT_WEIGHT
from discoverd.records.document import Document, Parsed, labels, load, required, text

MARKS = {"addr"}


def read(value: bytes, _config: ServiceConfig) -> Parsed:
    get = load(value).get
    address = required(get("addr"), "Addr")
    if text(get("op"), "Op") not in ("", "0"):
        raise Invalid("Op is not 0 (add), so the record withdraws its address")
    # Metadata is any JSON. Only an object has labels, and perhaps a version among them.
    metadata = get("metadata")
    found = labels(metadata if isinstance(metadata, dict) else None, "Metadata")
    version = next((label for name, label in found.items() if name.lower() == "version"), "")
    return address, "", version, "", found, DEFAULT_WEIGHT, 0


def wrote(key: str, record: Document) -> bool:
    return "/" in key and record.keys() - {"metadata"} == {"op", "addr"} and record["op"] in (0, 1)
