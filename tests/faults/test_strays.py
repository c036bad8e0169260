"""One of the configured endpoints belongs to another cluster."""

from contextlib import closing

import pytest

from tests.support.daemon import WEB
from tests.support.etcd import Etcd, session
from tests.support.proxy import Proxy
from tests.support.system import settles, until

A, FOREIGN = "127.0.0.2:1", "127.0.0.9:1"


@pytest.fixture
def stray(tmp_path, stack):
    """A link to another cluster."""
    other = stack.enter_context(closing(Etcd(tmp_path, "other"))).start()
    other.put("svc/web/foreign", session(FOREIGN))
    return stack.enter_context(closing(Proxy(other.address)))


@pytest.fixture
def links(etcd, stack):
    """Two links to the right one."""
    etcd.put("svc/web/1", session(A))
    return [stack.enter_context(closing(Proxy(etcd.address))) for _ in range(2)]


def endpoints(*links):
    return ",".join(link.address for link in links)


def error(daemon):
    return daemon.status()["services"]["web"]["error"] or ""


def test_the_majority_is_followed_through_blips_and_restarts(serve, links, stray):
    for link in links:
        link.delay(0.3)  # so that the stray one answers first
    daemon = serve(endpoints=endpoints(*links, stray))
    assert daemon.addresses() == [A]
    assert list(daemon.status()["etcd"]["other_clusters"]) == [f"http://{stray.address}"]
    (line,) = daemon.logged("an endpoint belongs to another cluster")
    assert line["endpoint"] == f"http://{stray.address}"
    for link in links:
        link.cut()
    for _ in ("after a blip", "after a restart"):
        until(lambda: f"{stray.address} belongs to cluster" in error(daemon))
        settles(lambda: (daemon.addresses(), daemon.set()["stale"]), ([A], True))
        daemon.stop()
        daemon.start()
    links[0].heal()
    settles(lambda: (daemon.addresses(), daemon.set()["stale"]), ([A], False))


def test_on_a_tie_services_stay_unknown(serve, links, stray):
    daemon = serve(endpoints=endpoints(links[0], stray), ready=False)
    until(lambda: "none has a majority" in error(daemon))
    assert daemon.get("/v1/services/web").status == 503
    assert len(daemon.status()["etcd"]["other_clusters"]) == 2


def test_a_provisional_choice_gives_way_and_nothing_of_it_is_held(serve, links, stray):
    for link in links:
        link.cut()
    daemon = serve(endpoints=endpoints(*links, stray))
    assert (daemon.addresses(), daemon.status()["etcd"]["provisional"]) == ([FOREIGN], True)
    links[0].heal()
    settles(lambda: daemon.get("/v1/services/web").status, 503)
    links[1].heal()
    assert until(daemon.addresses) == [A]
    assert not daemon.status()["etcd"]["provisional"]


def test_other_endpoints_clear_the_saved_cluster_id(serve, links, stray):
    daemon = serve(endpoints=endpoints(*links))
    daemon.stop()
    links[0].cut()
    daemon.endpoints = endpoints(links[0], stray)
    assert daemon.start().addresses() == [FOREIGN]


def test_the_wait_for_a_majority_is_no_reason_to_fall_back(serve, links):
    links[1].black_hole()
    daemon = serve(WEB + f'fallback = ["{FOREIGN}"]', endpoints(*links))
    assert (daemon.addresses(), daemon.logged("serving fallback addresses")) == ([A], [])
