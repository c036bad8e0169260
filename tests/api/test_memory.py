"""Memory stays bounded, even for clients with distinct filters on a large set."""

import socket
from contextlib import closing
from http.client import HTTPConnection, HTTPSConnection, IncompleteRead

import grpc
import psutil
import pytest

from discoverd.v1.discovery_pb2 import WatchRequest, WatchResponse
from discoverd.v1.methods import WATCH
from tests.support import tls
from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.system import until

SET_BYTES = 10_000_000
RECORD = session("127.0.0.2:1", "2.0.0", ServerLabels={"pad": "x" * (SET_BYTES // 100)})
RECORDS = {f"svc/web/{n}": RECORD for n in range(100)}
CUT_OFF = "cutting off clients that do not read their sets"


@pytest.fixture
def daemon(etcd, serve):
    etcd.load(RECORDS, batch=10)
    return serve()


def memory(daemon):
    return psutil.Process(daemon.child.pid).memory_info().rss


def pause(daemon):
    """For longer than the daemon's patience."""
    since = daemon.status()["uptime_seconds"]
    until(lambda: daemon.status()["uptime_seconds"] > since + 2, step=0.2)


def ask(daemon, stack, route, number):
    """Return the reply to a filter of its own, with its body unread."""
    connection = stack.enter_context(closing(HTTPConnection(daemon.http)))
    connection.sock = socket.socket()
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    connection.sock.connect((connection.host, connection.port))
    connection.request("GET", f"/v1/services/web{route}?min_version=1.0.{number}")
    return connection.getresponse()


def watch(daemon, stack, number):
    """Return a stream of which one message has been read."""
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]
    channel = stack.enter_context(grpc.insecure_channel(daemon.grpc, options))
    start = channel.unary_stream(WATCH, WatchRequest.SerializeToString, WatchResponse.FromString)
    call = start(WatchRequest(selectors=[{"service": "web", "min_version": f"1.0.{number}"}]))
    assert next(call).more
    return call


@pytest.mark.parametrize("route", ["", "/events"], ids=["poll", "events"])
def test_clients_that_have_read_their_sets_keep_none_alive(daemon, stack, route):
    before, replies = memory(daemon), []
    for number in range(24):
        replies.append(ask(daemon, stack, route, number))
        size = replies[-1].length or SET_BYTES
        assert len(replies[-1].read(size)) == size >= SET_BYTES
    assert memory(daemon) - before < 15 * SET_BYTES


def test_past_the_limit_clients_that_do_not_read_are_cut_off(daemon, stack):
    poll, events = ask(daemon, stack, "", 0), ask(daemon, stack, "/events", 1)
    stream = watch(daemon, stack, 2)
    pause(daemon)
    assert not daemon.logged(CUT_OFF)
    # There are few filters, but each is pushed out of the cache before it is asked for again.
    others = [ask(daemon, stack, "", 3 + number % 5) for number in range(11)]
    until(lambda: daemon.logged(CUT_OFF))
    for reply in poll, events:
        with pytest.raises((IncompleteRead, ConnectionError)):
            reply.read()
    with pytest.raises(grpc.RpcError, match=r"(?s)UNAVAILABLE.*stopped reading"):
        assert all(message.more for message in stream)
    assert {reply.status for reply in others} == {200}
    current = {(each["kind"], each["current"]) for each in daemon.status()["consumers"]}
    assert current - {("poller", True)} == {("poller", False), ("sse", False), ("grpc", False)}


def test_clients_that_share_a_set_may_pause(daemon, stack):
    replies = [ask(daemon, stack, "", 0) for _ in range(16)]
    pause(daemon)
    assert all(len(reply.read()) > SET_BYTES for reply in replies)


def test_a_client_that_pauses_over_tls_costs_no_copy(etcd, serve, stack, authority):
    etcd.load(RECORDS, batch=10)
    folder = authority("daemon")
    daemon = serve(WEB + "[listen]\n" + tls.settings(folder, "client_ca_file"), ready=False)
    context = tls.context(folder)

    def unread():
        connection = stack.enter_context(closing(HTTPSConnection(daemon.http, context=context)))
        connection.request("GET", "/v1/services/web")
        return connection.getresponse()

    until(lambda: unread().status == 200)
    until(daemon.state_file.exists)  # the first save takes memory too
    before, replies = memory(daemon), [unread() for _ in range(10)]
    assert memory(daemon) - before < 5 * SET_BYTES
    assert len(replies[0].read()) > SET_BYTES


def test_all_threads_share_one_heap(serve):
    """glibc reserves 64 MiB of addresses for each further one."""
    maps = psutil.Process(serve().child.pid).memory_maps(grouped=False)
    assert [each.addr for each in maps if each.perms == "---p" and each.size > 32 << 20] == []
