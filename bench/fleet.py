"""A real fleet: its cost, its receipts, its reconnects; and a daemon behind etcd's grpc-proxy."""

import os
import time
from contextlib import closing
from statistics import median

from bench.rig import CORES, SERVER_CORE, ms, on, record, timed, typical
from bench.sidecars import Sidecars, memory, used
from tests.support.etcd import Cluster, GrpcProxy
from tests.support.system import cli, until

DAEMONS = int(os.environ.get("DAEMONS", 200))  # each takes about 70 MB
SCALED = 1000, 10_000
SECONDS = 15  # two rounds of audits


def receipt(rig):
    fleet = Sidecars(rig)
    fleet.join(50)
    time.sleep(3)
    etcd, value = fleet.members[0], record(0)
    bare = typical(lambda: [etcd.put(f"other/{n}", value) for n in range(50)], 7)
    own, theirs = used(fleet.daemons), used(fleet.members)
    took = fleet.time_to_receipt(7)
    own, theirs = (used(fleet.daemons) - own) / 7 / 50, (used(fleet.members) - theirs) / 7
    # It imports all that it needs, and then refuses for want of a prefix.
    with on(*CORES):
        start = median(timed(lambda: cli("fleet", "status")) for _ in range(5))
    yield (
        "`fleet disable` to a receipt from 50 sidecars with streaming consumers",
        f"{ms(took)}; 50 bare etcd writes take {ms(bare)}",
    )
    yield (
        "... of which",
        f"the command's start and exit {ms(start)}; CPU: {ms(own)} a sidecar, {ms(theirs)} in etcd",
    )


def fleet(rig):
    fleet = Sidecars(rig)
    alone = {writing: _rates(fleet, writing, 5) for writing in (False, True)}
    unloaded = memory(fleet.members)
    fleet.join(DAEMONS)
    yield f"**{DAEMONS} sidecars of 10 services of 100, on three members**", ""
    yield from _measure(fleet, alone, unloaded)
    yield from _reconnect(fleet, fleet.members, lambda: fleet.start_members(fronted=True))

    for member in fleet.members:
        member.kill()
    fleet.start_members(fronted=False)
    unloaded = memory(fleet.members)
    fleet.start_proxies()
    fleet.wait_until_all(fresh=True)
    yield "**The same, behind three of `grpc-proxy`**", ""
    yield from _measure(fleet, alone, unloaded)
    yield from _reconnect(fleet, fleet.proxies, fleet.start_proxies)


def _rates(fleet, writing, seconds):
    """By the second: the CPU time of the members, proxies and daemons, and the bytes sent."""

    def counts():
        return *map(used, (fleet.members, fleet.proxies, fleet.daemons)), fleet.sent()

    before, started = counts(), time.monotonic()
    for salt in range(1, seconds + 1):
        if writing:
            fleet.members[0].put("svc/s1/0", record(100, salt))
        time.sleep(1)
    after, took = counts(), time.monotonic() - started
    return [(now - then) / took for then, now in zip(before, after, strict=True)]


def _measure(fleet, alone, unloaded):
    time.sleep(8)  # until the audits of the last joins are over
    for label, writing in ("At rest", False), ("With one write a second", True):
        etcd, proxies, own, sent = _rates(fleet, writing, SECONDS)
        etcd -= alone[writing][0]
        behind = f", the proxies {proxies / DAEMONS:.3%}" if fleet.proxies else ""
        yield (
            f"{label}, per sidecar",
            f"etcd {etcd / DAEMONS:.3%} of a core and {sent / DAEMONS:,.0f} B/s{behind}; "
            f"itself {own / DAEMONS:.2%}",
        )
        yield _scaled(etcd, "{:.1f} cores of etcd")
    grown = memory(fleet.members) - unloaded
    behind = f", the proxies {memory(fleet.proxies) / DAEMONS:.1f} MB" if fleet.proxies else ""
    yield (
        "Memory, per sidecar",
        f"etcd {grown / DAEMONS:.1f} MB{behind}; itself {memory(fleet.daemons) / DAEMONS:.0f} MB",
    )
    yield _scaled(grown / 1000, "{:.1f} GB in etcd")
    before = used(fleet.members)
    took = fleet.time_to_receipt(3)
    etcd = (used(fleet.members) - before) / 3
    yield "`fleet disable` to its receipt", f"{ms(took)}; {ms(etcd)} of etcd's CPU"
    yield _scaled(etcd, "{:.1f} CPU-seconds of etcd")


def _reconnect(fleet, programs, start):
    lists = fleet.lists()
    for each in programs:
        each.child.kill()
    fleet.wait_until_all(fresh=False)
    time.sleep(4)  # until they have backed off
    before = used(fleet.daemons)
    time.sleep(5)
    share = (used(fleet.daemons) - before) / 5 / DAEMONS
    yield "While etcd is out of reach, per sidecar", f"itself {share:.2%} of a core"
    # Members that start again count from nothing.
    before, sent = (used(fleet.members), fleet.sent()) if fleet.proxies else (0, 0)
    own = used(fleet.daemons)
    start()
    took = timed(lambda: fleet.wait_until_all(fresh=True))
    etcd, sent = used(fleet.members) - before, fleet.sent() - sent
    own = used(fleet.daemons) - own
    time.sleep(3)  # a stampede would show as further lists
    yield (
        f"All reconnect, as the {'proxies' if fleet.proxies else 'members'} restart",
        f"all fresh and on the roster in {took:.1f} s; per sidecar, {ms(etcd / DAEMONS)} of etcd's "
        f"CPU, {sent / DAEMONS / 1000:.0f} kB and {(fleet.lists() - lists) / DAEMONS:.1f} lists "
        f"of its 11 prefixes; itself {ms(own / DAEMONS)}",
    )
    yield _scaled(etcd, "{:.0f} CPU-seconds of etcd")


def _scaled(total, form):
    figures = (f"{size:,}: {form.format(total * size / DAEMONS)}" for size in SCALED)
    return "... scaled in proportion, not measured", "; ".join(figures)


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
