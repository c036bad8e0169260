"""Runs a hook's commands, one at a time: argument lists, with a time-out, passed as they are."""

import asyncio
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from time import time
from typing import cast

lazy import psutil  # only after a crash

from discoverd.errors import Error
from discoverd.util import process
from discoverd.util.tasks import wait_for_event

TAIL = 2000  # bytes of output kept for the error
POLL = 0.05
CLOCK_SLACK = 2.0  # the system gives a process's start only to about a second

# The child notes its own pid, so that it never runs unnoted. To do that in Python it must be a copy
# of the daemon, which stops that for up to 10 ms. So a shell does it, and becomes the command.
SHELL = "/bin/sh"
NOTE_PID = '{ echo $$ >"$0"; } 2>/dev/null; exec "$@"'


class _Child(asyncio.SubprocessProtocol):
    """Waits for the exit, not for the pipes, which a daemonising command never closes."""

    def __init__(self) -> None:
        self.exited = asyncio.Event()

    def process_exited(self) -> None:
        self.exited.set()


class _Output:
    """A pipe that keeps its last bytes, and stays open for what a command leaves running."""

    def __init__(self) -> None:
        self.tail = b""
        self._reader, self.writer = os.pipe()
        os.set_blocking(self._reader, False)
        asyncio.get_running_loop().add_reader(self._reader, self._read)

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._reader)
        os.close(self.writer)
        if self._read() and self._read():
            # A server that wrote to a closed pipe would die. This reader outlives the daemon too.
            os.set_blocking(self._reader, True)
            with suppress(OSError):
                nowhere = subprocess.DEVNULL
                subprocess.Popen(
                    "cat",
                    stdin=self._reader,
                    stdout=nowhere,
                    stderr=nowhere,
                    start_new_session=True,
                )
        os.close(self._reader)

    def _read(self) -> bool:
        """Return whether anyone may still write."""
        with suppress(BlockingIOError):
            data = os.read(self._reader, 1 << 16)
            self.tail = (self.tail + data)[-TAIL:]
            return bool(data)
        return True


class Commands:
    def __init__(self, folder: Path, timeout: float, pid_file: Path) -> None:
        """`pid_file` names the running command, for the next daemon if this one is killed."""
        self._folder, self._timeout, self._pid_file = folder, timeout, pid_file.absolute()
        # A shell may drop a variable whose name is not one of its own kind.
        plain = all(name.isascii() and name.isidentifier() for name in process.INHERITED)
        self._has_shell = plain and os.access(SHELL, os.X_OK)

    async def await_orphan(self) -> None:
        """Let a killed daemon's command end, or it could undo what a newer run has done."""
        try:
            pid, started = int(self._pid_file.read_text()), self._pid_file.stat().st_mtime
        except OSError, ValueError:
            return

        with suppress(psutil.Error):
            orphan = psutil.Process(pid)
            is_same = abs(orphan.create_time() - started) < CLOCK_SLACK  # ids are used again
            while is_same and orphan.is_running() and orphan.status() != psutil.STATUS_ZOMBIE:
                if time() > started + self._timeout:
                    process.signal_group(pid, signal.SIGKILL)
                await asyncio.sleep(POLL)

    async def run(self, argv: tuple[str, ...], stdin: bytes) -> None:
        """Errors name only the program, since its arguments may hold secrets."""
        with ExitStack() as stack:
            stack.callback((output := _Output()).close)
            stack.callback(self._forget_pid)
            with suppress(OSError):
                self._pid_file.touch(0o600)
            # Without the shell, a missing program is an error here and not just an exit code.
            by_shell = self._has_shell and is_program(argv[0], self._folder)
            try:
                transport, child = await asyncio.get_running_loop().subprocess_exec(
                    _Child,
                    *((SHELL, "-c", NOTE_PID, str(self._pid_file), *argv) if by_shell else argv),
                    stdin=subprocess.PIPE,
                    stdout=output.writer,
                    stderr=output.writer,
                    cwd=self._folder,
                    env=process.INHERITED,
                    start_new_session=True,
                    preexec_fn=None if by_shell else self._note_pid,
                )
            except OSError as error:
                raise Error(f"cannot run {argv[0]}: {error.strerror}") from None
            stack.callback(_end, transport)
            pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
            if not pipe.is_closing():
                pipe.write(stdin)
                pipe.close()
            await wait_for_event(child.exited, self._timeout)
            code = transport.get_returncode()
        if code != 0:
            fault = f"timed out after {self._timeout:g} s" if code is None else process.ending(code)
            raise Error(
                f"{argv[0]} {fault}: {output.tail.decode(errors='replace').strip()}".rstrip(": ")
            )

    def _note_pid(self) -> None:
        with suppress(OSError):
            noted = os.open(self._pid_file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            os.write(noted, b"%d" % os.getpid())

    def _forget_pid(self) -> None:
        with suppress(OSError):
            self._pid_file.unlink()


def is_program(name: str, folder: Path) -> bool:
    return shutil.which(folder / name if "/" in name else name) is not None


def _end(transport: asyncio.SubprocessTransport) -> None:
    if transport.get_returncode() is None:
        process.signal_group(transport.get_pid(), signal.SIGKILL)
    transport.close()
