"""The record of Kitex's etcd registry (`kitex-contrib/registry-etcd`)."""

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid, quoted
from discoverd.records.document import Document, Parsed, labels, load, number, required, text

MARKS = {"network", "address"}

_DEFAULT_WEIGHT = 10


def read(value: bytes, _config: ServiceConfig) -> Parsed:
    get = load(value).get
    address = required(get("address"), "address")
    if (network := text(get("network"), "network").lower()) not in ("", "tcp", "tcp4", "tcp6"):
        raise Invalid(f"network is {quoted(network)}, not tcp")
    weight = number(get("weight"), "weight", clamp=True) or _DEFAULT_WEIGHT
    return address, "", "", "", labels(get("tags"), "tags"), weight, 0


def wrote(key: str, record: Document) -> bool:
    return "weight" in record and key.endswith(f"/{record['address']}")
