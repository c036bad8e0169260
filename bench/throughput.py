"""Requests per CPU-second of the server, under wrk, h2load and dnsperf."""

import re
import sys
from functools import partial
from pathlib import Path
from statistics import median

import dns.message
import dns.query
from aetcd import rpc

from bench import peers
from bench.rig import RUNS, cpu, fill
from discoverd.v1.discovery_pb2 import Selector
from discoverd.v1.methods import GET
from tests.support.daemon import fetch
from tests.support.system import accepts, free_address, free_port, program, run, until

SECONDS = 2
SIZES = {"s10": 10, "s100": 100, "s1000": 1000}


def rates(*contenders):
    """Each contender is a child and its load. They take turns, so drift touches all alike."""

    def rate(child, load):
        before = cpu(child.pid)
        return load() / (cpu(child.pid) - before)

    rounds = [[rate(*each) for each in contenders] for _ in range(RUNS)]
    return [median(column) for column in zip(*rounds, strict=True)]


def wrk(address, path, *options):
    output = run(
        program("wrk"), "-t1", "-c16", f"-d{SECONDS}s", *options, f"http://{address}{path}"
    ).stdout
    assert "Non-2xx" not in output and "Socket errors" not in output, output
    return int(re.search(r"(\d+) requests in", output)[1])


def h2load(body, address, method, request, reply_bytes):
    encoded = request.SerializeToString()
    body.write_bytes(b"\0" + len(encoded).to_bytes(4) + encoded)
    headers = "-Hcontent-type: application/grpc", "-Hte: trailers"
    options = f"-D{SECONDS}", "-c4", "-m16", f"-d{body}", *headers
    output = run(program("h2load"), *options, f"http://{address}{method}").stdout
    done, data = (int(re.search(p, output)[1]) for p in (r"(\d+) succeeded", r"\((\d+)\) data"))
    assert data >= done * (reply_bytes + 5), output  # a gRPC error is a 200 with no data
    return done


def dnsperf(queries, port, name):
    reply = dns.query.udp(dns.message.make_query(name, "SRV", payload=4096), "127.0.0.1", 5, port)
    assert len(reply.answer[0]) == 10, reply
    queries.write_text(f"{name} SRV\n")
    options = "-s", "127.0.0.1", "-p", port, "-d", queries, "-l", SECONDS, "-e", "-q", 64
    return int(re.search(r"NOERROR (\d+) \(100", run(program("dnsperf"), *options).stdout)[1])


def polling(rig):
    etcd, consul = rig.etcd(), peers.Consul(rig)
    fill(etcd, SIZES), consul.fill(SIZES)
    daemon, (nginx, static) = rig.daemon(etcd.address, SIZES), peers.nginx(rig)
    for (name, size), target in zip(SIZES.items(), (6, 35, 200), strict=True):
        ours, theirs = f"/v1/services/{name}", f"/v1/health/service/{name}?cached"
        assert len(daemon.set(name)["instances"]) == len(fetch(consul.http, theirs).json) == size
        (rig.folder / name).write_text(daemon.get(ours).text)
        mine, peer, limit = rates(
            (daemon.child, partial(wrk, daemon.http, ours)),
            (consul.child, partial(wrk, consul.http, theirs)),
            (nginx, partial(wrk, static, f"/{name}")),
        )
        yield (
            *(f"Poll a set of {size:,}", f"{mine:,.0f}/s", f"Consul {peer:,.0f}/s"),
            *(f"{mine / peer:.1f}x", f"{target}x", f"nginx, same bytes: {limit:,.0f}/s"),
        )


def dns_srv(rig):
    etcd, consul, port = rig.etcd(), peers.Consul(rig), free_port()
    fill(etcd, {"s": 10}), consul.fill({"s": 10})
    daemon = rig.daemon(etcd.address, ["s"], flags=["--dns", f"127.0.0.1:{port}"])
    coredns, coredns_port = peers.coredns(rig, etcd, 10)
    ask = partial(dnsperf, rig.folder / "queries")
    mine, peer, other = rates(
        (daemon.child, partial(ask, port, "_s._tcp.discoverd.")),
        (coredns, partial(ask, coredns_port, "s.skydns.local.")),
        (consul.child, partial(ask, consul.dns, "s.service.consul.")),
    )
    yield (
        *("DNS SRV, set of 10", f"{mine:,.0f}/s", f"cached CoreDNS {peer:,.0f}/s"),
        *(f"{mine / peer:.1f}x", "2x", f"Consul {other:,.0f}/s"),
    )


def grpc_get(rig):
    etcd, address = rig.etcd(), free_address()
    fill(etcd, SIZES)
    daemon = rig.daemon(etcd.address, SIZES)
    empty = rig.spawn(sys.executable, Path(__file__).with_name("empty_grpc.py"), address)
    until(lambda: accepts(address))
    call = partial(h2load, rig.folder / "request")
    for name in ("s10", "s1000"):
        selector = Selector(service=name)
        span = rpc.RangeRequest(key=f"svc/{name}/".encode(), range_end=f"svc/{name}0".encode())
        ours, theirs = daemon.grpc_get(name), etcd.kv.Range(span)
        assert len(ours.instances) == len(theirs.kvs) == SIZES[name]
        mine, ceiling, direct = rates(
            (daemon.child, partial(call, daemon.grpc, GET, selector, ours.ByteSize())),
            (empty, partial(call, address, "/Empty/Get", selector, 0)),
            (
                etcd.child,
                partial(call, etcd.address, "/etcdserverpb.KV/Range", span, theirs.ByteSize()),
            ),
        )
        work = f"gRPC `Get`, set of {SIZES[name]:,}", f"{mine:,.0f}/s"
        handler, ranges = f"empty handler {ceiling:,.0f}/s", f"etcd Range {direct:,.0f}/s"
        if name == "s10":
            yield *work, handler, f"{mine / ceiling:.0%}", "85%", ranges
        else:
            yield *work, ranges, f"{mine / direct:.1f}x", "2x", handler
