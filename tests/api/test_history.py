"""Which instances came and went, and why, as a user asks for it."""

import json
import re
import signal
import time
from datetime import datetime

import pytest

from tests.support.daemon import PATTERN, WEB
from tests.support.etcd import session
from tests.support.system import cli, settles, until

A, B, C = "127.0.0.1:8001", "127.0.0.1:8002", "127.0.0.1:8003"
UNSEEN = r"it went between \S+Z and \S+Z, cause unknown"


def told(daemon, query="", name="web"):
    return [(e["event"], e["reason"]) for e in daemon.set(name, f"/history{query}")["events"]]


def last(daemon, revision, name="web"):
    daemon.synced(revision)
    return told(daemon, name=name)[-1]


@pytest.mark.parametrize("settings", ["", "hold_lost = 0\n"], ids=["holding", "not holding"])
def test_each_way_of_leaving_has_its_reason(etcd, serve, settings):
    etcd.put("svc/web/0", session(C, "2.0.0"))
    daemon = serve(WEB + 'min_version = "1.0.0"\n' + settings)
    key, lease = "svc/web/1", etcd.lease(600)

    assert last(daemon, etcd.put(key, session(A), lease)) == ("joined", "it registered")
    assert last(daemon, etcd.delete(key)) == ("left", "its key was deleted")
    daemon.synced(etcd.put(key, session(A), lease))
    etcd.revoke(lease)
    assert last(daemon, etcd.revision()) == ("left", "its lease ended")

    lease = etcd.lease(600)
    daemon.synced(etcd.put(key, session(A), lease))
    sick = session(A, Stopping=True, Reason="500")
    assert last(daemon, etcd.put(key, sick, lease)) == ("draining", "its health check fails: 500")
    again = "changed", "its health check passes again"
    assert last(daemon, etcd.put(key, session(A), lease)) == again
    stopping = session(A, Stopping=True)
    assert last(daemon, etcd.put(key, stopping, lease)) == ("draining", "marked as stopping")
    etcd.revoke(lease)
    assert last(daemon, etcd.revision()) == ("left", "it left after draining")

    lease = etcd.lease(600)
    daemon.synced(etcd.put(key, sick, lease))
    etcd.revoke(lease)
    ended = "left", "its lease ended, while its health check failed: 500"
    assert last(daemon, etcd.revision()) == ended

    daemon.synced(etcd.put(key, session(A)))
    upgraded = "changed", "its version went from '1.0.0' to '1.1.0'"
    assert last(daemon, etcd.put(key, session(A, "1.1.0"))) == upgraded
    too_old = "left", "filtered: version 0.9.0 is below the minimum 1.0.0"
    assert last(daemon, etcd.put(key, session(A, "0.9.0"))) == too_old
    daemon.synced(etcd.put(key, session(A)))
    daemon.synced(etcd.put(key, session(B)))
    assert told(daemon, f"?address={A}")[-1] == ("left", f"its key now names {B}")
    assert last(daemon, etcd.put(key, "{"))[1].startswith("rejected: not valid JSON")


def test_the_command_and_the_log_give_the_same_events(etcd, serve):
    daemon, before = serve(), int(time.time())
    daemon.synced(revision := etcd.put("svc/web/7", session(A, "1.2.0")))
    output = cli("history", "web", "--address", A, "--json", "--url", daemon.url).stdout
    (event,) = json.loads(output)["events"]
    assert before <= datetime.fromisoformat(event["time"]).timestamp() <= time.time()
    assert event | {"time": ""} == {
        "time": "",
        "service": "web",
        "revision": revision,
        "event": "joined",
        "key": "svc/web/7",
        "address": A,
        "version": "1.2.0",
        "reason": "it registered",
    }
    assert event.items() <= daemon.logged("joined")[0].items()
    assert re.search(f"web +joined +{A} +1.2.0", cli("history", "--url", daemon.url).stdout)
    assert "did you mean 'web'" in cli("history", "wbe", "--url", daemon.url).stderr
    assert told(daemon, "?since=0") == []
    assert daemon.set("web", "/history?limit=1")["earlier"] == 1


def test_a_hold_and_its_end(etcd, serve):
    etcd.put("svc/web/1", session("127.0.0.1:1"), lease := etcd.lease(600))
    daemon = serve()
    etcd.revoke(lease)
    held = "held", "its lease ended, and no other instance was left ready"
    settles(lambda: told(daemon)[1:], [held, ("left", "its hold ended: it accepts no connection")])


