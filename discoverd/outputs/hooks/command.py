"""Runs a hook's command: an argument list, with a time-out and no shell."""

import asyncio
import signal
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import cast

from discoverd.errors import Error
from discoverd.util import process
from discoverd.util.tasks import wait_for_event

TAIL = 2000  # bytes of output kept for the error


class _Child(asyncio.SubprocessProtocol):
    """Waits for the exit, not for the pipes, which a daemonising command never closes."""

    def __init__(self) -> None:
        self.output = b""
        self.exited = asyncio.Event()
        self.closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output = (self.output + data)[-TAIL:]

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run(argv: tuple[str, ...], stdin: bytes, folder: Path, timeout: float) -> None:
    """Errors name only the program, since its arguments may hold secrets."""
    try:
        transport, child = await asyncio.get_running_loop().subprocess_exec(
            _Child,
            *argv,
            stdin=PIPE,
            stdout=PIPE,
            stderr=STDOUT,
            cwd=folder,
            env=process.INHERITED,
            start_new_session=True,
        )
    except OSError as error:
        raise Error(f"cannot run {argv[0]}: {error.strerror}") from None
    try:
        pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
        if not pipe.is_closing():
            pipe.write(stdin)
            pipe.close()
        await wait_for_event(child.exited, timeout)
        if (code := transport.get_returncode()) == 0:
            return
        await wait_for_event(child.closed, 0.1)  # its last words may still be in the pipe
    finally:
        if transport.get_returncode() is None:
            process.signal_group(transport.get_pid(), signal.SIGKILL)
        transport.close()
    fault = (
        f"timed out after {timeout:g} s"
        if code is None
        else f"exited with {process.exit_code(code)}"
    )
    raise Error(f"{argv[0]} {fault}: {child.output.decode(errors='replace').strip()}".rstrip(": "))
