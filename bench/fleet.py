"""What many daemons cost one etcd, and how one fares behind etcd's grpc-proxy."""

import re
import time
from contextlib import closing

from bench.rig import CORES, LOAD_CORE, SERVER_CORE, cpu, fill, megabytes, ms, on, record, timed
from tests.support.daemon import fetch
from tests.support.etcd import Cluster, GrpcProxy
from tests.support.proxy import Proxy
from tests.support.system import until

DAEMONS = 50


def fleet(rig):
    etcd, sizes = rig.etcd(LOAD_CORE), {f"s{n}": 100 for n in range(10)}
    fill(etcd, sizes)
    link = rig.enter_context(closing(Proxy(etcd.address)))

    def cost(work):
        """etcd's CPU seconds and bytes sent, and the time taken."""

        def sent():
            metrics = fetch(etcd.address, "/metrics").text
            return float(re.search(r"\netcd_network_client_grpc_sent_bytes_total (.*)", metrics)[1])

        before, used = sent(), cpu(etcd.child.pid)
        seconds = timed(work)
        return cpu(etcd.child.pid) - used, sent() - before, seconds

    def writes(key):
        for salt in range(1, 31):
            etcd.put(key, record(0, salt))
            time.sleep(1)

    works = {
        "at rest": lambda: time.sleep(30),
        "with one write a second": lambda: writes("svc/s0/0"),
    }
    baseline = {name: cost(work)[0] for name, work in works.items()}
    memory, daemons = (
        megabytes(etcd.child.pid),
        [rig.daemon(link.address, sizes) for _ in range(DAEMONS)],
    )
    time.sleep(12)
    for name, work in works.items():
        used, sent, seconds = cost(work)
        share = (used - baseline[name]) / seconds / DAEMONS
        result = f"{share:.3%} of a core, {sent / seconds / DAEMONS:,.0f} B/s"
        yield f"etcd's cost per daemon of 10 services of 100, {name}", result
    yield "... memory", f"{(megabytes(etcd.child.pid) - memory) / DAEMONS:.1f} MB"

    def all_are(stale):
        for daemon in daemons:
            until(
                lambda d=daemon: all(s["stale"] == stale for s in d.status()["services"].values())
            )

    link.cut()
    all_are(True)
    used, sent, seconds = cost(lambda: (link.heal(), all_are(False)))
    result = (
        f"{ms(used / DAEMONS)} of CPU, {sent / DAEMONS / 1000:.0f} kB; all fresh in {seconds:.1f} s"
    )
    yield f"... when all {DAEMONS} reconnect together", result


def grpc_proxy(rig):
    with on(*CORES):
        cluster = rig.enter_context(closing(Cluster(rig.folder)))
    members = cluster.members
    with on(SERVER_CORE):
        proxy = rig.enter_context(closing(GrpcProxy(rig.folder, members)))
    daemon = rig.daemon(proxy.address, ["s"])
    for n, member in enumerate(members):
        member.freeze()
        revision, started = cluster.put("svc/s/0", record(0, n + 1), member), time.monotonic()
        wrong_until = started
        while (answer := daemon.set("s"))[
            "revision"
        ] < revision and time.monotonic() < started + 40:
            wrong_until = wrong_until if answer["stale"] else time.monotonic()
            time.sleep(0.05)
        shown = (
            f"after {time.monotonic() - started:.1f} s"
            if answer["revision"] >= revision
            else "not in 40 s"
        )
        yield (
            f"Behind grpc-proxy, member {n + 1} of 3 frozen",
            f"a write shows {shown}; fresh without it until {wrong_until - started:.1f} s",
        )
        member.thaw()
        until(lambda: not daemon.set("s")["stale"], 60)
    for member in members:
        member.kill()
    yield (
        "... all members down",
        f"stale after {timed(lambda: until(lambda: daemon.set('s')['stale'])):.1f} s",
    )
