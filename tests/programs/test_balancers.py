"""Each real load balancer, on real etcd, with real backends."""

import signal
import sys

import pytest

from tests.programs.balancers import Envoy, Grpc, Nginx, Prometheus
from tests.programs.traffic import Load, reaches
from tests.support.etcd import session
from tests.support.system import DISCOVERD, cli, free_address, free_port, settles, until


def restart_without_etcd(etcd, daemon):
    etcd.kill()
    until(lambda: daemon.status()["services"]["web"]["stale"])
    daemon.stop()
    daemon.start()


def test_only_ready_instances_get_traffic_through_upgrades_and_outages(etcd, balancer, backends):
    fleet = [backends.start() for _ in range(3)]
    etcd.load({f"svc/web/{address}": session(address) for address in fleet})
    etcd.put("svc/web/too-old", session(too_old := backends.start(), "0.9.0"))
    etcd.put("svc/web/draining", session(draining := backends.start(), Stopping=True))
    reaches(balancer.start(), *fleet)
    with Load(balancer) as load:
        for old in list(fleet):
            fleet.append(new := backends.start())
            etcd.put(f"svc/web/{new}", session(new, "2.0.0"))
            reaches(balancer, *fleet)
            fleet.remove(old)
            etcd.put(f"svc/web/{old}", session(old, Stopping=True))
            reaches(balancer, *fleet)
            backends.stop(old)
            etcd.delete(f"svc/web/{old}")
        restart_without_etcd(etcd, balancer.daemon)
        load.more(500)
        etcd.start().put("svc/web/last", session(last := backends.start()))
        reaches(balancer, *fleet, last)
    assert load.failures == []
    assert not {too_old, draining} & set(load.answers)


def test_an_emptied_service_gets_no_traffic_and_recovers(etcd, balancer, backends):
    etcd.put("svc/web/1", session(address := backends.start()))
    reaches(balancer.start(), address)
    for emptying in (session(address, Stopping=True), None):
        etcd.transact({"svc/web/1": emptying})
        reaches(balancer, None)
        etcd.put("svc/web/1", session(address))
        reaches(balancer, address)


def awkward_records(plain, six, named):
    return {
        "svc/web/1": session(plain, Stopping=True),
        "svc/web/2": session(plain, ServerLabels={"app.io/zone": "a"}),
        "svc/web/3": session(plain),
        "svc/web/4": session(six),
        "svc/web/5": session(named.replace("127.0.0.1", "localhost")),
        "svc/neighbour/1": '{"Address": "127.0.0.1:99999"',
    }


def test_awkward_records_block_no_update(etcd, balancer, backends):
    fleet = [backends.start(), backends.start("::1"), backends.start()]
    balancer.start()
    etcd.load(awkward_records(*fleet) | {"svc/web/6": session("nowhere.invalid:80")})
    reaches(balancer, *fleet)
    etcd.put("svc/web/7", session(late := backends.start()))
    reaches(balancer, *fleet, late)
    assert balancer.daemon.metric("discoverd_xds_nacks_total") == 0


def many_hosts():
    return [f"127.1.{n // 250}.{n % 250 + 1}" for n in range(500)]


def test_500_instances(etcd, balancer, backends):
    port = free_port()
    fleet = [backends.start(host, port) for host in many_hosts()]
    etcd.load({f"svc/web/{address}": session(address) for address in fleet})
    balancer.start()
    seen = set()
    until(lambda: seen.update(balancer.reached(500)) or seen.issuperset(fleet), 90)


@pytest.mark.parametrize("balancer", [Grpc], indirect=True)
@pytest.mark.parametrize("target", ["xds:///web~1.2.0", "xds:///web@1.2.0"])
def test_a_grpc_client_can_ask_for_a_minimum_version(etcd, balancer, backends, target):
    old, new = backends.start(), backends.start()
    etcd.load({"svc/web/1": session(old, "1.1.0"), "svc/web/2": session(new, "1.2.0")})
    balancer.target = target
    reaches(balancer.start(), new)


@pytest.mark.parametrize("balancer", [Prometheus], indirect=True)
def test_prometheus_follows_changes_and_outages(etcd, balancer):
    plain, named, six = free_address(), free_address(), f"[::1]:{free_port()}"
    records = awkward_records(plain, six, named) | {"svc/web/old": session("127.0.0.1:1", "0.9.0")}
    etcd.load(records)
    expected = sorted([plain, six, named.replace("127.0.0.1", "localhost")])
    settles(balancer.start().targets, expected)
    restart_without_etcd(etcd, balancer.daemon)
    until(lambda: balancer.daemon.status()["consumers"])
    assert balancer.targets() == expected
    etcd.start().transact(dict.fromkeys(records))
    settles(balancer.targets, [])
    fleet = sorted(f"{host}:{named.partition(':')[2]}" for host in many_hosts())
    etcd.load({f"svc/web/{address}": session(address) for address in fleet})
    etcd.put("svc/web/going", session(plain, Stopping=True))
    settles(lambda: (balancer.targets(), balancer.targets("draining")), (fleet, [plain]))


@pytest.mark.parametrize("balancer", [Envoy, Nginx], indirect=True)
def test_an_upgrade_paced_by_drain_receipts_fails_no_request(etcd, balancer, spawn):
    daemon = balancer.start().daemon

    def launch(name, version):
        address = free_address()
        return address, spawn(
            *(*DISCOVERD, "register", "--etcd", etcd.address, "--prefix", "svc/web"),
            *("--address", address, "--version", version, "--url", daemon.url, "--service", "web"),
            *("--linger", "1s"),
            *("--", sys.executable, "-m", "discoverd.demo.service", address, f"{name} {version}"),
        )

    old = {name: launch(name, "1.0.0")[1] for name in "abc"}
    reaches(balancer, *(f"{name} 1.0.0\n" for name in "abc"))
    with Load(balancer) as load:
        for name, child in old.items():
            address, _ = launch(name, "2.0.0")
            until(lambda name=name: f"{name} 2.0.0\n" in load.answers)
            assert child.stop() == 0
            assert "without a full drain" not in child.output
        load.more()
    assert load.failures == []
    reaches(balancer, *(f"{name} 2.0.0\n" for name in "abc"))

    if isinstance(balancer, Envoy):
        balancer.child.send(signal.SIGSTOP)
    else:
        (balancer.folder / "nginx/nginx.conf").write_text("broken")
    key = next(i["key"] for i in daemon.set()["instances"] if i["address"] == address)
    etcd.delete(key)
    result = cli("wait-drained", "web", address, "--url", daemon.url, "--timeout", "1s")
    stuck = "xds 127.0.0.1 envoy" if isinstance(balancer, Envoy) else "hook nginx"
    assert (result.returncode, stuck in result.stderr) == (1, True)
