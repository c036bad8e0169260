"""DNS queries per CPU-second of the server, under dnsperf."""

import json
import random
import re
import threading
from contextlib import contextmanager, nullcontext
from functools import partial

import dns.message
import dns.query

from bench import peers
from bench.rig import fill, instance, record
from bench.throughput import SECONDS, rates
from tests.support.system import free_port, program, run, until

WRITES = 100  # a second, under churn
COOKIE = "-E", "10:0123456789abcdef"


def dnsperf(rig, port, names, *options, code="NOERROR", meanwhile=nullcontext):
    (queries := rig.folder / "queries").write_text("".join(f"{name} SRV\n" for name in names))
    options += "-s", "127.0.0.1", "-p", port, "-d", queries, "-l", SECONDS, "-e", "-q", 64
    with meanwhile():
        output = run(program("dnsperf"), *options).stdout
    return int(re.search(rf"{code} (\d+) \(100", output)[1])


def _answers(port, name):
    reply = dns.query.udp(dns.message.make_query(name, "SRV", payload=4096), "127.0.0.1", 5, port)
    return sum(map(len, reply.answer))


def _spellings(name):
    rng = random.Random(1)
    return ["".join(rng.choice([c, c.upper()]) for c in name) for _ in range(20_000)]


@contextmanager
def _churning(etcd):
    """Changes an instance for both servers."""
    done = threading.Event()

    def write():
        for salt in range(1, 2 * SECONDS * WRITES):
            theirs = json.dumps({name: instance(0, salt)[name] for name in ("host", "port")})
            etcd.transact({"svc/s/0": record(0, salt), "/skydns/local/skydns/s/0": theirs})
            if done.wait(1 / WRITES):
                return

    (writer := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        done.set()
        writer.join()


def _row(work, mine, peer, more=""):
    return work, f"{mine:,.0f}/s", f"cached CoreDNS {peer:,.0f}/s", f"{mine / peer:.1f}x", more


def dns_srv(rig):
    etcd, consul, port = rig.etcd(), peers.Consul(rig), free_port()
    fill(etcd, {"s": 10}), consul.fill({"s": 10})
    daemon = rig.daemon(etcd.address, ["s"], flags=["--dns", f"127.0.0.1:{port}"])
    coredns, coredns_port = peers.coredns(rig, etcd, {"s": 10})
    servers = [
        (daemon.child, port, "_s._tcp.discoverd."),
        (coredns, coredns_port, "s.skydns.local."),
        (consul.child, consul.dns, "s.service.consul."),
    ]
    assert all(_answers(*server[1:]) == 10 for server in servers)

    def compare(servers, *options, spell=lambda name: [name], **more):
        load = partial(partial, dnsperf, rig, **more)
        return rates(*((child, load(at, spell(name), *options)) for child, at, name in servers))

    mine, peer, other = compare(servers)
    yield _row("DNS SRV, set of 10", mine, peer, more=f"Consul {other:,.0f}/s")
    yield _row("... in random letter case", *compare(servers[:2], spell=_spellings))
    yield _row("... and with a cookie", *compare(servers[:2], *COOKIE, spell=_spellings))
    churned = compare(servers[:2], meanwhile=partial(_churning, etcd))
    yield _row(f"... with {WRITES} changes a second", *churned, more="CoreDNS's cache hides them")


def dns_wide(rig):
    etcd, port, sizes = rig.etcd(), free_port(), {f"s{n}": 3 for n in range(10_000)}
    etcd.load({f"svc/{name}/{n}": record(n) for name in sizes for n in range(3)})
    config = '[patterns.all]\nprefix = "svc/{service}/"\n[limits]\nservices = 20000'
    daemon = rig.daemon(etcd.address, [], config, flags=["--dns", f"127.0.0.1:{port}"])
    coredns, coredns_port = peers.coredns(rig, etcd, sizes)
    until(lambda: _answers(port, "_s9999._tcp.discoverd.") == 3)
    for work, labels, code in [
        ("DNS SRV, 1,000 of 10,000 services in turn", list(sizes)[:1000], "NOERROR"),
        ("... all 10,000 in turn", sizes, "NOERROR"),
        ("... NXDOMAIN, 100 names", [f"x{n}" for n in range(100)], "NXDOMAIN"),
        ("... NXDOMAIN, each name new", [f"x{n}" for n in range(100_000)], "NXDOMAIN"),
    ]:
        ours = [f"_{label}._tcp.discoverd." for label in labels]
        theirs = [f"{label}.skydns.local." for label in labels]
        for _ in range(4 if code == "NOERROR" else 0):  # or a slow machine would time cache misses
            dnsperf(rig, port, ours), dnsperf(rig, coredns_port, theirs)
        measured = rates(
            (daemon.child, partial(dnsperf, rig, port, ours, code=code)),
            (coredns, partial(dnsperf, rig, coredns_port, theirs, code=code)),
        )
        yield _row(work, *measured)
