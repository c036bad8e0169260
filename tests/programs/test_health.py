"""Traffic goes only where it can be served, through each real load balancer."""

import asyncio
import re
import resource
import socket
import threading
import time
from collections import Counter
from contextlib import suppress

import aiohttp
import pytest

from tests.programs.balancers import Envoy, Grpc, HAProxy, Nginx, Traefik
from tests.programs.traffic import Load, reaches
from tests.support.daemon import fetch
from tests.support.etcd import session
from tests.support.registered import SICKNESS, Registered
from tests.support.system import free_port, settles, until

PROXIES = Envoy, HAProxy, Nginx, Traefik


def through(*kinds):
    return pytest.mark.parametrize("balancer", kinds, indirect=True)


def lasts(seconds, load):
    """A fault's length."""
    end = time.monotonic() + seconds
    until(lambda: load.failures or time.monotonic() > end, seconds + 1, step=0.2)


@pytest.fixture
def fleet(proxy, stack, tmp_path):
    """Three servers under `register`, which reach etcd through the proxy."""
    return [stack.enter_context(Registered(tmp_path, proxy.address)) for _ in range(3)]


@through(*PROXIES)
def test_lost_leases_fail_no_request(etcd, proxy, balancer, fleet):
    addresses, daemon = [each.address for each in fleet], balancer.daemon

    def all_live():
        web = daemon.status()["services"]["web"]
        return (web["state"], web["ready"], web["held"]) == ("fresh", 3, 0)

    reaches(balancer.start(), *addresses)
    with Load(balancer, pause=0.05) as load:
        etcd.freeze()
        lasts(15, load)
        etcd.thaw()
        until(all_live)
        proxy.cut()
        lasts(60, load)
        assert daemon.status()["services"]["web"]["held"] == 3
        proxy.heal()
        until(all_live)
        etcd.revoke_all()
        until(all_live)
        load.more(200)
    assert load.failures == []
    for each in fleet:
        each.kill()
    settles(daemon.addresses, [])


@through(*PROXIES)
def test_a_sick_server_gets_no_request_once_it_has_left(balancer, fleet):
    sick, *others = fleet
    receipt = f"/drained?address={sick.address}"
    reaches(balancer.start(), *(each.address for each in fleet))
    for sicken, mend, _ in SICKNESS.values():
        sick.server.send_signal(sicken)
        until(lambda: sick.address not in balancer.daemon.addresses())
        settles(lambda: balancer.daemon.set(query=receipt)["laggards"], [])
        time.sleep(2)  # for a balancer to apply what it has been told
        assert balancer.reached(100) == {each.address for each in others}
        sick.server.send_signal(mend)
        reaches(balancer, *(each.address for each in fleet))


@through(Envoy, HAProxy, Grpc)
def test_a_failing_server_that_registers_itself_is_ejected(etcd, balancer, backends):
    sick, *others = (backends.start() for _ in range(3))
    etcd.load({f"svc/web/{each}": session(each) for each in (sick, *others)})
    reaches(balancer.start(), sick, *others)
    backends.sick.add(sick)
    settles(lambda: balancer.reached(200), set(others))
    assert len(balancer.daemon.addresses()) == 3


@through(*PROXIES, Grpc)
def test_the_last_ready_server_is_never_ejected(etcd, balancer, backends):
    last, draining = backends.start(), backends.start()
    etcd.load({"svc/web/1": session(last), "svc/web/2": session(draining, Stopping=True)})
    reaches(balancer.start(), last)
    backends.sick.add(last)
    end = time.monotonic() + 2.5  # ejections are decided every second
    until(lambda: balancer.reached(20) == {None} and time.monotonic() > end)
    backends.sick.clear()
    assert balancer.reached(20) == {last}


@through(Envoy, HAProxy)
def test_an_ejected_server_is_used_again_once_it_is_the_last(etcd, balancer, backends):
    ejected, other = backends.start(), backends.start()
    etcd.load({"svc/web/1": session(ejected), "svc/web/2": session(other)})
    reaches(balancer.start(), ejected, other)
    backends.sick.add(ejected)
    reaches(balancer, other)
    backends.sick.clear()
    etcd.delete("svc/web/2")
    assert until(lambda: (answer := balancer.request()) != other and [answer]) == [ejected]


@through(*PROXIES)
def test_a_refused_connection_is_retried(etcd, balancer, backends):
    dying, *others = (backends.start() for _ in range(3))
    etcd.load({f"svc/web/{each}": session(each) for each in (dying, *others)})
    reaches(balancer.start(), dying, *others)
    backends.stop(dying)
    until(lambda: balancer.request())
    replies = [fetch(f"127.0.0.1:{balancer.port}", "/", method="POST") for _ in range(100)]
    assert {reply.text for reply in replies} == set(others)


@through(*PROXIES)
def test_a_request_that_a_server_has_received_is_not_repeated(etcd, balancer, stack):
    received = []

    def hang_up_on_each(listener):
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    received.append(client.recv(10_000).partition(b" HTTP")[0])

    for n in range(3):
        listener = stack.enter_context(socket.create_server(("127.0.0.1", port := free_port())))
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=hang_up_on_each, args=[listener], daemon=True).start()
        etcd.put(f"svc/web/{n}", session(f"127.0.0.1:{port}"))
    balancer.start()
    until(lambda: balancer.request() or b"GET /" in received)
    for method in ("GET", "PUT", "DELETE", "POST"):
        assert fetch(f"127.0.0.1:{balancer.port}", "/once", method=method).status >= 500
        assert received.count(f"{method} /once".encode()) == 1


@through(Envoy, Grpc)
def test_1200_calls_can_be_open_at_once(etcd, balancer, backends):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 10_000), most))
    etcd.put("svc/web/1", session(address := backends.start()))
    # On a busy machine, opening them all takes longer than Envoy gives the first one.
    config = balancer.folder / "envoy.yaml"
    config.write_text(re.sub(r"( +)cluster: web\n", r"\g<0>\1timeout: 0s\n", config.read_text()))
    reaches(balancer.start(), address)
    backends.gather(1200)

    async def answers():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
            calls = (client.get(f"http://127.0.0.1:{balancer.port}/") for _ in range(1200))
            return Counter([await reply.text() for reply in await asyncio.gather(*calls)])

    assert asyncio.run(answers()) == {address: 1200}


@through(HAProxy)
def test_more_instances_than_an_answer_holds_do_not_rotate(etcd, balancer, backends):
    port = free_port()
    fleet = [backends.start(f"127.1.{n // 250}.{n % 250 + 1}", port) for n in range(800)]
    etcd.load({f"svc/web/{address}": session(address) for address in fleet})
    config = balancer.folder / "haproxy.cfg"
    config.write_text(config.read_text().replace("web 600", "web 1000"))
    daemon = balancer.start().daemon
    left_out = until(lambda: daemon.status()["dns"]["left_out"])["web"]
    kept = 800 - left_out
    used = until(lambda: len(seen := balancer.reached(1500) - {None}) == kept and seen, 150)
    end = time.monotonic() + 3
    while time.monotonic() < end:  # through several of its queries
        assert balancer.reached(200) <= used
