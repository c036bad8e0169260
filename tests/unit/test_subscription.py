"""What a consumer is owed, and what its acknowledgements say that it has."""

from discoverd.delivery.subscription import Fanout, Kind
from discoverd.model import Batch, Lost
from discoverd.routing.router import Router
from discoverd.util.tasks import Supervisor
from tests.support.catalog import KEYS, finish, listed, record, snapshot

DELTAS = Kind("test", deltas=True)


class World:
    def __init__(self, kind=DELTAS):
        self.catalog = listed([])
        self.view = self.catalog.view("s")
        fanout = Fanout(self.catalog, Router(Supervisor()), print)
        self.subscription = fanout.open(kind, "")
        self.subscription.follow([self.view])

    def write(self, name, present=True):
        changes = {f"s/{name}".encode(): record(name) if present else None}
        self.catalog.apply(Batch(KEYS, changes, self.view.revision + 1))

    @property
    def current(self):
        return self.subscription.has >= self.view.changed_at


async def test_a_set_counts_only_once_it_is_acknowledged():
    world = World()
    first = await world.subscription.next()
    world.write(1)
    world.write(2)
    second = await world.subscription.next()
    assert (first.views, second.views) == ({world.view: None}, {world.view: {b"s/1", b"s/2"}})
    world.subscription.acknowledge(first)
    assert not (await world.subscription.next(0)).views
    assert not world.current
    world.subscription.acknowledge(second)
    assert world.current


async def test_a_change_that_is_undone_before_it_is_read_is_not_owed():
    world = World()
    world.subscription.acknowledge(await world.subscription.next())
    world.write(1)
    world.write(1, present=False)
    assert not (await world.subscription.next(0)).views
    assert world.current


async def test_an_acknowledgement_does_not_cover_views_that_were_followed_since():
    world = World()
    delivery = await world.subscription.next()
    world.subscription.follow([world.view])
    world.subscription.acknowledge(delivery)
    assert not world.current


async def test_a_consumer_that_reads_late_is_owed_even_a_change_that_is_undone():
    """Hooks and xDS wait for host names first, and may have read the set in between."""
    world = World(Kind("test", routes=True))
    world.subscription.acknowledge(await world.subscription.next())
    world.write(1)
    world.write(1, present=False)
    assert (await world.subscription.next(0)).views
    assert not world.current


async def test_an_address_that_left_while_the_set_was_unknown_departs_with_the_next_set():
    world = World()
    world.write(1)
    world.catalog.lose(Lost([KEYS], "another cluster", disowned=True))
    finish(world.catalog.replace(snapshot(world.catalog, [])))
    assert world.catalog.service("s").departures.get("127.0.0.2:1") == world.view.changed_at
