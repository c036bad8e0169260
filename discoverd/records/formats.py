"""The list of formats."""

from collections.abc import Callable
from typing import Protocol

from discoverd.config.service import ServiceConfig
from discoverd.records import (
    custom,
    dubbo,
    etcd_naming,
    go_micro,
    kitex,
    kratos,
    patroni,
    plain,
    session,
    skydns,
)
from discoverd.records.document import Document, Parsed


class Format(Protocol):
    """The module of a registry whose records are JSON objects."""

    MARKS: set[str]  # the fewest fields that make a record look like its own

    def read(self, value: bytes, config: ServiceConfig, /) -> Parsed: ...

    def wrote(self, key: str, record: Document, /) -> bool:
        """Whether a record that has the marks is, beyond doubt, its own."""


# Where a record has the marks of two, the first is the likelier.
JSON_FORMATS: dict[str, Format] = {
    "patroni": patroni,
    "dubbo": dubbo,
    "kitex": kitex,
    "session": session,
    "etcd": etcd_naming,
    "go-micro": go_micro,
    "kratos": kratos,
    "skydns": skydns,
}

FORMATS: dict[str, Callable[[bytes, ServiceConfig], Parsed]] = {
    **{name: module.read for name, module in JSON_FORMATS.items()},
    "plain": plain.read,
    "custom": custom.read,
}
