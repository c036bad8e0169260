import asyncio

import pytest

from discoverd.client import AsyncClient, Client, Invalid, NoInstances, NotFound, Unavailable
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
        with pytest.raises(Invalid), client.view("web", version="^1"):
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
