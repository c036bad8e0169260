"""Consul, CoreDNS and nginx, on loopback."""

import http.client
import json

from bench.rig import instance
from discoverd.model import slices
from tests.support.daemon import fetch
from tests.support.system import accepts, free_address, free_port, program, until


class Consul:
    def __init__(self, rig):
        ports = {name: free_port() for name in ("http", "dns", "server", "serf_lan")}
        config = {
            "disable_update_check": True,
            "connect": {"enabled": False},
            "limits": {"http_max_conns_per_client": 5000},
            "ports": ports | {"serf_wan": -1, "grpc": -1},
            "log_level": "warn",
        }
        (path := rig.folder / f"consul-{ports['http']}.json").write_text(json.dumps(config))
        self.child = rig.spawn(
            program("consul"), "agent", "-dev", "-bind=127.0.0.1", f"-config-file={path}"
        )
        self.http, self.dns = f"127.0.0.1:{ports['http']}", ports["dns"]
        until(lambda: '"consul"' in fetch(self.http, "/v1/catalog/services").text)
        self._connection = http.client.HTTPConnection(self.http)

    def fill(self, sizes):
        operations = [
            {"Node": {"Verb": "set", "Node": {"Node": f"n{n}", "Address": instance(n)["host"]}}}
            for n in range(max(sizes.values()))
        ]
        operations += [_register(name, n) for name, size in sizes.items() for n in range(size)]
        for part in slices(operations, 64):
            self._send(part)
            self.finish_write()

    def start_write(self, name, salt):
        self._send([_register(name, 0, salt)])

    def finish_write(self):
        reply = self._connection.getresponse()
        text = reply.read()
        assert reply.status == 200, text

    def _send(self, operations):
        self._connection.request("PUT", "/v1/txn", json.dumps(operations).encode())


def _register(name, n, salt=0):
    each = instance(n, salt)
    meta = each["labels"] | {"version": each["version"]}
    service = {"ID": name, "Service": name, "Port": each["port"], "Meta": meta}
    return {"Service": {"Verb": "set", "Node": f"n{n}", "Service": service}}


def coredns(rig, etcd, sizes):
    """Serves `NAME.skydns.local` from etcd, with its cache on."""
    values = [
        json.dumps({name: instance(n)[name] for name in ("host", "port")})
        for n in range(max(sizes.values()))
    ]
    keys = [(name, n) for name, size in sizes.items() for n in range(size)]
    etcd.load({f"/skydns/local/skydns/{name}/{n}": values[n] for name, n in keys})
    port = free_port()
    plugins = f"bind 127.0.0.1\ncache\netcd {{\nendpoint http://{etcd.address}\n}}"
    (rig.folder / "Corefile").write_text(f"skydns.local:{port} {{\n{plugins}\n}}\n")
    child = rig.spawn(program("coredns"))
    until(lambda: accepts(f"127.0.0.1:{port}"))
    return child, port


def nginx(rig):
    """Serves the files in the rig's folder."""
    address = free_address()
    rig.folder.chmod(0o755)
    paths = "".join(
        f"{k}_temp_path t;" for k in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (rig.folder / "nginx.conf").write_text(
        "daemon off; pid pid; error_log stderr; events {} http { access_log off; sendfile on;"
        f"{paths} keepalive_requests 1000000; server {{ listen {address}; root {rig.folder}; }} }}"
    )
    child = rig.spawn(program("nginx"), "-p", ".", "-c", "nginx.conf")
    until(lambda: accepts(address))
    return child, address
