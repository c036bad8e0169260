"""Canaries, weights and preferences on each of the daemon's outputs."""

import json
import sys

import dns.message
import dns.query
from envoy.config.endpoint.v3.endpoint_pb2 import ClusterLoadAssignment

from discoverd.client import Canary, Client
from discoverd.outputs.xds.resources import EDS
from tests.support.ads import Ads
from tests.support.daemon import PATTERN, WEB
from tests.support.etcd import session
from tests.support.system import free_port, settles, until

A, B, C = (f"127.0.0.{n}:80" for n in (1, 2, 3))
ONE_NEW = {"svc/web/1": session(A), "svc/web/2": session(B), "svc/web/3": session(C, "2.0.0")}


def canary(percent):
    return f'canary = {{version = "2.x", percent = {percent}}}\n'


def weights(daemon, query=""):
    return daemon.get(f"/v1/services/web/addresses?weights=true{query}").text.splitlines()


def localities(ads):
    (resource,) = ads.answer(ads.next()).resources
    return [
        (
            each.locality.sub_zone,
            each.priority,
            each.load_balancing_weight.value,
            [endpoint.load_balancing_weight.value for endpoint in each.lb_endpoints],
        )
        for each in ClusterLoadAssignment.FromString(resource.value).endpoints
    ]


def test_a_change_of_the_percent_alone_reaches_every_consumer(etcd, serve, stack):
    etcd.load(ONE_NEW)
    script = "print(input(), file=open('told', 'a'))"
    hook = f'[hooks.h]\nservice = "web"\ncommand = {json.dumps([sys.executable, "-c", script])}\n'
    daemon = serve(WEB + canary(5) + hook)

    def told():
        lines = (daemon.folder / "told").read_text().split("\n")[:-1]
        return [json.loads(line)["set"]["canary"]["percent"] for line in lines]

    events, deltas = daemon.events(query="?min_version=1.0.0"), daemon.grpc_watch(deltas=True)
    view = stack.enter_context(Client(daemon.grpc)).view("web")
    before = daemon.set()
    assert before["canary"] == events.next()["canary"] == {"version": "2.x", "percent": 5}
    assert [each.get("canary") for each in before["instances"]] == [None, None, True]
    assert deltas.next().sets[0].canary.percent == 5
    settles(told, [5])

    daemon.reload(WEB + canary(0.5) + hook)
    after = daemon.set(query=f"?after={before['digest']}")
    assert after["version"] > before["version"]
    assert after["digest"] == daemon.grpc_get().digest != before["digest"]
    assert events.next()["canary"]["percent"] == deltas.next().sets[0].canary.percent == 0.5
    settles(lambda: view.current.canary, Canary("2.x", 0.5))
    settles(told, [5, 0.5])

    etcd.delete("svc/web/1")
    (delta,) = deltas.next().sets
    assert (delta.delta, delta.canary.percent) == (True, 0.5)
    daemon.reload(WEB)
    assert "canary" not in daemon.set()
    until(lambda: view.current.canary is None)


def test_lists_with_weights_carry_the_shares_and_plain_ones_what_fits(etcd, serve):
    etcd.load(ONE_NEW)
    port = free_port()
    hook = '[hooks.h]\nservice = "web"\ntemplate = "t.j2"\npath = "out"\nmin_interval = 0\n'
    daemon = serve(WEB + hook, flags=["--dns", f"127.0.0.1:{port}"], start=False)
    (daemon.folder / "t.j2").write_text(
        "{{ [addresses, endpoints | map(attribute='weight') | list, canary] | tojson }}"
    )
    daemon.start()

    def ask(name, kind):
        query = dns.message.make_query(name, kind)
        return dns.query.tcp(query, "127.0.0.1", 10, port).answer[0]

    for percent, plain, shares in [
        (5, [A, B], {A: 19, B: 19, C: 2}),
        (50, [A, B, C], {A: 1, B: 1, C: 2}),
        (100, [C], {C: 1}),
        (0, [A, B], {A: 1, B: 1}),
    ]:
        daemon.reload(WEB + canary(percent) + hook)
        assert daemon.addresses() == plain
        assert sorted(f"{each.address}:80" for each in ask("web.discoverd.", "A")) == plain
        assert weights(daemon) == [f"{address} {weight}" for address, weight in shares.items()]
        targets = sorted(ask("_web._tcp.discoverd.", "SRV"), key=lambda each: each.target)
        assert [each.weight / 256 for each in targets] == list(shares.values())
        traefik = daemon.get("/v1/traefik").json["http"]["services"]["web"]["loadBalancer"]
        assert {s["url"][7:]: s.get("weight", 1) for s in traefik["servers"]} == shares
        rendered = [plain, list(shares.values()), {"version": "2.x", "percent": percent}]
        settles(lambda: json.loads((daemon.folder / "out").read_text()), rendered)
    assert "no traffic: the canary is at 0%" in daemon.explain()["svc/web/3"]["reason"]
    assert weights(daemon, "&version=2.x") == [f"{C} 1"]
    assert daemon.get("/v1/services/web/addresses?weights=maybe").status == 400


def test_xds_has_a_locality_for_each_share_and_no_gap_in_its_priorities(etcd, serve):
    near = {"ServerLabels": {"zone": "a"}}
    etcd.load(ONE_NEW | {"svc/web/4": session("127.0.0.4:80", **near)})
    ads = Ads(daemon := serve(WEB + canary(5), flags=["--prefer", "zone=a"]))
    ads.ask(EDS, "web")
    far = [("1-100", 38, [19, 19]), ("1-100-canary", 2, [2])]
    assert localities(ads) == [("0-100", 0, 1, [1]), *((name, 1, *rest) for name, *rest in far)]
    etcd.put("svc/web/4", session("127.0.0.4:80", Stopping=True, **near))
    assert localities(ads) == [(name, 0, *rest) for name, *rest in far]
    daemon.reload(WEB + canary(100))
    assert localities(ads) == [("last", 0, 1, [1])]


def test_a_patterns_services_prefer_a_zone_and_fail_over(etcd, serve):
    etcd.load({"svc/web/1": session(A), "svc/web/2": session(B, ServerLabels={"zone": "a"})})
    daemon = serve(PATTERN + 'prefer = {zone = "a"}\n' + canary(5))
    assert [each.get("priority") for each in daemon.set()["instances"]] == [1, None]
    assert daemon.set()["canary"]["percent"] == 5
    assert daemon.addresses() == [B]
    assert "no traffic: an instance of a lower priority" in daemon.explain()["svc/web/1"]["reason"]
    daemon.synced(etcd.delete("svc/web/2"))
    assert daemon.addresses() == [A]
