"""Ports, child processes and waiting."""

import fcntl
import http.client
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from discoverd.util import process

ROOT = Path(__file__).parents[2]
DISCOVERD = [sys.executable, "-m", "discoverd"]
RIGGED = [sys.executable, "-m", "tests.support.rigged"]
_LOCKS = Path(tempfile.gettempdir()) / f"discoverd-test-ports-{os.getuid()}"
_reserved = []


def free_port():
    """A port below the ephemeral range, which no other test process will be given."""
    _LOCKS.touch()
    if not _reserved:
        _reserved.append(_LOCKS.open("w"))
    while True:
        port = random.SystemRandom().randrange(10000, 32000)
        try:
            fcntl.lockf(_reserved[0], fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        if port not in _reserved:
            _reserved.append(port)
            return port


def free_address():
    return f"127.0.0.1:{free_port()}"


def program(name):
    path = shutil.which(name)
    assert path, f"{name} is not on PATH: run the tests through make"
    return path


def until(condition, timeout=30, step=0.02):
    """Return the first true result. A refused connection or a failed assertion means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := condition():
                return result
            assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        except AssertionError, OSError, http.client.HTTPException:
            if time.monotonic() >= deadline:
                raise
        time.sleep(step)


def settles(read, expected, timeout=30):
    def check():
        actual = read()
        assert actual == expected, f"{actual!r} is not {expected!r}"
        return True

    until(check, timeout)


def accepts(address):
    host, _, port = address.rpartition(":")
    socket.create_connection((host.strip("[]"), int(port)), 1).close()
    return True


def run(*argv, **options):
    options = {"timeout": 300, "text": True, "capture_output": True} | options
    return subprocess.run([str(part) for part in argv], **options)


def cli(*arguments, **options):
    return run(*DISCOVERD, *arguments, **options)


class Child:
    """A program in its own process group, with its output in a file."""

    def __init__(self, argv, log, **options):
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [str(part) for part in argv],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **{"start_new_session": True} | options,
            )
        self.pid = self.process.pid

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def send(self, number):
        self.process.send_signal(number)

    def stop(self, number=signal.SIGTERM, timeout=30):
        self.send(number)
        return self.process.wait(timeout)

    def kill(self):
        if self.process.returncode is None:
            process.signal_group(self.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
