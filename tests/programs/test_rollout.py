"""A whole upgrade through four sidecars, each with another load balancer."""

import signal
from contextlib import ExitStack

from tests.programs.balancers import Envoy, HAProxy, Nginx, Traefik
from tests.programs.traffic import Load
from tests.support.registered import Registered
from tests.support.system import cli, until


def test_an_upgrade_fails_no_request(etcd, stack, tmp_path):
    reach = "--fleet", "discoverd/"

    def start(version):
        server = Registered(tmp_path, etcd.address, *reach, "--linger", "3s", version=version)
        until(lambda: "registered" in server.output)
        return stack.enter_context(server)

    def fleet(*arguments):
        result = cli("fleet", *arguments, *reach, "--etcd", etcd.address)
        assert result.returncode == 0, result.stderr

    old, balancers = [start("1.0.0"), start("1.0.0")], []
    for kind in (Envoy, HAProxy, Nginx, Traefik):
        (folder := tmp_path / kind.__name__).mkdir()
        balancers.append(balancer := kind(folder, etcd, stack))
        balancer.daemon.flags += reach
        balancer.path = "/slow"
        until(balancer.start().request)
    with ExitStack() as running:
        loads = [running.enter_context(Load(balancer, first=4)) for balancer in balancers]
        fleet("canary", "web", "2.x", "5")
        new = [start("2.0.0"), start("2.0.0")]
        fleet("canary", "web", "2.x", "100")
        fleet("floor", "web", "2.0.0")
        for server in old:
            server.send(signal.SIGTERM)
        fleet("canary", "web", "--clear")
        # This one is in rotation when it stops.
        new[0].send(signal.SIGTERM)
        for server in (*old, new[0]):
            server.process.wait(90)
            assert "drained;" in server.output, server.output
        for load in loads:
            load.more(6)
    for load in loads:
        assert load.failures == []
        assert set(load.answers[-4:]) == {new[1].address}
