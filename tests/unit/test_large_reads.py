"""Large sets are encoded in slices, and their filtered views keep a bounded number of bytes."""

import asyncio
import random
from bisect import bisect_right
from types import SimpleNamespace

import pytest

from discoverd.catalog import views
from discoverd.catalog.spells import ERROR, Spells
from discoverd.config.filters import Filter
from discoverd.delivery.subscription import Fanout, Kind
from discoverd.errors import TooMany
from discoverd.model import Batch
from discoverd.outputs.http import listing
from discoverd.routing.router import Router
from discoverd.util import turns
from discoverd.util.tasks import Supervisor
from tests.support.catalog import KEYS, listed, record
from tests.support.saving import World


def large():
    return listed([record(f"{n:04}", f"127.0.0.2:{n + 1}") for n in range(2000)])


async def test_others_run_while_a_changing_set_is_encoded(monkeypatch):
    monkeypatch.setattr(turns, "TURN", 0)
    catalog, encoded = large(), []

    def encode(instances):
        encoded.append(instances)
        return len(instances)

    def read():
        return sum(catalog.view("s", Filter.of("1.0.0")).members.render(encode))

    warming, writes = asyncio.create_task(turns.warm(read)), 0
    while not warming.done():
        writes += 1
        catalog.apply(Batch(KEYS, {b"s/0000": record("0000", f"127.0.0.3:{writes % 99 + 1}")}, 2))
        await asyncio.sleep(0)
    assert writes > 8
    encoded.clear()
    assert read() == 2000 and len(encoded) <= 1


@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [
        (lambda world: world.write(deleted=[b"s/a/1"]), [(0, True), (1, True)]),
        (lambda world: world.clock.run(60), [(1, False), (1, False)]),
    ],
    ids=["a write", "staleness"],
)
async def test_a_listing_has_what_changed_while_it_was_made(tmp_path, meanwhile, expected):
    world = World(tmp_path, ["a/1", "b/1"])

    def describe(_context, service, now):
        if service.name == "b":
            meanwhile(world)
        facts = len(service.table.records), service.freshness.is_fresh(now)
        return [facts] if service.name != "listed" else []

    query, request = SimpleNamespace(max_stale=None), SimpleNamespace(method="HEAD")
    parts, _ = await listing.poll(world, query, request, describe)
    assert parts == expected


def test_the_filter_read_longest_ago_gives_up_its_encodings(monkeypatch):
    monkeypatch.setattr(views, "CACHE_BYTES", 1 << 20)
    catalog, encoded = large(), []

    def pages_encoded(floor):
        encoded.clear()
        members = catalog.view("s", Filter.of(f"0.{floor}.0")).members
        members.render(encoded.append)
        assert len(members.sorted()) == 2000
        return len(encoded)

    assert [pages_encoded(floor) for floor in (1, 2, 1, 3, 1, 2)] == [8, 8, 0, 8, 0, 8]


async def test_one_reader_of_many_filters_keeps_them_all(monkeypatch):
    monkeypatch.setattr(views, "CACHE_BYTES", 1)
    catalog, encoded = large(), []

    def read():
        for floor in range(4):
            catalog.view("s", Filter.of(f"0.{floor}.0")).members.render(encoded.append)

    await turns.warm(read)
    catalog.view("s", Filter.of("0.0.0")).members.render(encoded.append)
    assert len(encoded) == 4 * 8


def test_a_lag_is_never_understated_and_barely_overstated():
    rng, spells, changes = random.Random(1), Spells(), [1]
    for _ in range(20_000):
        changes.append(changes[-1] + int(10 ** rng.uniform(0, 6)))
        spells.note(changes[-1])
    assert len(spells) < 1000
    for has in (rng.randrange(1, changes[-1]) for _ in range(1000)):
        true = changes[-1] - changes[bisect_right(changes, has)]
        assert true <= changes[-1] - spells.first_after(has) <= true * (1 + ERROR)


async def test_a_read_of_too_many_filters_ends_at_the_limit():
    catalog, made = listed([record(1)]), set()
    limit = catalog.roster.config.limits.views
    await turns.warm(
        lambda: [made.add(catalog.view("s", Filter.of(f"0.{n}.0"))) for n in range(2 * limit)]
    )
    assert len(made) == limit


async def test_the_filtered_sets_of_one_stream_are_bounded(monkeypatch):
    monkeypatch.setattr(views, "STREAM_BYTES", 300_000)
    catalog = large()
    filtered = [catalog.view("s", Filter.of(f"0.{n}.0")) for n in range(2)]
    subscription = Fanout(catalog, Router(Supervisor()), print).open(Kind("test"), "")
    subscription.follow([catalog.view("s"), filtered[0]])
    assert len((await subscription.next()).views) == 2
    subscription.follow(filtered)
    with pytest.raises(TooMany):
        await subscription.next()


def test_a_departure_is_forgotten_after_a_day_but_still_awaited():
    catalog = listed([record(n, f"127.0.0.2:{n}") for n in (1, 2)])
    service = catalog.service("s")
    catalog.apply(Batch(KEYS, {b"s/1": None}, 2))
    left = service.departures.get("127.0.0.2:1")
    catalog.clock.run(86_401)
    catalog.apply(Batch(KEYS, {b"s/2": None}, 3))
    assert (service.departures.latest(), service.departures.horizon) == (["127.0.0.2:2"], left)
