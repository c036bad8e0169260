"""`register` keeps its record through what goes wrong with etcd."""

import signal
import time
from contextlib import closing

import pytest
from aetcd import rpc

from tests.support.etcd import Etcd
from tests.support.relay import StrictRelay
from tests.support.system import until

A = "127.0.0.2:1"


def record(etcd):
    request = rpc.RangeRequest(key=b"svc/web/", range_end=b"svc/web0")
    return next(iter(etcd.call(etcd.kv.Range, request).kvs), None)


def stays(etcd, first, seconds):
    """The fault must last for longer than the lease."""
    end = time.monotonic() + seconds
    until(lambda: record(etcd) is None or time.monotonic() > end)
    assert record(etcd).create_revision == first.create_revision


def fill_up(etcd):
    alarm = rpc.AlarmRequest(action="ACTIVATE", alarm="NOSPACE")
    etcd.call(rpc.MaintenanceStub(etcd.channel).Alarm, alarm)


def test_a_deleted_key_is_written_again(etcd, register):
    child = register(A, "--ttl", "1h")
    for times in (1, 2):
        etcd.delete(until(lambda: record(etcd)).key)
        until(lambda: record(etcd))
        assert child.output.count("writing it again") == times


@pytest.mark.parametrize(("fault", "ttl"), [("full", "8"), ("slow", "4")])
def test_a_live_lease_is_renewed(etcd, proxy, register, fault, ttl):
    child = register(A, "--etcd", proxy.address, "--ttl", ttl)
    first = until(lambda: record(etcd))
    if fault == "full":
        fill_up(etcd)
        proxy.cut()
        until(lambda: "interrupted" in child.output)
        proxy.heal()
    else:
        proxy.delay(3.5)
    stays(etcd, first, 9)


def test_on_a_full_etcd_it_still_leaves_rotation_before_it_stops(etcd, register):
    child = register(A, "--ttl", "1h", "--drain", "1h")
    until(lambda: record(etcd))
    fill_up(etcd)
    child.send(signal.SIGTERM)
    until(lambda: record(etcd) is None and '"draining"' in child.output)
    assert child.stop() == 0


def test_its_key_is_deleted_before_its_lease_ends(etcd, register, stack):
    child = register(A, "--drain", "0")
    first = until(lambda: record(etcd))
    etcd.put("companion", "", first.lease)
    assert child.stop() == 0
    assert not etcd.read("companion")
    assert list(etcd.read("svc/web", etcd.revision() - 1)) == []


def test_a_record_never_goes_without_being_marked(etcd, register):
    child = register(A, "--check", "none", "--", "sleep", "60")
    first = until(lambda: record(etcd))
    child.descendants()[0].kill()
    child.process.wait(30)
    assert b"Stopping" in etcd.read("svc/web", etcd.revision() - 1)[first.key.decode()]


def test_an_expired_token_is_replaced_quietly(tmp_path, stack, register):
    (key := tmp_path / "jwt").write_text("signing key")
    (password := tmp_path / "password").write_text("pw")
    flags = [f"--auth-token=jwt,sign-method=HS256,priv-key={key},ttl=3s"]
    etcd = stack.enter_context(closing(Etcd(tmp_path, "jwt", flags))).start()
    etcd.enable_auth("app", "pw", "svc/web")
    relay = stack.enter_context(closing(StrictRelay(etcd, b"svc/web")))
    child = register(
        A, "--etcd", relay.address, "--etcd-user=app", "--etcd-password-file", password
    )
    until(lambda: '"registered"' in child.output and relay.refusals > 1)
    etcd.login()
    assert (record(etcd).version, "interrupted" in child.output) == (1, False)


def test_a_put_that_comes_late_does_not_stay(etcd, register):
    register(A, "--ttl", "1h")
    first = until(lambda: record(etcd))
    etcd.put(first.key.decode(), "what it once wrote", first.lease)
    until(lambda: record(etcd).value == first.value, 10)
