"""The arithmetic of shares, and what the catalog and the client make of it."""

from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from discoverd import client
from discoverd.config.service import Canary, ServiceConfig
from discoverd.errors import Invalid
from discoverd.model import Instance, Record, slices
from discoverd.records.reader import Reader
from discoverd.routing.routes import Page, Routes
from discoverd.routing.shares import shortfalls
from discoverd.util.weights import Shares
from tests.support.catalog import finish, listed, record

OLD, NEW = (0, False, 100), (0, True, 100)

percents = st.sampled_from([0, 100]) | st.decimals(0, 100, places=2).map(float)
groups = st.tuples(st.integers(0, 2), st.booleans(), st.integers(1, 1000))
counts = st.dictionaries(groups, st.integers(1, 20), min_size=1, max_size=8)


def exact_shares(counts, percent):
    """Of one address in each group, worked out the long way."""
    first = [group for group in counts if group[0] == min(counts)[0]]
    part = Fraction(str(percent)) / 100
    shares = {}
    for group in first:
        side = [each for each in first if each[1] == group[1]]
        of_side = 1 if side == first else part if group[1] else 1 - part
        if of_side:
            shares[group] = of_side * Fraction(group[2], sum(g[2] * counts[g] for g in side))
    return shares


@given(counts, percents)
def test_weights_give_each_address_its_share(counts, percent):
    shares, wanted = Shares(counts, percent), exact_shares(counts, percent)
    total = shares.total(shares.weights)
    found = {group: weight / total for group, weight in shares.weights.items()}
    assert found == pytest.approx(wanted, rel=0.01, abs=1e-8)


@given(
    st.dictionaries(
        st.tuples(st.just(0), st.booleans(), st.integers(1, 2**32 - 1)),
        st.integers(1, 100_000),
        min_size=1,
    ),
    st.floats(0, 100),
)
def test_extreme_weights_fit_xds_and_haproxy(counts, percent):
    shares = Shares(counts, percent)
    assert min(shares.weights.values()) >= 1
    assert shares.total(shares.weights) < 2**31
    carried = shares.up_to(256)
    assert carried.keys() == shares.weights.keys()
    assert all(1 <= weight <= 256 for weight in carried.values())


@pytest.mark.parametrize(
    ("counts", "percent", "weights"),
    [
        ({OLD: 2, NEW: 1}, 5, {OLD: 19, NEW: 2}),
        ({OLD: 2, NEW: 1}, 0.5, {OLD: 199, NEW: 2}),
        ({OLD: 2, NEW: 1}, 0, {OLD: 1}),
        ({OLD: 2, NEW: 1}, 100, {NEW: 1}),
        ({OLD: 2}, 100, {OLD: 1}),
        ({NEW: 2}, 0, {NEW: 1}),
        ({OLD: 1, (0, False, 300): 1}, None, {OLD: 1, (0, False, 300): 3}),
        ({OLD: 1, (1, True, 100): 1}, 100, {OLD: 1}),
        ({}, 5, {}),
    ],
)
def test_weights_are_the_smallest_that_give_the_shares(counts, percent, weights):
    assert Shares(counts, percent).weights == weights


@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 99))
def test_a_plain_list_has_the_first_canaries_that_fit(old, new, percent):
    ready = [(f"new{n}", NEW) for n in range(new)] + [(f"old{n}", OLD) for n in range(old)]
    fit = max(n for n in range(new + 1) if 100 * n <= percent * (old + n))
    plain = Shares({OLD: old, NEW: new}, percent).plain(ready)
    assert plain == [name for name, _ in ready[:fit] + ready[new:]]


members = st.tuples(
    st.integers(1, 6),
    st.sampled_from(["ready", "ready", "draining"]),
    st.integers(1, 3),
    st.integers(0, 1),
    st.booleans(),
)


