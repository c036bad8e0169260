"""`discoverd scan`, from an etcd that holds everything to a daemon that serves the right part."""

import json
import os
import pty
import subprocess
import tomllib

import pytest

from tests.support.daemon import WEB, fetch
from tests.support.etcd import session
from tests.support.system import DISCOVERD, cli, free_address, settles, until

SECRET = "hunter2-s3cret"
LEASE = 7587869542381234567


def at(port):
    return f"127.0.0.2:{port}"


def kratos(name, *urls, root="/microservices"):
    value = {"id": "a", "name": name, "version": "v1.0.0", "endpoints": urls}
    return {f"{root}/{name}/a": json.dumps(value)}


def milvus(root, key, port):
    name = key.partition("-")[0]
    return {f"{root}/meta/session/{key}": session(at(port), "2.6.1", ServerName=name)}


def member(port, role, state="running"):
    return json.dumps({"conn_url": f"postgres://{at(port)}/postgres", "state": state, "role": role})


MICRO = {"name": "go.greeter", "version": "latest", "nodes": [{"id": "g-1", "address": at(5)}]}
DUBBO = {"ServiceName": "shop", "Host": "127.0.0.2", "Port": 8, "Enable": True, "Healthy": True}
RECORDS = {
    **kratos("hello", f"grpc://{at(1)}", f"http://{at(2)}"),
    **kratos("gateway", f"http://{at(3)}"),
    f"naming/{at(4)}": json.dumps({"Op": 0, "Addr": at(4), "Metadata": None}),
    "/micro/registry/go.greeter/g-1": json.dumps(MICRO),
    f"user.rpc/{LEASE}": at(6),
    f"kitex/registry-etcd/echo/{at(7)}": json.dumps(
        {"network": "tcp", "address": at(7), "weight": 10, "tags": None}
    ),
    f"/services/shop/{at(8)}": json.dumps(DUBBO),
    "/skydns/local/example/www/x1": '{"host":"127.0.0.2","port":9}',
    "/skydns/local/example/cache": '{"host":"127.0.0.2","port":10}',
    "/skydns/local/portless/mail/x1": '{"host":"127.0.0.2"}',
    "/service/main/members/a": member(11, "primary"),
    "/service/main/members/b": member(12, "replica"),
    "/service/main/members/c": member(13, "replica", "stopped"),
    "/service/main/leader": "a",
    **milvus("acme/search", "proxy-1", 14),
    **milvus("acme/search", "querynode-2", 15),
    **milvus("acme/search", "mixcoord", 16),
    **milvus("acme/search", "mixcoord-3", 16),
    **milvus("acme/search", "mixcoord-4", 17),
    "acme/search/meta/session/id": "5",
    "svc/web/1": session(at(18)),
    "svc/api/1": session(at(19)),
}
OTHERS = {
    "/service/main/config": json.dumps({"password": SECRET}),
    "/registry/secrets/default/db": b"k8s\0\xff" + SECRET.encode(),
    "config/db": json.dumps({"host": "127.0.0.9", "port": 5432, "password": SECRET}),
    "config/redis": "127.0.0.9:6379",
    f"tokens/{SECRET}": "1",
    SECRET: SECRET,
    b"\xff\xfe": SECRET,
}
SERVED = {
    "hello": [at(1)],
    "hello-http": [at(2)],
    "gateway-http": [at(3)],
    "naming": [at(4)],
    "go.greeter": [at(5)],
    "user.rpc": [at(6)],
    "echo": [at(7)],
    "shop": [at(8)],
    "www": [at(9)],
    "cache": [at(10)],
    "main-primary": [at(11)],
    "main-replica": [at(12)],
    "proxy": [at(19530)],
    "querynode": [at(15)],
    "mixcoord": [at(16)],
    "web": [at(18)],
    "api": [at(19)],
}


def scan(etcd, *flags):
    result = cli("scan", "--etcd", etcd.address, *flags)
    assert result.returncode == 0, result.stderr
    assert SECRET not in result.stdout + result.stderr
    return result


def served(daemon):
    return {name: daemon.addresses(name) for name in daemon.status()["services"]}


