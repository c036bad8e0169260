import asyncio
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from discoverd.config.filters import NO_FILTER, Filter
from discoverd.delivery.subscription import Fanout, Kind
from discoverd.errors import Unavailable
from discoverd.model import Instance, slices
from discoverd.outputs.http import traefik
from discoverd.routing import router
from discoverd.routing.routes import Page, Repeats, Routes
from discoverd.util.tasks import Supervisor
from tests.support.catalog import listed, record

NO_SUCH_NAME = socket.gaierror(socket.EAI_NONAME, "no such name")
OUTAGE = socket.gaierror(socket.EAI_AGAIN, "try again")


class World:
    """One service, and a resolver that looks names up in `names`. None never answers."""

    def __init__(self, names, *records):
        self.names, self.lookups, self.catalog = names, 0, listed(records)
        self.router = router.Router(Supervisor(), self.lookup)
        self.subscription = Fanout(self.catalog, self.router, print).open(
            Kind("test", routes=True), ""
        )
        self.subscription.follow([self.catalog.view("s")])

    async def lookup(self, host):
        self.lookups += 1
        if isinstance(answer := self.names[host], Exception):
            raise answer
        return answer if answer is not None else await asyncio.Future()

    async def states(self, filter_=NO_FILTER):
        await self.router.settle(view := self.catalog.view("s", filter_))
        found = self.router.resolved(view).by_address
        return {address: each.instance.state for address, each in found.items()}


async def test_each_address_comes_once_and_bad_names_block_nothing():
    names = {"both": ["::1", "127.0.0.1"], "six": ["::1"], "gone": NO_SUCH_NAME, "slow": None}
    named = [record(name, f"{name}:1") for name in names]
    world = World(names, record(0, "127.0.0.1:1", Stopping=True), *named)
    assert await world.states() == {"127.0.0.1:1": "ready", "[::1]:1": "ready"}
    assert world.router.problems(world.catalog.view("s"))["gone"] == "no such name"


async def test_a_refresh_wakes_subscribers_and_an_outage_keeps_the_last_answer(monkeypatch):
    monkeypatch.setattr(router, "REFRESH", 0.001)
    world = World({"a": OUTAGE}, record(1, "a:1"))
    refreshing = asyncio.create_task(world.router.run())
    await world.subscription.next()
    with pytest.raises(Unavailable):  # unknown, not empty
        await world.states()
    for answer in ("127.0.0.1", "127.0.0.2"):
        world.names["a"] = [answer]
        await world.subscription.next()
        assert await world.states() == {f"{answer}:1": "ready"}
    world.names["a"], world.lookups = OUTAGE, 0
    while world.lookups < 2:
        await asyncio.sleep(0)
    assert await world.states() == {"127.0.0.2:1": "ready"}
    world.names["a"] = NO_SUCH_NAME
    await world.subscription.next()
    assert await world.states() == {}
    refreshing.cancel()


async def test_an_empty_filtered_view_does_not_make_unresolved_names_look_empty():
    world = World({"a": OUTAGE}, record(1, "a:1"))
    assert await world.states(Filter.of(min_version="9.0.0")) == {}
    with pytest.raises(Unavailable):
        await world.states()


async def test_a_name_has_no_address_only_if_dns_says_so():
    world = World({"a": OUTAGE, "b": NO_SUCH_NAME}, record(1, "a:1"), record(2, "b:1"))
    view = world.catalog.view("s")
    assert await world.router.ips(view, "b:1") == []
    with pytest.raises(Unavailable):
        await world.router.ips(view, "a:1")


async def test_traefik_gives_a_name_the_shares_of_all_its_addresses():
    world = World({"a": ["127.0.0.2", "127.0.0.3"]}, record(1, "a:1"), record(2, "127.0.0.4:1"))
    await world.router.settle(world.catalog.view("s"))
    _, *parts = traefik._describe(world, world.catalog.service("s"), 0)
    described = json.loads(b"{%s}" % b"".join(parts))
    assert [each.get("weight", 1) for each in described["s"]["loadBalancer"]["servers"]] == [2, 1]


async def test_a_lookup_that_fails_oddly_is_logged_and_tried_again(monkeypatch):
    monkeypatch.setattr(router, "REFRESH", 0.001)
    world = World({"a": UnicodeError("label too long")}, record(1, "a:1"))
    refreshing = asyncio.create_task(world.router.run())
    await world.subscription.next()
    with capture_logs() as lines, pytest.raises(Unavailable):
        await world.states()
    assert [line["reason"] for line in lines] == ["UnicodeError: label too long"]
    world.names["a"] = ["127.0.0.1"]
    await world.subscription.next()
    assert await world.states() == {"127.0.0.1:1": "ready"}
    refreshing.cancel()


@given(st.lists(st.tuples(st.integers(1, 5), st.sampled_from(["ready", "draining"]))))
def test_the_first_ready_record_of_an_address_wins_across_pages(members):
    instances = [
        Instance(f"{n:03}", f"127.0.0.1:{port}", "", "", state, {})
        for n, (port, state) in enumerate(members)
    ]
    winners = {}
    for each in sorted(instances, key=lambda each: each.state != "ready"):
        winners.setdefault(each.address, each)
    pages = Routes([Page.of(part) for part in slices(instances, 3)]).render(list)
    assert [each.instance for page in pages for each in page] == sorted(
        winners.values(), key=lambda each: each.key
    )


@given(st.lists(st.tuples(st.integers(0, 3), st.lists(st.integers(0, 11), max_size=4))))
def test_following_a_set_page_by_page_equals_starting_anew(changes):
    def instance(n):
        return Instance(str(n), f"127.0.0.2:{n // 2}", "", "", ("ready", "draining")[n % 2], {})

    pages, repeats = [Page([]) for _ in range(4)], Repeats()
    for index, numbers in changes:
        pages[index] = Page.of(map(instance, numbers))
        followed, anew = Routes(pages, repeats=repeats), Routes(pages)
        assert followed.render(list) == anew.render(list)
        assert followed.count == len({each.address for page in pages for each in page.endpoints})
