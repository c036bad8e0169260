"""Many services and many filters: what they cost, and how long they keep a small poll waiting."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from statistics import median

import grpc
from aetcd import rpc

from bench.footprint import start_up
from bench.latency import await_idle
from bench.rig import CORES, LOAD_CORE, RUNS, cpu, fill, megabytes, ms, record, timed, typical
from bench.wide import download, pinging
from discoverd.outputs.xds.resources import CDS, EDS
from tests.support.ads import Ads, assignments
from tests.support.daemon import PATTERN
from tests.support.system import cli, run

BASE = "/v1/services/s"


def pattern(rig):
    def ready(sizes):
        fill(etcd := rig.etcd(*CORES), sizes)
        times = []
        for _ in range(RUNS):
            daemon, seconds = start_up(rig, etcd, [], PATTERN)
            times.append(seconds)
            if len(times) < RUNS:
                daemon.stop()
        return etcd, daemon, median(times)

    _, daemon, one = ready({"s": 100_000})
    daemon.stop()
    etcd, daemon, many = ready({f"s{n:04}": 10 for n in range(10_000)})
    work = "10,000 services of 10 under one pattern: connect to ready"
    yield work, f"{ms(many)}, {many / one:.1f} times one service of 100,000"
    time.sleep(15)  # past the first save
    used = cpu(daemon.child.pid)
    time.sleep(30)
    yield "... idle", f"{(cpu(daemon.child.pid) - used) / 30:.2%} of a core"
    yield "... memory", f"{megabytes(daemon.child.pid):.0f} MB"
    with pinging(daemon) as times:
        for path in ("/status", "/metrics", "/v1/overview", "/v1/search?search=127.1.9.9"):
            yield f"... `{path.partition('?')[0]}`", ms(typical(partial(_fetch, daemon, path), 5))
    yield "... longest wait of a small poll meanwhile", ms(max(times))
    with pinging(daemon) as times:
        for path in ("/v1/traefik", "/v1/prometheus"):
            yield f"... `{path}`", ms(typical(partial(_fetch, daemon, path), 5))
    yield "... longest wait of a small poll meanwhile", ms(max(times))
    waiting = daemon.events("new")
    work = "... first write of a new service to its SSE event"
    yield work, ms(timed(lambda: (etcd.put("svc/new/1", record(0)), waiting.next())))
    yield from _new_service_over_xds(etcd, daemon)


def _new_service_over_xds(etcd, daemon):
    """For a client that follows every service, as Envoy does."""
    names = list(daemon.status()["services"])
    daemon.channel = grpc.insecure_channel(daemon.grpc, [("grpc.max_receive_message_length", -1)])
    ads = Ads(daemon)
    for kind, wanted in ((CDS, []), (EDS, names)):
        ads.ask(kind, *wanted)
        ads.answer(ads.next())

    def add():
        names.append(f"new{len(names)}")
        etcd.put(f"svc/{names[-1]}/1", record(0))
        ads.answer(ads.next())
        ads.ask(EDS, *names)
        assert list(assignments(ads.answer(ads.next()))) == names[-1:]

    with pinging(daemon) as times:
        yield "... to its endpoints at an xDS client of all services", ms(typical(add, 5))
    yield "... longest wait of a small poll meanwhile", ms(max(times))
    ads.close()


def _filters(count):
    """Each passes a third of the instances or more."""
    floors = (f"2.{4 + n // 12}.{n % 12}" for n in range(25))
    queries = [f"min_version={v}{more}" for v in floors for more in ("", "&version=2.x")]
    queries += [f"version=<2.{7 + n}.0&label=zone={z}" for n in range(count) for z in "abc"]
    return [f"{BASE}?{query}".replace("<", "%3C") for query in queries[:count]]


def _fetch(daemon, *paths):
    """In other processes, so that the timing of the small polls is not disturbed."""
    with ThreadPoolExecutor(len(paths)) as pool:
        urls = (daemon.url + path for path in paths)
        for result in pool.map(lambda url: run("curl", "-sfo", "/dev/null", url), urls):
            assert result.returncode == 0


def filters(rig):
    etcd = rig.etcd(LOAD_CORE)
    fill(etcd, {"s": 100_000})
    daemon = rig.daemon(etcd.address, ["s"])
    pid = daemon.child.pid

    def worst(work):
        await_idle(pid)
        with pinging(daemon) as times:
            work()
        return ms(max(times))

    download(daemon, BASE)
    await_idle(pid)
    memory = [megabytes(pid)]
    for count in (40, 250):
        wait = worst(lambda count=count: [_fetch(daemon, path) for path in _filters(count)])
        with ExitStack() as clients:  # each stays connected, as a poller would
            for path in _filters(count):
                client = clients.enter_context(closing(HTTPConnection(daemon.http)))
                client.request("GET", path)
                assert client.getresponse().read()
            memory.append(megabytes(pid))
    shown = ", ".join(f"{each:.0f} MB" for each in memory)
    yield "Memory at 100,000 instances, with no filter, 40 and 250, each read whole", shown
    yield "Longest wait of a small poll at 100,000 instances, behind those reads", wait
    large = BASE, f"{BASE}/explain", "/v1/prometheus", "/v1/traefik"
    yield (
        "... behind four large reads at once, each its first",
        worst(lambda: _fetch(daemon, *large)),
    )
    daemon.synced(etcd.put("svc/s/0", record(0, 1)))
    yield "... the same after a change", worst(lambda: _fetch(daemon, *large))
    ads = Ads(daemon)
    yield "... behind a first xDS push", worst(lambda: (ads.ask(EDS, "s"), await_idle(pid)))
    ads.close()

    def delete_all():
        wipe = rpc.DeleteRangeRequest(key=b"svc/s/", range_end=b"svc/s0")
        daemon.synced(etcd.kv.DeleteRange(wipe).header.revision)

    yield "... behind a delete of all, with those 250 filters", worst(delete_all)
    daemon.stop()
    fill(etcd, {"s": 100_000})
    daemon = rig.daemon(etcd.address, ["s"])
    pid = daemon.child.pid
    yield "... the same with no filter", worst(delete_all)


def history(rig):
    """The daemon takes 10,000 events at once, so the file is filled over ten runs."""
    etcd = rig.etcd(*CORES)
    daemon = rig.daemon(etcd.address, [], PATTERN)
    for salt in range(1, 11):
        etcd.load({f"svc/s{n % 10}/{n}": record(n, salt) for n in range(10_000)})
        daemon.synced(etcd.revision())
        daemon.stop()
        daemon.start()
    size = daemon.state_file.with_name("history").stat().st_size
    yield "A full history of 100,000 events", f"{size / 1e6:.0f} MB on disk"
    paths = {
        "the last 100 of one service": "/v1/services/s1/history?limit=100",
        "one address": "/v1/history?address=127.1.0.2:30001",
        "a timeline": "/v1/services/s1/timeline",
        "all of it": "/v1/history",
    }
    with pinging(daemon) as times:
        for work, path in paths.items():
            yield f"... {work}", ms(typical(partial(_fetch, daemon, path), 5))
    yield "... longest wait of a small poll meanwhile", ms(max(times))
    command = partial(cli, "history", "s1", "--url", daemon.url, check=True)
    yield "... `discoverd history` of a service with 10,000", ms(timed(command))
