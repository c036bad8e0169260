"""Every other feature, small and large, through the interface that users call."""

import http.client
import json
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from statistics import median

import dns.message
import dns.query

from bench.footprint import start_up
from bench.latency import await_idle
from bench.rig import CORES, LOAD_CORE, cpu, fill, instance, megabytes, ms, record, timed, typical
from discoverd.outputs.xds.resources import EDS
from tests.support.ads import Ads
from tests.support.proxy import Proxy
from tests.support.system import ROOT, cli, free_port, until

_salts = count(1)
CANARY = 'canary = {version = "2.6.x", percent = 5}\n'


def download(daemon, path, headers=None, status=200):
    with closing(http.client.HTTPConnection(daemon.http)) as connection:
        connection.request("GET", path, headers=headers or {})
        reply = connection.getresponse()
        # In pieces, since `read()` takes longer to gather a large body than the daemon to send it.
        size = sum(map(len, iter(lambda: reply.read(1 << 18), b"")))
        assert (reply.status, size > 0) == (status, status == 200)


def after_change(etcd, daemon, name, work, wait=True):
    """The median time of `work` after a write or, without `wait`, from the write's start."""
    times = []
    for _ in range(7):
        await_idle(daemon.child.pid)
        write = partial(etcd.put, f"svc/{name}/0", record(0, next(_salts)))
        if wait:
            daemon.synced(write())
        times.append(timed(work if wait else lambda write=write: (write(), work())))
    return ms(median(times))


def by_size(rig):
    cases = (100, ""), (100_000, ""), (100_000, CANARY)
    columns = [dict(_features(rig, *case)) for case in cases]
    for work in columns[0]:
        yield work, *(column[work] for column in columns)


def _features(rig, size, config):
    etcd, port = rig.etcd(*CORES), free_port()
    fill(etcd, {"s": size})
    daemon = rig.daemon(etcd.address, ["s"], config, ["--dns", f"127.0.0.1:{port}"])
    read = partial(after_change, etcd, daemon, "s")
    push = partial(after_change, etcd, daemon, "s", wait=False)
    base, floors = "/v1/services/s", count()
    unchanged = {"If-None-Match": daemon.get(f"{base}/addresses").headers["ETag"]}
    yield "A 304", ms(typical(lambda: download(daemon, base, unchanged, 304), 21))
    paths = [base, f"{base}/addresses", f"{base}?label=zone=a", f"{base}/explain"]
    paths += [
        f"{base}/explain?offset=50&limit=50",
        f"{base}/explain?search=127.1.0.7:",
        f"{base}/summary",
        f"{base}/drained?address=127.0.0.1:1",
        "/v1/traefik",
        "/v1/prometheus",
        "/status",
        "/metrics",
    ]
    for path in paths:
        shown = path.replace(base, "NAME").replace("address=127.0.0.1:1", "")
        yield f"`{shown.rstrip('?')}` after a change", read(partial(download, daemon, path))
    new_filter = typical(lambda: download(daemon, f"{base}?min_version=2.5.{next(floors)}"))
    yield "A filter's first use", ms(new_filter)
    query = dns.message.make_query("_s._tcp.discoverd.", "SRV")
    yield "DNS SRV after a change", read(lambda: dns.query.udp(query, "127.0.0.1", 30, port))

    with closing(http.client.HTTPConnection(daemon.http)) as connection:
        connection.request("GET", f"{base}/events")
        reply = connection.getresponse()

        def event():
            while not reply.read1(1 << 24).endswith(b"]}\n\n"):
                pass

        event()
        yield "Write to SSE event", push(event)
    for deltas in (False, True):
        watch = daemon.grpc_watch({"service": "s"}, deltas=deltas)

        def batch(watch=watch):
            while watch.next().more:
                pass

        batch()
        yield f"Write to gRPC `Watch`, {'delta' if deltas else 'whole'}", push(batch)
        watch.close()
    ads = Ads(daemon)
    ads.ask(EDS, "s")
    ads.answer(ads.next())
    yield "Write to xDS push", push(lambda: ads.answer(ads.next()))
    ads.close()

    (daemon.folder / "t.j2").write_text((ROOT / "config/nginx/upstream.conf.j2").read_text())
    hook = '[hooks.h]\nservice = "s"\ntemplate = "t.j2"\npath = "out"\ncommand = ["touch", "ran"]'
    daemon.reload(daemon.config.read_text() + hook + "\nmin_interval = 0")

    def ran():
        until((daemon.folder / "ran").exists, step=0.001)
        (daemon.folder / "ran").unlink()

    ran()
    yield "Write to a hook's command", push(ran)
    await_idle(daemon.child.pid)
    yield "Stop, with the last save of state", ms(timed(daemon.stop))


