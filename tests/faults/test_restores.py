"""etcd is restored from a snapshot, or wiped."""

from contextlib import closing

import pytest

from tests.support.daemon import WEB
from tests.support.etcd import Etcd, session
from tests.support.relay import LossyRelay
from tests.support.system import settles, until

NEW, KEPT, LOST = "127.0.1.1:1", "127.0.1.2:1", "127.0.1.3:1"


def held(daemon):
    return {i["address"]: i.get("held", False) for i in daemon.set()["instances"]}


def listed(daemon):
    """On a slow machine, the saved set is served first."""
    until(lambda: not daemon.set()["stale"])
    return daemon


@pytest.mark.parametrize("overtaken", [False, True])
def test_an_older_snapshot_under_a_live_daemon(etcd, proxy, serve, overtaken):
    etcd.put("svc/web/1", session(KEPT))
    snapshot = etcd.snapshot()
    for _ in range(10):
        etcd.put("svc/web/2", session(LOST))
    daemon = serve(WEB + '[etcd]\nhold = "3s"', proxy.address)
    events = daemon.events()
    seen = [events.next()]
    proxy.cut()
    etcd.restore(snapshot)
    for _ in range(20 if overtaken else 1):
        etcd.put("svc/web/3", session(NEW))
    proxy.heal()
    while [i["address"] for i in seen[-1]["instances"]] != [KEPT, NEW]:
        seen.append(events.next())
    was_held = {i["address"] for event in seen for i in event["instances"] if i.get("held")}
    assert was_held == (set() if overtaken else {LOST})
    versions = [event["version"] for event in seen]
    assert versions == sorted(versions)
    etcd.delete("svc/web/1")
    settles(lambda: held(daemon), {NEW: False})


def test_a_wipe_behind_a_proxy_that_keeps_the_connection(etcd, serve, stack):
    for _ in range(10):
        etcd.put("svc/web/1", session("127.0.0.2:1"))
    relay = stack.enter_context(closing(LossyRelay(etcd)))
    daemon = serve(endpoints=relay.address)
    etcd.wipe()
    etcd.put("svc/web/2", session("127.0.0.3:1"))
    settles(lambda: held(daemon), {"127.0.0.2:1": True, "127.0.0.3:1": False})


def test_another_cluster_is_a_wipe_whatever_its_revision(etcd, proxy, serve, stack, tmp_path):
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    other = stack.enter_context(closing(Etcd(tmp_path, "other"))).start()
    for _ in range(10):
        other.put("x", "x")
    daemon = serve(endpoints=proxy.address)
    proxy.target = other.address
    etcd.kill()
    settles(lambda: held(daemon), {"127.0.0.2:1": True})


def test_a_daemon_started_onto_a_wiped_etcd_holds_its_set_through_restarts(etcd, serve):
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    daemon = serve(WEB + '[etcd]\nhold = "1h"')
    daemon.stop()
    etcd.wipe()
    for _ in range(2):
        assert held(listed(daemon.start())) == {"127.0.0.2:1": True}
        daemon.stop()
    daemon.start()
    etcd.put("svc/web/again", session("127.0.0.2:1"))
    until(lambda: held(daemon) == {"127.0.0.2:1": False} and len(daemon.set()["instances"]) == 1)


def test_a_delete_while_the_daemon_was_down_is_not_held(etcd, serve):
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    daemon = serve()
    daemon.stop()
    etcd.delete("svc/web/1")
    assert held(listed(daemon.start())) == {}
