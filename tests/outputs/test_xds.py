"""The protocol's corners. Real Envoy and gRPC clients are in tests/programs."""

import grpc
import pytest

from discoverd.outputs.xds.resources import CDS, EDS, LDS
from tests.support.ads import Ads, assignments
from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.system import settles

API = WEB.replace("web", "api")


def test_unknown_endpoints_are_withheld_and_empty_ones_sent(etcd, serve):
    etcd.kill()
    ads = Ads(serve(WEB + API, ready=False))
    ads.ask(EDS, "web", "absent", "web@junk")
    ads.ask(CDS)
    clusters = ads.answer(ads.next())
    assert (clusters.type_url, len(clusters.resources)) == (CDS, 2)
    etcd.start()
    assert assignments(ads.next()) == {"web": []}


def test_only_changed_assignments_are_sent_and_ready_beats_draining(etcd, serve):
    etcd.put("svc/web/1", session("127.0.0.1:1", Stopping=True))
    daemon = serve(WEB + API)
    ads = Ads(daemon)
    ads.ask(EDS, "web", "web@2.0.0", "api")
    first = ads.answer(ads.next())
    assert assignments(first) == {"api": [], "web": [(1, "DRAINING")], "web@2.0.0": []}
    etcd.put("svc/web/2", session("127.0.0.1:1"))
    assert assignments(ads.answer(ads.next())) == {"web": [(1, "HEALTHY")]}
    daemon.synced(etcd.delete("svc/web/2"))
    other = Ads(serve(WEB + API))
    other.ask(EDS, "api", "web", "web@2.0.0")
    assert other.next().version_info == first.version_info


def test_a_nack_shows_and_is_answered_only_by_something_new(etcd, serve):
    daemon = serve(WEB + API)
    ads = Ads(daemon)
    ads.ask(EDS, "web", "api")
    ads.answer(ads.next(), error="I do not like it")
    settles(lambda: daemon.status()["xds"]["clients"][0]["eds"]["nack"], "I do not like it")
    etcd.put("svc/web/1", session("127.0.0.1:1"))
    assert assignments(ads.answer(ads.next())) == {"api": [], "web": [(1, "HEALTHY")]}
    settles(lambda: daemon.status()["xds"]["clients"][0]["eds"]["acks"], 1)
    assert daemon.metric("discoverd_xds_nacks_total") == 1


def test_removing_a_refused_service_lets_the_others_through(serve):
    ads = Ads(daemon := serve(WEB + API))
    ads.ask(CDS)
    ads.answer(ads.next())
    ads.ask(EDS, "web", "api")
    ads.answer(ads.next(), "api is bad")
    settles(lambda: daemon.status()["xds"]["refusing"], 1)
    daemon.reload(WEB)
    assert len(ads.next().resources) == 1
    assert assignments(ads.next()) == {"web": []}


def test_endpoints_are_sent_again_for_new_clusters_alone(serve):
    ads = Ads(serve(WEB + API))
    ads.ask(EDS, "web", "api")
    ads.answer(ads.next())
    for clusters, new in ((["web"], "web"), (["web", "api"], "api")):
        ads.ask(CDS, *clusters)
        assert len(ads.answer(ads.next()).resources) == len(clusters)
        assert assignments(ads.answer(ads.next())) == {new: []}


@pytest.mark.parametrize("kind", [LDS, CDS, EDS], ids=["LDS", "CDS", "EDS"])
def test_a_client_that_left_a_response_unanswered_can_subscribe_again(serve, kind):
    """Once grpc-java has unsubscribed from everything, it ACKs nothing."""
    ads = Ads(serve())
    for _ in range(3):
        ads.ask(kind, "web")
        assert len(ads.next().resources) == 1
        ads.ask(kind)


def test_draining_endpoints_never_let_envoy_eject_the_last_ready_one(etcd, serve):
    etcd.load(
        {"svc/web/1": session("127.0.0.1:1"), "svc/web/2": session("127.0.0.1:2", Stopping=True)}
    )
    ads = Ads(serve())
    ads.ask(EDS, "web")
    assert assignments(ads.answer(ads.next())) == {"web": [(1, "HEALTHY")]}
    etcd.put("svc/web/3", session("127.0.0.1:3"))
    assert assignments(ads.next()) == {"web": [(1, "HEALTHY"), (2, "DRAINING"), (3, "HEALTHY")]}


def test_a_padded_name_is_no_resource_and_too_many_are_refused(serve):
    ads = Ads(serve())
    ads.ask(EDS, "web", "web~1.0.0" + " " * 1000)
    assert list(assignments(ads.answer(ads.next()))) == ["web"]
    ads.ask(EDS, *map(str, range(50_001)))
    with pytest.raises(grpc.RpcError, match="50000 resources at most"):
        ads.next(10)
