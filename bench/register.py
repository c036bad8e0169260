"""`discoverd register` with each kind of check: its cost, and how soon a dead server is out."""

import os
import time
from pathlib import Path

from bench.rig import cpu, megabytes, ms
from tests.support.registered import BACKEND
from tests.support.system import DISCOVERD, accepts, free_address, until

SECONDS = 5
CHECKS = {
    "no check": ["--check", "none"],
    "TCP": ["--check", "tcp"],
    "HTTP": ["--check", "/health"],
    "gRPC": ["--check", "grpc"],
    "a command": ["--check-command", "test -e healthy"],
}


def _cpu(pid):
    """With that of the commands that it has run."""
    ticks = Path(f"/proc/{pid}/stat").read_text().split()[15:17]
    return cpu(pid) + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def register(rig):
    etcd, names = rig.etcd(), [f"s{n}" for n in range(len(CHECKS))]
    daemon = rig.daemon(etcd.address, names)
    (healthy := rig.folder / "healthy").touch()
    server = rig.spawn(*BACKEND, http := free_address())
    until(lambda: accepts(http))
    grpc_server = rig.daemon(etcd.address, names)  # it answers the standard health check

    def start(name, kind, interval):
        where = grpc_server.grpc if kind == "gRPC" else http
        flags = "--etcd", etcd.address, "--prefix", f"svc/{name}", "--address", where
        flags += "--version", "1.0.0", "--check-interval", interval, *CHECKS[kind]
        started, child = time.perf_counter(), rig.spawn(*DISCOVERD, "register", *flags)
        until(lambda: "registered" in child.output, step=0.005)
        return child, time.perf_counter() - started

    usual, often = (
        [start(name, kind, interval) for name, kind in zip(names, CHECKS, strict=True)]
        for interval in ("1s", "100ms")
    )
    before = {child: _cpu(child.pid) for child, _ in usual + often}
    time.sleep(SECONDS)
    load = {child: (_cpu(child.pid) - used) / SECONDS for child, used in before.items()}
    sizes = [megabytes(child.pid) for child, _ in usual]

    # Both records of a service have one address, so it is ready until the slower has noticed.
    left, failed = {}, time.perf_counter()
    server.kill(), grpc_server.child.kill(), healthy.unlink()

    def all_have_left():
        for name in names[1:]:
            if name not in left and not daemon.addresses(name):
                left[name] = time.perf_counter() - failed
        return len(left) == len(names) - 1

    until(all_have_left)
    for n, (name, kind) in enumerate(zip(names, CHECKS, strict=True)):
        (child, seconds), (busy, _) = usual[n], often[n]
        cost = f"{load[child]:.2%} of a core, or {load[busy]:.2%} at ten checks a second"
        leaving = f"; out {ms(left[name])} after a failure" if name in left else ""
        yield f"`register`, {kind}", f"in after {ms(seconds)}; {sizes[n]:.0f} MB; {cost}{leaving}"
