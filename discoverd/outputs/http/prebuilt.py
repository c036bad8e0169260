"""A reply whose bytes are put together once a second, for its date, and written to every poller.

Building the same headers for each request is half of aiohttp's time on a small reply.
"""

import asyncio
import os
import sys
from contextlib import suppress
from tempfile import TemporaryFile
from time import time
from typing import BinaryIO

from aiohttp import HttpVersion11, web
from aiohttp.helpers import rfc822_formatted_time

from discoverd.outputs.http.responses import PIECE

# At these sizes copying dominates, and from a memory file the kernel sends without a copy.
# Making one costs two copies, so a reply must first prove popular.
ZERO_COPY_BYTES = range(64 << 10, 4 << 20)  # a socket takes no more at once
ZERO_COPY_USES = 16


class Prebuilt(web.StreamResponse):
    def __init__(self, content: list[bytes], fields: dict[str, str]) -> None:
        """The parts of a large body are not joined, so it shares its memory with the pages."""
        super().__init__()
        self._length = length = sum(map(len, content))
        self.content = [b"".join(content)] if length < ZERO_COPY_BYTES.start else content
        self.fields = fields
        self._large = length in ZERO_COPY_BYTES and sys.platform == "linux"
        self._second = self._size = 0
        self._parts: list[bytes] = []
        self._uses = 0
        self._file: BinaryIO | None = None

    def suits(self, request: web.BaseRequest) -> bool:
        # TLS would make a copy of all of it for each client, however slowly that reads.
        if self._length > PIECE and request.secure:
            return False
        # aiohttp has more to do after the others, such as to decline an upgrade.
        message = request._message
        return message.version == HttpVersion11 and not (message.should_close or message.upgrade)

    def send(self, transport: asyncio.Transport) -> None:
        """Its connection calls this, in place of aiohttp's steps."""
        if (second := int(time())) != self._second:
            self._date(second)
        if self._large and (sent := self._send_file(transport)):
            for part in self._parts if sent < self._size else ():
                transport.write(part[max(0, sent) :])
                sent -= len(part)
        else:
            transport.writelines(self._parts)

    def _date(self, second: int) -> None:
        fields = self.fields | {
            "Content-Length": str(self._length),
            "Date": rfc822_formatted_time(),
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._parts = [f"HTTP/1.1 200 OK\r\n{lines}\r\n".encode(), *self.content]
        self._second, self._size = second, sum(map(len, self._parts))
        self._uses, self._file = 0, None

    def _send_file(self, transport: asyncio.Transport) -> int:
        """Return how many bytes the socket took."""
        self._uses += 1
        with suppress(OSError):  # a full socket, or no descriptor or memory to spare
            if self._uses == ZERO_COPY_USES:
                # Some builds of Python have no `memfd_create`. It is closed when it is dropped.
                file = TemporaryFile(dir="/dev/shm", buffering=0)  # noqa: SIM115
                file.writelines(self._parts)
                self._file = file if file.tell() == self._size else None
            busy = transport.get_write_buffer_size() or transport.get_extra_info("sslcontext")
            if self._file and not busy:
                socket = transport.get_extra_info("socket").fileno()
                return os.sendfile(socket, self._file.fileno(), 0, self._size)
        return 0
