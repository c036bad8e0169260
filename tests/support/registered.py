"""A real server under `discoverd register`."""

import signal
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.system import DISCOVERD, Child, free_address, until

BACKEND = sys.executable, "-S", Path(__file__).with_name("backend.py")
# How to make it sick, how to mend it, and what its check then says.
SICKNESS = {
    "is frozen": (signal.SIGSTOP, signal.SIGCONT, "no answer in 1 s"),
    "answers 500": (signal.SIGUSR1, signal.SIGUSR2, "HTTP 500"),
}


class Registered(Child):
    def __init__(self, folder, endpoints, *flags, prefix="svc/web", version="1.0.0"):
        self.address = free_address()
        argv = *DISCOVERD, "register", "--etcd", endpoints, "--prefix", prefix, "--version", version
        argv += "--address", self.address, "--check", f"http://{self.address}/health", *flags
        super().__init__([*argv, "--", *BACKEND, self.address], folder / f"{self.address}.log")
        (self.server,) = until(psutil.Process(self.pid).children)

    def kill(self):
        super().kill()
        with suppress(psutil.NoSuchProcess):
            self.server.kill()
