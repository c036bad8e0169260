"""`discoverd scan`, from start to exit, on an etcd that mostly holds other things."""

import json
import os
import random
import time

from bench.rig import CORES, cpu, instance, megabytes, ms, record
from discoverd.model import slices
from tests.support.system import DISCOVERD


def _key(n, rng):
    """One in five is a record. The others are like those of Kubernetes, Milvus and settings."""
    service, name, kind = f"app{rng.randrange(n // 100 + 1)}", f"{rng.getrandbits(40):x}", n % 10
    if kind == 0:
        return f"svc/{service}/{n}", record(n)
    if kind == 1:
        endpoints = ["grpc://{host}:{port}".format(**instance(n))]
        value = {"id": name, "name": service, "version": "1.0.0", "endpoints": endpoints}
        return f"/microservices/{service}/{name}", json.dumps(value | {"metadata": {}})
    if kind < 6:
        return f"/registry/pods/{service}/{service}-{name}", b"k8s\0" + rng.randbytes(400)
    if kind < 8:
        return f"by-dev/meta/datacoord-meta/s/{448_000_000_000 + n}/{n}", rng.randbytes(100)
    settings = {"owner": name, "enabled": True, "limits": {"rate": n, "burst": 1.5}}
    return f"config/{service}/{name}", json.dumps(settings)


def scan(rig):
    etcd, rng, filled = rig.etcd(*CORES), random.Random(1), 0
    for size in (1000, 100_000, 1_000_000):
        for part in slices(range(filled, size), 5000):
            etcd.transact(dict(_key(n, rng) for n in part))
        filled, before, started = size, cpu(etcd.child.pid), time.perf_counter()
        child = rig.spawn(*DISCOVERD, "scan", "--etcd", etcd.address)
        peak = 0  # sampled, since `ru_maxrss` starts from that of the parent
        while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
            assert time.perf_counter() < started + 600
            peak = max(peak, megabytes(child.pid))
            time.sleep(0.01)
        _, status, used = ended
        seconds = time.perf_counter() - started
        child.process.returncode = status
        assert status == 0 and f"Read {size:,} keys" in child.output, child.output[-500:]
        own, of_etcd = used.ru_utime + used.ru_stime, cpu(etcd.child.pid) - before
        cost = f"CPU {ms(own)}, and {ms(of_etcd)} of etcd's; {peak:.0f} MB"
        yield f"`discoverd scan` of {size:,} keys", f"{ms(seconds)}; {cost}"
