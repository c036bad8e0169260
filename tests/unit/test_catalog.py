import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from discoverd.catalog import members
from discoverd.catalog.counter import VersionCounter
from discoverd.config.filters import Filter
from discoverd.config.rules import Rule, Scope
from discoverd.model import Batch, Record
from tests.support.catalog import KEYS, FakeClock, catalog_of, finish, record, snapshot

FILTERS = Filter.of(min_version="2.0.0"), Filter.of(labels=[("z", "a")]), Filter.of(record=True)


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(members, "PAGE", 4)


def relist(service, records, revision=1, hold=False):
    """A list from another cluster is a wipe."""
    cluster = (service.freshness.cluster or 1) + hold
    finish(service.replace(snapshot(catalog_of(), records, revision, cluster), hold=30))
    return service


def apply(service, changes, revision):
    service.apply(Batch(KEYS, changes, revision))


def listed(records, **settings):
    return relist(catalog_of(**settings).services["s"], records)


def narrowed(service, filter_):
    return service.add_view(filter_, lambda *_: None)


def shown(service):
    return [(i.key, i.held) for i in service.whole.members.sorted()]


NAMES = st.integers(0, 15)
GOOD = st.builds(
    record,
    NAMES,
    st.sampled_from(["127.0.0.2:1", "127.0.0.3:1", "127.0.0.4:1"]),
    st.integers(1, 4),
    version=st.sampled_from(["0.1.0", "1.0.0", "2.0.0", "junk"]),
    Stopping=st.booleans(),
    ServerLabels=st.sampled_from([None, {"z": "a"}]),
    LeaseID=st.integers(1, 2),
)
RECORDS = GOOD | st.builds(record, NAMES, st.just("broken"))
STEPS = st.lists(
    st.tuples(st.just("batch"), st.lists(RECORDS | NAMES, max_size=6))
    | st.tuples(st.sampled_from(["relist", "wipe"]), st.lists(RECORDS, max_size=10)),
    max_size=12,
)


@pytest.mark.parametrize("pick", ["all", "oldest"])
@settings(max_examples=120)
@given(STEPS)
def test_incremental_views_equal_views_built_from_scratch(pick, steps):
    config = {"min_version": "1.0.0", "pick": pick}
    service, etcd = listed([], **config), {}
    views = [service.whole, *(narrowed(service, each) for each in FILTERS)]
    for revision, (kind, items) in enumerate(steps, 2):
        before = service.version, service.whole.digest
        changes = {
            getattr(i, "key", f"s/{i}".encode()): i if isinstance(i, Record) else None
            for i in items
        }
        if kind == "batch":
            apply(service, changes, revision)
            etcd = {key: each for key, each in (etcd | changes).items() if each}
        else:
            relist(service, (etcd := changes).values(), revision, hold=kind == "wipe")
        held = [each for each in service.table.records.values() if each.held]
        assert {k: r for k, r in service.table.records.items() if not r.held} == etcd
        scratch = listed([], **config)
        apply(scratch, {each.key: each for each in [*held, *etcd.values()]}, revision)
        for view in views:
            fresh = narrowed(scratch, view.filter)
            instances = view.members.sorted()
            assert all(view.members.get(each.key.encode()) == each for each in instances)
            assert (instances, view.digest) == (fresh.members.sorted(), fresh.digest)
            assert len(view.members) == len(instances)
            assert [i.key for i in instances] == sorted(i.key for i in instances)
        assert service.table.counts == scratch.table.counts
        assert service.table.skipped == scratch.table.skipped
        assert (service.version > before[0]) == (service.whole.digest != before[1])


@pytest.mark.parametrize("config", [{}, {"port": 9, "pick": "oldest", "min_version": "1.0.0"}])
@settings(max_examples=40)
@given(st.lists(GOOD, unique_by=lambda r: r.key), st.lists(st.sets(st.integers(2, 4)), max_size=4))
def test_disabling_in_place_equals_reading_everything_again(config, records, steps):
    service = listed(records, **config)
    for hosts in steps:
        rules = [
            Rule(format=1, kind="disable", keys=Scope("s"), address=f"127.0.0.{n}:1", at=0)
            for n in hosts
        ]
        finish(service.obey(tuple(rules)))
        (scratch := catalog_of(**config)).rulebook.set(rules)
        again = relist(scratch.services["s"], records)
        assert service.whole.digest == again.whole.digest
        assert service.table.skipped == again.table.skipped


def test_the_digest_of_known_content_is_fixed():
    assert listed([record(1, "a:1")]).whole.digest == "60a07fc99cdf671c9eda1b516fedf4e3"


def test_a_bad_value_over_a_good_one_removes_the_instance():
    service = listed([record(1)])
    apply(service, {b"s/1": record(1, "broken")}, 2)
    assert shown(service) == []


def test_the_oldest_is_chosen_before_filtering():
    old, new = record(2, created=1, version="1.0.0"), record(1, created=2, version="2.0.0")
    service = listed([old, new], pick="oldest", min_version="2.0.0")
    assert shown(service) == []
    apply(service, {old.key: None}, 3)
    assert shown(service) == [("s/1", False)]


def test_a_held_instance_goes_when_its_key_or_address_is_live_again():
    service = listed([record(1, "127.0.0.2:1"), record(2, "127.0.0.3:1"), record(3, "127.0.0.4:1")])
    relist(service, [], hold=True)
    assert shown(service) == [("s/1", True), ("s/2", True), ("s/3", True)]
    apply(service, {b"s/1": record(1, "127.0.0.9:1"), b"s/9": record(9, "127.0.0.3:1")}, 2)
    assert shown(service) == [("s/1", False), ("s/3", True), ("s/9", False)]


def test_a_held_leader_never_beats_a_live_one():
    service = relist(listed([record(1, "127.0.0.2:1", created=1)], pick="oldest"), [], hold=True)
    apply(service, {b"s/2": record(2, "127.0.0.3:1", created=50)}, 50)
    assert shown(service) == [("s/2", False)]


def test_readers_see_nothing_of_a_long_list_until_it_ends():
    service = listed([record("old")])
    work = service.replace(
        snapshot(catalog_of(), [record(f"{n:05}") for n in range(3000)], 2), hold=0
    )
    late = None
    for _ in work:
        assert shown(service) == [("s/old", False)]
        late = late or narrowed(service, Filter.of(min_version="1.0.0"))
    assert len(service.whole.members) == len(late.members) == 3000


def test_versions_rise_when_the_clock_falls():
    assert VersionCounter(FakeClock(), last=2**60).next() == 2**60 + 1
