"""Tells which services a record belongs to, by how its registry lays out keys."""

import re
from typing import Any, NamedTuple

from discoverd.config.pattern import SLOT
from discoverd.records import kratos
from discoverd.records.document import load

MILVUS_PORT = 19530
_FIXED_ROOT = ("kratos", "go-micro", "kitex", "skydns", "dubbo", "patroni")
_numbered = re.compile(r"(.+?)-[0-9]+").fullmatch
_milvus_role = re.compile(r"([a-z]+)(node|coord)").fullmatch
# Such as x1, an IP address or external-dns's hashes. Taking a name for one would mix services.
_is_instance_name = re.compile(r"[a-z]|x?[0-9][0-9._-]*|[0-9a-f]{8}[0-9a-f-]*").fullmatch


class Family(NamedTuple):
    """Services whose settings differ only in one part of their keys, the segment."""

    format: str
    root: str
    tail: str = "/"
    name: str = SLOT
    scheme: str | None = None
    role: str | None = None
    milvus: bool = False

    @property
    def has_fixed_root(self) -> bool:
        """Whether all that ever appears under the root is the registry's."""
        return self.milvus or self.format in _FIXED_ROOT

    @property
    def is_milvus_proxy(self) -> bool:
        return self.milvus and not self.tail

    @property
    def is_milvus_coordinator(self) -> bool:
        return self.milvus and self.tail == "coord"

    def settings(self, segment: str) -> dict[str, Any]:
        settings = {
            "key" if self.is_milvus_coordinator else "prefix": self.root + segment + self.tail,
            "format": self.format,
            "scheme": self.scheme,
            "labels": self.role and {"role": self.role},
            "port": self.is_milvus_proxy and MILVUS_PORT,
        }
        return {name: value for name, value in settings.items() if value}


def services_of(format_: str, key: str, value: bytes) -> list[tuple[Family, str]]:
    """Each with its segment."""
    folder, leaf = _split(key)
    if format_ == "patroni":
        root, scope = _split(folder.removesuffix("/members/"))
        return [
            (Family(format_, root, "/members/", f"{SLOT}-{role}", role=role), scope)
            for role in ("primary", "replica")
        ]
    if format_ == "session" and (name := _session_name(folder, leaf, value)):
        if folder.endswith("/session/") and (role := _milvus_role(name)):
            return [(Family(format_, folder, role[2], SLOT + role[2], milvus=True), role[1])]
        is_proxy = folder.endswith("/session/") and name == "proxy"
        return [(Family(format_, folder, "", milvus=is_proxy), name)]
    root, segment = _split(folder[:-1])
    if format_ == "skydns":  # a key is a DNS name, which may be that of a service or an instance
        named = _numbered(leaf)
        if not (_is_instance_name(leaf) or leaf.rstrip("0123456789-") == segment):
            root, segment = folder, named[1] if named else leaf
        return [(Family(format_, root, ""), segment)]
    if format_ == "kratos":
        return [
            (Family(format_, root, name=SLOT if s == "grpc" else f"{SLOT}-{s}", scheme=s), segment)
            for s in kratos.schemes(value)
        ]
    return [(Family(format_, root), segment)]


def _session_name(folder: str, leaf: str, value: bytes) -> str | None:
    """The service's name, if the key ends in NAME or NAME-ID and is not in a folder of its own."""
    name = numbered[1] if (numbered := _numbered(leaf)) else leaf
    if given := (fields := load(value)).get("servername"):
        return name if name == given else None if folder.strip("/") else name
    is_shallow = "/" not in folder.strip("/")
    # `register` puts a long ID straight after a prefix that ends in "-".
    is_registered = len(id_ := str(fields.get("serverid"))) >= 15 and leaf == f"{name}-{id_}"
    return name if not folder.strip("/") or (numbered and is_shallow) or is_registered else None


def _split(path: str) -> tuple[str, str]:
    before, slash, last = path.rpartition("/")
    return before + slash, last
