import asyncio
import os
import sys
from contextlib import ExitStack
from itertools import takewhile

import pytest

from discoverd.client import AsyncClient, Client, Invalid, NoInstances, NotFound, Unavailable
from discoverd.client.assembler import Assembler
from tests.support.etcd import session
from tests.support.system import free_address, settles, until


def test_get_and_its_errors(etcd, serve):
    etcd.put("svc/web/1", session("127.0.0.2:1", "2.0.0", ServerLabels={"zone": "a"}))
    daemon = serve()
    with Client(daemon.grpc) as client:
        found = client.get("web", min_version="2.0.0", labels={"zone": "a"}, max_stale=5)
        assert (found.addresses, found.digest) == (("127.0.0.2:1",), daemon.set()["digest"])
        with pytest.raises(NotFound):
            next(client.watch("wbe"))
        with pytest.raises(Invalid), client.view("web", version=">x"):
            pass
    with (
        Client(free_address()) as client,
        pytest.raises(Unavailable),
        client.view("web", timeout=0.1),
    ):
        pass


def test_a_view_picks_in_turn_and_outlives_the_daemon(etcd, serve):
    records = (
        session("127.0.0.2:1"),
        session("127.0.0.2:1"),
        session("127.0.0.3:1"),
        session("127.0.0.4:1", Stopping=True),
    )
    etcd.load({f"svc/web/{n}": record for n, record in enumerate(records)})
    daemon = serve()
    with Client(daemon.grpc) as client, client.view("web") as view:
        assert sorted(view.pick() for _ in range(4)) == [
            "127.0.0.2:1",
            "127.0.0.2:1",
            "127.0.0.3:1",
            "127.0.0.3:1",
        ]
        daemon.child.kill()
        until(lambda: view.current.stale)
        assert view.pick() in ("127.0.0.2:1", "127.0.0.3:1")
        etcd.transact({"svc/web/0": None, "svc/web/1": None})
        daemon.start()
        settles(lambda: (view.current.addresses, view.current.stale), (("127.0.0.3:1",), False))
        etcd.delete("svc/web/2")
        settles(lambda: len(view.current.instances), 1)
        with pytest.raises(NoInstances):
            view.pick()
    assert view.current.stale  # nothing keeps it current any more


def test_its_polls_and_streams_count_for_drain_receipts(serve):
    daemon = serve()
    with Client(daemon.grpc) as client, client.view("web"):
        client.get("web")
        assert {each["kind"] for each in daemon.status()["consumers"]} == {"grpc", "poller"}


async def test_the_async_client(etcd, serve):
    etcd.put("svc/web/2", session("127.0.0.3:1"))
    daemon = serve()
    async with AsyncClient(daemon.grpc) as client, client.view("web") as view:
        sets = client.watch("web")
        assert await anext(sets) == await client.get("web") == view.current
        etcd.put("svc/web/1", session("127.0.0.2:1"))
        assert (await anext(sets)).addresses == ("127.0.0.2:1", "127.0.0.3:1")
        daemon.stop()
        assert (await anext(sets)).stale
        daemon.start()
        assert not (await anext(sets)).stale
        while view.current.stale or len(view.current.addresses) < 2:
            await asyncio.sleep(0.01)
        await sets.aclose()


def test_a_view_is_open_until_it_or_its_client_is_closed(etcd, serve):
    with Client(serve().grpc) as client, ExitStack() as stack:
        plain, closed = client.view("web"), client.view("web")
        views = [plain, client.view("web").__enter__(), stack.enter_context(client.view("web"))]
        closed.close()
        etcd.put("svc/web/1", session("127.0.0.2:1"))
        settles(lambda: [view.current.addresses for view in views], [("127.0.0.2:1",)] * 3)
        assert (closed.current.stale, closed.current.addresses) == (True, ())

        sets = client.watch("web")
        assert not next(sets).stale
        client.close()
        assert all(view.current.stale for view in views)
        assert [current.stale for current in sets] == [True]
        for call in (client.get, client.view):
            with pytest.raises(Unavailable, match="closed"):
                call("web")


async def test_closing_the_async_client_ends_its_views_and_watches(serve):
    seen, started = [], asyncio.Event()

    async def loop():
        async for current in client.watch("web"):
            seen.append(current.stale)
            started.set()

    async with AsyncClient(serve().grpc) as client, client.view("web") as view:
        waiting, busy = asyncio.create_task(loop()), client.watch("web")
        await anext(busy)
        await started.wait()
        await client.close()
        assert view.current.stale
        await waiting
        assert seen == [False, True]
        assert [current.stale async for current in busy] == [True]
        with pytest.raises(Unavailable, match="closed"):
            await client.get("web")


async def test_closing_the_async_client_fails_the_calls_that_wait():
    async with await asyncio.start_server(
        lambda *ends: peers.put_nowait(ends), "127.0.0.1"
    ) as mute:
        peers = asyncio.Queue()
        client = AsyncClient(f"127.0.0.1:{mute.sockets[0].getsockname()[1]}")
        calls = asyncio.gather(
            client.get("web"), client.view("web").__aenter__(), return_exceptions=True
        )
        _, peer = await peers.get()
        await client.close()
        assert [type(result) for result in await calls] == [Unavailable, Unavailable]
        peer.close()


