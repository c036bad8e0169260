"""etcd's authentication, permissions and TLS."""

import shutil
from contextlib import closing

import grpc
import pytest
from aetcd import rpc

from discoverd.config.schema import EtcdConfig
from discoverd.etcd.connection import Connection
from discoverd.etcd.errors import Denied, from_text
from discoverd.model import KeyRange
from discoverd.outputs.xds.resources import CDS, LDS
from tests.support import tls
from tests.support.ads import Ads
from tests.support.daemon import PATTERN, WEB
from tests.support.etcd import Etcd, session
from tests.support.proxy import Proxy
from tests.support.system import cli, settles, until

LOGIN = '[etcd]\nuser = "app"\npassword_file = "../password"\n'


@pytest.fixture
def password(tmp_path):
    (path := tmp_path / "password").write_text("hunter2\n")
    return path


def says(daemon, cause):
    until(lambda: cause in (daemon.status()["etcd"]["error"] or ""))
    assert cause in daemon.log


def revoke(etcd, prefix):
    keys = KeyRange(prefix.encode())
    request = rpc.AuthRoleRevokePermissionRequest(role="app", key=keys.start, range_end=keys.end)
    etcd.call(rpc.AuthStub(etcd.channel).RoleRevokePermission, request)


def test_a_prefix_only_user_stays_fresh_and_a_denied_prefix_stops_no_other(etcd, serve, password):
    etcd.enable_auth("app", "hunter2", "svc/web")
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    daemon = serve(LOGIN + WEB + '[services.all]\nprefix = "svc/"\nfallback = ["127.0.0.3:1"]')
    assert daemon.addresses() == ["127.0.0.2:1"]
    refused = daemon.status()["services"]["all"]
    assert (refused["state"], "permission denied" in refused["error"]) == ("refused", True)
    assert daemon.logged("etcd refuses a prefix")
    assert list(daemon.get("/v1/traefik").json["http"]["services"]) == ["web"]

    def age():
        return daemon.status()["services"]["web"]["age_seconds"]

    until(lambda: age() > 1)
    until(lambda: age() < 1)
    assert daemon.status()["etcd"]["lists"] == 1  # so it was a probe that proved it
    assert daemon.get("/v1/services/all").status == 503
    etcd.ctl("--user=root:root", "role", "grant-permission", "app", "read", "svc/", "--prefix")
    settles(lambda: daemon.addresses("all"), ["127.0.0.2:1"])
    settles(lambda: daemon.status()["etcd"]["watches"], 1)


def test_revoked_prefixes_are_refused_and_leave_the_rest_fresh(etcd, serve, password):
    names = ["a", "b", "c", "d", "web"]
    etcd.enable_auth("app", "hunter2", *(f"svc/{name}" for name in names))
    daemon = serve(LOGIN + "".join(WEB.replace("web", name) for name in names))
    events = daemon.events()
    events.next()
    logins = etcd.logins()
    for name in names[:-1]:
        revoke(etcd, f"svc/{name}")
    etcd.put("x", "x")
    settles(
        lambda: [s["stale"] for s in daemon.status()["services"].values()], [True] * 4 + [False]
    )
    assert etcd.put("svc/web/1", session("127.0.0.2:1")) == events.next()["revision"]
    assert etcd.logins() == logins  # each would cost etcd a bcrypt, and hold up the probe


def test_many_refusals_on_a_slow_link_are_not_taken_for_silence(etcd, serve, stack, password):
    etcd.enable_auth("app", "hunter2", "svc/")
    link = stack.enter_context(closing(Proxy(etcd.address)))
    services = "".join(WEB.replace("web", f"s{n:02}") for n in range(20))
    daemon = serve(LOGIN + services, link.address)
    losses = daemon.logged("etcd is out of reach")
    link.delay(0.2)
    revoke(etcd, "svc/")
    settles(lambda: {s["stale"] for s in daemon.status()["services"].values()}, {True})
    assert daemon.logged("etcd is out of reach") == losses


def test_streams_end_when_a_reload_leaves_their_service_unknown(etcd, serve, password):
    etcd.enable_auth("app", "hunter2", "svc/web")
    daemon = serve(LOGIN + WEB)
    events, watch = daemon.events(), daemon.grpc_watch()
    events.next(), watch.next()
    daemon.reload(LOGIN + WEB.replace("svc/web", "denied"))
    assert events.next() is None
    with pytest.raises(grpc.RpcError, match="permission denied"):
        watch.next()


def test_the_systems_permission_denied_is_not_etcds():
    assert not isinstance(from_text("failed to connect: connect: Permission denied (13)"), Denied)


