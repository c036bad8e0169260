"""Real load balancers, with a daemon that has only a pattern."""

import re

import pytest

from tests.programs.balancers import Grpc, Nginx, Prometheus
from tests.programs.traffic import reaches
from tests.support.daemon import PATTERN, fetch
from tests.support.etcd import session
from tests.support.system import accepts, free_address, settles, until


def use_only_a_pattern(balancer):
    text = balancer.daemon.config.read_text()
    balancer.daemon.config.write_text(re.sub(r"\[services\..*\n(\w.*\n)*", "", text) + PATTERN)


def test_a_service_that_registers_later_gets_traffic(etcd, balancer, backends):
    use_only_a_pattern(balancer)
    daemon = balancer.daemon.start()
    assert daemon.status()["services"] == {}
    (balancer.folder / "nginx/upstream-web.conf").write_text("upstream web { server [::1]:1; }")
    if isinstance(balancer, Nginx):
        balancer.spawn_nginx()
    else:
        balancer.launch()
    if isinstance(balancer, Grpc):
        until(lambda: accepts(f"127.0.0.1:{balancer.port}"))
        # It dials until it concludes that there is no such service, which takes it 15 s.
        assert fetch(f"127.0.0.1:{balancer.port}", "/").status != 200
    until(lambda: daemon.status()["consumers"] or accepts(f"127.0.0.1:{balancer.port}"))
    etcd.put("svc/web/1", session(address := backends.start()))
    reaches(balancer, address)
    etcd.delete("svc/web/1")
    reaches(balancer, None)
    daemon.stop()
    assert daemon.start().addresses() == []
    etcd.put("svc/web/2", session(address := backends.start()))
    reaches(balancer, address)


@pytest.mark.parametrize("balancer", [Prometheus], indirect=True)
def test_prometheus_finds_a_service_that_registers_later(etcd, balancer):
    use_only_a_pattern(balancer)
    settles(balancer.start().targets, [])
    etcd.put("svc/web/1", session(address := free_address()))
    settles(balancer.targets, [address])