async def test_an_async_watch_can_be_cancelled(serve):
    async with AsyncClient(serve().grpc) as client:
        sets = client.watch("web")
        await anext(sets)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(sets), 0.05)


async def test_an_async_view_whose_task_fails_is_stale_and_says_so(etcd, serve, monkeypatch):
    reports = asyncio.Queue()
    # gRPC also reports here what is left of calls on other tests' loops.
    asyncio.get_running_loop().set_exception_handler(
        lambda _, report: "the view" in report["message"] and reports.put_nowait(report)
    )
    async with AsyncClient(serve().grpc) as client, client.view("web") as view:
        monkeypatch.setattr(Assembler, "receive", lambda *_: 1 / 0)
        etcd.put("svc/web/1", session("127.0.0.2:1"))
        report = await asyncio.wait_for(reports.get(), 10)
        assert isinstance(report["exception"], ZeroDivisionError)
        assert view.current.stale


FORKS = """
import gc, os, signal, subprocess, sys, threading, time
from discoverd.client import Client
from tests.support.system import until

client = Client(sys.argv[1])
web = client.view("web")
sets = client.watch("web")
next(sets)
gc.freeze()  # as servers do, to share memory with their workers
failures, done = [], threading.Event()
threading.excepthook = failures.append

def keep_asking():
    while not done.wait(0.001):
        client.get("web")

def follows():
    until(lambda: not web.current.stale)
    print("following", flush=True)
    until(lambda: web.current.addresses)
    assert client.get("web").addresses == client.view("web").current.addresses
    assert any(current.addresses for current in sets)

def fork(work):
    if pid := os.fork():
        return pid
    signal.alarm(60)
    work()
    client.close()
    sys.exit()

def succeeds(pid):
    assert os.waitpid(pid, 0)[1] == 0

def forks_again():
    grandchild = fork(follows)
    follows()
    succeeds(grandchild)

def is_stale():
    assert web.current.stale

def prepare():
    time.sleep(0.02)  # long enough to connect; `subprocess` then closes every descriptor
    assert web.current.stale

subprocess.run(["true"], preexec_fn=prepare, check=True)
asker = threading.Thread(target=keep_asking)
asker.start()
for _ in range(5):
    succeeds(fork(lambda: client.get("web")))
os.kill(int(sys.argv[2]), signal.SIGSTOP)
succeeds(fork(is_stale))
os.kill(int(sys.argv[2]), signal.SIGCONT)
children = [fork(follows), fork(follows), fork(forks_again)]
done.set()
asker.join()
follows()
for child in children:
    succeeds(child)
assert not failures, failures
"""

FORKS_ASYNC = """
import asyncio, os, sys
from discoverd.client import AsyncClient

async def main():
    async with AsyncClient(sys.argv[1]) as client, client.view("web") as web:
        if not (pid := os.fork()):
            os._exit(0 if web.current.stale else 1)
        assert os.waitpid(pid, 0)[1] == 0
        assert not web.current.stale
        print("following", flush=True)
        while not web.current.addresses:
            await asyncio.sleep(0.01)

asyncio.run(main())
"""


@pytest.mark.parametrize("support", [None, "0", "1"])
@pytest.mark.parametrize(
    ("script", "followers"),
    [
        pytest.param(FORKS, 5, id="a view follows in every process"),
        pytest.param(FORKS_ASYNC, 1, id="an async view is stale in the child"),
    ],
)
def test_forks(etcd, serve, spawn, script, followers, support):
    env = os.environ | {"GRPC_ENABLE_FORK_SUPPORT": support}
    env = {name: value for name, value in env.items() if value is not None}
    daemon = serve()
    program = spawn(sys.executable, "-c", script, daemon.grpc, daemon.child.pid, env=env)
    until(lambda: program.output.count("following") == followers or program.process.poll())
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    assert program.process.wait(40) == 0, program.output


def test_a_slow_loop_skips_to_the_newest_set(etcd, serve):
    daemon = serve()
    with Client(daemon.grpc) as client:
        sets, view = client.watch("web"), client.view("web")
        next(sets)
        for port in range(1, 21):
            revision = etcd.put("svc/web/1", session(f"127.0.0.1:{port}"))
            until(lambda revision=revision: view.current.revision == revision)
        assert len(list(takewhile(lambda each: each.revision < revision, sets))) < 5


async def test_a_slow_async_loop_skips_to_the_newest_set(etcd, serve):
    async with AsyncClient(serve().grpc) as client, client.view("web") as view:
        await anext(sets := client.watch("web"))
        for port in range(1, 21):
            revision = etcd.put("svc/web/1", session(f"127.0.0.1:{port}"))
            while view.current.revision < revision:
                await asyncio.sleep(0.005)
        older = 0
        while (await anext(sets)).revision < revision:
            older += 1
        assert older < 5
