"""Which services a pattern makes and forgets."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.roster import Remembered
from discoverd.config.pattern import PatternConfig
from discoverd.config.schema import Config, HookConfig, Limits
from discoverd.config.service import ServiceConfig
from discoverd.errors import NotFound, Unavailable
from discoverd.model import Batch, KeyRange, Snapshot
from tests.support.catalog import FakeClock, finish, record

ROOT = KeyRange(b"s/")
HOUR = 3600


class Rig:
    def __init__(self, prefix="s/{service}/", limit=100, **settings):
        self.catalog, self.stored, self.revision = Catalog(FakeClock()), {}, 1
        config = Config(
            patterns={"p": PatternConfig(prefix=prefix)}, limits=Limits(services=limit), **settings
        )
        finish(self.catalog.configure(config, Remembered()))
        self.list()

    def list(self):
        records = [self.stored[key] for key in sorted(self.stored)]
        now = self.catalog.clock.now()
        finish(self.catalog.replace(Snapshot(ROOT, records, self.revision, 1, now)))

    def write(self, name, present=True, watched=True):
        each = record(name)
        self.revision += 1
        self.stored = {key: r for key, r in self.stored.items() if key != each.key}
        self.stored |= {each.key: each} if present else {}
        if watched:
            self.catalog.apply(Batch(ROOT, {each.key: each if present else None}, self.revision))
        else:
            self.list()

    def wait(self, seconds):
        self.catalog.clock.run(seconds)
        finish(self.catalog.sweep())

    def keys(self):
        services = self.catalog.services
        return {name: [i.key for i in s.whole.members.sorted()] for name, s in services.items()}


KEYS = [f"{name}{rest}" for name in ("a", "ab", "a-b") for rest in ("", "/1", "-1", "/x/1")]


@given(st.lists(st.tuples(st.sampled_from(KEYS), st.booleans(), st.booleans())))
def test_each_key_is_in_the_service_of_its_segment(writes):
    rig = Rig(prefix="s/{service}")
    for write in writes:
        rig.write(*write)
    expected = {}
    for key in sorted(each.decode() for each in rig.stored):
        expected.setdefault(key.split("/")[1].removesuffix("-1"), []).append(key)
    assert {name: keys for name, keys in rig.keys().items() if keys} == expected


def test_an_empty_service_is_forgotten_a_day_after_its_last_key_or_reader():
    rig = Rig()
    for name in ("gone/1", "read/1", "kept/1"):
        rig.write(name)
    rig.wait(30 * HOUR)
    rig.write("gone/1", False)
    rig.write("read/1", False)
    rig.wait(23 * HOUR)
    rig.catalog.view("read").require(rig.catalog.clock.now())
    assert rig.keys() == {"gone": [], "read": [], "kept": ["s/kept/1"]}
    rig.wait(2 * HOUR)
    assert rig.keys().keys() == {"read", "kept"}
    rig.wait(23 * HOUR)
    assert rig.keys().keys() == {"kept"}


def test_a_name_is_absent_only_if_a_fresh_list_lacks_it():
    rig = Rig()
    listing = Snapshot(ROOT, [record("a/1"), record("z/1")], 2, 1, rig.catalog.clock.now())
    for _ in rig.catalog.replace(listing):
        if "a" in rig.catalog.services and "z" not in rig.catalog.services:
            with pytest.raises(Unavailable):
                rig.catalog.service("z")
    with pytest.raises(NotFound):
        rig.catalog.service("b")
    rig.wait(10)
    with pytest.raises(Unavailable):
        rig.catalog.service("b")


def test_a_reload_turns_no_service_into_an_absent_one():
    rig = Rig()
    rig.write("web/1")
    rig.write("web/1", False)
    for name, settings in (("q", {}), ("q", {"name": "{service}-x"})):
        assert list(rig.catalog.services) == ["web"]
        patterns = {name: PatternConfig(prefix="s/{service}/", **settings)}
        finish(rig.catalog.configure(Config(patterns=patterns), Remembered()))
    with pytest.raises(Unavailable):
        rig.catalog.listable()


def test_a_service_that_gets_a_key_makes_no_room_in_that_batch():
    rig = Rig(limit=1)
    rig.write("old/1")
    rig.write("old/1", False)
    changes = {each.key: each for each in (record("new/1"), record("old/1"))}
    rig.catalog.apply(Batch(ROOT, changes, 9))
    assert rig.keys() == {"old": ["s/old/1"]}


def test_at_the_limit_the_longest_empty_service_makes_room():
    rig = Rig(limit=3)
    for name in "abc":
        rig.write(f"{name}/1")
    for name in "ba":
        rig.write(f"{name}/1", False)
        rig.wait(1)
    rig.write("d/1")
    assert rig.keys().keys() == set("acd")
    rig.write("e/1")
    rig.write("f/1")
    assert rig.keys().keys() == set("cde")
    assert "limits.services" in rig.catalog.roster.patterns["p"].problems["f"]
    rig.write("c/1", False)
    rig.wait(61)
    assert rig.keys() == {name: [f"s/{name}/1"] for name in "def"}


def test_a_service_that_a_hook_names_makes_no_room():
    rig = Rig(limit=2, hooks={"h": HookConfig(service="a", command=["true"])})
    for name in "ab":
        rig.write(f"{name}/1")
        rig.write(f"{name}/1", False)
        rig.wait(1)
    rig.write("c/1")
    assert list(rig.keys()) == ["a", "c"]


def test_those_who_wait_for_all_names_hear_when_the_last_service_is_listed():
    rig, heard = Rig(services={"t": ServiceConfig(prefix="t/")}), []
    rig.catalog.listen_to_patterns(lambda: heard.append(rig.catalog.ready))
    finish(rig.catalog.replace(Snapshot(KeyRange(b"t/"), [], 1, 1, rig.catalog.clock.now())))
    assert heard == [True]
