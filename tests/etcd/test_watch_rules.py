"""Each way in which etcd misleads a watcher, against the one defence that meets it.

These drive a follower directly: in a daemon, the probe or the audit would hide a missing defence.
"""

import asyncio
from contextlib import aclosing, asynccontextmanager

import pytest

from discoverd.config.schema import EtcdConfig
from discoverd.etcd import flood, listing
from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import Compacted, Denied, EtcdError
from discoverd.etcd.follower import Follower
from discoverd.model import KeyRange
from discoverd.util.clock import Clock

KEYS = KeyRange(b"svc/")
PATIENCE = 30


class Enough(Exception):
    pass


@asynccontextmanager
async def following(address, key_range=KEYS, **config):
    async with aclosing(Connection(f"http://{address}", EtcdConfig(**config))) as connection:
        await connection.login()
        yield Follower(connection, key_range, [key_range], Clock())


async def listed(follower):
    (snapshot,) = await follower.snapshots()
    return snapshot


async def batches_through(follower, revision):
    batches = []

    def take(taken):
        batches.extend((batch, follower.cursor) for batch in taken)
        if batches and batches[-1][0].revision >= revision:
            raise Enough

    with pytest.raises(Enough):
        await asyncio.wait_for(follower.watch(take), PATIENCE)
    return batches


async def watch_fails(follower, kind, match=None, meanwhile=None):
    """`meanwhile` runs once the watch has delivered an event."""
    live = asyncio.Event()

    def take(batches):
        if batches:
            live.set()

    watch = asyncio.create_task(follower.watch(take))
    if meanwhile:
        await live.wait()
        meanwhile()
    with pytest.raises(kind, match=match):
        await asyncio.wait_for(watch, PATIENCE)


async def test_a_long_backlog_ends_the_watch(etcd):
    async with following(etcd.address) as follower:
        await listed(follower)
        for _ in range(1100):
            etcd.put("svc/1", "x")
        await watch_fails(follower, flood.Flooded)


async def test_catch_up_moves_the_cursor_by_events_not_by_headers(etcd, monkeypatch):
    monkeypatch.setattr(flood.Gauge, "check", lambda *_: None)
    async with following(etcd.address) as follower:
        await listed(follower)
        last = [etcd.put(f"svc/{n}", "x") for n in range(2500)][-1]
        batches = await batches_through(follower, last)
    seen = 0
    for batch, cursor in batches:
        seen += len(batch.changes)
        assert cursor == batch.revision == last - 2500 + seen
    assert (seen, len(batches) > 1) == (2500, True)


async def test_a_watch_from_a_compacted_revision_fails(etcd):
    async with following(etcd.address) as follower:
        await listed(follower)
        etcd.compact([etcd.put("svc/1", "x") for _ in range(3)][-1])
        await watch_fails(follower, Compacted)


async def test_a_delete_compacted_at_its_own_revision_is_noticed(etcd):
    etcd.put("svc/1", "x")
    async with following(etcd.address) as follower:
        await listed(follower)
        etcd.compact(etcd.delete("svc/1"))
        await watch_fails(follower, Compacted)


async def test_events_of_the_listed_revision_are_not_repeated(etcd):
    etcd.put("svc/1", "x")
    async with following(etcd.address) as follower:
        await listed(follower)
        ((batch, _),) = await batches_through(follower, etcd.put("svc/2", "x"))
    assert list(batch.changes) == [b"svc/2"]


async def test_a_member_cut_off_from_its_quorum_ends_the_watch_and_answers_no_list(cluster):
    member = cluster.members[0]
    async with following(member.address) as follower:
        await listed(follower)
        cluster.put("svc/1", "x")
        await watch_fails(follower, EtcdError, "no leader", lambda: cluster.isolate(member))
        with pytest.raises(EtcdError):
            await listed(follower)


@pytest.mark.parametrize("fault", ["frozen member", "black hole"])
async def test_silence_ends_the_watch(etcd, proxy, fault):
    async with following(proxy.address) as follower:
        await listed(follower)
        etcd.put("svc/1", "x")
        await watch_fails(
            follower, EtcdError, None, proxy.black_hole if fault == "black hole" else etcd.freeze
        )


async def test_a_large_prefix_is_listed_at_one_revision(etcd):
    etcd.load({f"svc/{n:05}": "x" * 500 for n in range(2 * listing.PAGE + 1)})
    async with following(etcd.address) as follower:
        ask, revisions = follower.connection.range, []

        async def ask_and_meddle(*arguments, **request):
            page = await ask(*arguments, **request)
            revisions.append(etcd.put(f"svc/late-{len(revisions)}", "x"))
            return page

        follower.connection.range = ask_and_meddle
        snapshot = await listed(follower)
    assert (len(snapshot.records), snapshot.revision) == (2 * listing.PAGE + 1, revisions[0] - 1)


async def test_a_revoked_lease_arrives_whole_though_it_passes_4_mib(etcd):
    lease = etcd.lease(600)
    etcd.load({f"svc/{n:0600}": "x" for n in range(8000)}, lease)
    async with following(etcd.address) as follower:
        revision = (await listed(follower)).revision
        etcd.revoke(lease)
        ((batch, _),) = await batches_through(follower, revision + 1)
    assert list(batch.changes.values()) == [None] * 8000


async def test_a_refused_watch_fails(etcd, tmp_path):
    (password := tmp_path / "password").write_text("pw")
    etcd.enable_auth("app", "pw", "svc/")
    async with following(etcd.address, user="app", password_file=password) as follower:
        await listed(follower)
        etcd.ctl("--user=root:root", "role", "revoke-permission", "app", "svc/", "--prefix")
        await watch_fails(follower, Denied)
