"""A set is fresh only while etcd has recently confirmed the content that is served."""

import signal
import threading
import time
from contextlib import closing

import pytest

from tests.support.daemon import WEB
from tests.support.etcd import GrpcProxy, session
from tests.support.relay import LossyRelay
from tests.support.system import RIGGED, settles, until

A, B = "127.0.0.2:1", "127.0.0.3:1"
BULK = '[services.bulk]\nprefix = "svc/bulk"\n'


def assert_age_is_honest_until_gone(daemon, address, deleted_at):
    """While the address is listed, the set's last confirmation must date from before its delete."""

    def gone():
        since = time.monotonic() - deleted_at
        status, listed = daemon.status()["services"]["web"], address in daemon.addresses()
        if listed and (status["age_seconds"] < since or (since > 10 and not status["stale"])):
            pytest.fail(f"{since:.1f} s after the delete: {status}")
        return not listed

    until(gone, 60)


def test_a_paused_daemon_is_stale_until_it_has_caught_up(etcd, proxy, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(endpoints=proxy.address)
    daemon.child.send(signal.SIGSTOP)
    proxy.narrow(20e6)
    for n in range(600):
        etcd.put(f"svc/web/large-{n}", session(B, Padding="x" * 30_000))
    etcd.delete("svc/web/1")
    deleted_at = time.monotonic()
    until(lambda: time.monotonic() > deleted_at + 10)  # the length of the fault
    daemon.child.send(signal.SIGCONT)
    assert daemon.get("/v1/services/web?max_stale=5s").status == 503
    assert_age_is_honest_until_gone(daemon, A, deleted_at)
    settles(lambda: daemon.set()["stale"], False)


def test_a_watch_that_hangs_behind_grpc_proxy_confirms_nothing(cluster, serve, stack, tmp_path):
    cluster.put("svc/web/1", session(A))
    proxy = stack.enter_context(closing(GrpcProxy(tmp_path, cluster.members)))
    daemon = serve(endpoints=proxy.address)
    frozen = until(lambda: next((member for member in cluster.members if member.watched()), None))
    other_sidecar = serve(endpoints=proxy.address)  # it keeps the proxy's stream to that member
    frozen.freeze()
    cluster.ask(lambda member: member.delete("svc/web/1", timeout=0.5), avoid=frozen)
    assert_age_is_honest_until_gone(daemon, A, time.monotonic())
    cluster.put("svc/web/2", session(B), avoid=frozen)
    for each in (daemon, other_sidecar):
        settles(lambda each=each: (each.addresses(), each.set()["stale"]), ([B], False))


def test_a_watch_that_hangs_while_reads_are_answered_confirms_nothing(etcd, serve, stack):
    etcd.put("svc/web/1", session(A))
    relay = stack.enter_context(closing(LossyRelay(etcd)))
    relay.allowance = threading.Semaphore(0)
    daemon = serve(endpoints=relay.address)
    etcd.delete("svc/web/1")
    assert_age_is_honest_until_gone(daemon, A, time.monotonic())


def test_time_in_which_the_host_slept_counts(proxy, serve):
    daemon = serve(endpoints=proxy.address, command=RIGGED)
    proxy.black_hole()
    daemon.child.send(signal.SIGUSR1)
    until(lambda: daemon.set().get("age_seconds", 0) > 3600, timeout=15)
    assert daemon.get("/v1/services/web?max_stale=30m").status == 503
    proxy.heal()
    settles(lambda: daemon.set()["stale"], False)


@pytest.mark.parametrize("delay", [2, 3.5])
def test_a_slow_link_is_not_a_dead_one(etcd, proxy, serve, delay):
    daemon = serve(endpoints=proxy.address)
    proxy.delay(delay)
    proxy.reset()
    etcd.put("svc/web/1", session(A))
    settles(lambda: (daemon.addresses(), daemon.set()["stale"]), ([A], False))
    events, connections = daemon.events(), daemon.status()["etcd"]["connections"]
    events.next()
    for n in range(4):  # through more than one proof's life
        etcd.put("svc/web/1", session(f"127.0.0.3:{n + 1}"))
        assert not events.next()["stale"]
    assert daemon.status()["etcd"]["connections"] == connections


@pytest.mark.parametrize(("records", "size"), [(150, 30_000), (15_000, 200)])
def test_a_large_prefix_loads_over_a_narrow_link_beside_the_others(
    etcd, proxy, serve, records, size
):
    values = {f"svc/bulk/{n}": session(B, Padding="x" * size) for n in range(records)}
    etcd.load(values, batch=1_000_000 // (size + 100))
    proxy.narrow(2e6)
    daemon = serve(endpoints=proxy.address)
    events = daemon.events()
    events.next()
    daemon.reload(WEB + BULK)
    for n in range(1000):
        etcd.put("svc/web/1", session(f"127.0.0.2:{n + 1}"))
        assert not events.next()["stale"]
        if daemon.status()["services"]["bulk"]["ready"]:
            break
    assert len(daemon.set("bulk")["instances"]) == records
    assert daemon.status()["etcd"]["connections"] == 1


def test_a_service_added_during_an_outage_leaves_the_daemon_ready(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve()
    etcd.kill()
    daemon.reload(WEB + BULK)
    assert daemon.get("/readyz").status == 200
    assert daemon.get("/v1/services/bulk").status == 503
    assert list(daemon.get("/v1/traefik").json["http"]["services"]) == ["web"]
    # Traefik would delete a service that it had, if a listing left it out.
    daemon.reload(WEB.replace("svc/web", "other") + BULK)
    assert (daemon.get("/readyz").status, daemon.get("/v1/traefik").status) == (200, 503)