@pytest.mark.parametrize("config", [WEB, PATTERN], ids=["service", "pattern"])
def test_what_fell_in_an_outage_or_a_restart_says_so(etcd, proxy, serve, config):
    etcd.load({"svc/web/1": session(A), "svc/web/2": session(B), "svc/web/3": session(C)})
    daemon = serve(config, endpoints=proxy.address)
    until(lambda: daemon.set("web", "/timeline")["levels"][-1]["ready"])
    proxy.cut()
    until(lambda: daemon.logged("stale"))
    etcd.delete("svc/web/1")
    proxy.heal()
    until(lambda: daemon.logged("fresh")[1:])
    daemon.stop()
    etcd.delete("svc/web/2")
    events = [each for each in told(daemon.start()) if "saved state" not in each[1]]
    assert [event for event, _ in events] == ["fresh", *["stale", "left", "fresh"] * 2]
    assert "what changed before this is unknown" in events[0][1]
    assert "etcd is out of reach" in events[1][1] and events[4][1] == "the daemon stopped"
    assert re.fullmatch(UNSEEN, events[2][1]) and re.fullmatch(UNSEEN, events[5][1])
    levels = daemon.set("web", "/timeline")["levels"]
    shown = [(each["ready"] and each["ready"]["1.0.0"], each["stale"]) for each in levels]
    assert (3, True) in shown and (None, True) in shown and shown[-1] == (1, False)

    daemon.child.stop(signal.SIGKILL)
    assert any("without notice" in reason for _, reason in told(daemon.start()))


def test_an_instance_that_is_held_through_a_restart_has_not_left(etcd, serve):
    etcd.load({f"svc/web/{n}": session(f"127.0.0.1:800{n}") for n in range(2)}, batch=1)
    daemon = serve(WEB + '[etcd]\nhold = "1h"')
    daemon.stop()
    etcd.wipe()
    daemon.start().stop()
    events = [event for event, _ in told(daemon.start()) if event not in ("stale", "fresh")]
    assert events == ["held", "held"] and len(daemon.addresses()) == 2


def test_a_version_that_crosses_into_the_canary_is_a_change(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(WEB + 'canary = {version = "2.x", percent = 5}')
    assert last(daemon, etcd.put("svc/web/1", session(A, "2.0.0")))[0] == "changed"


def test_a_service_that_a_pattern_finds_joins_and_outlasts_its_config(etcd, serve):
    daemon = serve(PATTERN)
    assert last(daemon, etcd.put("svc/new/1", session(A)), "new") == ("joined", "it registered")
    daemon.reload('[services.other]\nprefix = "other"')
    assert ("joined", "it registered") in told(daemon, name="new")


def test_rules_and_what_they_do(etcd, serve):
    etcd.load({"svc/web/1": session(A), "svc/web/2": session(B, "2.0.0")})
    daemon = serve(WEB + '[fleet]\nprefix = "discoverd/"\n[drain]\nwindow = 0')
    for command in (f"disable web {A} --reason disk", f"enable web {A}", "floor web 2.0.0"):
        cli("fleet", *command.split(), "--fleet", "discoverd/", "--etcd", etcd.address, check=True)
    expected = [
        f"rule set: disable {A} .*'disk'",
        "draining fleet rule: disable",
        "rule cleared: disable",
        "changed it is ready again",
        "rule set: floor 2.0.0",
        "left filtered: version 1.0.0 is below the minimum 2.0.0 .fleet rule",
    ]
    for pattern, event in zip(expected, told(daemon)[1:], strict=True):
        assert re.match(pattern, " ".join(event))


def test_a_flood_is_summarised_and_spares_other_services(etcd, serve):
    daemon = serve(PATTERN)
    etcd.load({f"svc/web/{n}": session(f"127.0.0.1:{n + 1}") for n in range(3000)})
    assert last(daemon, etcd.put("svc/api/1", session(A)), "api") == ("joined", "it registered")
    joins = [e for e in daemon.set("web", "/history")["events"] if e["event"] == "joined"]
    assert sum(event.get("count", 1) for event in joins) == 3000 > len(joins)
    assert "a flood" in told(daemon, "?address=127.0.0.1:3000")[-1][1]


def test_a_damaged_file_costs_one_warning(etcd, serve):
    daemon = serve()
    daemon.stop()
    daemon.state_file.with_name("history").write_bytes(b"not a database" * 1000)
    daemon.start()
    assert last(daemon, etcd.put("svc/web/1", session(A))) == ("joined", "it registered")
    assert "history.damaged" in daemon.set("web", "/history")["warning"]
    assert len(daemon.logged("history file fails")) == 1


def test_events_wait_in_memory_while_the_file_cannot_be_written(etcd, serve):
    daemon = serve(start=False)
    (blocker := daemon.state_file.with_name("history")).mkdir(parents=True)
    daemon.start()
    assert last(daemon, etcd.put("svc/web/1", session(A))) == ("joined", "it registered")
    assert daemon.metric("discoverd_history_failing") == 1
    assert len(daemon.logged("history file fails")) == 1
    blocker.rmdir()
    daemon.stop()
    assert ("joined", "it registered") in told(daemon.start())
    assert blocker.stat().st_mode & 0o777 == 0o600
