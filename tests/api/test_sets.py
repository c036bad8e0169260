"""The main job, seen over HTTP and gRPC at once."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.system import settles, until

A, B, C = "127.0.0.1:1", "127.0.0.1:2", "127.0.0.1:3"


def states(daemon):
    """Each address's state, on which HTTP and gRPC must agree."""
    http, rpc = daemon.set(), daemon.grpc_get()
    assert (http["digest"], http["version"], http["revision"]) == (
        rpc.digest,
        rpc.version,
        rpc.revision,
    )
    found = {instance["address"]: instance["state"] for instance in http["instances"]}
    assert found == {instance.address: instance.state for instance in rpc.instances}
    return found


def test_the_published_shape(etcd, serve):
    revision = etcd.put("svc/web-7", session(A, "2.6.1", ServerID=7, ServerLabels={"zone": "a"}))
    answer = serve().set()
    assert len(answer.pop("digest")) == 32
    assert answer.pop("version") > 1.7e15
    instance = {"key": "svc/web-7", "address": A, "id": "7", "version": "2.6.1", "state": "ready"}
    assert answer == {
        "service": "web",
        "revision": revision,
        "stale": False,
        "instances": [instance | {"labels": {"zone": "a"}}],
    }


def test_minimum_version_draining_and_lease_expiry(etcd, serve):
    daemon = serve(WEB + 'min_version = "0.1.0"')
    assert states(daemon) == {}
    for n, version in enumerate(["0.2.0", "0.4.0", "0.1.0", "0.0.1"], 1):
        daemon.synced(etcd.put(f"svc/web/{n}", session(f"127.0.0.1:{n}", version)))
    assert states(daemon) == {A: "ready", B: "ready", C: "ready"}
    daemon.synced(etcd.put("svc/web/2", session(B, "0.4.0", Stopping=True)))
    assert states(daemon) == {A: "ready", B: "draining", C: "ready"}
    assert daemon.addresses() == [A, C]
    counts = daemon.status()["services"]["web"]
    assert [counts[kind] for kind in ("ready", "draining", "filtered", "rejected")] == [2, 1, 1, 0]
    etcd.put("svc/web/1", session(A, "0.2.0"), etcd.lease(1))
    settles(lambda: states(daemon), {B: "draining", C: "ready"})


