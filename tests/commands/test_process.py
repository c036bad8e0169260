"""Starting, stopping, reloading and the commands that inspect a daemon."""

import json
import os
import signal
import socket

import grpc
import psutil
import pytest

from discoverd.client import Client
from discoverd.v1.discovery_pb2 import WatchRequest
from discoverd.v1.methods import WATCH
from tests.support.daemon import WEB
from tests.support.etcd import session
from tests.support.system import DISCOVERD, cli, free_address, program, run, settles, until

API = WEB.replace("web", "api")


def test_sigterm_ends_streams_cleanly(serve):
    daemon = serve()
    events, watch = daemon.events(), daemon.grpc_watch()
    events.next(), watch.next()
    assert daemon.stop() == 0
    assert (events.next(), watch.next()) == (None, None)


@pytest.mark.parametrize("kind", ["http", "grpc", "dns"])
def test_a_port_in_use_is_one_clear_line(serve, kind):
    dns = free_address()
    first = serve(flags=["--dns", dns])
    taken = getattr(first, kind, dns)
    result = run(*serve(start=False, flags=[f"--{kind}", taken]).argv)
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert f"{taken}: Address already in use" in line


def test_bad_usage_exits_2_with_one_line(tmp_path):
    for arguments in (
        ["--config", tmp_path / "no"],
        ["--service", "a=b", "--min-version", "x"],
        [],
    ):
        result = cli("serve", *arguments)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
    assert cli("check", "--service", "a=b").stdout.startswith("ok")
    assert cli("status", "--url", free_address()).returncode == 1


def test_flags_beat_variables_which_beat_the_file(etcd, serve):
    etcd.put("env/1", session("127.0.0.2:1"))
    variables = {"DISCOVERD_SERVICE": "web=env", "DISCOVERD_ETCD": free_address()}
    proxies = {"http_proxy": f"http://{free_address()}", "no_proxy": ""}
    assert serve(env=os.environ | variables | proxies).addresses() == ["127.0.0.2:1"]


def test_a_misspelt_variable_is_refused_but_those_of_kubernetes_pass():
    def check(**variables):
        return cli("check", "--service", "a=b", env=os.environ | variables)

    assert "did you mean DISCOVERD_MIN_VERSION" in check(DISCOVERD_MIN_VERSON="1").stderr
    assert (
        check(DISCOVERD_PORT="1", DISCOVERD_SERVICE_HOST="a", DISCOVERD_SERVICE_PORT="1").returncode
        == 0
    )


def test_etcdctls_variable_is_not_ignored_in_silence():
    env = os.environ | {"ETCDCTL_ENDPOINTS": free_address()}
    assert "ETCDCTL_ENDPOINTS is not read" in cli("check", "--service", "a=b", env=env).stderr
    assert not cli("check", "--service", "a=b", "--etcd", free_address(), env=env).stderr


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        ('command = ["no-such-program"]', "hooks.h.command: there is no program"),
        ('template = "c.toml"\npath = "missing/out"', "hooks.h.path: there is no folder"),
    ],
)
def test_check_finds_what_a_hook_lacks(tmp_path, hook, cause):
    (config := tmp_path / "c.toml").write_text(f'[hooks.h]\nservice = "a"\n{hook}')
    result = cli("check", "--config", config, "--service", "a=b")
    assert (result.returncode, cause in result.stderr) == (2, True)


def test_unix_sockets(etcd, serve, spawn, tmp_path):
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    argv = serve(start=False, flags=["--http", "unix:h.sock", "--grpc", "unix:g.sock"]).argv
    spawn(*argv, cwd=tmp_path)
    until(lambda: "127.0.0.2:1" in cli("get", "web", "--url", "unix:h.sock", cwd=tmp_path).stdout)
    with Client(f"unix:{tmp_path}/g.sock") as client:
        assert client.get("web").addresses == ("127.0.0.2:1",)
    assert "already in use" in run(*argv, cwd=tmp_path).stderr


def test_systemd_is_told_when_it_listens(serve, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(tmp_path / "n"))
        serve(env=os.environ | {"NOTIFY_SOCKET": str(tmp_path / "n")})
        assert manager.recv(100) == b"READY=1"


def test_reload_adds_changes_and_removes_without_disturbing_others(etcd, serve):
    etcd.load(
        {"svc/api/1": session("127.0.0.2:1", "1.0.0"), "svc/api/2": session("127.0.0.3:1", "2.0.0")}
    )
    etcd.put("other/1", session("127.0.0.4:1"))
    daemon = serve()
    bystander = daemon.events()
    bystander.next()
    daemon.reload(WEB + API)
    watch = daemon.grpc_watch({"service": "api"})

    def addresses():
        return [instance.address for instance in watch.next().sets[0].instances]

    assert addresses() == ["127.0.0.2:1", "127.0.0.3:1"]
    daemon.reload(WEB + API + 'min_version = "2.0.0"')
    assert addresses() == ["127.0.0.3:1"]
    daemon.reload(WEB + API.replace("svc/api", "other"))
    assert addresses() == ["127.0.0.4:1"]
    for bad, cause in (("[", "TOML"), (WEB + "[etcd]\nhold = 1", "needs a restart")):
        daemon.reload(bad)
        assert cause in daemon.status()["config"]["error"]
        assert daemon.addresses("api") == ["127.0.0.4:1"]
    daemon.reload(WEB)
    with pytest.raises(grpc.RpcError, match="no longer configured"):
        watch.next()
    assert daemon.get("/v1/services/api/addresses").status == 404
    revision = etcd.put("svc/web/1", session("127.0.0.5:1"))
    assert bystander.next()["revision"] == revision
    settles(lambda: daemon.status()["etcd"]["watches"], 1)


