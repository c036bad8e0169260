import signal
import threading
from contextlib import closing, suppress

import pytest

from tests.support.daemon import WEB, fetch
from tests.support.etcd import session
from tests.support.proxy import Proxy
from tests.support.relay import LossyRelay
from tests.support.system import settles, until

OLD, NEW = "127.0.1.1:1", "127.0.1.2:1"

OFTEN = WEB + '[etcd]\naudit_interval = "200ms"\n'


@pytest.fixture
def relay(etcd, stack):
    return stack.enter_context(closing(LossyRelay(etcd)))


@pytest.mark.parametrize("buried", [False, True], ids=["newest", "under a later event"])
@pytest.mark.parametrize("loss", ["put", "overwrite", "delete"])
def test_a_lost_event_is_repaired_and_counted(etcd, relay, serve, loss, buried):
    if loss != "put":
        etcd.put("svc/web/1", session(OLD))
    daemon = serve(OFTEN, relay.address)
    relay.losing.add("svc/web/1")
    change = {"svc/web/1": None if loss == "delete" else session(NEW)}
    etcd.transact(change | ({"svc/web/id": "1"} if buried else {}))
    settles(daemon.addresses, [] if loss == "delete" else [NEW])
    assert daemon.metric("discoverd_audit_repairs_total") == 1


def test_a_past_that_was_rewritten_behind_a_proxy_is_repaired(etcd, relay, serve):
    etcd.put("svc/web/1", session(OLD))
    daemon = serve(WEB + '[etcd]\nfull_audit_interval = "1s"', relay.address)
    daemon.child.send(signal.SIGSTOP)
    etcd.wipe()
    etcd.put("svc/web/2", session(NEW))  # as many keys, and none past the old revision
    etcd.put("other", "")
    daemon.child.send(signal.SIGCONT)
    settles(daemon.addresses, [NEW])


def test_churn_is_not_taken_for_loss(etcd, serve):
    daemon = serve(OFTEN + 'full_audit_interval = "200ms"')
    for n in range(2000):
        revision = etcd.transact(
            {f"svc/web/{n}": session("127.0.0.2:1"), f"svc/web/{n // 2 - 1}": None}
        )
    daemon.synced(revision)
    assert len(daemon.set()["instances"]) == len(etcd.read("svc/web/"))
    assert daemon.metric("discoverd_audit_repairs_total") == 0


def test_a_reader_that_is_slow_during_a_compaction_ends_up_right(etcd, relay, serve):
    """etcd before 3.4.31 and 3.5.13 drops these events itself, and reports nothing."""

    def etcd_says(metric):
        return f"etcd_debugging_mvcc_{metric}\n" in fetch(etcd.address, "/metrics").text

    relay.allowance = threading.Semaphore(0)
    daemon = serve(endpoints=relay.address)
    until(lambda: etcd_says("watcher_total 1") and etcd_says("slow_watcher_total 0"))
    for n in range(400):
        revision = etcd.put(f"svc/web/{n}", session("127.0.0.2:1", Padding="x" * 100_000))
    etcd.compact(revision)
    relay.allowance.release()
    with suppress(AssertionError):  # a mended etcd keeps it slow, and reports the compaction
        until(lambda: etcd_says("slow_watcher_total 0"), timeout=2)
    relay.allowance.release(10**5)
    until(lambda: len(daemon.set()["instances"]) == 400)


def test_lists_take_over_from_a_watch_with_a_backlog_and_hand_back(etcd, serve):
    daemon = serve()

    def lists_after_a_backlog(host):
        daemon.child.send(signal.SIGSTOP)
        for n in range(0, 1500, 50):
            padding = "x" * 100_000 if n < 100 else ""  # to fill the connection's buffers
            records = (session(f"{host}:{n + k + 1}", Padding=padding) for k in range(50))
            etcd.put_at_once({f"svc/web/{k}": each for k, each in enumerate(records)})
        daemon.child.send(signal.SIGCONT)
        settles(lambda: set(daemon.addresses()), {f"{host}:{n}" for n in range(1451, 1501)})
        return daemon.logged("too many writes for a watch; listing")

    # If a busy machine makes the pause long, the daemon reconnects instead.
    assert any(lists_after_a_backlog(f"127.0.0.{n}") for n in range(2, 10))
    settles(lambda: daemon.status()["etcd"]["watches"], 1)
    daemon.synced(etcd.delete("svc/web/0"))
    assert len(daemon.addresses()) == 49


@pytest.mark.parametrize("batches", ["allowed", "refused"])
def test_many_small_prefixes_are_audited_together(etcd, relay, serve, batches):
    others = "".join(f'[services.s{n}]\nprefix = "other/{n}/"\n' for n in range(10))
    etcd.put("svc/web/1", session(OLD))
    relay.max_reads = 128 if batches == "allowed" else 0
    daemon = serve(others + OFTEN, relay.address)
    until(lambda: etcd.put("elsewhere", "") and max(relay.batches, default=0) > 1)
    relay.losing.add("svc/web/1")
    etcd.put("svc/web/1", session(NEW))
    settles(daemon.addresses, [NEW])
    assert daemon.metric("discoverd_audit_repairs_total") >= 1
    assert not [
        each for each in daemon.logged("etcd is out of reach") if "in time" not in each["reason"]
    ]


def test_so_they_are_when_etcd_is_slow_and_more_calls_would_slow_it_further(
    etcd, relay, serve, stack
):
    link = stack.enter_context(closing(Proxy(relay.address)))
    link.delay(0.3)
    serve("".join(f'[services.s{n}]\nprefix = "s/{n}/"\n' for n in range(10)), link.address)
    until(lambda: etcd.put("elsewhere", "") and 10 in relay.batches, step=0.2)