def test_a_write_that_changes_nothing_published_wakes_nobody(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve()
    before, events, watch = daemon.set(), daemon.events(), daemon.grpc_watch()
    events.next(), watch.next()
    with ThreadPoolExecutor() as pool:
        poll = pool.submit(daemon.set, "web", f"?after={before['digest']}&wait=60s")
        settles(lambda: daemon.metric("discoverd_watchers"), 3)
        etcd.put("svc/web/1", session(A))
        daemon.synced(etcd.put("svc/web/1", session(A, LeaseID=5)))
        assert daemon.set() == before
        revision = etcd.put("svc/web/2", session(B))
        seen = poll.result()["revision"], events.next()["revision"], watch.next().sets[0].revision
    assert seen == (revision,) * 3


def test_two_daemons_with_different_histories_agree_on_the_digest(etcd, serve):
    first = serve()
    etcd.put("svc/web/3", session(C))
    etcd.put("svc/web/2", session(B, ServerLabels={"b": "1", "a": "2"}))
    first.synced(etcd.transact({"svc/web/1": session(A), "svc/web/3": None}))
    second = serve()
    assert first.set()["digest"] == second.set()["digest"] == second.grpc_get().digest


def test_a_transaction_is_published_whole(etcd, serve):
    etcd.put("svc/web/0", session(A))
    events = serve().events()
    for n in range(200):
        last = etcd.transact({f"svc/web/{n}": None, f"svc/web/{n + 1}": session(A)})
    while (event := events.next())["revision"] < last:
        assert len(event["instances"]) == 1


def test_a_bad_record_is_explained_and_logged_once_while_the_rest_are_served(etcd, serve):
    etcd.load({"svc/web/1": session(A), "svc/web/2": "{", "svc/webhook/1": session(B)})
    daemon = serve()
    daemon.synced(etcd.put("svc/web/2", "{"))
    assert daemon.addresses() == [A]
    rows = daemon.explain()
    assert [row["status"] for row in rows.values()] == ["ready", "rejected", "ignored"]
    assert "JSON" in rows["svc/web/2"]["reason"]
    assert [line["key"] for line in daemon.logged("record rejected")] == ["svc/web/2"]
    assert [line["key"] for line in daemon.logged("key passed over")] == ["svc/webhook/1"]
    assert daemon.metric('discoverd_records{service="web",status="rejected"}') == 1


def test_nested_prefixes_and_exact_keys_share_one_watch(etcd, serve):
    daemon = serve(WEB + '[services.all]\nprefix = "svc/"\n[services.one]\nkey = "svc/web"')
    etcd.load({"svc/web": session(A), "svc/web-1": session(B), "svc/api/1": session(C)})
    settles(lambda: [daemon.addresses(n) for n in ("one", "web", "all")], [[A], [A, B], [C, A, B]])
    assert daemon.status()["etcd"]["watches"] == 1


def test_filters_narrow_and_keep_the_services_version(etcd, serve):
    etcd.put("svc/web/0", session("127.0.0.1:9", "0.1.0"))
    etcd.put("svc/web/1", session(A, "1.0.0", ServerLabels={"zone": "a"}))
    etcd.put("svc/web/2", session(B, "2.0.0", ServerLabels={"zone": "a", "x": "y=z"}))
    daemon = serve(WEB + 'min_version = "1.0.0"')
    assert daemon.addresses(query="?min_version=0.0.1") == [A, B]
    assert daemon.addresses(query="?version=%3C2.0.0") == [A]
    assert daemon.addresses(query="?label=zone=a&label=x=y=z") == [B]
    before = daemon.set(query="?min_version=2")
    daemon.synced(etcd.delete("svc/web/1"))
    after, whole = daemon.set(query="?min_version=2"), daemon.set()
    assert after["digest"] == before["digest"] == daemon.grpc_get(labels={"x": "y=z"}).digest
    assert (after["version"], after["revision"]) == (whole["version"], whole["revision"])


def test_the_record_view_follows_the_stored_bytes(etcd, serve):
    etcd.put("svc/web/1", session(A))
    daemon = serve()
    events = daemon.events(query="?record=true")
    first = events.next()
    etcd.put("svc/web/1", session(A, LeaseID=2))
    second = events.next()
    assert json.loads(second["instances"][0]["record"])["LeaseID"] == 2
    assert first["digest"] != second["digest"] == daemon.grpc_get(record=True).digest
    assert first["version"] == second["version"]


@pytest.mark.parametrize("suffix", ["", "/addresses"])
def test_conditional_requests_and_long_poll_time_outs(etcd, serve, suffix):
    daemon, path = serve(), f"/v1/services/web{suffix}"
    etag = daemon.get(path).headers["ETag"]
    assert etag == f'W/"{daemon.set()["digest"]}"'
    assert daemon.get(path, headers={"If-None-Match": f'"x", {etag}'}).status == 304
    assert daemon.get(f"{path}?after={daemon.set()['digest']}&wait=50ms").status == 200
    etcd.put("svc/web/1", session(A))
    until(lambda: daemon.get(path, headers={"If-None-Match": etag}).status == 200)


def test_what_if(etcd, serve):
    etcd.load({"svc/web/1": session(A, "1.0.0"), "svc/web/2": session(B, "2.0.0")})
    daemon = serve()
    some = daemon.set(query="/explain?min_version=2.0.0")
    assert [row["address"] for row in some["keys"] if row.get("what_if")] == [A]
    assert "warning" not in some
    assert "no ready instance" in daemon.set(query="/explain?min_version=3.0.0")["warning"]


def test_bad_requests_name_their_cause(serve):
    daemon = serve()
    for path, status, cause in [
        ("/v1/services/wbe", 404, "did you mean 'web'"),
        ("/v1/services/web/adresses", 404, "addresses"),
        ("/v1/services/web?min_verison=1", 400, "did you mean 'min_version'"),
        ("/v1/services/web?min_version=", 400, "not a semantic version"),
        ("/v1/services/web?version=%3E%3Dx", 400, "bad version range"),
        ("/v1/services/web?version=" + "1+" * 200, 400, "at most 256"),
        ("/v1/services/web?version=1&version=2", 400, "twice"),
        ("/v1/services/web?label=zone", 400, "NAME=VALUE"),
        ("/v1/services/web?wait=11m", 400, "600s at most"),
        ("/v1/services/web?record=yes", 400, "true or false"),
        ("/v1/traefik?label=a=b", 400, "unknown parameter"),
    ]:
        reply = daemon.get(path)
        assert (reply.status, cause in reply.json["error"]) == (status, True), reply.text
    assert daemon.get("/v1/services/web", method="POST").status == 405


def test_a_large_popular_reply_arrives_intact_however_it_is_asked_for(etcd, serve):
    etcd.load({f"svc/web/{n}": session(A) for n in range(3000)})
    daemon = serve()
    body = daemon.get("/v1/services/web").text.encode()
    request = b"%s /v1/services/web HTTP/1.%d\r\nHost: localhost\r\n\r\n"
    with socket.create_connection(daemon.http.split(":")) as link:
        # More than the socket's buffers take, and then an HTTP/1.0 request, which closes it.
        link.sendall(request % (b"GET", 1) * 60 + request % (b"HEAD", 1) + request % (b"GET", 0))
        replies = re.split(
            rb"HTTP/1\.. 200 OK\r\n.*?\r\n\r\n", link.makefile("rb").read(), flags=re.S
        )
    assert replies == [b"", *[body] * 60, b"", body]
