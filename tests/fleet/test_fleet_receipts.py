"""No receipt comes while any sidecar may still route to the address."""

import signal
import sys

import pytest
from aetcd import rpc

from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.registered import Registered
from tests.support.system import settles, until

A, B = "127.0.0.1:1", "127.0.0.1:2"
DRAINING = session(A, Stopping=True)
WAIT = "wait-drained", "web", A
# On a busy machine, the commands of one test take longer than the roster's 30 s.
ENDLESS_REFILL = [
    *(sys.executable, "-c"),
    "from discoverd import cli; from discoverd.fleet import continuity;"
    "continuity.REFILL = 3600; cli.main()",
]


@pytest.fixture(autouse=True)
def _records(etcd):
    etcd.load({"svc/web/1": session(A), "svc/web/2": session(B)})


@pytest.mark.parametrize("fault", ["frozen", "cut", "killed"])
def test_a_sidecar_that_is_not_heard_is_named(
    etcd, proxy, sidecar, command, blocked, silenced, fault
):
    sidecar("one")
    two = sidecar("two", endpoints=proxy.address)
    begin, end = {
        "frozen": (lambda: two.child.send(signal.SIGSTOP), lambda: two.child.send(signal.SIGCONT)),
        "cut": (proxy.cut, proxy.heal),
        "killed": (two.child.kill, two.start),
    }[fault]
    begin()
    (alive,) = etcd.read("discoverd/roster/alive/two/")
    etcd.put(alive, "", etcd.lease(600))  # its own lease could end before a command has started
    etcd.put("svc/web/1", DRAINING)
    blocked("sidecar two: it has not answered", *WAIT)
    silenced("two")
    blocked("sidecar two: it has been silent", *WAIT)
    blocked("sidecar two", "fleet", "floor", "web", "1.0.0")
    end()
    assert "Confirmed by 2" in command(*WAIT)
    assert (two.addresses(), len(two.status()["fleet"]["rules"])) == ([B], 1)


def test_a_silent_sidecar_can_be_ignored_or_forgotten(etcd, sidecar, command, silenced):
    sidecar("one")
    sidecar("elsewhere", WEB.replace("web", "api")).child.kill()
    sidecar("two").child.kill()
    etcd.put("svc/web/1", DRAINING)
    assert "still holds its lease" in command("fleet", "forget", "one", code=1)
    silenced("two")
    assert "elsewhere" not in command(*WAIT, "--timeout", "1s", "--ignore-silent", "5m", code=1)
    assert "silent: two" in command(*WAIT, "--ignore-silent", "1ms")
    command("fleet", "forget", "two")
    assert "Confirmed by 1" in command(*WAIT)
    assert "typo" in command("wait-drained", "web", "127.0.0.1:9", code=1)


def test_a_lagging_consumer_of_any_sidecar_is_named(etcd, sidecar, command, blocked):
    sidecar("one")
    hook = '[hooks.lb]\nservice = "web"\ncommand = ["test", "-e", "ok"]\n'
    two = sidecar("two", WEB + "port = 80\n" + hook)
    blocked("sidecar two: web: hook lb", "fleet", "disable", "web", A, "--force")
    (two.folder / "ok").touch()
    two.reload()
    assert "Confirmed by 2" in command("fleet", "enable", "web", A)


def test_a_deleted_record_is_awaited_under_each_sidecars_address(etcd, sidecar, blocked):
    sidecar("one", WEB + f'overrides = {{"{A}" = "127.0.0.9:9"}}\n')
    two = sidecar("two", WEB + '[hooks.lb]\nservice = "web"\ncommand = ["mkdir", "once"]\n')
    until((two.folder / "once").exists)
    two.synced(etcd.delete("svc/web/1"))
    blocked("hook lb", "wait-drained", "web", "127.0.0.9:9")


def test_a_bad_question_harms_no_sidecar(etcd, sidecar):
    sidecar("one")
    ask = '{"format":1,"kind":"drain","keys":{"prefix":"svc/web"},"addresses":["http://x"]}'
    etcd.load({"discoverd/orders/asks/a": ask, "discoverd/orders/asks/b": "{"})
    (answer,) = until(lambda: etcd.read("discoverd/answers/")).values()
    assert b"the question is bad" in answer


def test_a_stopped_sidecar_counts_for_one_window(etcd, sidecar, command, blocked):
    sidecar("one")
    sidecar("two", window="1h").stop()
    etcd.put("svc/web/1", DRAINING)
    blocked("sidecar two: it has stopped", *WAIT)
    (entry,) = etcd.call(etcd.kv.Range, rpc.RangeRequest(key=b"discoverd/roster/known/two")).kvs
    lease = etcd.call(etcd.leases.LeaseTimeToLive, rpc.LeaseTimeToLiveRequest(ID=entry.lease))
    assert lease.grantedTTL == 3600
    etcd.revoke(entry.lease)  # as that hour would
    command(*WAIT)
    assert not etcd.read("discoverd/roster/known/two")


