"""What every benchmark shares: servers on one core, load on another, records, and timing."""

import json
import os
import random
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import psutil

from tests.support.daemon import Daemon
from tests.support.etcd import Etcd
from tests.support.system import Child

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = CORES[0], CORES[-1]
RUNS = 3


@contextmanager
def on(*cores):
    """Children started in the block inherit these cores."""
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, {LOAD_CORE})


class Rig(ExitStack):
    def __enter__(self):
        # In memory, as `consul agent -dev` never writes to disk either.
        self.folder = Path(self.enter_context(TemporaryDirectory(dir="/dev/shm")))
        self._numbers = count()
        return self

    def etcd(self, *cores):
        etcd = Etcd(self.folder, f"e{next(self._numbers)}", ["--quota-backend-bytes=8000000000"])
        with on(*(cores or [SERVER_CORE])):
            return self.enter_context(closing(etcd)).start()

    def daemon(self, endpoints, names, config="", flags=(), ready=True):
        services = "".join(f'[services.{name}]\nprefix = "svc/{name}"\n' for name in names)
        daemon = Daemon(
            self.folder / f"d{next(self._numbers)}", endpoints, services + config, flags
        )
        with on(SERVER_CORE):
            return self.enter_context(closing(daemon)).start(ready)

    def spawn(self, *argv):
        with on(SERVER_CORE):
            log = self.folder / f"{next(self._numbers)}.log"
            return self.enter_context(Child(argv, log, cwd=self.folder))


def instance(n, salt=0):
    rng = random.Random(n + (salt << 32))
    return {
        "host": f"127.{n // 62500 + 1}.{n // 250 % 250}.{n % 250 + 1}",
        "port": rng.randrange(20000, 30000) if not salt else 30000 + salt % 30000,
        "version": f"2.{rng.randrange(4, 7)}.{rng.randrange(12)}",
        "labels": {"zone": rng.choice("abc"), "pool": f"pool-{rng.randrange(8)}"},
        "lease": rng.getrandbits(62),
    }


def record(n, salt=0):
    """A session record with the fields that Milvus writes. Each salt gives another port."""
    each = instance(n, salt)
    fields = {
        "ServerID": n,
        "ServerName": "querynode",
        "Address": f"{each['host']}:{each['port']}",
        "TriggerKill": True,
        "Version": each["version"],
        "IndexEngineVersion": {"CurrentIndexVersion": 1},
        "LeaseID": each["lease"],
        "HostName": f"node-{n}",
        "ServerLabels": each["labels"],
    }
    return json.dumps(fields, separators=(",", ":"))


def fill(etcd, sizes):
    numbers = count()
    for name, size in sizes.items():
        etcd.load({f"svc/{name}/{n}": record(next(numbers)) for n in range(size)})


def cpu(pid, children=True):
    """CPU seconds of a process's threads and children, from the scheduler's exact count."""
    family = (
        [pid, *(each.pid for each in psutil.Process(pid).children(True))] if children else [pid]
    )
    tasks = (task for member in family for task in Path(f"/proc/{member}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def megabytes(pid):
    return psutil.Process(pid).memory_info().rss / 1e6


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def typical(work, runs=RUNS):
    return median(timed(work) for _ in range(runs))


def ms(seconds):
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.2g} ms"


def table(cells):
    return f"| {' | '.join(cells)} |"
