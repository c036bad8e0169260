"""A state file that is added to, so that a save costs what has changed.

It is one line, `FORMAT LENGTH CHECKSUM`, and then entries: each four bytes of size and a
MessagePack value. A save syncs its entries first, and only then counts them in the first line,
which lies within one disk sector. So whatever follows LENGTH is a save that did not end, and is
dropped. A fault before it is damage, and voids the file: an earlier state might undo a receipt.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import msgspec
from xxhash import xxh3_64

from discoverd.model import chunks
from discoverd.state.store import UNREADABLE, Store, decode
from discoverd.util import files

FORMAT = b"discoverd-state 2"
ROWS = 256  # in one entry, because no other thread runs while that is encoded
# The file is written anew once it has grown by half, which bounds its size and the time to load it.
GROWTH = 1.5
MIN_GROWTH = 1 << 16

_SIZE = struct.Struct(">I")


class Journal:
    """A run starts with `rewrite`. Entries are drawn in the writer's thread. One save at a time."""

    def __init__(self, store: Store, name: str) -> None:
        self.is_current = False  # the file has every entry so far, so more may follow
        self._store, self._name = store, name
        self._length = self._limit = 0
        self._checksum = xxh3_64()

    def load[T](self, entry: Any, fold: Callable[[Iterator[Any]], T], whole: type[T]) -> T | None:
        """What `fold` makes of the entries. A file of format 1 holds that `whole`."""

        def parse(header: bytes, rest: bytes) -> T:
            if not header.startswith(FORMAT + b" "):
                return decode(header, rest, whole)
            body = memoryview(rest)[: int(header[len(FORMAT) :].rpartition(b" ")[0])]
            if header != _header(len(body), xxh3_64(body)):
                raise ValueError(UNREADABLE)
            return fold(map(msgspec.msgpack.Decoder(entry).decode, _split(body)))

        return self._store.read(self._name, parse)

    async def append(self, entries: Iterable[object]) -> bool:
        """Add all of them or none. Return False if it takes a `rewrite` instead."""
        was_current, self.is_current = self.is_current, False  # in case this is cancelled
        if was_current and await self._store.in_order(lambda: self._append(entries)):
            self.is_current = True
            self._store.succeeded(self._name)
        return self.is_current

    async def rewrite(self, entries: Iterable[object]) -> None:
        def fill(file: BinaryIO) -> None:
            self._length, self._checksum = 0, xxh3_64()
            file.write(self._header())
            for entry in entries:
                self._write(file, entry)
            file.seek(0)
            file.write(self._header())
            self._limit = int(self._length * GROWTH) + MIN_GROWTH

        self.is_current = False
        self.is_current = await self._store.replace(self._name, fill)

    def _append(self, entries: Iterable[object]) -> bool:
        try:
            with (self._store.folder / self._name).open("r+b") as file:
                header = self._header()
                if (
                    file.read(len(header)) != header
                    or file.seek(0, 2) != len(header) + self._length
                ):
                    return False  # someone else has changed it
                for entry in entries:
                    self._write(file, entry)
                    if self._length > self._limit:
                        return False
                files.sync(file)
                file.seek(0)
                file.write(self._header())
                files.sync(file)
        except OSError:  # the rewrite will mend it, or report it
            return False
        return True

    def _write(self, file: BinaryIO, entry: object) -> None:
        body = msgspec.msgpack.encode(entry)
        framed = _SIZE.pack(len(body)) + body
        self._length += file.write(framed)
        self._checksum.update(framed)

    def _header(self) -> bytes:
        return _header(self._length, self._checksum)


def differences[K, V](old: Mapping[K, V], new: Mapping[K, V]) -> Iterator[tuple[K, V | None]]:
    """The rows that turn one table into another. None is a delete."""
    if old is not new:
        yield from ((key, None) for key in old if key not in new)
        yield from ((k, v) for k, v in new.items() if (was := old.get(k)) is not v and was != v)


def batches[K, V](rows: Iterable[tuple[K, V]]) -> Iterator[dict[K, V]]:
    """As many rows at a time as one entry may have."""
    return map(dict, chunks(rows, ROWS))


def _header(length: int, checksum: xxh3_64) -> bytes:
    return b"%s %012d %s\n" % (FORMAT, length, checksum.hexdigest().encode())


def _split(body: memoryview) -> Iterator[memoryview]:
    end = 0
    while end < len(body):
        start = end + _SIZE.size
        end = start + _SIZE.unpack_from(body, end)[0]
        yield body[start:end]
