"""The Python client, on sets with equal shares and with weights and a canary."""

import json
import time
from itertools import count
from statistics import median

from bench.latency import await_idle
from bench.rig import CORES, ms, record, timed, typical
from bench.wide import CANARY
from discoverd.client import Client


def _weighted(n, salt=0):
    return json.dumps(json.loads(record(n, salt)) | {"Weight": 10 + n % 20 * 10})


def client(rig):
    for shares, value, config in (("equal", record, ""), ("20 weights, canary", _weighted, CANARY)):
        columns = [dict(_measure(rig, size, value, config)) for size in (100, 100_000)]
        for work in columns[0]:
            yield f"Client, {shares}: {work}", *(column[work] for column in columns)


def _measure(rig, size, value, config):
    etcd, salts = rig.etcd(*CORES), count(1)
    etcd.load({f"svc/s/{n}": value(n) for n in range(size)})
    daemon = rig.daemon(etcd.address, ["s"], config)
    with Client(daemon.grpc) as connected:
        started = time.perf_counter()
        view = connected.view("s", timeout=60)
        yield "the first view", ms(time.perf_counter() - started)

        def change():
            await_idle(daemon.child.pid)
            written, started = value(0, next(salts)), time.perf_counter()
            revision = etcd.put("svc/s/0", written)
            while view.current.revision < revision and time.perf_counter() < started + 10:
                time.sleep(0.00005)
            view.pick()
            return time.perf_counter() - started

        yield "write to its view, and a `pick()`", ms(median(change() for _ in range(21)))
        yield "`addresses` after a change", ms(timed(lambda: view.current.addresses))
        picks = typical(lambda: [view.pick() for _ in range(100_000)])
        yield "`pick()`", f"{picks * 1e4:.0f} ns"
    daemon.stop()
    etcd.kill()
