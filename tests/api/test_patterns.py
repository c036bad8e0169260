"""Services that appear by themselves."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import dns.message
import dns.query
import msgspec
import pytest
from dns import rcode

from discoverd.client import Client
from discoverd.outputs.xds.resources import CDS
from tests.support.ads import Ads
from tests.support.daemon import PATTERN, WEB
from tests.support.etcd import session
from tests.support.system import ROOT, cli, free_port, settles, until

A, B, C = "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"


def names(daemon):
    return sorted(daemon.status()["services"])


def test_a_service_appears_and_stays_empty_across_restarts(etcd, serve):
    daemon = serve("", flags=["--pattern", "svc/{service}/"])
    assert daemon.get("/v1/services/web").status == 404
    daemon.synced(etcd.transact({"svc/web/1": session(A), "svc/api/1": session(B), "svc/x": "x"}))
    assert (names(daemon), daemon.addresses()) == (["api", "web"], [A])
    daemon.synced(etcd.delete("svc/web/1"))
    assert daemon.addresses() == []
    daemon.stop()
    assert daemon.start().addresses() == []
    assert not daemon.set()["stale"]
    daemon.stop()
    etcd.kill()
    assert (daemon.start().addresses(), daemon.addresses("api")) == ([], [B])
    assert daemon.set()["stale"]
    assert daemon.get("/v1/services/other").status == 503


def test_a_pattern_with_new_names_does_not_start_as_empty(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(PATTERN)
    daemon.stop()
    etcd.kill()
    daemon.config.write_text(PATTERN + 'name = "{service}-x"')
    daemon.start(ready=False)
    until(lambda: daemon.status()["uptime_seconds"] > 3)
    assert daemon.get("/v1/traefik").status == 503


def test_streams_and_long_polls_wait_for_a_name(etcd, serve):
    daemon = serve(PATTERN)
    events, watch = daemon.events(), daemon.grpc_watch()
    with ThreadPoolExecutor() as pool, Client(daemon.grpc) as client:
        poll = pool.submit(daemon.get, "/v1/services/web?after=0&wait=30s")
        view = pool.submit(client.view, "web")
        until(lambda: len(daemon.status()["consumers"]) >= 3)
        assert names(daemon) == []
        assert daemon.get("/v1/services/web?after=0&wait=10ms").status == 404
        etcd.put("svc/web/1", session(A))
        assert poll.result().json["instances"][0]["address"] == A
        assert view.result().pick() == A
    assert events.next()["instances"][0]["address"] == A
    assert A in str(watch.next())


def test_before_the_first_list_nothing_passes_for_absent(etcd, proxy, serve):
    etcd.put("svc/web/1", session(A))
    proxy.cut()
    port = free_port()
    daemon = serve(PATTERN, proxy.address, ready=False, flags=["--dns", f"127.0.0.1:{port}"])

    def ask(name):
        return dns.query.udp(dns.message.make_query(name, "A"), "127.0.0.1", 10, port)

    (ads := Ads(daemon)).ask(CDS)
    for path in ("/readyz", "/v1/services/web", "/v1/traefik", "/v1/prometheus"):
        assert daemon.get(path).status == 503, path
    assert ask("web.discoverd.").rcode() == rcode.SERVFAIL
    proxy.heal()
    assert len(ads.next().resources) == 1
    assert ask("web.discoverd.").answer[0][0].address == "127.0.0.1"
    assert ask("api.discoverd.").rcode() == rcode.NXDOMAIN
    daemon.synced(etcd.put("svc/api/1", session("127.0.0.2:1")))
    assert ask("api.discoverd.").answer[0][0].address == "127.0.0.2"


def test_an_unknown_name_with_capitals_does_not_pass_for_absent_in_dns(proxy, serve):
    proxy.cut()
    flags = ["--dns", f"127.0.0.1:{(port := free_port())}"]
    serve(PATTERN + 'name = "Prod-{service}"\n', proxy.address, ready=False, flags=flags)
    reply = dns.query.udp(dns.message.make_query("Prod-web.discoverd.", "A"), "127.0.0.1", 10, port)
    assert reply.rcode() == rcode.SERVFAIL


def test_nor_does_one_for_which_there_is_no_room(etcd, serve):
    etcd.load({"svc/Api/1": session(A), "svc/Web/1": session(B)})
    flags = ["--dns", f"127.0.0.1:{(port := free_port())}"]
    serve(PATTERN + "[limits]\nservices = 1\n", flags=flags)
    reply = dns.query.udp(dns.message.make_query("Web.discoverd.", "A"), "127.0.0.1", 10, port)
    assert reply.rcode() == rcode.SERVFAIL


def test_xds_has_a_patterns_saved_services_while_another_is_unknown(etcd, proxy, serve):
    etcd.put("svc/api/1", session(A))
    daemon = serve(PATTERN, proxy.address)
    daemon.stop()
    proxy.cut()
    daemon.config.write_text(PATTERN + '[services.new]\nprefix = "new/"\n')
    (ads := Ads(daemon.start(ready=False))).ask(CDS)
    assert len(ads.next().resources) == 2


def test_a_reload_moves_a_service_between_pattern_and_entry_unnoticed(etcd, serve):
    etcd.load({"svc/web/1": session(A), "svc/api/1": session(B, "2.0.0")})
    daemon = serve()
    events = daemon.events()
    events.next()
    daemon.reload(PATTERN)
    settles(lambda: names(daemon), ["api", "web"])
    daemon.reload(PATTERN + 'min_version = "2.0.0"\n' + WEB)
    etcd.load({"svc/web/2": session(C), "svc/api/2": session(C)})
    while (seen := [each["address"] for each in events.next()["instances"]]) != [A, C]:
        assert seen == [A]
    settles(lambda: daemon.explain("api")["svc/api/2"]["status"], "filtered")
    daemon.reload(WEB)
    assert names(daemon) == ["web"]


def test_a_found_service_is_held_when_its_leases_are_lost(etcd, serve):
    daemon = serve(PATTERN)
    daemon.synced(etcd.put("svc/web/1", session(daemon.http), lease := etcd.lease(60)))
    etcd.revoke(lease)
    daemon.synced(etcd.revision())
    assert [each["held"] for each in daemon.set()["instances"]] == [True]


def test_conflicts_and_bad_names_are_reported(etcd, serve):
    etcd.load({"svc/web/1": session(A), "other/web/1": session(B), "svc/a b/1": session(C)})
    daemon = serve(PATTERN + '[patterns.other]\nprefix = "other/{service}/"')
    assert (names(daemon), daemon.addresses()) == (["web"], [A])
    shown = cli("status", "--url", daemon.url).stdout
    assert "pattern 'all' gives the name 'web' too" in shown
    assert "the name 'a b' may hold only" in shown
    assert daemon.metric('discoverd_pattern_passed_over{pattern="other"}') == 1


def test_a_hook_for_every_service(etcd, serve):
    save = "import sys; open('input', 'w').write(sys.stdin.read())"
    hook = '[hooks.h]\nservice = "*"\ntemplate = "t.j2"\npath = "out"\nmin_interval = 0\n'
    daemon = serve(
        f"{PATTERN}{hook}command = {json.dumps([sys.executable, '-c', save])}", start=False
    )
    template = (
        "{% for name, s in services.items() %}{{ name }}={{ s.addresses | join }};{% endfor %}"
    )
    (daemon.folder / "t.j2").write_text(template)
    daemon.start()
    written = (daemon.folder / "out").read_text
    settles(written, "")
    etcd.load({"svc/web/1": session(A), "svc/api/1": session(B)})
    settles(written, f"api={B};web={A};")
    etcd.delete("svc/web/1")
    settles(written, f"api={B};web=;")
    settles(lambda: daemon.status()["hooks"]["h"]["state"], "applied")
    told = json.loads((daemon.folder / "input").read_text())["services"]
    assert [each["address"] for each in told["web"]["departed"]] == [A]
    assert told["api"]["departed"] == []


@pytest.mark.parametrize(
    "roles",
    [
        ["rootcoord", "querycoord", "datacoord", "indexcoord", "indexnode-1", "querynode-1"],
        ["mixcoord", "streamingnode-1", "datanode-1", "querynode-1"],
    ],
    ids=["2.3", "2.6"],
)
def test_the_milvus_config_has_the_roles_that_are_there(etcd, serve, roles):
    root = "by-dev/meta/session/"
    etcd.load({root + key: session(A) for key in (*roles, "proxy-1")})
    etcd.load({f"{root}{roles[0]}-7": session(B), f"{root}id": "7", f"{root}version": "2.6.0"})
    daemon = serve((ROOT / "config/milvus.toml").read_text())
    expected = {role.partition("-")[0]: [A] for role in roles} | {"proxy": ["127.0.0.1:19530"]}
    assert {name: daemon.addresses(name) for name in names(daemon)} == expected


@pytest.mark.parametrize(("typed", "real"), [("svc/web", "/svc/web"), ("/svc/web", "svc/web")])
def test_a_prefix_that_is_one_slash_off_is_pointed_out(etcd, serve, typed, real):
    etcd.put(f"{real}/1", session(A))
    daemon = serve(f'[services.web]\nprefix = "{typed}"')
    hint = f"etcd has no key at '{typed}', but has at '{real}'"
    (logged,) = until(lambda: daemon.logged("a prefix has no key, but a similar one has"))
    assert logged["similar"] == real
    assert hint in cli("status", "--url", daemon.url).stdout
    assert hint in cli("explain", "web", "--url", daemon.url).stdout


@pytest.mark.parametrize("services", [0, 2500])
def test_status_is_indented_at_any_size(etcd, serve, services):
    etcd.load({f"svc/s{n}/1": session("127.0.0.1:1") for n in range(services)})
    reply = serve(PATTERN).get("/status")
    assert len(reply.json["services"]) == services
    assert reply.text == msgspec.json.format(reply.text) + "\n"
