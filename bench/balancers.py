"""The time from an etcd write to changed traffic, for each shipped load balancer config."""

import random
import time
from contextlib import ExitStack, closing
from statistics import median

from bench.rig import CORES, ms, on, timed
from tests.programs.balancers import ROUTERS, Prometheus
from tests.programs.traffic import Backends
from tests.support.etcd import session
from tests.support.system import until


def balancers(rig):
    for kind in (*ROUTERS, Prometheus):
        with ExitStack() as stack:
            times = _switches(rig, kind, stack)
        yield kind.__name__, ms(median(times)), ms(max(times))


def _switches(rig, kind, stack):
    etcd, rng = rig.etcd(*CORES), random.Random(1)
    (folder := rig.folder / kind.__name__).mkdir()
    backends = stack.enter_context(closing(Backends(kind.speaks_grpc)))
    pair = backends.start(), backends.start()
    with on(*CORES):
        balancer = kind(folder, etcd, stack).start()

    def switch(address):
        etcd.put("svc/web/1", session(address))
        reached = (lambda: "".join(balancer.targets())) if kind is Prometheus else balancer.request
        until(lambda: reached() == address, step=0.001)

    times = []
    for n in range(12):
        time.sleep(rng.uniform(0.1, 2))  # out of step with the program's polls
        times.append(timed(lambda n=n: switch(pair[n % 2])))
    return times[1:]
