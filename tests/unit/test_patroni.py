"""Patroni's members and its leader key, as the catalog reads them."""

import json
from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.roster import Remembered
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.config.schema import Config
from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid
from discoverd.model import Batch, KeyRange, Record, Snapshot
from discoverd.records.document import BOOKKEEPING
from tests.support.catalog import FakeClock, explained, finish
from tests.support.system import ROOT

SCOPE = "/service/main/"
KEYS = KeyRange(SCOPE.encode())
PRIMARY = {"role": "primary"}


def settings(**given):
    return ServiceConfig(**{"prefix": f"{SCOPE}members/", "format": "patroni"} | given)


def member(role, state="running", host="127.0.0.2", **fields):
    url = f"postgres://{host}:5432/postgres"
    return json.dumps({"conn_url": url, "state": state, "role": role, **fields})


def record(name, value):
    return Record((SCOPE + name).encode(), value.encode(), 1, lease=1)


class Cluster:
    """One scope as three services: all of it, its primary and its replicas."""

    def __init__(self, keys=None):
        self.catalog = Catalog(FakeClock())
        filters = {"all": {}, "primary": PRIMARY, "replicas": {"role": "replica"}}
        config = Config(services={name: settings(labels=each) for name, each in filters.items()})
        finish(self.catalog.configure(config, Remembered()))
        records = [record(*each) for each in sorted((keys or {}).items())]
        finish(self.catalog.replace(Snapshot(KEYS, records, 1, 1, self.catalog.clock.now())))

    def write(self, keys):
        batch = Batch(KEYS, {}, 2)
        for name, value in keys.items():
            batch.set((SCOPE + name).encode(), None if value is None else record(name, value))
        self.catalog.apply(batch)

    def states(self, service, filter_=NO_FILTER):
        instances = self.catalog.view(service, filter_).members.sorted()
        return {each.key.rpartition("/")[2]: each.state for each in instances}

    def row(self, name):
        rows = explained(self.catalog.services["all"])
        return next(row for row in rows if row.key == SCOPE + name)


@pytest.mark.parametrize("tail", ["/members/", "/members", "/", ""])
@pytest.mark.parametrize("scope", ["/service/main", "/service/{service}"])
def test_each_spelling_of_the_prefix_reads_the_whole_scope(scope, tail):
    assert settings(prefix=scope + tail).key_range == KeyRange(f"{scope}/".encode())


def test_a_member_is_never_held():
    assert settings().lost_lease_limit == 0


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"prefix": None, "key": f"{SCOPE}leader"}, "needs a prefix"),
        ({"prefix": "service/main/members/"}, "needs a prefix"),
        ({"prefix": "/members/"}, "needs a prefix"),
        ({"pick": "oldest"}, "not pick"),
        ({"labels": {"role": "master"}}, 'reads as "primary"'),
        ({"labels": PRIMARY, "fallback": ["127.0.0.2:1", "127.0.0.3:1"]}, "only one"),
    ],
)
def test_settings_that_cannot_work_are_refused(given, cause):
    with pytest.raises(Invalid, match=cause):
        settings(**given)


def test_members_are_told_apart_by_role_state_and_tags():
    unbalanced = {"noloadbalance": True}
    cluster = Cluster(
        {
            "leader": "a",
            "members/a": member("master", tags=unbalanced),
            "members/b": member("replica", tags={"noloadbalance": False}),
            "members/c": member("replica", "stopped"),
            "members/d": member("replica", tags=unbalanced),
        }
    )
    assert cluster.states("primary") == {"a": "ready"}
    assert cluster.states("replicas") == {"b": "ready", "c": "draining", "d": "draining"}
    assert "'stopped'" in cluster.row("members/c").reason
    assert "noloadbalance" in cluster.row("members/d").reason


def test_a_tag_cannot_pose_as_the_role():
    assert (
        Cluster({"leader": "a", "members/a": member("replica", tags=PRIMARY)}).states("primary")
        == {}
    )


def test_of_two_claimants_only_the_leader_keys_holder_is_primary():
    cluster = Cluster(
        {"leader": "a", "members/a": member("primary"), "members/b": member("primary")}
    )
    assert cluster.states("primary") == {"a": "ready"}
    cluster.write({"leader": "b"})
    assert cluster.states("primary") == {"b": "ready"}
    assert cluster.states("all") == {"a": "draining", "b": "ready"}
    assert "does not hold the leader key" in cluster.row("members/a").reason
    cluster.write({"leader": None})
    assert cluster.states("primary") == {}


def test_the_scopes_other_keys_are_neither_logged_nor_quoted():
    cluster, updates = Cluster(), []
    cluster.catalog.listen(updates.append)
    names = "config", "leader", "failsafe", "optime/leader"
    cluster.write(dict.fromkeys(names, member("primary", password="hunter2")))
    assert {skip for update in updates for _, skip in update.skipped} == {BOOKKEEPING}
    assert "hunter2" not in repr([cluster.row(name) for name in names])


def test_a_bad_url_is_not_quoted():
    value = member("replica", conn_url="postgres://127.0.0.2:x/db?password=hunter2")
    row = Cluster({"members/a": value}).row("members/a")
    assert row.status == "rejected" and "hunter2" not in row.reason


def test_a_prefix_that_is_too_wide_says_so():
    row = Cluster({"0/members/a": member("primary")}).row("0/members/a")
    assert "'/service/main/0/members/' would include it" in row.reason


MEMBERS = st.none() | st.builds(
    member,
    st.sampled_from(["primary", "master", "replica"]),
    st.sampled_from(["running", "stopped"]),
)
WRITES = st.fixed_dictionaries(
    {},
    optional={
        "leader": st.sampled_from([None, "a", "b", "c"]),
        "members/a": MEMBERS,
        "members/b": MEMBERS,
    },
)


@given(st.lists(WRITES, max_size=8))
def test_any_history_leaves_one_primary_at_most_and_what_a_restart_would_find(history):
    cluster, keys, query = Cluster(), {}, Filter.of(labels=PRIMARY.items())
    for writes in history:
        cluster.write(writes)
        keys = {name: value for name, value in (keys | writes).items() if value}
        assert cluster.states("primary").keys() <= {keys.get("leader")}
        assert cluster.states("all", query) == cluster.states("primary")
        assert cluster.states("all") == Cluster(keys).states("all")


def test_a_real_switchover_and_a_real_kill():
    cluster, seen = Cluster(), []
    for writes in json.loads((ROOT / "tests/data/patroni-3.0.2.json").read_text())["revisions"]:
        cluster.write({key.removeprefix(SCOPE): value for key, value in writes.items()})
        assert len(cluster.states("primary")) <= 1
        sets = cluster.states("primary"), cluster.states("replicas")
        seen.append(["".join(name for name in each if each[name] == "ready") for each in sets])
    assert [primary for primary, _ in groupby(each[0] for each in seen) if primary] == [
        "a",
        "b",
        "a",
    ]
    assert [replica for replica, _ in groupby(each[1] for each in seen) if replica] == [
        "b",
        "a",
        "b",
    ]
