import asyncio
import socket

import pytest

from discoverd.config.schema import Config, ServiceConfig
from discoverd.errors import Unavailable
from discoverd.hub import resolver
from discoverd.hub.feed import Feed
from discoverd.hub.hub import Hub
from discoverd.hub.watcher import Watcher
from discoverd.model import KeyRange, Record, Snapshot
from tests.support.etcd import session

NO_SUCH_NAME = socket.gaierror(socket.EAI_NONAME, "no such name")
OUTAGE = socket.gaierror(socket.EAI_AGAIN, "try again")


class World:
    """One service, and a resolver that looks names up in `names`. None never answers."""

    async def start(self, names, *values):
        self.names, self.hub = names, Hub()
        feed = Feed(self.hub)
        await feed.configure(Config(services={"s": ServiceConfig(prefix="s")}))
        records = [Record(b"s/%d" % n, value.encode(), 1) for n, value in enumerate(values)]
        await feed.replace(Snapshot(KeyRange(b"s"), records, 1, 1, 1e12))
        self.resolver = resolver.Resolver(self.hub, self.lookup)
        return self

    async def lookup(self, host):
        self.lookups = getattr(self, "lookups", 0) + 1
        if isinstance(answer := self.names[host], Exception):
            raise answer
        return answer if answer is not None else await asyncio.Future()

    async def endpoints(self):
        found = await self.resolver.endpoints(self.hub.view("s"))
        return [(a, True) for a in found.ready] + [(a, False) for a in found.draining]


async def test_each_address_comes_once_and_bad_names_block_nothing():
    names = {"both": ["::1", "127.0.0.1"], "six": ["::1"], "gone": NO_SUCH_NAME, "slow": None}
    values = session("127.0.0.1:1", Stopping=True), *(session(f"{name}:1") for name in names)
    world = await World().start(names, *values)
    assert await world.endpoints() == [("127.0.0.1:1", True), ("[::1]:1", True)]
    assert world.resolver.problem("gone") == "no such name"


async def test_a_refresh_wakes_watchers_and_an_outage_keeps_the_last_answer(monkeypatch):
    monkeypatch.setattr(resolver, "REFRESH", 0.001)
    world = await World().start({"a": OUTAGE}, session("a:1"))
    refreshing = asyncio.create_task(world.resolver.run())
    with pytest.raises(Unavailable):  # unknown, not empty
        await world.endpoints()
    world.hub.watch(watcher := Watcher("test", "", resolves=True), [world.hub.view("s")])
    for answer in ("127.0.0.1", "127.0.0.2"):
        world.names["a"] = [answer]
        await watcher.wait()
        assert await world.endpoints() == [(f"{answer}:1", True)]
    world.names["a"], world.lookups = OUTAGE, 0
    while world.lookups < 2:
        await asyncio.sleep(0)
    assert await world.endpoints() == [("127.0.0.2:1", True)]
    world.names["a"] = NO_SUCH_NAME
    await watcher.wait()
    assert await world.endpoints() == []
    refreshing.cancel()
