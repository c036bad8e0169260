"""What clients do with their sockets."""

import json
import resource
import socket
from contextlib import closing
from email.utils import parsedate_to_datetime
from http.client import HTTPConnection

import dns.message
import dns.query
import pytest

from tests.support.etcd import session
from tests.support.system import DISCOVERD, free_port, settles, until

REQUEST = "GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n"
HTTP_2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


@pytest.fixture
def idle(stack):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 8192), most))

    def idle(address, number, greeting=b""):
        for _ in range(number):
            stack.enter_context(socket.create_connection(address.split(":"), 30)).send(greeting)

    return idle


def half_closed(daemon, *paths):
    with socket.create_connection(daemon.http.split(":"), 30) as link:
        link.sendall("".join(REQUEST % path for path in paths).encode())
        link.shutdown(socket.SHUT_WR)
        return link.makefile("rb").read().decode()


@pytest.mark.parametrize("suffix", ["", "/explain", "/events", "?wait=10m&after={digest}"])
def test_a_client_that_shuts_its_sending_half_gets_its_reply(etcd, serve, suffix):
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    daemon = serve()
    path = "/v1/services/web" + suffix.format(digest=daemon.set()["digest"])
    for times in (1, 3) * 10:
        replies = half_closed(daemon, *[path] * times)
        assert replies.count("HTTP/1.1 200 OK") == replies.count("127.0.0.2:1") == times


@pytest.mark.parametrize("protocol", ["h2c", "websocket"])
def test_a_connection_goes_on_after_it_has_asked_for_an_upgrade(serve, protocol):
    with closing(HTTPConnection(serve().http, timeout=30)) as connection:
        for headers in ({"Connection": "upgrade", "Upgrade": protocol}, {}, {}):
            connection.request("GET", "/v1/services/web", headers=headers)
            assert json.load(connection.getresponse())["instances"] == []


def test_a_long_poller_that_has_left_waits_no_more(serve):
    daemon = serve()
    with socket.create_connection(daemon.http.split(":")) as link:
        link.sendall(
            (REQUEST % f"/v1/services/web?wait=10m&after={daemon.set()['digest']}").encode()
        )
        settles(lambda: daemon.metric("discoverd_watchers"), 1)
    settles(lambda: daemon.metric("discoverd_watchers"), 0)


@pytest.mark.parametrize("instances", [1, 1000], ids=["small", "sent from a file"])
def test_a_poll_has_the_current_date(etcd, serve, instances):
    etcd.load({f"svc/web/{n}": session("127.0.0.2:1") for n in range(instances)})
    daemon = serve()

    def date(path="/v1/services/web"):
        return parsedate_to_datetime(daemon.get(path).headers["Date"])

    first = date()
    until(lambda: date() > first, step=0)
    before, polled, after = date("/healthz"), date(), date("/healthz")
    assert before <= polled <= after


def test_idle_dns_connections_give_way(serve, idle):
    daemon = serve(flags=["--dns", f"127.0.0.1:{(port := free_port())}"])
    idle(f"127.0.0.1:{port}", 2010)
    until(lambda: daemon.logged("too many DNS connections; closing idle ones"), timeout=15)
    for ask in (dns.query.udp, dns.query.tcp):
        assert (
            ask(dns.message.make_query("web.discoverd.", "A"), "127.0.0.1", 10, port).rcode() == 0
        )


@pytest.mark.parametrize(
    ("listener", "greeting"),
    [("http", b""), ("http", b"GET /status HT"), ("grpc", b""), ("grpc", HTTP_2_GREETING)],
)
def test_idle_sockets_give_way_when_descriptors_run_out(etcd, serve, idle, listener, greeting):
    daemon = serve(command=["sh", "-c", 'ulimit -n 1024 && exec "$@"', "-", *DISCOVERD])
    events, watch = daemon.events(), daemon.grpc_watch()
    events.next(), watch.next()
    idle(getattr(daemon, listener), 1100, greeting)
    until(lambda: daemon.logged("few descriptors are left; closing idle connections"), timeout=15)
    assert daemon.get("/healthz").status == 200
    revision = etcd.put("svc/web/1", session("127.0.0.2:1"))
    assert events.next()["revision"] == watch.next().sets[0].revision == revision
    daemon.redial()
    assert daemon.grpc_get().revision == revision
    assert daemon.status()["state"]["error"] is None


def test_readers_that_stall_hold_few_long_reports(etcd, serve, stack):
    etcd.load({f"svc/web/{n:01000}": session("127.0.0.1:1") for n in range(6000)})
    daemon, path = serve(), "/v1/services/web/explain"
    stalled = [stack.enter_context(socket.socket()) for _ in range(4)]
    for link in stalled:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        link.connect(("127.0.0.1", int(daemon.http.split(":")[1])))
        link.sendall((REQUEST % path).encode())
        assert link.recv(12) == b"HTTP/1.1 200"
    assert (daemon.get(path).status, daemon.get(path + "?limit=50").status) == (429, 200)
    stalled[0].close()
    assert len(daemon.explain()) == 6000
