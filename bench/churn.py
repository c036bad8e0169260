"""Lag while etcd takes writes as fast as it can."""

import subprocess
import sys
import threading
import time
from bisect import bisect_left
from contextlib import contextmanager, suppress
from statistics import median, quantiles

import grpc

from bench.rig import CORES, cpu, fill, ms, on, record
from bench.throughput import wrk
from discoverd.v1.discovery_pb2 import WatchRequest, WatchResponse
from discoverd.v1.methods import WATCH
from tests.support.system import until

SECONDS = 8


@contextmanager
def flooding(etcd):
    with on(*CORES):
        argv = sys.executable, "-m", "bench.flood", etcd.address, str(SECONDS)
        flood = subprocess.Popen(argv, stdout=subprocess.PIPE)
    with flood:
        flood.stdout.readline()
        yield flood


def churn(rig):
    etcd = rig.etcd(*CORES)
    fill(etcd, {"s": 1000})
    first = etcd.revision()
    with flooding(etcd):
        pass
    alone = (etcd.revision() - first) / SECONDS

    daemon, arrivals, probes = rig.daemon(etcd.address, ["s"]), [], []
    request = WatchRequest(selectors=[{"service": "s"}], deltas=True).SerializeToString()
    watch = daemon.channel.unary_stream(WATCH, None, WatchResponse.FromString)(request)

    def read():
        with suppress(grpc.RpcError):
            for response in watch:
                arrivals.append((response.sets[0].revision, time.perf_counter()))

    threading.Thread(target=read).start()
    first, used = etcd.revision(), cpu(daemon.child.pid)
    with flooding(etcd) as flood:
        while flood.poll() is None:
            started = time.perf_counter()
            probes.append((etcd.put("svc/s/probe", record(0, len(probes) + 1)), started))
            time.sleep(0.01)
    until(lambda: arrivals[-1][0] == etcd.revision())
    writes, used = etcd.revision() - first, cpu(daemon.child.pid) - used
    watch.cancel()
    lags = [arrivals[bisect_left(arrivals, (revision,))][1] - at for revision, at in probes]
    assert daemon.set("s")["digest"] == rig.daemon(etcd.address, ["s"]).set("s")["digest"]
    yield (
        f"Lag at {writes / SECONDS:,.0f} puts/s, from the start of a write",
        f"p99 {ms(quantiles(lags, n=100)[98])}, median {ms(median(lags))}",
        *(f"etcd unwatched {alone:,.0f} puts/s", "", "p99 under 100 ms"),
        f"{writes / used:,.0f} events per CPU-second",
    )
    with flooding(etcd):
        polls = wrk(daemon.http, "/v1/services/s", "-d4s") / 4
    yield "Poll that set of 1,000 meanwhile, all on two cores", f"{polls:,.0f}/s", "", "", "", ""
