"""A drain receipt needs evidence."""

import http.client
import select
import signal
import socket
import time
from contextlib import closing
from functools import partial

import dns.message
import dns.query
import dns.rcode
import grpc
import psutil
import pytest

from discoverd.client import Client
from discoverd.outputs.xds.resources import EDS
from tests.support.ads import Ads
from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.proxy import Proxy
from tests.support.system import cli, free_port, settles, until

A = "127.0.0.1:1"
SHORT = WEB + '[drain]\nwindow = "{}"\n'
DRAINING = session(A, Stopping=True)


def receipt(daemon, address=A):
    return daemon.set(query=f"/drained?address={address}")


class Poller:
    """It keeps its connection, as Traefik and Prometheus do."""

    def __init__(self, daemon, stack, path="/v1/traefik", agent="lb"):
        self.connection = stack.enter_context(closing(http.client.HTTPConnection(daemon.http)))
        self.ask = partial(self.connection.request, "GET", path, headers={"User-Agent": agent})
        self.poll()

    def poll(self):
        self.ask()
        self.connection.getresponse().read()


def test_no_receipt_for_a_ready_unseen_stale_or_unknown_address(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format(0))
    assert "still ready" in receipt(daemon)["reason"]
    assert "typo" in receipt(daemon, "127.0.0.1:2")["reason"]
    daemon.synced(etcd.transact({"svc/web/1": DRAINING, "svc/web/2": session(A)}))
    assert "still ready" in receipt(daemon)["reason"]
    etcd.transact({"svc/web/1": None, "svc/web/2": None})
    assert cli("wait-drained", "web", A, "--url", daemon.url).returncode == 0
    etcd.kill()
    until(lambda: "stale" in (receipt(daemon)["reason"] or ""))
    assert "unknown" in receipt(serve(SHORT.format(0), ready=False))["reason"]


def test_a_young_daemon_gives_none_and_pollers_count_until_they_fetch(etcd, serve, stack):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1h"))
    polls = {"one": "/v1/services/web/addresses", "all": "/v1/traefik"}
    pollers = [Poller(daemon, stack, path, agent) for agent, path in polls.items()]
    Poller(daemon, stack, "/v1/services/web?label=x=y", "other")
    daemon.grpc_get()
    cli("get", "web", "--url", daemon.url)
    daemon.synced(etcd.put("svc/web/1", DRAINING))
    names = [laggard.split()[2].partition("/")[0] for laggard in receipt(daemon)["laggards"]]
    assert names == ["all", "grpc-python", "one"]
    for poller in pollers:
        poller.poll()
    daemon.grpc_get()
    assert "has been up for under" in receipt(daemon)["reason"]


def test_a_poller_that_has_left_is_forgotten(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("3s"))
    daemon.addresses()
    daemon.synced(etcd.put("svc/web/1", DRAINING))
    assert receipt(daemon)["laggards"] == ["poller 127.0.0.1"]
    until(lambda: receipt(daemon)["drained"])


def test_pollers_that_look_alike_each_count(etcd, serve, stack):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1h"))
    first, second = Poller(daemon, stack), Poller(daemon, stack)
    daemon.get("/v1/traefik", headers={"User-Agent": "redialler"})
    daemon.synced(etcd.put("svc/web/1", DRAINING))
    first.poll()
    daemon.get("/v1/traefik", headers={"User-Agent": "redialler"})
    assert receipt(daemon)["laggards"] == ["poller 127.0.0.1 lb", "poller 127.0.0.1 redialler"]
    second.poll()
    assert receipt(daemon)["laggards"] == ["poller 127.0.0.1 redialler"]


def test_a_poll_that_gave_up_before_its_answer_has_nothing(etcd, serve, stack):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1h"))
    poller = Poller(daemon, stack)
    daemon.synced(etcd.put("svc/web/1", DRAINING))
    own = poller.connection.sock.getsockname()
    daemon.child.send(signal.SIGSTOP)
    poller.ask()
    poller.connection.close()
    daemon.child.send(signal.SIGCONT)
    until(lambda: own not in [c.raddr for c in psutil.Process(daemon.child.pid).net_connections()])
    assert receipt(daemon)["laggards"] == ["poller 127.0.0.1 lb"]


def test_a_daemon_that_stood_still_gives_none_for_a_window(etcd, serve):
    etcd.put("svc/web/1", DRAINING)
    daemon = serve(SHORT.format("2s"))
    until(lambda: receipt(daemon)["drained"])
    daemon.child.send(signal.SIGSTOP)
    time.sleep(2.5)  # the length of the fault
    daemon.child.send(signal.SIGCONT)
    assert "stood still" in receipt(daemon)["reason"]
    until(lambda: receipt(daemon)["drained"])