@given(st.lists(members, max_size=10), st.sampled_from([0, 5, 50, 100]))
def test_pick_gives_exactly_the_daemons_shares(members, percent):
    served = [
        Instance(f"{n}", f"127.0.0.1:{port}", "", "", state, {}, False, None, *share)
        for n, (port, state, *share) in enumerate(members)
    ]
    routes = Routes([Page.of(part) for part in slices(served, 3)], percent=percent)
    weights = {each.address: routes.shares.weights[each.group] for each in routes.active()}
    instances = tuple(
        client.Instance(*(getattr(each, name) for name in client.Instance._fields))
        for each in served
    )
    canary = client.Canary("2.x", percent)
    view = client.LocalView(client.AddressSet("s", 1, "", 1, False, None, False, instances, canary))
    assert list(view.current.addresses) == routes.plain()
    assert Counter(view.pick() for _ in range(sum(weights.values()))) == weights


def fleet(old, new, **of_new):
    versions = ["1.0.0"] * old + ["2.0.0"] * new
    return [
        Instance(
            f"{n}", f"127.0.0.1:{n + 1}", "", version, "ready", {}, **of_new if n >= old else {}
        )
        for n, version in enumerate(versions)
    ]


@pytest.mark.parametrize(
    ("instances", "percent", "notes"),
    [
        (fleet(19, 1), 5, []),
        (fleet(2, 1), 0, []),
        (fleet(2, 1), 100, []),
        (fleet(18, 1), 5, ["no canary instance fits into 5%"]),
        (fleet(2, 1), 0.1, ["no canary instance fits", "the canary gets 0.1949%"]),
        (fleet(100, 1), 99, ["HAProxy's 256 to 1"]),
        (fleet(570, 30), 5, ["600 addresses may not fit"]),
        (fleet(2, 0), 5, ["no ready instance is in the range 2.x"]),
        (fleet(2, 1, priority=1), 5, ["no ready instance of the first priority"]),
        (fleet(0, 2), 5, ["gets all the traffic"]),
        ([], 5, ["no instance is ready"]),
    ],
)
def test_shortfalls_say_where_a_canary_misses_its_percent(instances, percent, notes):
    found = shortfalls(Routes([Page.of(instances)]), Canary("2.x", percent))
    assert len(found) == len(notes)
    assert all(note in line for note, line in zip(notes, found, strict=True)), found


@pytest.mark.parametrize("percent", [-1, 100.5, float("nan"), float("inf")])
def test_a_percent_outside_0_to_100_is_refused(percent):
    with pytest.raises(Invalid, match="from 0 to 100"):
        Canary("2.x", percent)


def test_the_digest_covers_the_canary_and_not_how_it_is_spelt():
    def digest(canary):
        return listed([record(1)], canary=canary).view("s").digest

    assert digest(Canary("2.x", 5)) == digest(Canary("2.x", 5.0))
    assert len({*map(digest, [None, Canary("2.x", 5), Canary("2.x", 6), Canary("3.x", 5)])}) == 4


def test_the_canary_in_force_is_the_tables():
    service = listed([record(1, version="2.0.0")]).service("s")
    plain = service.config
    finish(service.reconfigure(ServiceConfig(prefix="s", canary=Canary("2.x", 5)), moved=False))
    service.config = plain
    assert service.whole.header(None).canary.percent == 5
    assert [each.canary for each in service.whole.members.sorted()] == [True]


def test_preferred_labels_rank_before_a_records_own_priority():
    reader = Reader(ServiceConfig(prefix="s", format="skydns", port=1, prefer={"group": "a"}))

    def rank(group, priority):
        value = f'{{"host":"127.0.0.1","group":"{group}","priority":{priority}}}'
        return reader.read(Record(b"s/1", value.encode(), 1)).priority

    assert (
        rank("a", 1) < rank("a", 65535) < rank("b", 1) < rank("b", 2) < rank("b", 2**32 - 1) < 2**32
    )
