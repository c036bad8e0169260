"""Healthy instances lose their leases together. The rules themselves have unit tests."""

import socket

import pytest

from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.system import free_address, settles, until


@pytest.fixture
def servers(etcd, stack):
    """Three that listen, each registered under a lease of its own, by address."""
    found = {}
    for n in range(3):
        host, port = (address := free_address()).split(":")
        listener = stack.enter_context(socket.create_server((host, int(port)), backlog=1000))
        etcd.put(f"svc/web/{n}", session(address), lease := etcd.lease(600))
        found[address] = listener, lease
    return found


def revoke_all(etcd, servers):
    for _, lease in servers.values():
        etcd.revoke(lease)


def held(address_set):
    return [each["address"] for each in address_set["instances"] if each.get("held")]


def reason(daemon, address):
    return daemon.set(query=f"/drained?address={address}")["reason"]


@pytest.mark.parametrize("seen_by", ["the watch", "a list", "a restart", "a list after a wipe"])
def test_the_set_is_never_empty_while_they_listen(etcd, proxy, serve, servers, seen_by):
    daemon = serve(endpoints=proxy.address)
    events = daemon.events()
    if seen_by == "a restart":
        daemon.stop()
    elif seen_by != "the watch":
        proxy.cut()
    if seen_by == "a list after a wipe":
        etcd.wipe()
        etcd.put_at_once({f"other/{n}": "" for n in range(10)})
    else:
        revoke_all(etcd, servers)
    proxy.heal()
    if seen_by == "a restart":
        events = daemon.start().events()
    while held(event := events.next()) != list(servers):
        assert event["instances"]
    assert "its lease ended" in daemon.explain()["svc/web/0"]["reason"]
    assert daemon.logged("holding instances that lost their leases")[0]["held"] == 3
    assert daemon.metric("discoverd_lost_lease_holds_total") == 1

    for listener, _ in servers.values():
        listener.close()
    settles(daemon.addresses, [])


@pytest.mark.parametrize("drains", [False, True])
def test_a_write_just_before_the_loss_counts(etcd, proxy, serve, servers, drains):
    daemon = serve(endpoints=proxy.address)
    proxy.delay(0.3)  # so the later events arrive while the first lease is being asked about
    for n, (address, (_, lease)) in enumerate(servers.items()):
        etcd.put(f"svc/web/{n}", session(address, Stopping=drains and n == 1), lease)
        etcd.revoke(lease)
    first, second, third = servers
    settles(lambda: held(daemon.set()), [first, third] if drains else [first, second, third])


def test_a_host_name_is_held_at_its_ip_address(etcd, serve, servers):
    address, (listener, lease) = next(iter(servers.items()))
    etcd.put("svc/web/0", session(named := address.replace("127.0.0.1", "localhost")), lease)
    daemon = serve()
    revoke_all(etcd, servers)
    for _ in range(2):
        listener.accept()[0].close()
    assert named in held(daemon.set())


def test_one_that_does_not_answer_goes_too(etcd, serve, servers, stack):
    daemon = serve()
    (silent, (listener, _)), *others = servers.items()
    listener.listen(0)
    stack.enter_context(socket.create_connection(silent.split(":")))  # its queue is now full
    revoke_all(etcd, servers)
    settles(lambda: held(daemon.set()), [address for address, _ in others])


def test_keys_that_are_deleted_are_not_held_nor_dialled(etcd, serve, servers):
    daemon = serve(WEB + "[drain]\nwindow = 0")
    events = daemon.events()
    events.next()
    etcd.transact({f"svc/web/{n}": None for n in range(3)})
    assert events.next()["instances"] == []
    for address, (listener, _) in servers.items():
        settles(lambda address=address: reason(daemon, address), None)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("fence", ['key = "svc/web/0"', 'prefix = "svc/web"\npick = "oldest"'])
def test_a_leader_leaves_with_its_lease_though_it_listens(etcd, serve, servers, fence):
    etcd.transact({"svc/web/1": None, "svc/web/2": None})
    events = serve(f"[services.web]\n{fence}").events()
    assert events.next()["instances"]
    revoke_all(etcd, servers)
    assert events.next()["instances"] == []


def test_no_receipt_for_an_address_that_may_yet_be_held(etcd, serve, servers):
    daemon = serve(WEB + "[drain]\nwindow = 0")
    address, (listener, lease) = next(iter(servers.items()))
    etcd.revoke(lease)
    until(lambda: "may yet be held" in reason(daemon, address))
    listener.close()
    for _, lease in list(servers.values())[1:]:
        etcd.revoke(lease)
    settles(lambda: reason(daemon, address), None)