def test_a_dns_client_counts_until_it_has_asked_again(etcd, serve, stack):
    etcd.put("svc/web/1", session(A))
    port = free_port()
    daemon = serve(SHORT.format("1h"), flags=["--dns", f"127.0.0.1:{port}"])
    sock = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    sock.setblocking(False)
    query = dns.message.make_query("_web._tcp.discoverd.", "SRV")
    dns.query.udp(query, "127.0.0.1", 10, port, sock=sock)
    daemon.synced(etcd.put("svc/web/1", DRAINING))
    assert receipt(daemon)["laggards"] == ["poller 127.0.0.1 DNS SRV"]
    dns.query.udp(query, "127.0.0.1", 10, port, sock=sock)
    settles(lambda: receipt(daemon)["laggards"], [])


def test_a_client_whose_link_is_cut_still_counts(etcd, serve, stack):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1h"))
    link, events = stack.enter_context(closing(Proxy(daemon.grpc))), daemon.events()
    view = stack.enter_context(Client(link.address)).view("web")
    link.cut()
    events.close()
    settles(lambda: daemon.metric("discoverd_watchers"), 0)
    daemon.synced(etcd.put("svc/web/1", DRAINING))
    assert view.pick() == A
    assert [each.split()[0] for each in receipt(daemon)["laggards"]] == ["grpc", "sse"]


def test_a_key_has_drained_though_another_serves_its_address(etcd, serve):
    etcd.load({"svc/web/1": DRAINING, "svc/web/2": session(A)})
    daemon = serve(SHORT.format(0))
    assert receipt(daemon, f"{A}&key=svc/web/1")["drained"]
    assert not receipt(daemon, f"{A}&key=svc/web/2")["drained"]


def test_a_restart_keeps_departures(etcd, serve):
    other = "127.0.0.1:2"
    etcd.load({"svc/web/1": session(A), "svc/web/2": session(other)})
    daemon = serve(SHORT.format(0))
    daemon.synced(etcd.delete("svc/web/1"))
    daemon.stop()
    etcd.delete("svc/web/2")
    daemon.start()
    assert [receipt(daemon, each)["reason"] for each in (A, other)] == [None, None]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--url", "127.0.0.1:1", "--url", "127.0.0.1:2"], "--url is given 2 times"),
        (["--url", "127.0.0.1:1,127.0.0.1:2"], "must be one URL"),
    ],
)
def test_register_refuses_several_daemons_at_its_start(etcd, flags, cause):
    own = "--etcd", etcd.address, "--prefix", "p", "--address", A, "--version", "1.0.0"
    result = cli("register", *own, "--service", "web", *flags)
    assert (result.returncode, cause in result.stderr) == (2, True)


@pytest.mark.parametrize("fault", [None, "refused"], ids=["silent", "nack"])
def test_an_xds_client_counts_once_it_has_acked(etcd, serve, fault):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format(0))
    ads, _streams = Ads(daemon, "edge-1"), (daemon.events(), daemon.grpc_watch())
    ads.ask(EDS, "web")
    ads.answer(ads.next())
    etcd.put("svc/web/1", DRAINING)
    update = ads.next()
    if fault:
        ads.answer(update, fault)
    settles(lambda: receipt(daemon)["laggards"], ["xds 127.0.0.1 edge-1"])
    result = cli("wait-drained", "web", A, "--url", daemon.url, "--timeout", "200ms")
    assert (result.returncode, "edge-1" in result.stderr) == (1, True)
    if fault:
        etcd.delete("svc/web/1")
        update = ads.next()
    ads.answer(update)
    until(lambda: receipt(daemon)["drained"])


