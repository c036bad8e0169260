"""The state folder: versioned, checksummed files whose failures cost a warning and no more."""

import asyncio
from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import BinaryIO

import msgspec
import structlog
from xxhash import xxh3_64_hexdigest

from discoverd.util import files
from discoverd.v1.replies import StateStatus

FORMAT = b"discoverd-state 1"
UNREADABLE = "it is damaged, or from a newer discoverd"
# A small file may fit where a large one did not, so its success ends only the older failures.
FAILURE_LASTS = 60.0

log = structlog.get_logger()


class Store:
    """A small file is one line, `FORMAT CHECKSUM`, and a MessagePack value. See also `Journal`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._failures: dict[str, tuple[str, float]] = {}  # by file: why, and when
        self._writer = ThreadPoolExecutor(1)

    @property
    def error(self) -> str | None:
        return next((reason for reason, _ in self._failures.values()), None)

    def has_failed(self, name: str) -> bool:
        return name in self._failures

    def status(self) -> StateStatus:
        return StateStatus(str(self.folder), self.error)

    def load[T](self, name: str, kind: type[T]) -> T | None:
        return self.read(name, lambda header, body: decode(header, body, kind))

    async def save(self, name: str, value: object) -> None:
        def fill(file: BinaryIO) -> None:
            body = msgspec.msgpack.encode(value)
            file.writelines([_header(body), body])

        await asyncio.shield(self.replace(name, fill))  # a caller that gives up still counts on it

    def read[T](self, name: str, parse: Callable[[bytes, bytes], T]) -> T | None:
        """`parse` gets the first line and the rest, and raises ValueError if they are no good."""
        try:
            with (self.folder / name).open("rb", buffering=0) as file:
                return parse(file.readline(100), file.read())
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            log.warning("state file ignored", file=str(self.folder / name), reason=str(error))
            return None

    async def replace(self, name: str, fill: Callable[[BinaryIO], None]) -> bool:
        """Return whether the new file is on disk. `fill` runs in the writer's thread."""

        def write() -> None:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with files.replacing(self.folder / name, mode=0o600) as file:
                fill(file)
            files.sync_folder(self.folder)

        try:
            await self.in_order(write)
        except OSError as error:
            reason = error.strerror or str(error)
            if not self._failures:
                log.warning("cannot save state", folder=str(self.folder), reason=reason)
            self._failures[name] = reason, monotonic()
            return False
        self.succeeded(name)
        return True

    def succeeded(self, name: str) -> None:
        since = monotonic() - FAILURE_LASTS
        self._failures = {n: f for n, f in self._failures.items() if n != name and f[1] > since}

    async def discard(self, name: str) -> None:
        def delete() -> None:
            (self.folder / name).unlink()
            files.sync_folder(self.folder)

        with suppress(OSError):
            await self.in_order(delete)

    async def void(self, name: str) -> None:
        """Leave an empty file, which takes no room and reads as damaged."""

        def empty() -> None:
            with (self.folder / name).open("r+b") as file:
                file.truncate()
                files.sync(file)

        with suppress(OSError):
            await self.in_order(empty)

    async def discard_others(self, pattern: str, kept: Container[str]) -> None:
        def delete() -> None:
            for path in self.folder.glob(pattern):
                if path.name not in kept:
                    path.unlink()

        with suppress(OSError):
            await self.in_order(delete)

    async def in_order[T](self, work: Callable[[], T]) -> T:
        """Run work off the event loop, after all earlier work."""
        return await asyncio.wrap_future(self._writer.submit(work))


def decode[T](header: bytes, body: bytes, kind: type[T]) -> T:
    if header != _header(body):
        raise ValueError(UNREADABLE)
    return msgspec.msgpack.decode(body, type=kind)


def _header(body: bytes) -> bytes:
    return b"%s %s\n" % (FORMAT, xxh3_64_hexdigest(body).encode())
