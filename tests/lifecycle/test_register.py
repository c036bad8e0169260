import signal
import sys

import pytest

from discoverd.errors import Unavailable
from discoverd.register import Registration
from tests.support.daemon import WEB, fetch
from tests.support.system import accepts, free_address, settles, until

SERVICE = sys.executable, "-m", "discoverd.demo.service"


def states(event):
    return [instance["state"] for instance in event["instances"]]


def test_a_childs_whole_life(serve, register):
    events, address = serve().events(), free_address()
    events.next()
    child = register(address, "--label", "zone=a", "--drain", "1h", "--", *SERVICE, address, "hi")
    (instance,) = events.next()["instances"]
    assert fetch(address, "/").text == "hi\n"  # it listens before it is registered
    assert (instance["key"], instance["labels"]) == (f"svc/web/{instance['id']}", {"zone": "a"})
    child.send(signal.SIGTERM)
    assert states(events.next()) == ["draining"]
    assert fetch(address, "/").text == "hi\n"
    assert child.stop() == 0  # a second signal ends the drain
    assert states(events.next()) == []
    with pytest.raises(ConnectionRefusedError):
        accepts(address)


def test_a_dead_child_takes_its_record_along_and_passes_its_code_on(serve, register):
    daemon, address = serve(), free_address()
    assert register(address, "--", "sh", "-c", "exit 7").process.wait() == 7
    child = register(address, "--ttl", "1h", "--", *SERVICE, address, "hi")
    settles(daemon.addresses, [address])
    child.descendants()[0].kill()
    assert (child.process.wait(), "was ended by signal 9" in child.output) == (137, True)
    settles(lambda: daemon.set()["instances"], [])
    left = daemon.set("web", f"/history?address={address}")["events"][-1]
    assert left["event"] == "left" and "its process was ended by signal 9" in left["reason"]


def test_kill_9_ends_the_record_and_the_child(serve, register):
    daemon, address = serve(), free_address()
    child = register(address, "--ttl", "2", "--", *SERVICE, address, "hi")
    settles(daemon.addresses, [address])
    child.kill()
    settles(daemon.addresses, [])
    with pytest.raises(ConnectionRefusedError):
        accepts(address)


def test_it_returns_under_the_same_key_after_a_wipe_or_a_lost_lease(etcd, serve, register):
    for _ in range(5):
        etcd.put("x", "x")
    daemon = serve()
    register("127.0.0.2:1")
    settles(daemon.addresses, ["127.0.0.2:1"])
    events = daemon.events()
    (before,) = events.next()["instances"]
    etcd.wipe()
    until(lambda: etcd.read("svc/web"))
    etcd.put("svc/web/marker", '{"Address": "127.0.0.3:1"}')
    while len(instances := events.next()["instances"]) < 2:
        assert [instance["key"] for instance in instances] == [before["key"]]  # it never left
    etcd.ctl("lease", "revoke", etcd.ctl("lease", "list").split()[-1])
    until(lambda: before["key"] in etcd.read("svc/web"))
    settles(lambda: daemon.set()["instances"][0], before)


def test_the_drain_ends_at_the_receipt_for_the_published_address(serve, register):
    daemon = serve(WEB + "port = 2\n[drain]\nwindow = 0")
    child = register(
        "127.0.0.2:1", "--url", daemon.url, "--service", "web", "--drain", "1h", "--linger", "0"
    )
    settles(daemon.addresses, ["127.0.0.2:2"])
    assert child.stop() == 0
    assert "without a full drain" not in child.output


def test_a_mistyped_service_name_shows_at_the_start(serve, register):
    child = register("127.0.0.2:1", "--url", serve().url, "--service", "wbe")
    until(lambda: "did you mean 'web'" in child.output)


def test_the_context_manager(etcd, serve):
    events = serve(WEB.replace("svc/web", "svc/web-")).events()
    events.next()
    options = {"prefix": "svc/web-", "address": "127.0.0.2:1", "version": "1.0.0", "drain": 2}
    with Registration(etcd=etcd.address, **options) as registration:
        assert events.next()["instances"][0]["key"] == f"svc/web-{registration.id}"
    assert [states(events.next()), states(events.next())] == [["draining"], []]
    away = Registration(etcd=free_address(), timeout=1, **options)
    with pytest.raises(Unavailable, match="connection refused"), away:
        pass


def test_sighup_reaches_the_child_but_not_its_workers(register, tmp_path):
    script = (
        f"trap 'touch {tmp_path}/hup' HUP; sleep 60 & touch {tmp_path}/up; while :; do wait; done"
    )
    child = register("127.0.0.2:1", "--check", "none", "--drain", "0", "--", "sh", "-c", script)
    until(lambda: (tmp_path / "up").exists() and '"registered"' in child.output)
    worker = until(lambda: [each for each in child.descendants() if each.name() == "sleep"])[0]
    child.send(signal.SIGHUP)
    until((tmp_path / "hup").exists)
    assert worker.is_running() and worker.status() != "zombie"
