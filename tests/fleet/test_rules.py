"""Rules reach every sidecar, and last."""

import json
import os
import re
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from discoverd.fleet.continuity import Marks
from discoverd.fleet.orders import SavedRules
from discoverd.state.store import Store
from tests.support.daemon import PATTERN, WEB
from tests.support.etcd import session
from tests.support.system import ROOT, cli, settles, until

A, B, C = "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"
THREE = {"svc/web/1": session(A), "svc/web/2": session(B), "svc/web/3": session(C, "2.0.0")}


def problems(daemon):
    return " ".join(daemon.status()["fleet"]["problems"])


def test_rules_reach_the_same_records_under_any_name(etcd, sidecar, command):
    etcd.load(THREE | {"svc/api/1": session(B)})
    renamed = f'[services.front]\nprefix = "svc/web/"\noverrides = {{"{B}" = "127.0.0.9:9"}}\n'
    one, two = (
        sidecar("one", PATTERN),
        sidecar("two", renamed + '[services.all]\nprefix = "svc/"\n'),
    )
    command("fleet", "disable", "front", "127.0.0.9:9", "--reason", "bad disk")
    assert one.addresses() == two.addresses("front") == [A, C]
    assert one.addresses("api") == [B]
    assert re.search(r"by '.+' at 20.*'bad disk'", one.explain()["svc/web/2"]["reason"])

    command("fleet", "canary", "web", "2.x", "5%")
    assert one.set()["canary"] == two.set("front")["canary"] == {"version": "2.x", "percent": 5}
    assert "canary" not in two.set("all")
    command("fleet", "floor", "web", "2.0.0")
    assert one.addresses() == two.addresses("front") == [C]
    assert two.addresses("all") == [B, C]

    def answered_status():
        """It gives a slow sidecar only 2 s."""
        text = command("fleet", "status", "--json")
        return "has not answered" not in text and json.loads(text)

    status = until(answered_status)
    states = {name: each["state"] for name, each in status["sidecars"].items()}
    assert states == {"one": "current", "two": "current"}
    assert [rule["kind"] for rule in status["rules"]] == ["canary", "disable", "floor"]

    for clearing in (
        ["floor", "web", "--clear"],
        ["canary", "web", "--clear"],
        ["enable", "web", B],
    ):
        command("fleet", *clearing)
    assert (one.addresses(), "canary" in one.set()) == ([A, B, C], False)
    assert not etcd.read("discoverd/answers") | etcd.read("discoverd/orders/asks")


def test_a_sidecar_that_has_another_name_for_the_records_can_object(etcd, sidecar, command):
    etcd.load(THREE)
    sidecar("one"), sidecar("two", '[services.new]\nprefix = "svc/web/"\nmin_version = "2.0.0"\n')
    assert "leave new with no ready instance" in command("fleet", "disable", "web", C, code=1)


def test_a_disabled_address_stays_out(etcd, sidecar, command):
    etcd.put("svc/web/1", session(A))
    etcd.put("svc/web/2", session(B), etcd.lease(60))
    daemon = sidecar("one")
    command("fleet", "disable", "web", B)
    etcd.revoke_all()
    daemon.synced(etcd.put("svc/web/again", session(B)))
    assert [each["state"] for each in daemon.set()["instances"]] == ["ready", "draining"]
    until(lambda: daemon.saved("svc/web/again"))
    daemon.child.kill()
    etcd.kill()
    assert daemon.start().addresses() == [A]


def test_a_fallback_leaves_out_what_is_disabled(etcd, sidecar, command):
    etcd.load(THREE)
    daemon = sidecar("one", WEB + f'fallback = ["{A}", "{B}"]\n')
    command("fleet", "disable", "web", B)
    daemon.stop()
    daemon.state_file.unlink()
    etcd.kill()
    assert daemon.start().addresses() == [A]


