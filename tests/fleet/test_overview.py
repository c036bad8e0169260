"""`/v1/fleet` shows the sidecars, and who holds up each open drain."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from discoverd.fleet.overview import REUSE
from tests.support.daemon import fetch
from tests.support.etcd import session
from tests.support.system import DISCOVERD, settles, until

A, B = "127.0.0.1:1", "127.0.0.1:2"
KNOWN, ALIVE = "discoverd/roster/known/", "discoverd/roster/alive/"


def entry(**fields):
    return json.dumps({"format": 1, **fields})


def test_it_names_who_holds_up_a_drain(etcd, sidecar, spawn):
    etcd.load({"svc/web/1": session(A, Stopping=True), "svc/web/2": session(B)})
    etcd.load(
        {
            f"{KNOWN}gone": entry(),
            f"{KNOWN}left": entry(stopped=True, reads=[{"prefix": "svc/api"}]),
            f"{ALIVE}twins/1": "",
            f"{ALIVE}twins/2": "",
            "discoverd/orders/asks/unreadable": "{",
        }
    )
    daemon = sidecar("a")
    spawn(*DISCOVERD, "wait-drained", "web", A, "--fleet", "discoverd/", "--etcd", etcd.address)
    until(
        lambda: [each["answered"] for each in daemon.get("/v1/fleet").json.get("drains", [])] == [1]
    )
    fleet = until(lambda: (reply := daemon.get("/v1/fleet")).status == 200 and reply.json)
    states = [(each["name"], each["state"]) for each in fleet["sidecars"]]
    assert states == [
        ("gone", "silent"),
        ("twins", "duplicate"),
        ("left", "stopped"),
        ("a", "running"),
    ]
    (drain,) = fleet["drains"]
    assert (drain["keys"], drain["addresses"], [*drain["laggards"]]) == (
        "svc/web",
        [A],
        ["gone", "twins"],
    )
    assert "it has been silent" in drain["laggards"]["gone"]


def test_it_is_bounded_and_shared_and_refused_without_etcd(etcd, sidecar):
    def transactions():
        metrics = fetch(etcd.address, "/metrics").text
        return int(re.search(r'grpc_server_started_total\{grpc_method="Txn".* (\d+)', metrics)[1])

    ask = entry(kind="drain", keys={"prefix": "elsewhere"}, addresses=[A])
    etcd.load({f"{ALIVE}{n}/1": "" for n in range(250)})
    etcd.load({f"discoverd/orders/asks/{n}": ask for n in range(25)})
    daemon = sidecar("one")
    before, started = transactions(), monotonic()
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(daemon.get, ["/v1/fleet"] * 50))
    # Two for each read, and the sidecar's own looks at the roster.
    assert transactions() - before <= 2 * (1 + (monotonic() - started) // REUSE) + 2
    fleet = until(lambda: (reply := daemon.get("/v1/fleet")).status == 200 and reply.json)
    assert (len(fleet["sidecars"]), fleet["more_sidecars"]) == (200, 51)
    assert (len(fleet["drains"]), fleet["more_drains"]) == (20, 5)
    assert (len(fleet["drains"][0]["laggards"]), fleet["drains"][0]["more_laggards"]) == (20, 230)
    etcd.freeze()
    settles(lambda: daemon.get("/v1/fleet").status, 503)


def test_there_is_none_outside_a_fleet(serve):
    assert serve().get("/v1/fleet").status == 404


def test_a_late_renewal_leaves_no_problem_behind(etcd, sidecar, proxy):
    daemon = sidecar("a", endpoints=proxy.address)
    proxy.refuse_new()
    proxy.delay(2.5)  # so late that it dials again, in vain
    until(lambda: not daemon.status()["fleet"]["joined"])
    proxy.delay(0)
    until(lambda: daemon.status()["fleet"]["joined"], 10)
