"""A record's weight and priority reach HTTP and gRPC."""

SKYDNS = '[services.web]\nprefix = "/skydns/local/web"\nformat = "skydns"\nport = 80\n'


def test_both_apis_carry_the_weight_unless_it_is_the_default(etcd, serve):
    etcd.put("/skydns/local/web/1", '{"host":"127.0.0.2"}')
    etcd.put("/skydns/local/web/2", '{"host":"127.0.0.3","weight":5,"priority":20}')
    daemon = serve(SKYDNS)
    over_http = [(each.get("weight"), each["priority"]) for each in daemon.set()["instances"]]
    over_grpc = [
        (each.weight if each.HasField("weight") else None, each.priority)
        for each in daemon.grpc_get().instances
    ]
    assert over_http == over_grpc == [(None, 10), (5, 20)]