def test_clearing_does_not_pass_over_a_wider_rule(etcd, sidecar, command):
    etcd.load(THREE)
    daemon = sidecar("one", WEB + '[services.all]\nprefix = "svc/"\n')
    command("fleet", "disable", "all", B)
    assert "would stay in force" in command("fleet", "enable", "web", B, code=1)
    command("fleet", "enable", "web", B, "--prefix", "svc")
    assert daemon.addresses() == [A, B, C]


def test_a_rule_that_has_run_out_is_not_confirmed(etcd, sidecar, blocked):
    etcd.load(THREE)
    sidecar("one")
    blocked("run out", "fleet", "disable", "web", B, "--for", "1ms")


def test_a_timed_rule_runs_out(etcd, sidecar, command):
    etcd.load(THREE)
    events = sidecar("one").events()
    events.next()
    command("fleet", "disable", "web", B, "--for", "4s", "--no-wait")
    assert [events.next()["instances"][1]["state"] for _ in range(2)] == ["draining", "ready"]


def test_what_is_refused_writes_nothing(etcd, sidecar, command):
    etcd.load(THREE)
    assert "no sidecar has joined" in command("fleet", "floor", "web", "1.0.0", code=1)
    daemon = sidecar("one")
    for arguments, code, cause in (
        (["canary", "web", "two", "5"], 2, "version range"),
        (["canary", "web", "2.x", "101"], 2, "percent"),
        (["canary", "web", "2.x", "-5"], 2, "percent"),
        (["canary", "web", "2.x", "lots"], 2, "from 0 to 100"),
        (["disable", "web", "nowhere"], 2, "has no port"),
        (["disable", "web", A, "--reason", "x" * 5000], 2, "4096 bytes"),
        (["disable", "web", "127.0.0.1:9"], 1, "no sidecar has 127.0.0.1:9"),
        (["disable", "web", A, "--reason", "caf\udce9"], 2, "not valid utf-8"),
        (["floor", "wbe", "1.0.0"], 1, "no sidecar knows"),
        (["floor", "web", "3.0.0"], 1, "no ready instance"),
    ):
        said = command("fleet", *arguments, code=code)
        assert (cause in said, said.count("\n")) == (True, 1), said
    assert not etcd.read("discoverd/orders/")
    command("fleet", "floor", "web", "3.0.0", "--force")
    assert daemon.addresses() == []


def test_a_command_says_that_etcdctls_variable_is_not_read():
    """With no fleet named, it ends before it dials anything."""
    result = cli("fleet", "status", env=os.environ | {"ETCDCTL_ENDPOINTS": "127.0.0.1:1"})
    assert "ETCDCTL_ENDPOINTS is not read" in result.stderr


def test_two_operators_cannot_take_the_last_two_out(etcd, sidecar):
    etcd.load({"svc/web/1": session(A), "svc/web/2": session(B)})
    daemon = sidecar("one")
    reach = "--fleet", "discoverd/", "--etcd", etcd.address
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda each: cli("fleet", "disable", "web", each, *reach), [A, B]))
    assert sorted(result.returncode for result in results) == [0, 1]
    assert len(daemon.addresses()) == 1


def test_the_stored_samples_apply_beside_an_unreadable_rule(etcd, sidecar, command):
    samples = json.loads((ROOT / "tests/data/rules-1.json").read_text())
    etcd.load(THREE | {key: json.dumps(rule) for key, rule in samples.items()})
    etcd.put("discoverd/orders/rules/floor/svc%2Fweb", '{"format": 2}')
    daemon = sidecar("one")
    assert (daemon.addresses(), daemon.set()["canary"]["percent"]) == ([C], 5)
    assert "svc%2Fweb' cannot be read" in problems(daemon)
    assert daemon.metric("discoverd_fleet_problems") == 1
    assert "UNREADABLE RULE" in command("fleet", "status")


