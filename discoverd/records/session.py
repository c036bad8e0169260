"""Milvus's session record, which `discoverd register` writes too."""

from typing import Any

from msgspec import Raw, Struct

from discoverd.config.service import ServiceConfig
from discoverd.model import DEFAULT_WEIGHT
from discoverd.records.document import (
    NO_LABELS,
    STOPPING,
    Document,
    Parsed,
    flag,
    labels,
    loader,
    number,
    required,
    text,
)

MARKS = {"address"}
_NULL = Raw(b"null")


class _Session(Struct, gc=False, forbid_unknown_fields=True):
    Address: Any = None
    ServerID: Any = None
    Version: Any = None
    Stopping: Any = None
    Reason: Any = None
    Ended: Any = None
    Weight: Any = None
    ServerLabels: Raw = _NULL
    # Unused. A record with a field that is not listed reads the same, only more slowly.
    ServerName: Raw = _NULL
    Exclusive: Raw = _NULL
    TriggerKill: Raw = _NULL
    IndexEngineVersion: Raw = _NULL
    ScalarIndexEngineVersion: Raw = _NULL
    IndexNonEncoding: Raw = _NULL
    LeaseID: Raw = _NULL
    HostName: Raw = _NULL
    EnableDisk: Raw = _NULL


_load = loader(_Session)
_FIELDS = {name.lower() for name in _Session.__struct_fields__}


def read(value: bytes, _config: ServiceConfig) -> Parsed:
    session = _load(value)
    # Most records lack some of these, and have the others plainly. Each call saved is time saved.
    stopping, given, weight = session.Stopping, session.ServerLabels, session.Weight
    address, id_, version = session.Address, session.ServerID, session.Version
    return (
        (type(address) is str and address.strip()) or required(address, "Address"),
        str(id_) if type(id_) is int else text(id_, "ServerID"),
        version.strip() if type(version) is str else text(version, "Version"),
        STOPPING if stopping is not None and flag(stopping, "Stopping") else "",
        NO_LABELS if given is _NULL else labels(given, "ServerLabels"),
        DEFAULT_WEIGHT if weight is None else number(weight, "Weight", DEFAULT_WEIGHT),
        0,
    )


def wrote(key: str, record: Document) -> bool:
    name, id_ = record.get("servername"), record.get("serverid")
    # Milvus adds fields with each release, but its keys keep their shape.
    is_milvus = key.endswith((f"/session/{name}", f"/session/{name}-{id_}"))
    return str(id_).isdecimal() and (is_milvus or record.keys() <= _FIELDS)


def reason(value: bytes) -> str:
    """Beside `Stopping`, it says that a health check has failed, and so the instance may return."""
    return text(_load(value).Reason, "Reason")[:500]


def ending(value: bytes) -> str:
    """Beside `Stopping`, it says how the process has ended, and so that this is no drain."""
    return text(_load(value).Ended, "Ended")[:500]
