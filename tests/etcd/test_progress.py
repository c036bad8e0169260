"""Where etcd can vouch for a silent watch, an audit makes it load no values."""

import asyncio
from contextlib import aclosing, asynccontextmanager, closing
from unittest import mock

import pytest

from discoverd.config.schema import EtcdConfig
from discoverd.etcd import progress
from discoverd.etcd.audit import audit_silence
from discoverd.etcd.connection import Connection
from discoverd.etcd.follower import Follower
from discoverd.etcd.mirror import Mirror
from discoverd.etcd.progress import is_trusted
from discoverd.etcd.prover import Prover
from discoverd.model import KeyRange
from discoverd.util import tasks
from discoverd.util.clock import Clock
from tests.support.daemon import fetch
from tests.support.etcd import GrpcProxy
from tests.support.system import until

KEYS = KeyRange(b"svc/")


@pytest.fixture
def trusted(etcd, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 2)  # for a loaded machine
    etcd.put("svc/1", "")
    return is_trusted(fetch(etcd.address, "/version").json["etcdserver"])


@asynccontextmanager
async def following(address):
    async with (
        asyncio.timeout(30),
        aclosing(Connection(f"http://{address}", EtcdConfig())) as connection,
        aclosing(tasks.Supervisor()) as supervisor,
    ):
        await connection.status()
        await (follower := Follower(connection, KEYS, [KEYS], Clock())).snapshots()
        supervisor.spawn(follower.watch(list))
        await follower.heard.wait()
        yield follower, supervisor


async def is_silent(follower):
    return await audit_silence(follower, mock.AsyncMock())


async def test_writes_to_other_keys_cost_no_values(etcd, trusted):
    async with following(etcd.address) as (follower, supervisor):
        connection, config = follower.connection, EtcdConfig(audit_interval=0.01)
        connection.range = reads = mock.AsyncMock(wraps=connection.range)
        prover = Prover(connection, config, follower.clock, lambda _: None)
        supervisor.spawn(prover.run(lambda: False))
        supervisor.spawn(prover.keep_proved(follower, mock.AsyncMock()))
        # A watch that is catching up cannot be vouched for, so the first few may load them.
        while True:
            reads.reset_mock()
            revision = etcd.put("other", "")
            while follower.proved_revision < revision or reads.call_count < 3:
                follower.heard.clear()
                await tasks.wait_for_event(follower.heard, 0.02)
            if all("count_only" in call.kwargs for call in reads.call_args_list) == trusted:
                break


@pytest.mark.parametrize("doubt", ["an event", "a missed delete", "a watch that hangs"])
async def test_silence_proves_nothing_in_doubt(etcd, trusted, doubt):
    async with following(etcd.address) as (follower, supervisor):
        while trusted and not await is_silent(follower):
            await asyncio.sleep(0)
        proved = follower.proved_revision
        if doubt == "a missed delete":
            follower.modified[b"svc/deleted"] = 1
            etcd.put("other", "")
        else:
            if doubt == "a watch that hangs":
                await supervisor.aclose()
            etcd.put("svc/1", "new")
        assert (await is_silent(follower), follower.proved_revision) == (False, proved)


async def test_a_range_that_was_small_is_listed_again_in_one_call(etcd, proxy):
    etcd.load({f"svc/{n}": "" for n in range(100)})
    snapshots = asyncio.Queue()
    sink = mock.Mock(replace=snapshots.put, unlisted=lambda *_: {}, empty_ranges=set)
    mirror = Mirror(EtcdConfig(endpoints=[proxy.address]), sink, Clock(), 0)
    mirror.follow([KEYS], [])
    with mock.patch.object(Connection, "range", autospec=True, side_effect=Connection.range) as spy:
        async with asyncio.timeout(30), aclosing(tasks.Supervisor()) as supervisor:
            supervisor.spawn(mirror.run())
            for pages in ("several", "one"):
                assert len((await snapshots.get()).records) == 100
                continued = any(call.kwargs.get("revision") for call in spy.call_args_list)
                assert continued == (pages == "several")
                await asyncio.to_thread(until, etcd.watched)
                spy.reset_mock()
                proxy.reset()


async def test_grpc_proxy_is_never_asked(etcd, stack, tmp_path):
    proxy = stack.enter_context(closing(GrpcProxy(tmp_path, [etcd])))
    async with following(proxy.address) as (follower, _):
        (member,) = follower.connection.releases
        follower.connection.releases[member] = "3.5.16"
        assert not follower.progress.available
        assert not await is_silent(follower)