def test_every_format_among_secrets(etcd, serve):
    etcd.load(RECORDS | OTHERS)
    result = scan(etcd)
    daemon = serve(result.stdout)
    assert cli("check", "--config", daemon.config).stdout.startswith("ok")
    assert served(daemon) == SERVED
    assert not daemon.logged("record rejected")
    assert SECRET not in daemon.log + daemon.get("/status").text
    assert "'/skydns/local/portless/mail'" in result.stderr
    assert "2 in 'config/'" in result.stderr

    later = kratos("later", f"grpc://{at(20)}") | milvus("acme/search", "streamingnode-9", 21)
    daemon.synced(etcd.transact(later))
    settles(lambda: served(daemon), SERVED | {"later": [at(20)], "streamingnode": [at(21)]})


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        pytest.param(
            {"app/a/1": session(at(1)), "app/b/password": SECRET, "app/c/1": session(at(2))},
            {"a": [at(1)], "c": [at(2)]},
            id="a root that holds other things",
        ),
        pytest.param(
            kratos("a", f"grpc://{at(1)}", root="/prod")
            | kratos("b", f"grpc://{at(2)}", root="/qa"),
            {"prod-a": [at(1)], "qa-b": [at(2)]},
            id="two roots of one registry",
        ),
        pytest.param(
            milvus("one", "datanode-1", 1) | milvus("two", "datanode-1", 2),
            {"one-datanode": [at(1)], "two-datanode": [at(2)]},
            id="two Milvus clusters",
        ),
        pytest.param(
            kratos('a "b"', f"grpc://{at(1)}") | kratos("c", f"grpc://{at(2)}"),
            {"a-b-dc497b": [at(1)], "c": [at(2)]},
            id="a name that is not valid",
        ),
        pytest.param(
            {"s/Web/1": session(at(1)), "s/web/1": session(at(2))},
            {"Web": [at(1)], "web-2": [at(2)]},
            id="names that differ in case",
        ),
        pytest.param(
            {"s/web-1": session(at(1)), "s/db-1": session(at(2))},
            {"web": [at(1)], "db": [at(2)]},
            id="numbered keys",
        ),
        pytest.param(
            {
                f"apps/prod/{name}-{LEASE}": session(at(n), ServerID=int(LEASE))
                for n, name in enumerate(("web", "db"), 1)
            },
            {"web": [at(1)], "db": [at(2)]},
            id="keys of register in a deep folder",
        ),
        pytest.param(
            {"s/web/1": session(at(1)), "s/web/canary/1": session(at(2))},
            {"canary": [at(2)]},
            id="a service inside another",
        ),
        pytest.param(
            {'s/x\n[hooks.h]\ncommand = ["false"]/1': session(at(1)), "s/*/1": session(at(2))},
            {},
            id="keys that no config can name",
        ),
        pytest.param(
            {f"a.rpc/{LEASE}": at(1), "a.rpc/config/redis": at(2), f"b.rpc/{LEASE}": at(3)}
            | {"b.rpc/password": SECRET},
            {"b.rpc": [at(3)]},
            id="settings among go-zero's records",
        ),
        pytest.param(
            {f"/skydns/corp/{name}": '{"host":"127.0.0.2","port":1}' for name in ("db", "s3")},
            {"db": [at(1)], "s3": [at(1)]},
            id="short DNS names",
        ),
        pytest.param({}, {}, id="nothing"),
    ],
)
def test_awkward_layouts(etcd, serve, records, expected):
    etcd.load(records)
    daemon = serve(scan(etcd).stdout)
    assert served(daemon) == expected
    status = daemon.status()
    assert not status["hooks"]
    assert SECRET not in daemon.log
    assert not any(each["passed_over"] for each in status["patterns"].values())


def test_a_user_gets_the_prefixes_that_it_may_read(etcd, serve, tmp_path):
    etcd.load(RECORDS | OTHERS)
    etcd.enable_auth("app", SECRET, "kitex/", "/microservices/hello/")
    (password := tmp_path / "password").write_text(SECRET)
    result = scan(etcd, "--etcd-user", "app", "--etcd-password-file", password)
    assert "may read only some keys" in result.stderr
    assert served(serve(result.stdout)) == {n: SERVED[n] for n in ("hello", "hello-http", "echo")}


def test_a_prefix_limits_what_is_read(etcd):
    etcd.load(RECORDS)
    result = scan(etcd, "--prefix", "kitex/")
    assert result.stderr.startswith("Read 1 key and found 1 service.")
    (pattern,) = tomllib.loads(result.stdout)["patterns"].values()
    assert pattern == {"prefix": "kitex/registry-etcd/{service}/", "format": "kitex"}


def test_many_keys_are_each_read_once_in_pages(etcd):
    keys = [f"{top}/{n * 7919:x}" for top in ("a", "b/c") for n in range(12_000)]
    etcd.load(dict.fromkeys(keys, "x") | {"b/c/8/1": session(at(1))}, batch=4000)
    assert scan(etcd).stderr.startswith("Read 24,001 keys and found 1 service.")
    metrics = dict(
        line.rsplit(" ", 1) for line in fetch(etcd.address, "/metrics").text.splitlines()
    )
    assert 48 < float(metrics["etcd_mvcc_range_total"]) < 500


def test_progress_shows_only_on_a_terminal(etcd):
    etcd.load(RECORDS)
    assert "\r" not in scan(etcd).stderr
    ours, theirs = pty.openpty()
    argv = [*DISCOVERD, "scan", "--etcd", etcd.address]
    subprocess.run(argv, stdout=subprocess.DEVNULL, stderr=theirs, check=True, timeout=60)
    assert b"\r\x1b[K16 keys" in os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)


def test_without_etcd_no_config_is_printed():
    result = cli("scan", "--etcd", free_address())
    assert (result.returncode, result.stdout) == (1, "")
    assert "connection refused" in result.stderr


def test_a_fleets_keys_are_named_as_such(etcd, serve):
    etcd.put("svc/web/1", session(at(1)))
    serve(WEB + '[fleet]\nprefix = "ops/discoverd"\n')
    until(lambda: etcd.read("ops/discoverd/roster/alive/"))
    summary = scan(etcd).stderr
    assert "A fleet has its keys under 'ops/discoverd/'" in summary
    assert "Skipped" not in summary