def test_saved_rules_of_format_1_open():
    saved = Store(ROOT / "tests/data/state-1").load("fleet-rules", SavedRules)
    samples = json.loads((ROOT / "tests/data/rules-1.json").read_text())
    assert json.loads(msgspec.json.encode(saved.rules)) == list(samples.values())


def test_saved_marks_of_format_1_open():
    expected = Marks(b"discoverd/roster/known/one", 7, 1798858837.0, 42, 9, 120, 1798858807.0)
    assert Store(ROOT / "tests/data/state-1").load("fleet-marks", Marks) == expected


@pytest.mark.parametrize("fault", ["restore", "wipe", "delete"])
def test_rules_that_etcd_loses_stay_until_they_are_cleared(etcd, sidecar, command, fault):
    etcd.load(THREE)
    daemon, snapshot = sidecar("one"), etcd.snapshot()
    command("fleet", "disable", "web", B)
    {
        "restore": lambda: etcd.restore(snapshot),
        "wipe": etcd.wipe,
        "delete": lambda: etcd.ctl("del", "--prefix", "discoverd/"),
    }[fault]()
    until(lambda: "etcd has lost this rule" in problems(daemon))
    etcd.load(THREE)
    daemon.stop()
    assert daemon.start().addresses() == [A, C]
    assert "etcd has lost this rule" in command("fleet", "status")
    command("fleet", "enable", "web", B, "--no-wait")
    settles(lambda: (daemon.addresses(), problems(daemon)), ([A, B, C], ""))


def test_the_documented_roles_are_enough_and_less_is_unknown(
    etcd, sidecar, command, spawn, tmp_path
):
    etcd.load(THREE)
    rows = re.findall(
        r"^\| (\w+) \|([^|]*)\|(.*`discoverd/.*)\|$", (ROOT / "docs/fleet.md").read_text(), re.M
    )
    assert [row[0] for row in rows] == ["Sidecar", "Service", "Operator"]
    for role, *grants in rows:
        etcd.ctl("user", "add", f"{role}:secret")
        etcd.ctl("role", "add", role)
        etcd.ctl("user", "grant-role", role, role)
        for access, prefixes in zip(("read", "readwrite"), grants, strict=True):
            for prefix in re.findall(r"`(.*?)`", prefixes):
                etcd.ctl("role", "grant-permission", role, access, prefix, "--prefix")
    etcd.enable_auth("Plain", "secret", "svc/")
    (password := tmp_path / "password").write_text("secret")

    def login(role):
        return "--etcd-user", role, "--etcd-password-file", password

    daemon = sidecar("one", flags=login("Sidecar"))
    command("fleet", "disable", "web", B, *login("Operator"))
    assert "permission denied" in command("fleet", "enable", "web", B, *login("Service"), code=1)
    assert daemon.addresses() == [A, C]
    etcd.put("discoverd/orders/asks/a", '{"format":1,"kind":"drain","keys":{"prefix":"svc/web"}}')
    assert len(until(lambda: daemon.get("/v1/fleet").json.get("drains"))) == 1
    own = "--prefix", "svc/web", "--address", "127.0.0.1:4", "--version", "1.0.0", "--linger", "0"
    reach = "--fleet", "discoverd/", "--etcd", etcd.address
    service = spawn(*daemon.command, "register", *own, *reach, *login("Service"))
    until(lambda: "127.0.0.1:4" in daemon.addresses())
    assert (service.stop(), "drained;" in service.output) == (0, True)

    outsider = sidecar("two", WEB, flags=login("Plain"), ready=False)
    until(lambda: "permission denied" in outsider.get("/v1/services/web").text)


def test_rules_are_saved_once_the_disk_works_again(etcd, sidecar, command):
    etcd.load(THREE)
    daemon = sidecar("one")
    (file := daemon.state_file.with_name("fleet-rules")).unlink()
    file.mkdir()
    command("fleet", "disable", "web", B)
    file.rmdir()
    until(lambda: (saved := Store(file.parent).load(file.name, SavedRules)) and saved.rules, 10)