def test_a_wrong_password_says_so_and_a_new_one_is_picked_up(etcd, serve, password):
    etcd.enable_auth("app", "rotated", "svc/web")
    says(serve(ready=False), "set user and password_file")
    daemon = serve(flags=["--etcd-user", "app", "--etcd-password-file", password], ready=False)
    says(daemon, "wrong user or password")
    assert "hunter2" not in daemon.log + daemon.get("/status").text
    password.write_text("rotated")
    settles(daemon.addresses, [])


def test_credentials_are_harmless_while_auth_is_off(serve, password):
    assert serve(LOGIN + WEB).addresses() == []


@pytest.mark.parametrize("tokens", ["simple", "jwt"])
async def test_an_invalid_token_is_renewed(tmp_path, stack, password, tokens):
    flags = []
    if tokens == "jwt":
        (key := tmp_path / "jwt").write_text("signing key")
        flags = [f"--auth-token=jwt,sign-method=HS256,priv-key={key},ttl=10m"]
    etcd = stack.enter_context(closing(Etcd(tmp_path, flags=flags))).start()
    etcd.enable_auth("app", "hunter2", "svc/")
    etcd.put("svc/1", "x")
    connection = Connection(
        f"http://{etcd.address}", EtcdConfig(user="app", password_file=password)
    )
    await connection.login()
    # A new password voids the user's simple tokens, and any change voids every JWT.
    change = rpc.AuthUserChangePasswordRequest(name="app", password="hunter2")
    etcd.call(rpc.AuthStub(etcd.channel).UserChangePassword, change)
    assert (await connection.range(key=b"svc/1")).count == 1
    await connection.aclose()


def test_mutual_tls_names_each_fault_and_takes_rotated_files(tmp_path, stack, serve, authority):
    real, other = authority("real"), authority("other")
    flags = [f"--cert-file={real}/cert.pem", f"--key-file={real}/key.pem", "--client-cert-auth"]
    flags.append(f"--trusted-ca-file={real}/ca.pem")
    etcd = stack.enter_context(closing(Etcd(tmp_path, "tls", flags, tls.credentials(real)))).start()
    etcd.put("svc/web/1", session("127.0.0.2:1"))
    says(serve(WEB, etcd.address, ready=False), "TLS")
    daemon = serve(WEB + "[etcd]\n" + tls.settings(other), etcd.address, ready=False)
    says(daemon, "certificate is not trusted")
    shutil.copy(real / "ca.pem", other)
    says(daemon, "client certificate")
    shutil.copytree(real, other, dirs_exist_ok=True)
    settles(daemon.addresses, ["127.0.0.2:1"])


def test_register_logs_in_and_reports_a_denied_prefix(etcd, password):
    etcd.enable_auth("app", "hunter2", "svc/web")
    result = cli(
        *("register", "--etcd", etcd.address, "--etcd-user", "app"),
        *("--etcd-password-file", password, "--prefix", "other"),
        *("--address", "127.0.0.2:1", "--version", "1.0.0"),
    )
    assert (result.returncode, "permission denied" in result.stderr) == (1, True)


def test_a_prefix_that_is_refused_after_a_restart_is_stale_and_holds_up_no_hook(
    etcd, serve, password
):
    etcd.enable_auth("app", "hunter2", "svc/web", "svc/api")
    etcd.put("svc/api/1", session("127.0.0.2:1"))
    hook = '[hooks.all]\nservice = "*"\ncommand = ["tee", "told"]\n'
    daemon = serve(LOGIN + WEB + WEB.replace("web", "api") + hook)
    settles(lambda: daemon.status()["hooks"]["all"]["state"], "applied")
    daemon.stop()
    etcd.ctl("--user=root:root", "role", "revoke-permission", "app", "svc/api", "--prefix")
    assert daemon.start().set("api")["stale"]
    etcd.put("svc/web/1", session("127.0.0.2:2"))
    told = until(lambda: "127.0.0.2:2" in (text := (daemon.folder / "told").read_text()) and text)
    assert "127.0.0.2:1" in told and '"set":null' not in told


def test_xds_deletes_no_service_of_a_refused_pattern(etcd, serve, password):
    etcd.enable_auth("app", "hunter2", "other")
    daemon = serve(LOGIN + PATTERN, ready=False)
    until(lambda: "denied" in daemon.log)
    (ads := Ads(daemon)).ask(CDS)
    ads.ask(LDS, "web")
    first = ads.next()
    assert (first.type_url, len(first.resources)) == (LDS, 1)
