"""A drain receipt needs evidence."""

import pytest

from discoverd.outputs.xds.resources import EDS
from tests.support.ads import Ads
from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.system import cli, settles, until

A = "127.0.0.1:1"
SHORT = WEB + '[drain]\nwindow = "{}"\n'
DRAINING = session(A, Stopping=True)


def receipt(daemon, address=A):
    return daemon.set(query=f"/drained?address={address}")


def test_no_receipt_for_a_ready_unseen_stale_or_unknown_address(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format(0))
    assert "still ready" in receipt(daemon)["reason"]
    assert "typo" in receipt(daemon, "127.0.0.1:2")["reason"]
    daemon.synced(etcd.transact({"svc/web/1": DRAINING, "svc/web/2": session(A)}))
    assert "still ready" in receipt(daemon)["reason"]
    etcd.transact({"svc/web/1": None, "svc/web/2": None})
    assert cli("wait-drained", "web", A, "--url", daemon.url).returncode == 0
    etcd.kill()
    until(lambda: "stale" in (receipt(daemon)["reason"] or ""))
    assert "unknown" in receipt(serve(SHORT.format(0), ready=False))["reason"]


def test_a_young_daemon_gives_none_and_pollers_count_until_they_fetch(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1h"))
    polls = {"one": "/v1/services/web/addresses", "all": "/v1/traefik"}
    for agent, path in (polls | {"other": "/v1/services/web?label=x=y"}).items():
        daemon.get(path, headers={"User-Agent": agent})
    daemon.grpc_get()
    cli("get", "web", "--url", daemon.url)
    daemon.synced(etcd.put("svc/web/1", DRAINING))
    names = [laggard.split()[2].partition("/")[0] for laggard in receipt(daemon)["laggards"]]
    assert names == ["all", "grpc-python", "one"]
    for agent, path in polls.items():
        daemon.get(path, headers={"User-Agent": agent})
    daemon.grpc_get()
    assert "has been up for under" in receipt(daemon)["reason"]


def test_a_poller_that_has_left_is_forgotten(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1s"))
    daemon.addresses()
    etcd.put("svc/web/1", DRAINING)
    until(lambda: receipt(daemon)["drained"])


@pytest.mark.parametrize("fault", [None, "refused"], ids=["silent", "nack"])
def test_an_xds_client_counts_once_it_has_acked(etcd, serve, fault):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format(0))
    ads, _streams = Ads(daemon, "edge-1"), (daemon.events(), daemon.grpc_watch())
    ads.ask(EDS, "web")
    ads.answer(ads.next())
    etcd.put("svc/web/1", DRAINING)
    update = ads.next()
    if fault:
        ads.answer(update, fault)
    settles(lambda: receipt(daemon)["laggards"], ["xds 127.0.0.1 edge-1"])
    result = cli("wait-drained", "web", A, "--url", daemon.url, "--timeout", "200ms")
    assert (result.returncode, "edge-1" in result.stderr) == (1, True)
    if fault:
        etcd.delete("svc/web/1")
        update = ads.next()
    ads.answer(update)
    until(lambda: receipt(daemon)["drained"])


def test_an_xds_client_that_has_lost_its_stream_still_counts(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1h"))
    for laggards in (["xds 127.0.0.1 tester, disconnected"], []):
        ads = Ads(daemon)
        ads.ask(EDS, "web")
        ads.answer(ads.next())
        settles(lambda: [c["current"] for c in daemon.status()["consumers"]], [True])
        ads.close()
        settles(lambda: daemon.status()["xds"]["connected"], 0)
        daemon.synced(etcd.put("svc/web/1", DRAINING))
        assert receipt(daemon)["laggards"] == laggards


def test_a_failing_hook_is_a_laggard(etcd, serve):
    etcd.put("svc/web/1", DRAINING)
    daemon = serve(SHORT.format(0) + '[hooks.lb]\nservice = "web"\ncommand = ["test", "-e", "ok"]')
    assert receipt(daemon)["laggards"] == ["hook lb"]
    (daemon.folder / "ok").touch()
    until(lambda: receipt(daemon)["drained"])


@pytest.mark.parametrize("path", ["/v1/services/web", "/v1/traefik", "/v1/prometheus"])
def test_a_poller_that_was_turned_away_counts(etcd, serve, path):
    etcd.put("svc/web/1", DRAINING)
    etcd.kill()
    daemon = serve(SHORT.format("1h"), ready=False)
    assert daemon.get(path, headers={"User-Agent": "lb"}).status == 503
    etcd.start()
    settles(lambda: receipt(daemon)["laggards"], ["poller 127.0.0.1 lb"])


def test_another_client_with_the_same_name_does_not_stand_for_a_lost_one(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve(SHORT.format("1h") + WEB.replace("web", "api"))
    for name in ("web", "api"):
        ads = Ads(daemon)
        ads.ask(EDS, name)
        ads.answer(ads.next())
        ads.close()
        settles(lambda: daemon.status()["xds"]["connected"], 0)
    daemon.synced(etcd.put("svc/web/1", DRAINING))
    assert receipt(daemon)["laggards"] == ["xds 127.0.0.1 tester, disconnected"]


def test_a_refused_long_poller_counts_whatever_bytes_its_agent_holds(etcd, serve):
    etcd.put("svc/web/1", DRAINING)
    daemon = serve(SHORT.format("1h") + "[limits]\nwatchers = 1")
    digest = daemon.events().next()["digest"]
    reply = daemon.get(f"/v1/services/web?after={digest}", headers={"User-Agent": "caf\xe9"})
    assert reply.status == 429
    settles(lambda: receipt(daemon)["laggards"], ["poller 127.0.0.1 caf?"])
