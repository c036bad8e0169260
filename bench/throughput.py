"""Requests per CPU-second of the server, under wrk and h2load."""

import re
import sys
from functools import partial
from pathlib import Path
from statistics import median

from aetcd import rpc

from bench import peers
from bench.rig import RUNS, cpu, fill
from discoverd.v1.discovery_pb2 import Selector
from discoverd.v1.methods import GET
from tests.support.daemon import fetch
from tests.support.system import accepts, free_address, program, run, until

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


def polling(rig):
    etcd, consul = rig.etcd(), peers.Consul(rig)
    fill(etcd, SIZES), consul.fill(SIZES)
    daemon, (nginx, static) = rig.daemon(etcd.address, SIZES), peers.nginx(rig)
    for name, size in SIZES.items():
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
            *(f"{mine / peer:.1f}x", f"nginx, same bytes: {limit:,.0f}/s"),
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
            yield *work, handler, f"{mine / ceiling:.0%}", ranges
        else:
            yield *work, ranges, f"{mine / direct:.1f}x", handler
