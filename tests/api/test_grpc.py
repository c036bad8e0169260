import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.system import settles


def refusal(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code().name, caught.value.details()


def test_one_stream_carries_many_selectors_and_deltas(etcd, serve):
    etcd.load(
        {
            "svc/web/1": session("127.0.0.2:1"),
            "svc/web/2": session("127.0.0.3:1"),
            "svc/api/1": session("127.0.0.4:1"),
        }
    )
    daemon = serve(WEB + WEB.replace("web", "api"))
    watch = daemon.grpc_watch({"service": "web"}, {"service": "api"}, deltas=True)
    first = [(s.selector, s.service, s.delta, len(s.instances)) for s in watch.next().sets]
    assert first == [(0, "web", False, 2), (1, "api", False, 1)]
    etcd.transact({"svc/web/1": None, "svc/web/3": session("127.0.0.5:1")})
    (delta,) = watch.next().sets
    assert (delta.delta, list(delta.removed)) == (True, ["svc/web/1"])
    assert [instance.address for instance in delta.instances] == ["127.0.0.5:1"]
    assert delta.digest == daemon.set()["digest"]


def test_a_large_set_reaches_a_stock_client_in_parts(etcd, serve):
    for n in range(100):
        etcd.put(f"svc/web/{n}", session("127.0.0.2:1", ServerLabels={"pad": "x" * 100_000}))
    watch = serve().grpc_watch()
    messages = [watch.next()]
    while messages[-1].more:
        messages.append(watch.next())
    parts = [part for message in messages for part in message.sets]
    assert [part.delta for part in parts] == [False] + [True] * (len(parts) - 1)
    assert len(messages) > 2
    assert len({instance.key for part in parts for instance in part.instances}) == 100


def test_errors(serve):
    daemon = serve()
    assert refusal(lambda: daemon.grpc_get("wbe")) == (
        "NOT_FOUND",
        "no service 'wbe'; did you mean 'web'?",
    )
    assert refusal(lambda: daemon.grpc_get(version=">x"))[0] == "INVALID_ARGUMENT"
    assert refusal(daemon.grpc_watch({"service": "web"}, {"service": "x"}).next)[0] == "NOT_FOUND"
    assert daemon.metric("discoverd_watchers") == 0


def test_unknown_is_unavailable_and_streams_wait_for_etcd(etcd, serve):
    etcd.kill()
    daemon = serve(ready=False)
    health = health_pb2_grpc.HealthStub(daemon.channel)

    def serving():
        return health.Check(health_pb2.HealthCheckRequest()).status == 1

    watch, events = daemon.grpc_watch(), daemon.events()
    settles(lambda: "connection refused" in daemon.status()["etcd"]["error"], True)
    assert refusal(daemon.grpc_get)[0] == "UNAVAILABLE"
    assert not serving()
    for path in ("/readyz", "/v1/services", "/v1/services/web", "/v1/traefik", "/v1/prometheus"):
        reply = daemon.get(path)
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert daemon.get("/healthz").status == 200
    assert daemon.status()["services"]["web"]["ready"] is None
    etcd.start()
    assert list(watch.next().sets[0].instances) == events.next()["instances"] == []
    settles(serving, True)


def test_reflection(serve):
    database = ProtoReflectionDescriptorDatabase(serve().channel)
    assert {"discoverd.v1.Discovery", "grpc.health.v1.Health"} <= set(database.get_services())
    (service,) = database.FindFileContainingSymbol("discoverd.v1.Discovery").service
    assert [method.name for method in service.method] == ["Get", "Watch"]


def test_a_transaction_over_services_that_share_a_watch_is_one_batch(etcd, serve):
    daemon = serve(WEB + '[services.all]\nprefix = "svc/"')
    watch = daemon.grpc_watch({"service": "web"}, {"service": "all"})
    watch.next()
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    assert [len(each.instances) for each in watch.next().sets] == [1, 1]


def test_a_health_watch_keeps_no_long_name(serve):
    watch = health_pb2_grpc.HealthStub(serve().channel).Watch
    assert (
        next(watch(health_pb2.HealthCheckRequest())).status
        == health_pb2.HealthCheckResponse.SERVING
    )
    long = health_pb2.HealthCheckRequest(service="x" * 1000)
    assert refusal(lambda: next(watch(long)))[0] == "INVALID_ARGUMENT"


def test_a_watch_of_too_many_filters_is_refused_at_once(serve):
    watch = serve().grpc_watch(*({"service": "web", "min_version": f"0.{n}"} for n in range(257)))
    assert refusal(watch.next)[1] == "a stream may have 256 distinct filters at most (limits.views)"
