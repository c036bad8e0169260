"""The state folder: versioned, checksummed files whose failures cost a warning and no more."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import structlog
from xxhash import xxh3_64_hexdigest

from discoverd.util import files
from discoverd.v1.replies import StateStatus

T = TypeVar("T")

FORMAT = b"discoverd-state 1"

log = structlog.get_logger()


class Store:
    """Each file is one line, `FORMAT CHECKSUM`, and then a MessagePack value."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.error: str | None = None
        self._writer = ThreadPoolExecutor(1)

    def status(self) -> StateStatus:
        return StateStatus(str(self.folder), self.error)

    def load(self, name: str, kind: type[T]) -> T | None:
        try:
            with (self.folder / name).open("rb") as file:
                header, body = file.readline(100), file.read()
            if header != _header(body):
                raise ValueError("it is damaged, or from a newer discoverd")
            return msgspec.msgpack.decode(body, type=kind)
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            log.warning("state file ignored", file=str(self.folder / name), reason=str(error))
            return None

    async def save(self, name: str, value: object) -> None:
        try:
            await self.in_order(lambda: self._write(name, value))
        except OSError as error:
            if self.error is None:
                log.warning("cannot save state", folder=str(self.folder), reason=error.strerror)
            self.error = error.strerror
        else:
            self.error = None

    async def discard(self, name: str) -> None:
        with suppress(OSError):
            await self.in_order((self.folder / name).unlink)

    async def in_order(self, write: Callable[[], None]) -> None:
        """Run a write off the event loop, after all earlier ones, even if their callers gave up."""
        await asyncio.wrap_future(self._writer.submit(write))

    def _write(self, name: str, value: object) -> None:
        body = msgspec.msgpack.encode(value)
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.replace(self.folder / name, _header(body), body, mode=0o600)


def _header(body: bytes) -> bytes:
    return b"%s %s\n" % (FORMAT, xxh3_64_hexdigest(body).encode())
