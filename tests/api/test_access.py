"""Who may read the daemon."""

import base64

import pytest

from discoverd.client import Client, Error, Unavailable
from tests.support import tls
from tests.support.daemon import WEB
from tests.support.system import cli, until


def test_host_names_are_checked_against_dns_rebinding(serve):
    daemon = serve(WEB + '[listen]\nallowed_hosts = ["Discoverd"]')
    for host in ("localhost:1", "127.0.0.1", "[::1]:7380", "DISCOVERD:7380"):
        assert daemon.get("/status", headers={"Host": host}).status == 200
    for host in ("evil.example", "127.0.0.1.evil.example", "localhost.evil.example:7380"):
        reply = daemon.get("/status", headers={"Host": host})
        assert (reply.status, "allowed_hosts" in reply.json["error"]) == (403, True)


def test_the_token_guards_http_and_grpc_but_not_probes(serve, tmp_path):
    (token := tmp_path / "token").write_bytes(b"\xef\xbb\xbfs3cret\r\n")
    daemon = serve(WEB + f'[listen]\ntoken_file = "{token}"')
    basic = "Basic " + base64.b64encode(b"anyone:s3cret").decode()
    for header, status in [("Bearer s3cret", 200), ("", 401), ("Bearer no", 401), (basic, 200)]:
        assert daemon.get("/status", headers={"Authorization": header}).status == status
    assert "s3cret" not in daemon.get("/status", headers={"Authorization": basic}).text
    assert cli("get", "web", "--url", daemon.url, "--token-file", token).returncode == 0
    with Client(daemon.grpc, token="s3cret") as client:
        assert client.get("web").instances == ()
    with Client(daemon.grpc, token="no") as client:
        for call in (lambda: client.get("web"), lambda: next(client.watch("web"))):
            with pytest.raises(Error, match="token"):
                call()
    assert "s3cret" not in daemon.log
    token.write_text("rotated")
    until(lambda: daemon.get("/status", headers={"Authorization": basic}).status == 401)
    assert daemon.get("/status", headers={"Authorization": "Bearer rotated"}).status == 200


def test_mutual_tls(serve, authority):
    folder = authority("daemon")
    daemon = serve(WEB + "[listen]\n" + tls.settings(folder, "client_ca_file"), ready=False)
    anonymous = "get", "web", "--url", f"https://{daemon.http}", "--ca-file", folder / "ca.pem"
    identity = "--cert-file", folder / "cert.pem", "--key-file", folder / "key.pem"
    until(lambda: cli(*anonymous, *identity).returncode == 0)
    assert cli(*anonymous).returncode == 1
    with Client(daemon.grpc, credentials=tls.credentials(folder)) as client:
        assert not client.get("web").stale
    anonymous = Client(daemon.grpc, credentials=tls.credentials(folder, client=False))
    with anonymous, pytest.raises(Unavailable):
        anonymous.get("web")
