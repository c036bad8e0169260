"""Applies one service's settings to a record: prefix boundary, format, overrides and filter."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid
from discoverd.model import Instance, Kind, Record, Skip
from discoverd.records import custom, etcd_naming, go_micro, kratos, plain, session
from discoverd.records.document import Parsed
from discoverd.util import address

MAX_BYTES = 256 << 10  # go-micro's records, the largest known, reach tens of kilobytes

FORMATS: dict[str, Callable[[bytes, ServiceConfig], Parsed]] = {
    "session": session.read,
    "etcd": etcd_naming.read,
    "kratos": kratos.read,
    "go-micro": go_micro.read,
    "plain": plain.read,
    "custom": custom.read,
}

BOOKKEEPING = Skip(Kind.IGNORED, "Milvus's id counter or version marker, not a record")

# Few versions are in use at a time. `sys.intern` would keep them for ever on Python 3.12.
_shared = lru_cache(maxsize=1024)(str)
_BOUNDARY = re.compile(rb"/|\Z|-[0-9]+\Z")
_NEXT_WORD = re.compile(rb"[^/]*?(?=/|-[0-9]+\Z|\Z)")


class Reader:
    def __init__(self, config: ServiceConfig) -> None:
        self._config = config
        self._format = FORMATS[config.format]
        self._check = config.filter().checker()
        prefix = config.prefix or ""
        self._boundary = len(prefix.encode()) if prefix[-1:].isalnum() else 0

    def read(self, record: Record) -> Instance | Skip:
        if self._boundary and not _BOUNDARY.match(record.key, self._boundary):
            return self._passed_over(record.key)
        if len(record.value) > MAX_BYTES:
            return Skip(Kind.REJECTED, f"the record is larger than {MAX_BYTES >> 10} KiB")
        config = self._config
        try:
            key = record.key.decode()
            found, id_, version, draining, labels = self._format(record.value, config)
            found = address.dialable(found, config.port)
        except UnicodeDecodeError:
            return Skip(Kind.REJECTED, "the key is not UTF-8")
        except Invalid as error:
            return self._unreadable(record, str(error))
        if config.port or config.overrides:
            found = self._redirect(found)
        instance = Instance(
            key,
            found,
            id_,
            _shared(version),
            "draining" if draining else "ready",
            labels,
            record.held,
        )
        skip = self._check(instance)
        return Skip(skip.kind, skip.reason, instance) if skip else instance

    def failed_check(self, record: Record) -> str:
        with suppress(Invalid):
            return session.reason(record.value) if self._config.format == "session" else ""
        return ""

    def _redirect(self, found: str) -> str:
        overrides, port = self._config.overrides, self._config.port
        moved = f"{found.rpartition(':')[0]}:{port}" if port else found
        return overrides.get(found) or overrides.get(moved, moved)

    def _passed_over(self, key: bytes) -> Skip:
        word = _NEXT_WORD.match(key, self._boundary)
        wider = key[: word.end() if word else None]
        if wider == key and not key[self._boundary :][:1].isalnum():
            wider = key[: self._boundary + 1]
        return Skip(
            Kind.IGNORED,
            f"the prefix {self._config.prefix!r} does not end at a boundary of this key; "
            f"the prefix {wider.decode(errors='replace')!r} would include it",
        )

    def _unreadable(self, record: Record, reason: str) -> Skip:
        if record.key.endswith((b"/id", b"/version")) and b"{" not in record.value:
            return BOOKKEEPING
        for other, read in FORMATS.items():
            if other not in (self._config.format, "custom"):
                with suppress(Invalid):
                    address.dialable(read(record.value, self._config)[0])
                    return Skip(Kind.REJECTED, f'{reason}; format = "{other}" would read it')
        return Skip(Kind.REJECTED, reason)