def test_an_xds_client_that_has_lost_its_stream_still_counts(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1h"))
    for laggards in (["xds 127.0.0.1 tester, disconnected"], []):
        ads = Ads(daemon)
        ads.ask(EDS, "web")
        ads.answer(ads.next())
        settles(lambda: [c["current"] for c in daemon.status()["consumers"]], [True])
        ads.close()
        settles(lambda: daemon.status()["xds"]["connected"], 0)
        daemon.synced(etcd.put("svc/web/1", DRAINING))
        assert receipt(daemon)["laggards"] == laggards


def test_a_failing_hook_is_a_laggard(etcd, serve):
    etcd.put("svc/web/1", DRAINING)
    daemon = serve(SHORT.format(0) + '[hooks.lb]\nservice = "web"\ncommand = ["test", "-e", "ok"]')
    assert receipt(daemon)["laggards"] == ["hook lb"]
    (daemon.folder / "ok").touch()
    until(lambda: receipt(daemon)["drained"])


@pytest.mark.parametrize("path", ["/v1/services/web", "/v1/traefik", "/v1/prometheus"])
def test_a_poller_that_was_turned_away_counts(etcd, serve, path):
    etcd.put("svc/web/1", DRAINING)
    etcd.kill()
    daemon = serve(SHORT.format("1h"), ready=False)
    assert daemon.get(path, headers={"User-Agent": "lb"}).status == 503
    etcd.start()
    settles(lambda: receipt(daemon)["laggards"], ["poller 127.0.0.1 lb"])


def test_another_client_with_the_same_name_does_not_stand_for_a_lost_one(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1h") + WEB.replace("web", "api"))
    for name in ("web", "api"):
        ads = Ads(daemon)
        ads.ask(EDS, name)
        ads.answer(ads.next())
        ads.close()
        settles(lambda: daemon.status()["xds"]["connected"], 0)
    daemon.synced(etcd.put("svc/web/1", DRAINING))
    assert receipt(daemon)["laggards"] == ["xds 127.0.0.1 tester, disconnected"]


def test_a_refused_long_poller_counts_whatever_bytes_its_agent_holds(etcd, serve):
    etcd.put("svc/web/1", DRAINING)
    daemon = serve(SHORT.format("1h") + "[limits]\nwatchers = 1")
    digest = daemon.events().next()["digest"]
    reply = daemon.get(f"/v1/services/web?after={digest}", headers={"User-Agent": "caf\xe9"})
    assert reply.status == 429
    settles(lambda: receipt(daemon)["laggards"], ["poller 127.0.0.1 caf?"])


def test_a_long_poll_counts_while_its_large_answer_is_encoded(etcd, serve):
    etcd.load({f"svc/web/{n}": session(f"127.0.0.2:{n + 1}") for n in range(10_000)})
    daemon = serve(WEB + "[drain]\nwindow = 0")
    digest = daemon.status()["services"]["web"]["digest"]
    with socket.create_connection(daemon.http.split(":")) as poll:
        poll.sendall(b"GET /v1/services/web/addresses?after=%s HTTP/1.0\r\n\r\n" % digest.encode())
        until(lambda: daemon.status()["consumers"])
        etcd.delete("svc/web/0")
        until(lambda: daemon.set("web", "/drained?address=127.0.0.2:1")["drained"], step=0)
        assert select.select([poll], [], [], 0)[0]


def test_a_stream_that_was_open_before_does_not_stand_for_a_lost_one(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1h") + WEB.replace("web", "api"))
    stays, leaves = Ads(daemon), Ads(daemon)
    for ads in (stays, leaves):
        ads.ask(EDS, "web")
        ads.answer(ads.next())
    leaves.close()
    settles(lambda: daemon.status()["xds"]["connected"], 1)
    stays.ask(EDS, "web", "api")
    stays.answer(stays.next())
    etcd.put("svc/web/1", DRAINING)
    stays.answer(stays.next())
    settles(lambda: receipt(daemon)["laggards"], ["xds 127.0.0.1 tester, disconnected"], 10)


@pytest.mark.parametrize("limit", ["views", "watchers"])
@pytest.mark.parametrize("kind", ["xds", "grpc", "sse"])
def test_a_stream_that_a_limit_turns_away_counts(etcd, serve, kind, limit):
    etcd.put("svc/web/1", DRAINING)
    daemon = serve(SHORT.format("1h") + f"[limits]\n{limit} = 1")
    daemon.events(query="?label=a=b").next()
    if kind == "sse":
        assert daemon.get("/v1/services/web/events?min_version=1.0.0").status == 429
    else:
        if kind == "xds":
            (stream := Ads(daemon)).ask(EDS, "web~1.0.0")
        else:
            stream = daemon.grpc_watch({"service": "web", "min_version": "1.0.0"})
        with pytest.raises(grpc.RpcError, match=f"limits.{limit}"):
            stream.next()
    assert [each.split()[0] for each in receipt(daemon)["laggards"]] == ["poller"]


def test_a_dns_client_that_got_servfail_counts(etcd, serve):
    etcd.put("svc/web/1", DRAINING)
    etcd.kill()
    port = free_port()
    daemon = serve(SHORT.format("1h"), flags=["--dns", f"127.0.0.1:{port}"], ready=False)
    query = dns.message.make_query("web.discoverd.", "A")
    assert dns.query.udp(query, "127.0.0.1", 10, port).rcode() == dns.rcode.SERVFAIL
    etcd.start()
    settles(lambda: receipt(daemon)["laggards"], ["poller 127.0.0.1 DNS A"], 10)


def test_a_watch_that_names_a_removed_service_counts_for_the_others(etcd, serve):
    etcd.put("svc/web/1", DRAINING)
    daemon = serve(SHORT.format("1h"))
    with pytest.raises(grpc.RpcError, match="no service"):
        daemon.grpc_watch({"service": "removed"}, {"service": "web"}).next()
    assert [each.split()[0] for each in receipt(daemon)["laggards"]] == ["grpc"]
