"""Clients with distinct filters on a large set do not each cost a copy of it."""

import socket
from contextlib import closing
from http.client import HTTPConnection, IncompleteRead

import grpc
import psutil
import pytest

from discoverd.v1.discovery_pb2 import WatchRequest, WatchResponse
from discoverd.v1.methods import WATCH
from tests.support.etcd import session
from tests.support.system import until

SET_BYTES = 10_000_000
CUT_OFF = "cutting off clients that do not read their sets"


@pytest.fixture
def daemon(etcd, serve):
    record = session("127.0.0.2:1", "2.0.0", ServerLabels={"pad": "x" * (SET_BYTES // 100)})
    etcd.load({f"svc/web/{n}": record for n in range(100)}, batch=10)
    return serve()


def memory(daemon):
    return psutil.Process(daemon.child.pid).memory_info().rss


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
    others = [ask(daemon, stack, "", number) for number in range(3, 14)]
    until(lambda: daemon.logged(CUT_OFF))
    for reply in poll, events:
        with pytest.raises((IncompleteRead, ConnectionError)):
            reply.read()
    with pytest.raises(grpc.RpcError, match="stopped reading"):
        assert all(message.more for message in stream)
    assert len(ask(daemon, stack, "", len(others)).read()) > SET_BYTES


def test_clients_that_share_a_set_may_pause(daemon, stack):
    replies = [ask(daemon, stack, "", 0) for _ in range(16)]
    paused_at = daemon.status()["uptime_seconds"]
    until(lambda: daemon.status()["uptime_seconds"] > paused_at + 2, step=0.5)
    assert all(len(reply.read()) > SET_BYTES for reply in replies)
