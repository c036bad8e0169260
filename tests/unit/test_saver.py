"""What is saved adds up to the catalog, whatever happens, and costs only what has changed."""

import asyncio
import errno
import os
import random
import threading
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from discoverd.config.rules import Rule, Scope
from discoverd.model import KeyRange, Lost
from discoverd.outputs.hooks.ledger import Ledger, LedgerFile
from discoverd.state import journal, tracker, warm_start
from discoverd.state.layout import State
from discoverd.state.store import Store
from tests.support.catalog import finish, record
from tests.support.saving import World
from tests.support.system import ROOT

HOUR = 3600


@pytest.fixture(autouse=True)
def no_syncs(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def act(world, rng):
    def some_record():
        name = f"{rng.choice(['listed', 'a', 'b', 'c'])}/{rng.randrange(4)}"
        return record(name, f"127.0.0.2:{rng.randrange(1, 30)}", world.revision, lease=7)

    some_keys = [key for key in world.stored if rng.random() < 0.5]
    match rng.choice(["write"] * 4 + ["delete", "wait"] * 2 + ["list", "lose", "rule", "reload"]):
        case "write":
            world.write(some_record(), some_record(), some_record())
        case "delete":
            world.write(deleted=some_keys, leases_ended=rng.random() < 0.5)
        case "wait":
            world.wait(rng.choice([1, 3, 40, 25 * HOUR]))
        case "list":  # after changes that no watch has shown, or after a restore
            world.stored = {r.key: r for r in [*map(world.stored.get, some_keys), some_record()]}
            world.revision = max(1, world.revision + rng.choice([5, 5, -5]))
            world.list()
        case "lose":
            world.catalog.lose(Lost([*world.catalog.key_ranges], "cut", False, rng.random() < 0.2))
        case "rule":
            finish(world.catalog.set_rules([disable(rng.randrange(1, 30))]))
        case "reload":
            world.configure(hold_lost=rng.choice([0, 60]))


def disable(port):
    keys, at = Scope.of(KeyRange(b"s/a/")), datetime.now(UTC)
    return Rule(format=1, kind="disable", keys=keys, address=f"127.0.0.2:{port}", at=at)


@pytest.mark.parametrize("seed", [*range(8), 285])
async def test_a_reload_equals_the_catalog_at_the_last_whole_save(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(journal, "ROWS", 2)
    monkeypatch.setattr(journal, "MIN_GROWTH", 10_000)
    rng, world = random.Random(seed), World(tmp_path)
    await world.saver.save()
    truth = world.truth()
    for _ in range(60):
        for _ in range(rng.randrange(4)):
            act(world, rng)
        before, ages = world.file.read_bytes(), rng.random() < 0.3
        await world.saver.save(ages)
        if rng.random() < 0.1:  # the power failed in that save: some of its bytes have arrived
            tail = world.file.read_bytes()[len(before) :]
            world.file.write_bytes(before + tail[: rng.randint(0, len(tail))])
            world.check(truth)
            world.start()
            world.wait(3)
            world.list()
        else:
            world.check(truth := world.truth(), ages)


async def test_a_save_in_slices_is_of_one_moment(tmp_path, monkeypatch):
    monkeypatch.setattr(tracker, "TURN", 1)
    world = World(tmp_path, [f"{name}/1" for name in "abcdef"])
    saving, port = asyncio.create_task(world.saver.save()), 0
    while not saving.done():
        port += 1
        world.write(*(record(f"{name}/1", f"127.0.0.2:{port}") for name in "af"))
        await asyncio.sleep(0)
    services = warm_start.read(world.store).services
    assert services["a"][1].records[0].value == services["f"][1].records[0].value
    await world.cost()


async def test_a_save_in_the_middle_of_a_list_understates_no_age(tmp_path):
    world = World(tmp_path, ["a/1", "b/1", "c/1"])
    await world.saver.save()
    world.catalog.lose(Lost([*world.catalog.key_ranges], "cut"))
    world.clock.run(100)
    for _ in world.listing():
        await world.cost()
    await world.cost(ages=True)


async def test_a_write_a_list_and_a_rule_cost_what_they_change(tmp_path):
    world = World(tmp_path, [f"a/{n}" for n in range(1500)])
    await world.saver.save()
    assert await world.cost() == 0
    world.write(record("a/1", "127.0.0.2:2"))
    assert await world.cost() < 1000
    world.stored.pop(b"s/a/2")
    world.list()
    assert await world.cost() < 1000
    version = world.catalog.services["a"].version
    finish(world.catalog.set_rules([disable(2)]))
    assert world.catalog.services["a"].version > version
    assert await world.cost() < 1000


async def test_idle_services_of_a_pattern_cost_nothing(tmp_path):
    world = World(tmp_path, [f"s{n}/1" for n in range(100)])
    await world.saver.save()
    world.wait(5)
    assert await world.cost(ages=True) < 300


async def test_the_file_does_not_grow_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "MIN_GROWTH", 1000)
    world = World(tmp_path)
    for port in range(1, 30):
        world.write(record("a/1", f"127.0.0.2:{port}"))
        await world.saver.save()
        assert world.file.stat().st_size < 2500


async def test_damage_to_a_later_save_brings_back_no_earlier_one(tmp_path):
    world = World(tmp_path, ["a/1"])
    await world.saver.save()
    world.write(record("a/1", "127.0.0.2:77"))
    await world.saver.save()
    world.file.write_bytes(world.file.read_bytes().replace(b":77", b":78"))
    with capture_logs() as logs:
        assert warm_start.read(world.store) is None
    assert len(logs) == 1


async def test_a_discarded_file_comes_back_whole(tmp_path):
    world = World(tmp_path, ["a/1", "b/1"])
    await world.saver.save()
    await world.store.discard(warm_start.FILE)
    assert list(tmp_path.iterdir()) == []
    world.write(record("a/2"))
    await world.saver.save()
    world.check(world.truth())


async def test_a_full_disk_costs_one_warning_and_loses_no_change(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "full")

    world = World(tmp_path, ["a/1"])
    await world.saver.save()
    truth = world.truth()
    with capture_logs() as logs:
        for name in ("a/2", "b/1"):
            world.write(record(name))
            with monkeypatch.context() as patch:
                patch.setattr(os, "fsync", full)
                await world.saver.save()
            await world.store.save("small", 1)
    assert (len(logs), world.store.error) == (1, "full")
    world.check(truth)
    await world.cost()
    assert world.store.error is None


async def test_a_restart_does_not_shorten_an_empty_services_day(tmp_path):
    world = World(tmp_path, ["a/1"])
    world.write(deleted=[b"s/a/1"])
    await world.saver.save()
    world.wait(12 * HOUR)
    await world.saver.save(ages=True)
    world.start()
    world.list()
    world.wait(11 * HOUR)
    assert "a" in world.catalog.services
    world.wait(2 * HOUR)
    assert "a" not in world.catalog.services


def test_the_sample_of_format_2_opens():
    state = warm_start.read(Store(ROOT / "tests/data/state-2"))
    (_, a), (_, listed) = state.services["a"], state.services["listed"]
    assert (a.records, a.departed) == ([record("a/2", "127.0.0.2:3")], ["127.0.0.2:1"])
    assert (a.proved_at + state.epoch, state.found["a"].pattern) == (1.8e9 + 5, "p")
    assert listed.records == [replace(record("listed/1", lease=7), held=True)]
    assert list(listed.lost) == [b"s/listed/1"]


def test_a_reader_of_format_1_refuses_format_2():
    assert Store(ROOT / "tests/data/state-2").load("records", State) is None


async def test_a_save_that_waits_for_a_busy_disk_outlasts_its_caller(tmp_path):
    store, free = Store(tmp_path), threading.Event()
    busy = asyncio.create_task(store.in_order(free.wait))
    with suppress(TimeoutError):
        await asyncio.wait_for(store.save("rules", "kept"), 0.01)
    free.set()
    await busy
    await store.in_order(list)
    assert store.load("rules", str) == "kept"


async def test_a_ledger_that_cannot_be_saved_leaves_no_older_one(tmp_path, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, "full")

    await (file := LedgerFile(Store(tmp_path), "hook-h")).save(Ledger(applied={}))
    monkeypatch.setattr(os, "fsync", full)
    await file.save(Ledger(applied={}, owed=True))
    assert (await file.load()).applied is None
    assert file.was_lost
