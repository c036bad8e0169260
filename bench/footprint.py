"""Start-up time, memory and idle CPU."""

import time
from datetime import datetime
from statistics import median

from aetcd import rpc

from bench import peers
from bench.rig import CORES, RUNS, cpu, fill, megabytes, ms, typical
from tests.support.daemon import fetch
from tests.support.system import until


def start_up(rig, etcd, names, config=""):
    """A new daemon, and its time from connecting until it has published its last service."""
    daemon = rig.daemon(etcd.address, names, config, ready=False)
    until(lambda: daemon.get("/readyz").status == 200, 300, step=0.1)
    listening = datetime.fromisoformat(daemon.logged("listening")[0]["timestamp"]).timestamp()
    # A version is the Unix time, in microseconds, at which the set was published.
    versions = [service["version"] for service in daemon.status()["services"].values()]
    return daemon, max(versions) / 1e6 - listening


def large(rig):
    sizes = {f"s{n:03}": 1000 for n in range(100)}
    etcd = rig.etcd(*CORES)
    fill(etcd, sizes)
    everything = rpc.RangeRequest(key=b"svc/", range_end=b"svc0")
    bare, times = typical(lambda: etcd.kv.Range(everything), 5), []
    for _ in range(RUNS):
        daemon, seconds = start_up(rig, etcd, sizes)
        times.append(seconds)
        assert all(len(daemon.set(name)["instances"]) == 1000 for name in sizes)
        until(lambda d=daemon: d.state_file.stat().st_size > 20e6, 60)
        mine = megabytes(daemon.child.pid)
        daemon.stop()
    yield (
        *("Connect to ready, 100 services of 1,000", ms(median(times)), f"one Range {ms(bare)}"),
        *(f"{median(times) / bare:.1f} times", ""),
    )
    consul = peers.Consul(rig)
    consul.fill(sizes)
    assert all(
        len(fetch(consul.http, f"/v1/health/service/{n}?cached").json) == 1000 for n in sizes
    )
    peer = megabytes(consul.child.pid)
    yield (
        *("Memory with those, each set read once", f"{mine:.0f} MB", f"Consul {peer:.0f} MB"),
        *(f"{mine / peer:.0%}", f"etcd {megabytes(etcd.child.pid):.0f} MB"),
    )


def idle(rig):
    etcd, consul = rig.etcd(), peers.Consul(rig)
    fill(etcd, {"s": 10}), consul.fill({"s": 10})
    pids = rig.daemon(etcd.address, ["s"]).child.pid, consul.child.pid
    before = [cpu(pid) for pid in pids]
    time.sleep(30)
    ours, theirs = ((cpu(pid) - used) / 30 for pid, used in zip(pids, before, strict=True))
    mine, peer = map(megabytes, pids)
    yield (
        "Memory, idle",
        f"{mine:.0f} MB",
        f"Consul {peer:.0f} MB",
        f"{mine / peer:.2f} times",
        "",
    )
    yield "CPU, idle", f"{ours:.2%} of a core", f"Consul {theirs:.2%}", "", ""
