"""A fleet's rules on large sets, and instances that are held for lost leases."""

import socket
import time

from bench.latency import await_idle
from bench.rig import CORES, cpu, fill, instance, ms, timed
from bench.wide import pinging
from tests.support.daemon import PATTERN
from tests.support.etcd import session
from tests.support.system import cli, free_port, until

FLEET = '[fleet]\nprefix = "discoverd/"\n[drain]\nwindow = 0\n'


def rules(rig):
    shapes = {
        "1 service of 1,000": {"s0": 1000},
        "1 service of 100,000": {"s0": 100_000},
        "10,000 services of 10": {f"s{n}": 10 for n in range(10_000)},
    }
    address = "{host}:{port}".format(**instance(1))
    for shape, sizes in shapes.items():
        fill(etcd := rig.etcd(*CORES), sizes)
        daemon, reach = rig.daemon(etcd.address, [], PATTERN + FLEET), ["--etcd", etcd.address]
        await_idle(daemon.child.pid)
        results = []
        with pinging(daemon) as times:
            for command in (f"disable s0 {address}", "floor s0 2.4.5", "canary s0 2.6.x 5"):
                argv = "fleet", *command.split(), "--fleet", "discoverd/", *reach
                seconds = timed(lambda argv=argv: cli(*argv, check=True))
                results.append(f"`{command.split()[0]}` {ms(seconds)}")
        waited = f"longest wait of a small poll {ms(max(times))}"
        yield f"A `fleet` command, start to exit, {shape}", "; ".join([", ".join(results), waited])
        daemon.stop()


def held(rig):
    for count in (100, 1000):
        yield f"{count:,} instances lose their leases at once", _held(rig, count)


def _held(rig, count):
    etcd, port = rig.etcd(*CORES), free_port()
    hosts = [instance(n)["host"] for n in range(count)]
    servers = [rig.enter_context(socket.create_server((host, port))) for host in hosts]
    etcd.load(
        {f"svc/s/{host}": session(f"{host}:{port}") for host in hosts}, lease := etcd.lease(99)
    )
    daemon = rig.daemon(etcd.address, ["s"])

    def holding(wanted):
        until(lambda: daemon.status()["services"]["s"]["held"] == wanted, step=0.005)

    marked = timed(lambda: (etcd.revoke(lease), holding(count)))
    used = cpu(daemon.child.pid)
    time.sleep(10)
    load = (cpu(daemon.child.pid) - used) / 10
    holding(count)
    gone = timed(lambda: ([server.close() for server in servers], holding(0)))
    daemon.stop()
    return f"held in {ms(marked)}; dialled with {load:.0%} of a core; dead ones gone in {ms(gone)}"
