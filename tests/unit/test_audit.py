"""The audit against a model of etcd, whose watch may lag, run ahead of the read or lose events."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace
from unittest import mock

import pytest
from aetcd import rpc
from hypothesis import given, settings
from hypothesis import strategies as st

from discoverd.etcd import audit, batcher
from discoverd.etcd.follower import Follower
from discoverd.etcd.link import Link
from discoverd.etcd.progress import is_trusted
from discoverd.util.tasks import Supervisor
from tests.support.catalog import KEYS, FakeClock

# Each is one revision: a key, whether it is deleted if it exists, and whether its event is lost.
WRITES = st.lists(
    st.tuples(st.sampled_from([b"s/1", b"s/2", b"s/3"]), st.booleans(), st.sampled_from([0, 0, 1])),
    max_size=8,
)


class Model:
    link = Link()

    def __init__(self, writes, read_at, delivered):
        """The read sees `read_at` of the writes. By its answer, the watch has seen `delivered`."""
        self.follower = Follower(self, KEYS, [KEYS], FakeClock())
        self.read_at, self.delivered = min(read_at, len(writes)), delivered
        self.contents, self.events = [{}], []
        for revision, (key, deleted, lost) in enumerate(writes, 1):
            content = self.contents[-1] | {key: revision}
            event = rpc.Event(kv={"key": key, "mod_revision": revision})
            if deleted and key in self.contents[-1]:
                del content[key]
                event.type = rpc.Event.DELETE
            self.contents.append(content)
            self.events.append([] if lost else [event])

    async def persist(self, read, _usual):
        return await read(0)

    async def range(self, min_mod_revision, **_):
        for events in self.events[: self.delivered]:
            self.follower.take(events)
        content = self.contents[self.read_at]
        kvs = [{"key": k, "mod_revision": r} for k, r in content.items() if r >= min_mod_revision]
        return rpc.RangeResponse(header={"revision": self.read_at}, count=len(content), kvs=kvs)

    def reached(self, _revision):
        pass

    def watched(self, through):
        """What the events that were not lost add up to."""
        follower = Follower(self, KEYS, [KEYS], FakeClock())
        for events in self.events[:through]:
            follower.take(events)
        return follower.modified


@settings(max_examples=1000)
@given(WRITES, st.integers(0, 8), st.integers(0, 8))
def test_it_passes_exactly_when_the_content_equals_etcds(writes, read_at, delivered):
    model = Model(writes, read_at, delivered)
    right = model.watched(min(model.read_at, delivered)) == model.contents[model.read_at]
    try:
        with mock.patch.object(audit, "SILENCE", 0):
            asyncio.run(audit.audit_changes(model.follower, mock.AsyncMock(), 0))
    except audit.Diverged:
        assert not right
    else:
        assert right
        assert model.follower.proved_revision == model.read_at
        # A lagging watch's events must not turn the proved content back.
        before = dict(model.follower.modified)
        for events in model.events[delivered : model.read_at]:
            assert not list(model.follower.take(events))
        assert model.follower.modified == before


@pytest.mark.parametrize(
    ("trusted", "releases"),
    [
        (True, "3.4.31 3.4.100 3.5.13 3.6.0 3.10.1"),
        (False, "3.3.99 3.4.30 3.5.9 3.5.12 3.6.0-rc.1 4.0.0 unknown"),
    ],
)
def test_which_releases_are_asked_for_progress(trusted, releases):
    assert {is_trusted(each) for each in releases.split()} == {trusted}


async def test_events_that_cancel_out_are_not_taken_by_half():
    model = Model([(b"s/1", False, 0), (b"s/1", True, 0)], read_at=2, delivered=0)

    async def passed_on():
        model.follower.take(model.events[0])

    await audit.audit_changes(model.follower, passed_on, 0)
    model.follower.take(model.events[1])
    assert model.follower.modified == {}


async def test_a_late_batch_does_not_hold_up_the_next(monkeypatch):
    monkeypatch.setattr(batcher, "PATIENCE", 0)
    sent = asyncio.Queue()

    async def persist(_read):
        sent.put_nowait(reply := asyncio.Future())
        return await reply

    reads = batcher.Batcher(SimpleNamespace(persist=persist))
    async with asyncio.timeout(10), aclosing(Supervisor()) as supervisor:
        supervisor.spawn(reads.run())
        supervisor.spawn(reads.range({}))
        await sent.get()
        second = supervisor.spawn(reads.range({}))
        (await sent.get()).set_result(["reply"])
        assert await second == "reply"
