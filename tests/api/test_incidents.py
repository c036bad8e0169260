"""The routes that say what is wrong: the overview, a summary, searches and pages of keys."""

import time

from tests.support.daemon import PATTERN, WEB
from tests.support.etcd import session
from tests.support.system import until

A, B = "127.0.0.1:8001", "127.0.0.1:8002"


def test_the_overview_puts_the_worst_first(etcd, serve):
    records = {f"svc/{name}/1": session(A) for name in "abcd"}
    etcd.load(records | {"svc/c/2": "{", "svc/d/1": session(A, Stopping=True)})
    daemon = serve(PATTERN)
    overview = daemon.get("/v1/overview?limit=3").json
    assert [(each["name"], each["problems"]) for each in overview["services"]] == [
        ("d", ["No instance is ready"]),
        ("c", ["Rejected records: 1"]),
        ("a", []),
    ]
    assert overview["totals"] == {"services": 4, "stale": 0, "unknown": 0, "troubled": 2}
    assert [each["name"] for each in daemon.get("/v1/overview?offset=3").json["services"]] == ["b"]


def test_a_summary_has_each_versions_share(etcd, serve):
    etcd.load({"svc/web/1": session(A), "svc/web/2": session(B, "2.0.0")})
    summary = serve(WEB + 'canary = {version = "2.x", percent = 1}').set("web", "/summary")
    assert summary["shares"] == [
        {"version": "1.0.0", "ready": 1, "percent": 99},
        {"version": "2.0.0", "ready": 1, "percent": 1},
    ]


def test_lag_counts_from_the_first_missed_change_and_names_the_address(etcd, serve):
    etcd.load({"svc/web/1": session(A), "svc/web/2": session(B)})
    daemon = serve(WEB + '[hooks.lb]\nservice = "web"\ncommand = ["mkdir", "once"]\n')
    until(lambda: daemon.status()["hooks"]["lb"]["state"] == "applied")
    daemon.synced(etcd.put("svc/web/1", session(A, Stopping=True)))
    behind_since = time.time()
    until(lambda: daemon.status()["hooks"]["lb"]["failures"])
    for n in range(100):
        daemon.synced(etcd.put("svc/web/2", session(B, f"1.0.{n}")))
    at_least = time.time() - behind_since
    (hook,) = daemon.status()["consumers"]
    assert hook["lag_seconds"] >= at_least and hook["holds_up"] == [A]
    for reply in daemon.get("/v1/overview").json, daemon.set("web", "/summary"):
        assert [(each["address"], each["laggards"]) for each in reply["drains"]] == [
            (A, ["hook lb"])
        ]


def test_pages_of_keys_add_up_to_the_whole(etcd, serve):
    def version(n):
        return "0.1.0" if n % 7 == 0 or 300 < n < 900 else "1.0.0"

    etcd.load({f"svc/web/{n:04}": session(f"127.0.0.1:{n + 1}", version(n)) for n in range(1500)})
    daemon = serve(WEB + 'min_version = "1.0.0"')
    whole = daemon.set("web", "/explain")["keys"]
    assert [row["key"] for row in whole] == [f"svc/web/{n:04}" for n in range(1500)]
    for search in ("", "FILTERED", "127.0.0.1:14"):
        wanted = [row for row in whole if search.lower() in row["status"] + row["address"]]
        for offset in range(0, 1600, 333):
            page = daemon.set("web", f"/explain?search={search}&offset={offset}&limit=333")
            assert (page["keys"], page["matching"]) == (wanted[offset:][:333], len(wanted))
    assert daemon.get("/v1/services/web/explain?limit=-1").status == 400


def test_a_search_finds_an_address_anywhere_but_no_secret(etcd, serve):
    etcd.load(
        {
            "svc/web/bad": f'{{"Address": "{A}", "Password": "hunter2",',
            "svc/webhook/1": session(A),
            "api/good/1": session(A),
            "api/no name/1": session(A),
            "api/good/2": session(B),
        }
    )
    daemon = serve(WEB + '[patterns.api]\nprefix = "api/{service}/"\n' + PATTERN)
    found = daemon.get(f"/v1/search?search={A}").json["keys"]
    assert {(each["service"], each["key"]["key"], each["key"]["status"]) for each in found} == {
        ("web", "svc/web/bad", "rejected"),
        ("web", "svc/webhook/1", "ignored"),
        ("webhook", "svc/webhook/1", "ready"),
        ("good", "api/good/1", "ready"),
        (None, "api/no name/1", "ignored"),
    }
    assert daemon.get(f"/v1/search?search={A}&limit=1").json["more_keys"] == 4
    assert daemon.get("/v1/search?search=hunter").json["keys"] == []
    assert daemon.get("/v1/search?search=GOO").json["services"][0]["name"] == "good"
