"""What saving costs: bytes for each change, the wait of other requests, and a warm start."""

import time
from itertools import count

import psutil

from bench.footprint import start_up
from bench.latency import await_idle
from bench.rig import CORES, cpu, fill, ms, record, timed
from bench.wide import pinging
from discoverd.catalog.freshness import COLD_WAIT
from discoverd.state.saver import MIN_GAP
from tests.support.daemon import PATTERN
from tests.support.system import until

CHANGES = 20
HOOK = '[hooks.h]\nservice = "{}"\ncommand = ["true"]\nmin_interval = 0\n'

_salts = count(1)


def disk(rig):
    yield from _shape(rig, "1 service of 100,000", {"s0": 100_000}, ["s0"], "", "s0")
    many = {f"s{n}": 10 for n in range(10_000)}
    yield from _shape(rig, "10,000 services of 10", many, [], PATTERN, "*")


def _shape(rig, title, sizes, names, config, hooked):
    etcd = rig.etcd(*CORES)
    fill(etcd, sizes)
    daemon, _ = start_up(rig, etcd, names, config)
    pid, file = daemon.child.pid, daemon.state_file

    def size(path):
        return path.stat().st_size if path.exists() else 0

    def change(then):
        etcd.put("svc/s0/0", record(0, next(_salts)))
        until(then, 120, step=0.05)

    def saved_change():
        before = size(file)
        change(lambda: size(file) not in (before, 0))
        time.sleep(MIN_GAP)  # so that each has a save to itself

    until(lambda: size(file) > 20e6, 120)
    for _ in range(3):  # the history of the start is still being written
        saved_change()
        await_idle(pid)
    before, used = _written(pid), cpu(pid)
    for _ in range(CHANGES):
        saved_change()
    each, used = (_written(pid) - before) / CHANGES, (cpu(pid) - used) / CHANGES
    # Once the file has grown by half it is written whole, which adds up to three bytes to each.
    yield f"{title}: bytes written for a change, with rewrites", f"{each * 4 / 1000:.1f} kB"
    yield "... CPU for a change and its save", ms(used)
    file.unlink()
    with pinging(daemon) as waits:
        saved_change()
    yield (
        f"... longest wait of a request while all {size(file) / 1e6:.0f} MB are saved",
        ms(max(waits)),
    )

    def runs():
        return len(daemon.logged("hook applied"))

    plain = daemon.config.read_text()
    daemon.reload(plain + HOOK.format(hooked))
    until(runs, 120)
    await_idle(pid)
    (ledger,) = file.parent.glob("hook-*")
    before = size(ledger)
    with pinging(daemon) as waits:
        for _ in range(5):
            change(lambda done=runs(): runs() > done)  # noqa: B008
    yield "... bytes that a hook's run adds to its ledger", f"{(size(ledger) - before) / 5:.0f} B"
    yield "... longest wait of a request while a hook runs", ms(max(waits))

    daemon.stop()
    etcd.kill()
    daemon.config.write_text(plain)
    listening = timed(lambda: daemon.start(ready=False))
    ready = timed(lambda: until(lambda: daemon.get("/readyz").status == 200, 120, step=0.02))
    yield "... warm start: until it listens", ms(listening)
    yield f"... and then until it serves, with {COLD_WAIT:g} s of waiting for etcd", ms(ready)
    daemon.stop()


def _written(pid):
    """By any write call, so with the log's share."""
    return psutil.Process(pid).io_counters().write_chars
