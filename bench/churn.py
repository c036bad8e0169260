"""Lag while etcd takes writes as fast as it can."""

import subprocess
import sys
import threading
import time
from bisect import bisect_left
from contextlib import contextmanager, suppress
from statistics import median, quantiles

import grpc

from bench.rig import CORES, RUNS, cpu, fill, ms, on, record
from bench.throughput import wrk
from discoverd.v1.discovery_pb2 import WatchRequest, WatchResponse
from discoverd.v1.methods import WATCH
from tests.support.system import until

SECONDS = 8


@contextmanager
def flooding(etcd, writers):
    with on(*CORES):
        argv = sys.executable, "-m", "bench.flood", etcd.address, str(SECONDS), str(writers)
        flood = subprocess.Popen(argv, stdout=subprocess.PIPE)
    with flood:
        flood.stdout.readline()
        yield flood


def churn(rig):
    for writers in (16, 64, 160):
        etcd = rig.etcd(*CORES)
        fill(etcd, {"s": 1000})
        first = etcd.revision()
        with flooding(etcd, writers):
            pass
        alone = (etcd.revision() - first) / SECONDS
        daemon = rig.daemon(etcd.address, ["s"])
        runs = [_lag(etcd, daemon, writers) for _ in range(RUNS)]
        rate, p99, typical, load = map(median, zip(*runs, strict=True))
        newcomer = rig.daemon(etcd.address, ["s"])
        assert daemon.set("s")["digest"] == newcomer.set("s")["digest"]
        newcomer.stop()
        with flooding(etcd, writers):
            polls = wrk(daemon.http, "/v1/services/s", "-d4s") / 4
        yield (
            f"Lag under {writers} writers, {rate:,.0f} puts/s",
            f"p99 {ms(p99)}, median {ms(typical)}",
            *(f"etcd unwatched {alone:,.0f} puts/s", ""),
            f"{load:.0%} of a core; polled at {polls:,.0f}/s",
        )
        daemon.stop(), etcd.close()


def _lag(etcd, daemon, writers):
    """From the start of a write until a delta has it, through a flood that starts from rest."""
    until(lambda: daemon.status()["etcd"]["watches"])
    request = WatchRequest(selectors=[{"service": "s"}], deltas=True).SerializeToString()
    watch = daemon.channel.unary_stream(WATCH, None, WatchResponse.FromString)(request)
    arrivals, probes = [], []

    def read():
        with suppress(grpc.RpcError):
            for response in watch:
                arrivals.append((response.sets[0].revision, time.perf_counter()))

    threading.Thread(target=read).start()
    first, used = etcd.revision(), cpu(daemon.child.pid)
    with flooding(etcd, writers) as flood:
        while flood.poll() is None:
            started = time.perf_counter()
            probes.append((etcd.put("svc/s/probe", record(0, len(probes) + 1)), started))
            time.sleep(0.01)
    until(lambda: arrivals[-1][0] >= probes[-1][0])
    writes, used = etcd.revision() - first, cpu(daemon.child.pid) - used
    watch.cancel()
    lags = [arrivals[bisect_left(arrivals, (revision,))][1] - at for revision, at in probes]
    return writes / SECONDS, quantiles(lags, n=100)[98], median(lags), used / SECONDS