def shapes(rig):
    etcd, sizes = rig.etcd(*CORES), {f"s{n:03}": 100 for n in range(1000)}
    fill(etcd, sizes | {"big": 100_000})
    daemon, seconds = start_up(rig, etcd, ["big"])
    yield "1 service of 100,000: connect to ready", ms(seconds)
    daemon.stop()
    daemon, seconds = start_up(rig, etcd, sizes)
    yield "1,000 services of 100: connect to ready", ms(seconds)
    for path in ("/status", "/metrics", "/v1/traefik", "/v1/prometheus"):
        work = partial(download, daemon, path)
        yield f"... `{path}` after a change", after_change(etcd, daemon, "s000", work)
    ads = Ads(daemon)
    ads.ask(EDS, *sizes)
    ads.answer(ads.next())
    push = after_change(etcd, daemon, "s000", lambda: ads.answer(ads.next()), wait=False)
    yield "... write to xDS push, all subscribed", push
    added = daemon.config.read_text() + '[services.new]\nprefix = "new"'
    yield "... a reload that adds one", ms(timed(lambda: daemon.reload(added)))
    time.sleep(15)  # past the audits of those writes
    used = cpu(daemon.child.pid)
    time.sleep(10)
    yield "... idle", f"{(cpu(daemon.child.pid) - used) / 10:.1%} of a core"


def formats(rig):
    def values(n):
        each = instance(n)
        address, labels, version = f"{each['host']}:{each['port']}", each["labels"], each["version"]
        service = {"id": str(n), "name": "s", "version": version, "metadata": labels}
        return {
            "session": record(n),
            "etcd": json.dumps({"Op": 0, "Addr": address, "Metadata": labels}),
            "kratos": json.dumps(service | {"endpoints": [f"grpc://{address}?isSecure=false"]}),
            "go-micro": json.dumps(service | {"nodes": [service | {"address": address}]}),
            "plain": address,
            "custom": json.dumps({"network": "tcp", "address": address, "tags": labels}),
        }

    etcd, records, times = rig.etcd(*CORES), [values(n) for n in range(20_000)], []
    for name in records[0]:
        etcd.load({f"svc/{name}/{n}": each[name] for n, each in enumerate(records)})
        fields = 'fields = {address = "address", labels = "tags"}' * (name == "custom")
        daemon, seconds = start_up(rig, etcd, [name], f'format = "{name}"\n{fields}')
        assert len(daemon.addresses(name)) == len(records)
        times.append(f"`{name}` {ms(seconds)}")
        daemon.stop()
    yield "20,000 records of each format: connect to ready", ", ".join(times)


@contextmanager
def pinging(daemon):
    """Yields the list of /healthz latencies."""
    times, done = [], threading.Event()

    def ping():
        with closing(http.client.HTTPConnection(daemon.http)) as link:
            for _ in range(100_000):
                times.append(
                    timed(lambda: (link.request("GET", "/healthz"), link.getresponse().read()))
                )
                if done.wait(0.002):
                    return

    thread = threading.Thread(target=ping)
    thread.start()
    try:
        yield times
    finally:
        done.set()
        thread.join()


def stalls(rig):
    etcd = rig.etcd(LOAD_CORE)
    fill(etcd, {"s": 100_000})
    link = rig.enter_context(closing(Proxy(etcd.address)))
    daemon = rig.daemon(link.address, ["s"], '[etcd]\nfull_audit_interval = "4s"', ready=False)

    def worst(work):
        with pinging(daemon) as times:
            work()
        return ms(max(times))

    def state(wanted):
        until(lambda: daemon.get("/v1/services/s?label=a=b&max_stale=0").status == wanted, step=0.2)

    def write_slowly():
        for _ in range(20):
            etcd.put("svc/s/0", record(0, next(_salts)))
            time.sleep(0.5)

    work = "Longest wait of another request at 100,000 records, during"
    yield (
        f"{work} the first list",
        worst(lambda: until(lambda: daemon.get("/readyz").status == 200)),
    )
    yield "... full audits and saves", worst(write_slowly)
    state(200)
    link.cut()
    state(503)
    etcd.load({f"svc/s/{n}": record(n, 1) for n in range(50_000)})
    yield "... a new list in which half differ", worst(lambda: (link.heal(), state(200)))
    narrower = daemon.config.read_text().replace("[etcd]", 'min_version = "2.5.0"\n[etcd]')
    yield "... a reload that changes its filter", worst(lambda: daemon.reload(narrower))


def commands(rig):
    etcd = rig.etcd()
    fill(etcd, {"s": 10})
    url = "--url", rig.daemon(etcd.address, ["s"]).url
    for command in (["get", "s"], ["ready"]):
        seconds = typical(lambda command=command: cli(*command, *url, check=True), 9)
        yield f"`discoverd {command[0]}`, start to exit", ms(seconds)


def million(rig):
    etcd = rig.etcd(*CORES)
    fill(etcd, {"s": 1_000_000})
    daemon, seconds = start_up(rig, etcd, ["s"])
    assert daemon.status()["services"]["s"]["ready"] == 1_000_000
    yield "1 service of 1,000,000: connect to ready", ms(seconds)
    yield "... memory", f"{megabytes(daemon.child.pid):,.0f} MB"
    watch = daemon.grpc_watch({"service": "s"}, deltas=True)
    while watch.next().more:
        pass
    yield "... write to delta", after_change(etcd, daemon, "s", watch.next, wait=False)
    assert daemon.status()["etcd"]["connections"] == 1
