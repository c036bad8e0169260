"""A hook's ledger on disk, and what its commands are told."""

import asyncio
import errno
import json
import shutil
from types import SimpleNamespace
from unittest import mock

from msgspec import to_builtins
from msgspec.structs import replace

from discoverd.catalog.freshness import Source
from discoverd.model import Instance
from discoverd.outputs.hooks import reading, stdin
from discoverd.outputs.hooks.ledger import Ledger, LedgerFile
from discoverd.outputs.hooks.reading import NO_ROUTES, Set
from discoverd.state.store import Store
from tests.support.catalog import record
from tests.support.saving import World
from tests.support.system import ROOT


def instances(count):
    return {
        str(n): Instance(str(n), f"127.0.0.2:{n + 1}", "", "", "ready", {}) for n in range(count)
    }


SAMPLE = Ledger(instances(1), instances(2), True, True, b"old", {"web": {"percent": 5}})


async def test_a_run_saves_only_what_it_changes(tmp_path):
    store, before = Store(tmp_path), instances(1500)
    after = before | {"1": replace(before["1"], state="draining")}
    del after["2"]
    file = LedgerFile(store, "hook")
    await file.save(Ledger(before))
    size = (tmp_path / "hook").stat().st_size
    for ledger in Ledger(before, {"1": after["1"]}, owed=True), Ledger(after):
        await file.save(ledger)
        assert await LedgerFile(store, "hook").load() == ledger
    assert 0 < (tmp_path / "hook").stat().st_size - size < 500


async def test_a_loaded_ledger_gives_up_its_copies_of_instances(tmp_path):
    await LedgerFile(store := Store(tmp_path), "hook").save(Ledger(instances(3)))
    ledger, live = await (file := LedgerFile(store, "hook")).load(), instances(2)
    live["1"] = replace(live["1"], state="draining")
    file.share(ledger, live)
    assert ledger.applied == instances(3)
    assert ledger.applied["0"] is live["0"]


async def test_a_ledger_of_format_1_is_carried_over(tmp_path):
    shutil.copy(ROOT / "tests/data/state-1/hook", tmp_path)
    store = Store(tmp_path)
    old, file = store.load("hook", Ledger), LedgerFile(store, "hook")
    await file.save(await file.load())
    assert (tmp_path / "hook").read_bytes().startswith(b"discoverd-state 2 ")
    assert await file.load() == old


async def test_a_ledger_of_format_1_adopts_its_command_and_outlives_a_full_disk(tmp_path):
    shutil.copy(ROOT / "tests/data/state-1/hook", tmp_path)
    old = await (file := LedgerFile(store := Store(tmp_path), "hook")).load()
    with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "full")):
        await file.adopt(replace(old), "hash")
    assert await LedgerFile(store, "hook").load() == old
    await file.adopt(replace(old), "hash")
    assert await LedgerFile(store, "hook").load() == replace(old, command="hash")


async def test_the_sample_of_format_2_opens():
    assert await LedgerFile(Store(ROOT / "tests/data/state-2"), "hook").load() == SAMPLE


def test_the_input_is_whole_json_at_any_size():
    many = list(instances(2500).values())
    sets = {"a": Set({"service": "a"}, many, NO_ROUTES, Source.ETCD)}
    differences = {"joined": {"a 0": many[0]}, "changed": {}, "departed": {"b 1": many[1]}}
    plain = to_builtins(many)
    whole = {"service": "a", "instances": plain}
    assert json.loads(stdin.of_all(sets, differences))["services"] == {
        "a": {"set": whole, "joined": plain[:1], "changed": [], "departed": []},
        "b": {"set": None, "joined": [], "changed": [], "departed": plain[1:2]},
    }
    assert json.loads(stdin.of_one(sets, differences))["set"] == whole


async def test_services_that_are_read_in_slices_are_of_one_moment(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "AT_ONCE", 1)
    world, port = World(tmp_path, [f"{name}/1" for name in "abcdef"]), 0
    every = reading.Reading(SimpleNamespace(catalog=world.catalog), "*")
    sets = asyncio.create_task(every.sets(every.views([]), resolved=False))
    while not sets.done():
        port += 1
        world.write(*(record(f"{name}/1", f"127.0.0.2:{port}") for name in "af"))
        await asyncio.sleep(0)
    assert list(sets.result()) == [*"abcdef", "listed"]
    assert sets.result()["a"].instances[0].address == sets.result()["f"].instances[0].address