def test_two_daemons_of_one_name_block_receipts(etcd, sidecar, blocked):
    sidecar("one")
    sidecar("two")
    twin = sidecar("one", WEB.replace("web", "api"))
    etcd.put("svc/web/1", DRAINING)
    blocked("2 running daemons have this name", *WAIT)
    until(lambda: "named 'one' too" in "".join(twin.status()["fleet"]["problems"][:1]))


@pytest.mark.parametrize("fault", ["wipe", "wipe while it is down", "restore"])
def test_no_receipt_while_the_roster_fills_again(etcd, proxy, sidecar, blocked, fault):
    """etcd has passed its old revision by the time that the sidecar looks."""
    for _ in range(20):  # the raft index of a cluster that has run for a while
        etcd.revoke(etcd.lease(600))
    daemon = sidecar("one", endpoints=proxy.address, command=ENDLESS_REFILL)
    snapshot, revision = fault == "restore" and etcd.snapshot(), etcd.revision()
    daemon.child.kill() if "down" in fault else proxy.cut()
    etcd.restore(snapshot) if snapshot else etcd.wipe()
    etcd.put_at_once({f"other/{n}": "" for n in range(revision if snapshot else 100)})
    etcd.put("svc/web/1", DRAINING)
    daemon.start() if "down" in fault else proxy.heal()
    until(lambda: etcd.read("discoverd/roster/alive/"))
    blocked("restored or wiped", *WAIT)
    if fault == "wipe":
        daemon.child.kill()
        daemon.start()
        blocked("restored or wiped", *WAIT)


def test_register_waits_for_the_fleet_but_not_for_a_newcomer(etcd, sidecar, stack, tmp_path):
    sidecar("one")
    two = sidecar("two", WEB + "port = 80\n")
    flags = "--fleet", "discoverd/", "--linger", "0"
    server = stack.enter_context(Registered(tmp_path, etcd.address, *flags))
    settles(lambda: len(two.set()["instances"]), 3)
    etcd.transact({"svc/web/1": None, "svc/web/2": None})
    two.child.send(signal.SIGSTOP)
    server.send(signal.SIGTERM)
    until(lambda: etcd.read("discoverd/answers/"))
    sidecar("newcomer", window="1h")
    until(lambda: any("/newcomer/" in key for key in etcd.read("discoverd/answers/")))
    assert server.server.is_running() and "drained;" not in server.output
    two.child.send(signal.SIGCONT)
    until(lambda: "drained;" in server.output)


def test_a_sidecar_at_rest_writes_nothing(etcd, sidecar):
    daemon = sidecar("one")
    revision = etcd.revision()
    until(lambda: daemon.status()["uptime_seconds"] > 12, step=0.5)
    assert (etcd.revision(), daemon.set()["stale"]) == (revision, False)


def test_a_sidecar_never_joins_without_a_lease(etcd, proxy, sidecar):
    daemon = sidecar("one", endpoints=proxy.address)
    proxy.cut()
    until(lambda: f"place: http://{proxy.address}" in str(daemon.status()["fleet"]["problems"]))
    etcd.revoke_all()
    since = etcd.revision()
    proxy.heal()
    proxy.delay(0.2)  # the renewal takes one round trip, and the checks before the put take two
    until(lambda: etcd.read("discoverd/roster/alive/"))
    alive = {"key": b"discoverd/roster/alive/", "range_end": b"discoverd/roster/alive0"}
    for revision in range(since, etcd.revision() + 1):
        reply = etcd.call(etcd.kv.Range, rpc.RangeRequest(**alive, revision=revision))
        assert all(kv.lease for kv in reply.kvs)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_sidecar_counts_after_its_twin_has_gone(etcd, sidecar, blocked, ending):
    sidecar("two")
    one, entry = sidecar("one"), "discoverd/roster/known/one"
    twin = sidecar("one", WEB.replace("web", "api"))
    one.child.send(signal.SIGSTOP)  # it does not get to mend anything
    until(lambda: b"svc/" not in etcd.read(entry)[entry], 10)
    getattr(twin.child, ending)()
    for key in etcd.read("discoverd/roster/alive/one/"):  # as the end of their leases would
        etcd.delete(key)
    etcd.put("svc/web/1", DRAINING)
    blocked("sidecar one", *WAIT)
    assert b"stopped" not in etcd.read(entry)[entry]


def test_a_new_service_is_unknown_until_the_roster_has_it(etcd, proxy, sidecar):
    etcd.put("svc/api/1", session(B))
    daemon = sidecar("one", endpoints=proxy.address)
    proxy.ban(b"roster/alive")
    until(lambda: daemon.status()["etcd"]["connections"] > 1)
    daemon.reload(daemon.config.read_text() + WEB.replace("web", "api"))
    daemon.synced(etcd.put("svc/web/3", session(B)))
    until(lambda: "not in the fleet yet" in daemon.get("/v1/services/api").text, 10)
    proxy.heal()
    settles(lambda: daemon.addresses("api"), [B])
