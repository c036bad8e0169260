"""Which instances are held when leases end, on a clock that the test moves."""

import pytest

from discoverd.config.service import ServiceConfig
from discoverd.model import Batch, KeyRange, Record, Snapshot
from tests.support.catalog import KEYS, catalog_of, finish, listed, record, snapshot
from tests.support.etcd import session

A, B, C = (f"127.0.0.{n}:1" for n in (2, 3, 4))


class World:
    def __init__(self, **settings):
        records = [record(n, each, n, lease=n) for n, each in enumerate((A, B, C), 1)]
        self.catalog = listed(records, **settings)
        self.service, self.clock = self.catalog.service("s"), self.catalog.clock

    def write(self, changes, leases_ended=False):
        changes = {f"s/{name}".encode(): value for name, value in changes.items()}
        at_stake = self.catalog.at_stake(KEYS, {k: v for k, v in changes.items() if not v})
        lost = at_stake if leases_ended else {}
        self.catalog.apply(Batch(KEYS, changes, self.service.synced_revision + 1, lost=lost))

    def lose(self, *names):
        self.write(dict.fromkeys(names), leases_ended=True)

    def wait(self, seconds):
        self.clock.run(seconds)
        self.catalog.release_held()

    @property
    def held(self):
        return [each.address for each in self.service.whole.members.sorted() if each.held]


def test_the_last_loss_brings_back_those_of_the_last_30_s():
    world = World()
    world.lose(1)
    world.wait(20)
    world.lose(2)
    assert world.held == []
    world.wait(20)
    world.lose(3)
    assert world.held == [B, C]
    assert world.catalog.held_addresses().keys() == {B, C}


def test_a_hold_ends_at_its_limit():
    world = World(hold_lost=60)
    world.lose(1, 2, 3)
    world.wait(59)
    assert world.held == [A, B, C]
    world.wait(1)
    assert world.held == []


def test_one_goes_when_its_address_is_live_and_the_rest_30_s_later():
    world = World()
    world.lose(1, 2, 3)
    world.write({9: record(9, A, 9, lease=9)})
    world.wait(29)
    assert world.held == [B, C]
    world.wait(1)
    assert world.held == []


def test_a_second_incident_stops_that_countdown():
    world = World()
    world.lose(1, 2, 3)
    world.write({9: record(9, A, 9, lease=9)})
    world.lose(9)
    world.wait(100)
    assert world.held == [B, C, A]


def test_so_does_a_drain_of_the_one_that_came_back():
    world = World()
    world.lose(1, 2, 3)
    world.write({9: record(9, A, 9, lease=9)})
    world.write({9: None})
    world.wait(29)
    world.write({10: record(10, A, 10, lease=10)})
    world.wait(29)
    assert world.held == [B, C]


def test_and_a_list_that_lacks_it():
    world = World()
    world.lose(1, 2, 3)
    world.write({9: record(9, A, 9, lease=9)})
    finish(world.catalog.replace(Snapshot(KEYS, [], 100, 1, world.clock.now())))
    world.wait(100)
    assert world.held == [B, C]


def test_the_count_of_holds_outlasts_its_service():
    world = World()
    world.lose(1, 2, 3)
    world.catalog.roster.remove(world.service)
    assert world.catalog.claims.holds == 1


def test_an_unreachable_one_goes_for_good():
    world = World()
    world.lose(1, 2, 3)
    world.catalog.unreachable(B)
    world.wait(0)
    world.write({9: record(9, A, 9, lease=9)})
    world.lose(9)
    assert world.held == [C, A]


@pytest.mark.parametrize(
    "way_out",
    [
        [{1: None}],
        [{1: record(1, A, lease=1, Stopping=True)}, "lose"],
        [{1: record(1, A, lease=0)}, "lose"],
        ["lose", {9: record(9, A, 9, lease=9, version="0.0.1")}],
        ["lose", {9: record(9, A, 9, lease=9)}, {9: None}],
        [{9: record(9, A, 9, lease=9)}, "lose", {9: None}],
    ],
    ids=[
        "deleted",
        "drained",
        "no lease",
        "replaced by a filtered one",
        "back and then deleted",
        "replaced and then deleted",
    ],
)
def test_one_that_left_otherwise_is_not_held(way_out):
    world = World(min_version="1.0.0")
    for step in way_out:
        world.lose(1) if step == "lose" else world.write(step)
    world.lose(2, 3)
    assert world.held == [B, C]


@pytest.mark.parametrize("settings", [{"hold_lost": 0}, {"pick": "oldest"}])
def test_some_services_hold_none(settings):
    world = World(**settings)
    world.lose(1, 2, 3)
    assert world.held == []


def test_an_address_that_another_service_has_taken_is_not_held():
    world, other = World(), KeyRange(b"o")
    world.catalog.roster.add("o", ServiceConfig(prefix="o"))
    takers = [Record(b"o/%d" % n, session(a).encode(), 50, lease=n) for n, a in ((8, A), (9, B))]
    finish(world.catalog.replace(Snapshot(other, takers[:1], 50, 1, world.clock.now())))
    world.lose(1, 2, 3)
    assert world.held == [B, C]
    world.catalog.apply(Batch(other, {b"o/9": takers[1]}, 51))
    world.wait(0)
    assert world.held == [C]


def test_a_claim_ends_with_its_record():
    world, other = World(), KeyRange(b"o")
    world.catalog.roster.add("o", ServiceConfig(prefix="o"))
    taker = Record(b"o/8", session(A).encode(), 50, lease=8)
    finish(world.catalog.replace(Snapshot(other, [taker], 50, 1, world.clock.now())))
    world.lose(1, 2, 3)
    world.catalog.apply(Batch(other, {taker.key: None}, 51))
    world.write({1: record(1, A, 1, lease=1)})
    world.lose(1)
    assert world.held == [A, B, C]


def test_a_hold_outlasts_lists_and_a_restart_but_not_its_limit():
    world = World(hold_lost=60)
    world.lose(1, 2, 3)
    world.wait(40)
    world.catalog = catalog_of(world.clock, world.service.save(), hold_lost=60)
    world.service = world.catalog.service("s")
    for _ in range(2):
        world.catalog.release_held()
        finish(world.catalog.replace(snapshot(world.catalog, [], 5)))
        assert world.held == [A, B, C]
    world.wait(20)
    assert world.held == []


def test_it_takes_over_when_the_hold_after_a_wipe_ends():
    world = World()
    for seconds in (30, 100):
        finish(world.catalog.replace(snapshot(world.catalog, [], cluster=2)))
        world.clock.run(seconds)
        finish(world.catalog.replace(snapshot(world.catalog, [], cluster=2)))
        world.wait(0)
        assert (world.held, set(world.catalog.held_addresses())) == ([A, B, C], {A, B, C})


def test_a_restart_in_the_middle_of_an_incident_forgets_none():
    world = World()
    world.lose(1)
    saved = world.service.save()
    world.catalog = catalog_of(world.clock, saved)
    world.service = world.catalog.service("s")
    finish(world.catalog.replace(snapshot(world.catalog, saved.records, 5)))
    world.lose(2, 3)
    assert world.held == [A, B, C]