def test_services_come_and_go_down_to_none(etcd, serve):
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    daemon = serve("[services]")
    for _ in range(2):
        assert daemon.get("/readyz").status == daemon.get("/metrics").status == 200
        assert daemon.get("/v1/services").json == {"services": []}
        assert (daemon.get("/v1/traefik").json, daemon.get("/v1/prometheus").json) == ({}, [])
        assert daemon.get("/v1/services/web").status == 404
        daemon.reload(WEB)
        settles(daemon.addresses, ["127.0.0.2:1"])
        daemon.reload("")  # a file that is being written
        assert "no services" in daemon.status()["config"]["error"]
        daemon.reload("[services]")
    settles(lambda: daemon.status()["etcd"]["watches"], 0)


def test_inspection_commands(etcd, serve, spawn):
    etcd.put("svc/web/1", session("127.0.0.2:1", ServerLabels={"x": "\x1b[2J\n."}))
    daemon = serve()
    url = "--url", daemon.url
    assert "connected to" in cli("status", *url).stdout
    assert r"x=\x1b[2J\n" in cli("get", "web", *url).stdout
    assert json.loads(cli("get", "web", "--json", *url).stdout) == daemon.set()
    what_if = cli("explain", "web", "--min-version", "2.0.0", *url).stdout
    assert "would go" in what_if
    assert "no ready instance" in what_if
    assert "did you mean 'web'" in cli("get", "wbe", *url).stderr
    assert cli("status", "--url", daemon.grpc).stderr.strip().isprintable()
    watch = spawn(*DISCOVERD, "watch", "web", *url)
    until(lambda: "127.0.0.2:1" in watch.output)
    daemon.stop()
    etcd.put("svc/web/2", session("127.0.0.3:1"))
    daemon.start()
    until(lambda: "127.0.0.3:1" in watch.output)
    assert daemon.status()["consumers"] == []


def test_shell_completion_offers_service_names(serve):
    words = {"COMP_WORDS": f"discoverd get --url {serve().url} w", "COMP_CWORD": "4"}
    result = run(
        program("discoverd"), env=os.environ | words | {"_DISCOVERD_COMPLETE": "bash_complete"}
    )
    assert result.stdout.split() == ["plain,web"]


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("discoverd.cli", ("grpc", "aiohttp", "msgspec", "asyncio")),
        ("discoverd.client", ("aetcd", "aiohttp", "discoverd.catalog", "discoverd.model", "envoy")),
    ],
)
def test_light_entry_points_do_not_import_the_server(module, unwanted):
    loaded = run(DISCOVERD[0], "-c", f"import sys, {module}; print(*sys.modules)").stdout.split()
    assert module in loaded
    assert not set(unwanted) & set(loaded)


def test_a_client_that_never_reads_costs_bounded_memory_and_delays_nobody(etcd, serve, stack):
    etcd.load(
        {
            f"svc/web/{n}": session("127.0.0.2:1", ServerLabels={"pad": "x" * 1000})
            for n in range(500)
        }
    )
    daemon = serve()
    stuck = stack.enter_context(socket.create_connection(daemon.http.split(":")))
    stuck.sendall(b"GET /v1/services/web/events HTTP/1.1\r\nHost: localhost\r\n\r\n")
    unread = daemon.channel.unary_stream(WATCH)(
        WatchRequest(selectors=[{"service": "web"}]).SerializeToString()
    )
    events, memory = daemon.events(), []
    events.next()
    for n in range(300):  # 150 MB of sets for each stuck client
        assert etcd.put("svc/web/0", session(f"127.0.0.3:{n + 1}")) == events.next()["revision"]
        memory.append(psutil.Process(daemon.child.pid).memory_info().rss)
    assert memory[-1] - memory[50] < 30e6
    assert [c["current"] for c in daemon.status()["consumers"]] == [False, False, True]
    unread.cancel()


def test_limits_on_views_and_watchers(serve):
    daemon = serve(WEB + "[limits]\nviews = 2\nwatchers = 3")
    first = daemon.events(query="?min_version=1")
    for n in range(2, 9):  # unwatched views make way
        daemon.set(query=f"?min_version={n}")
    daemon.events(query="?min_version=2")
    reply = daemon.get("/v1/services/web?min_version=3")
    assert (reply.status, "limits.views" in reply.text) == (429, True)
    daemon.events()
    reply = daemon.get("/v1/services/web/events")
    assert (reply.status, "limits.watchers" in reply.text) == (429, True)
    first.close()
    until(lambda: daemon.set(query="?min_version=3"))


def test_writes_during_a_long_reload_are_not_lost(etcd, serve):
    etcd.load({f"svc/web/{n}": session("127.0.0.2:1") for n in range(20_000)})
    daemon = serve()
    daemon.config.write_text(WEB + "port = 2")
    daemon.child.send(signal.SIGHUP)
    for n in range(300):
        revision = etcd.delete(f"svc/web/{n}")
    until(lambda: daemon.logged("reloaded"))
    daemon.synced(revision)
    assert (daemon.addresses(), len(daemon.set()["instances"])) == (["127.0.0.2:2"], 19_700)
