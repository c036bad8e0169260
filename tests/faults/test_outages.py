"""Cuts, outages and failover. `make chaos` measures how long each takes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import pytest

from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.proxy import Proxy
from tests.support.system import settles, until


def test_a_delete_compacted_while_cut_off_is_not_missed(etcd, proxy, serve):
    etcd.load({"svc/web/1": session("127.0.0.2:1"), "svc/web/2": session("127.0.0.3:1")})
    daemon = serve(endpoints=proxy.address)
    proxy.cut()
    etcd.compact(etcd.delete("svc/web/1"))
    proxy.heal()
    settles(daemon.addresses, ["127.0.0.3:1"])


@pytest.mark.parametrize("fault", ["cut", "black_hole"])
def test_every_output_shows_an_outage_and_the_recovery(etcd, proxy, serve, fault):
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    daemon, path = serve(endpoints=proxy.address), "/v1/services/web"
    fresh, events, watch = daemon.get(path), daemon.events(), daemon.grpc_watch(deltas=True)
    events.next(), watch.next()
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(daemon.set, "web", f"?after={fresh.json['digest']}&wait=60s")
        settles(lambda: daemon.metric("discoverd_watchers"), 3)
        getattr(proxy, fault)()
        assert poll.result()["stale"]
    flipped, (update,) = events.next(), watch.next().sets
    assert flipped.pop("age_seconds") > 0
    assert flipped == fresh.json | {"stale": True}
    assert (update.stale, update.age_seconds > 0) == (True, True)
    stale = daemon.get(path, headers={"If-None-Match": fresh.headers["ETag"]})
    assert (stale.status, stale.json["stale"]) == (200, True)
    assert daemon.get(path, headers={"If-None-Match": stale.headers["ETag"]}).status == 200
    for other in (f"{path}/addresses", "/v1/traefik", "/v1/prometheus", "/v1/services"):
        assert float(daemon.get(other).headers["Discoverd-Age"]) > 0
        assert daemon.get(f"{other}?max_stale=0.1").status == 503
    assert daemon.get(f"{path}?max_stale=1h").status == daemon.get("/readyz").status == 200
    assert daemon.grpc_get().age_seconds > 0
    with pytest.raises(grpc.RpcError, match="max_stale"):
        daemon.grpc_get(max_stale="1ms")
    assert daemon.metric('discoverd_service_stale{service="web"}') == 1

    proxy.heal()
    assert events.next() == fresh.json
    assert not watch.next().sets[0].stale
    assert daemon.get(path, headers={"If-None-Match": stale.headers["ETag"]}).status == 200
    assert not daemon.set(query=f"?after={stale.headers['ETag']}&wait=600s")["stale"]


@pytest.mark.parametrize("fault", ["kill", "freeze", "isolate"])
def test_failover_from_the_member_in_use(cluster, serve, fault):
    daemon = serve(endpoints=",".join(member.address for member in cluster.members))
    member = cluster.at(daemon.status()["etcd"]["endpoint"])
    cluster.isolate(member) if fault == "isolate" else getattr(member, fault)()
    cluster.put("svc/web/1", session("127.0.0.2:1"), avoid=member)
    settles(daemon.addresses, ["127.0.0.2:1"])
    assert cluster.at(daemon.status()["etcd"]["endpoint"]) is not member


def test_members_are_learnt_overridden_and_dropped_but_seeds_stay(cluster, serve, stack):
    seed, second, third = cluster.members
    detour = stack.enter_context(closing(Proxy(second.address)))
    overrides = f'overrides = {{"{second.address}" = "{detour.address}"}}'
    daemon = serve(WEB + f"[etcd]\nlearn_members = true\n{overrides}", seed.address)

    def endpoints():
        return {url.removeprefix("http://") for url in daemon.status()["etcd"]["endpoints"]}

    settles(endpoints, {seed.address, detour.address, third.address})
    seed.kill()
    cluster.put("svc/web/1", session("127.0.0.2:1"))
    settles(daemon.addresses, ["127.0.0.2:1"])
    seed.start()
    listing = seed.ctl("member", "list").splitlines()
    third_id = next(line.split(",")[0] for line in listing if third.address in line)
    until(lambda: seed.ctl("member", "remove", third_id), step=0.5)
    settles(endpoints, {seed.address, detour.address})
