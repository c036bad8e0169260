"""`register` and `Registration` vouch only for an instance that is healthy, and their own."""

import asyncio
import json
import signal
import socket
import ssl
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc_health.v1 import health, health_pb2_grpc

from discoverd.errors import Invalid, Unavailable
from discoverd.register import Registration, checks
from tests.support import tls
from tests.support.daemon import WEB
from tests.support.registered import BACKEND, SICKNESS, Registered
from tests.support.system import accepts, free_address, settles, until

QUICK = {"prefix": "svc/web", "version": "1.0.0", "drain": 0, "check_interval": 0.05}


def stored(etcd):
    return [json.loads(value) for value in etcd.read("svc/web").values()]


def reasons(etcd):
    return [record.get("Reason") for record in stored(etcd)]


@pytest.mark.parametrize("sickness", SICKNESS)
def test_a_sick_server_leaves_says_why_and_returns(etcd, serve, stack, tmp_path, sickness):
    sicken, mend, cause = SICKNESS[sickness]
    daemon = serve(WEB + "[drain]\nwindow = 0")
    receipt = "--url", daemon.url, "--service", "web", "--linger", "1h"
    instance = stack.enter_context(Registered(tmp_path, etcd.address, *receipt))
    settles(daemon.addresses, [instance.address])
    for number, expected in ((sicken, []), (mend, [instance.address]), (sicken, [])):
        instance.server.send_signal(number)
        settles(daemon.addresses, expected)
    (row,) = daemon.explain().values()
    assert (row["status"], row["reason"]) == ("draining", f"its health check fails: {cause}")
    assert "only until" in daemon.set(query=f"/drained?address={instance.address}")["reason"]
    instance.send(signal.SIGTERM)  # a drain is final
    until(lambda: "lingering" in instance.output)
    instance.server.send_signal(mend)
    assert instance.stop() == 0


def test_two_results_in_a_row_change_the_verdict(etcd):
    results = iter([False, True, False, True, False, False, True, False, True, True, None])
    absent, ready, out = [], [None], ["the check returned False"]
    seen, done = [], threading.Event()

    def check():
        if verdict := {6: out, 10: ready}.get(len(seen)):  # its write may be under way
            settles(lambda: reasons(etcd), verdict)
        seen.append(reasons(etcd))
        if (result := next(results, True)) is None:
            done.set()
        return result

    options = QUICK | {"check_interval": 0.5, "check_timeout": 30}
    with Registration(etcd=etcd.address, address=free_address(), check=check, **options):
        done.wait(60)
    assert seen[:11] == [absent] * 2 + [ready] * 4 + [out] * 4 + [ready]


async def test_an_async_check_and_one_that_raises(etcd):
    async def check():
        if failing:
            raise KeyError("s3cret")
        return True

    failing = False
    async with Registration(etcd=etcd.address, address=free_address(), check=check, **QUICK):
        failing = True
        await asyncio.to_thread(settles, lambda: reasons(etcd), ["KeyError"])


def test_a_grpc_check(etcd):
    server, verdicts = grpc.server(ThreadPoolExecutor(2)), health.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(verdicts, server)
    server.add_insecure_port(address := free_address())
    server.start()
    with Registration(etcd=etcd.address, address=address, check="grpc", **QUICK):
        verdicts.set("", "NOT_SERVING")
        settles(lambda: reasons(etcd), ["gRPC NOT_SERVING"])
    server.stop(0)


async def test_an_https_check_trusts_only_the_systems_authorities(authority, monkeypatch):
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        writer.close()

    folder, where = authority("instance"), free_address()
    context = tls.context(folder, ssl.PROTOCOL_TLS_SERVER)
    async with await asyncio.start_server(answer, *where.split(":"), ssl=context):
        (distrustful,) = checks.build(f"https://{where}/", None, where)
        with pytest.raises(ssl.SSLCertVerificationError):
            await distrustful()
        monkeypatch.setenv("SSL_CERT_FILE", str(folder / "ca.pem"))
        (trusting,) = checks.build(f"https://{where}/", None, where)
        assert await trusting() is None


def test_a_command_as_the_check_and_one_that_never_passes(etcd, tmp_path):
    options = QUICK | {"etcd": etcd.address, "address": free_address()}
    options["check_command"] = f"echo s3cret; test -e {tmp_path}/ok"
    with pytest.raises(Unavailable, match="the check fails: the command exited with 1"):
        Registration(**options, timeout=1).__enter__()
    (tmp_path / "ok").touch()
    with Registration(**options):
        (tmp_path / "ok").unlink()
        settles(lambda: reasons(etcd), ["the command exited with 1"])


@pytest.mark.parametrize(
    "check", ["htp://localhost/", "localhost:80/health", "http://", "http://[/"]
)
def test_a_bad_check_is_refused(check):
    with pytest.raises(Invalid, match="the check"):
        Registration(address="127.0.0.1:1", check=check, **QUICK)


def test_tcp_is_the_check_for_a_command(etcd, register):
    address = free_address()
    child = register(address, "--", "sh", "-c", '"$@"; sleep 60', "-", *BACKEND, address)
    settles(lambda: reasons(etcd), [None])
    child.descendants()[-1].kill()
    settles(lambda: reasons(etcd), ["connection refused"])


def listener(address):
    host, port = address.split(":")
    return socket.create_server((host, int(port)), backlog=1000)


def test_an_old_server_on_the_port_is_not_taken_for_the_child(etcd, register):
    with listener(address := free_address()):
        retrying = 'for n in $(seq 300); do "$@" 2>/dev/null; echo busy; sleep 0.1; done'
        child = register(address, "--", "sh", "-c", retrying, "-", *BACKEND, address)
        until(lambda: child.output.count("busy") > 10)
        assert (stored(etcd), "another process listens" in child.output) == ([], True)
    until(lambda: stored(etcd))


def test_a_proxy_on_the_address_can_be_declared(etcd, register):
    with listener(address := free_address()):
        register(address, "--proxied", "--", "sleep", "60")
        until(lambda: stored(etcd))


def test_a_child_need_not_own_the_socket(etcd, register):
    """As with `docker run -p`."""
    child = register(address := free_address(), "--", "sleep", "60")
    until(child.descendants)
    with listener(address):
        until(lambda: stored(etcd))


def test_it_waits_for_the_whole_group(etcd, register):
    slow_to_stop = f"""if True:
        import signal, socket, time
        listener = socket.create_server(("127.0.0.1", {(address := free_address()).split(":")[1]}))
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(1), exit()))
        time.sleep(60)
    """
    shell = "sh", "-c", '"$@"; echo done', "-"
    child = register(address, "--drain", "0", "--", *shell, sys.executable, "-c", slow_to_stop)
    until(lambda: stored(etcd))
    assert child.stop() == 0
    with pytest.raises(ConnectionRefusedError):
        accepts(address)


def test_requests_in_flight_get_time_after_the_receipt(etcd, serve, stack, tmp_path):
    daemon = serve(WEB + "[drain]\nwindow = 0")
    flags = "--url", daemon.url, "--service", "web", "--linger", "1h", "--drain", "1s"
    instance = stack.enter_context(Registered(tmp_path, etcd.address, *flags))
    settles(daemon.addresses, [instance.address])
    instance.send(signal.SIGTERM)
    until(lambda: "lingering" in instance.output)
    assert accepts(instance.address)
    assert instance.stop() == 0
