from tests.support.daemon import WEB
from tests.support.etcd import session


def test_traefik_and_prometheus_bodies(etcd, serve):
    etcd.put("svc/web/1", session("[::1]:80", Stopping=True))
    etcd.put("svc/web/2", session("[::1]:80", ServerLabels={"app.io/zone": 1}))
    etcd.put("svc/web/3", session("localhost:80", Stopping=True))
    daemon = serve(WEB + 'traefik_scheme = "h2c"\n' + WEB.replace("web", "api"))
    assert daemon.get("/v1/traefik").json["http"]["services"] == {
        "web": {"loadBalancer": {"servers": [{"url": "h2c://[::1]:80"}]}},
        "api": {"loadBalancer": {"servers": []}},
    }
    ready, draining = daemon.get("/v1/prometheus").json
    labels = {"key": "svc/web/2", "id": "1", "version": "1.0.0", "state": "ready"}
    labels |= {"label_app_io_zone": "1", "service": "web", "stale": "false"}
    assert ready == {
        "targets": ["[::1]:80"],
        "labels": {f"__meta_discoverd_{name}": value for name, value in labels.items()},
    }
    assert draining["labels"]["__meta_discoverd_state"] == "draining"
