"""Runs each real load balancer from its shipped config. Only the ports are changed."""

import json
import os
import re
import shutil
import sys
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from discoverd.client import Client
from tests.support.daemon import Daemon, fetch
from tests.support.system import RIGGED, ROOT, Child, accepts, free_port, program, until

SERVICES = """
[services.web]
prefix = "svc/web"
min_version = "1.0.0"
"""
NEIGHBOUR = '[services.neighbour]\nprefix = "svc/neighbour"\n'


class Balancer:
    """A daemon, and one program that routes by it."""

    speaks_grpc = False

    def __init__(self, folder, etcd, stack):
        self.port, self._stack = free_port(), stack
        dns = free_port()
        self.daemon = Daemon(
            folder / "daemon", etcd.address, flags=["--dns", f"127.0.0.1:{dns}"], command=RIGGED
        )
        stack.callback(self.daemon.close)
        self.folder = shutil.copytree(ROOT / "config", folder / "config")
        ports = {"7380": self.daemon.http, "7381": self.daemon.grpc, "7353": dns, "8080": self.port}
        for path in self.folder.rglob("*.*"):
            text = re.sub(
                r"\b(7380|7381|7353|8080)\b",
                lambda found: str(ports[found[0]]).rpartition(":")[2],
                path.read_text(),
            )
            path.write_text(text)
        self.configure()
        with self.daemon.config.open("a") as config:
            config.write(NEIGHBOUR + '[drain]\nwindow = "2s"\n')

    def configure(self):
        self.daemon.config.write_text(SERVICES)

    def start(self):
        self.daemon.start()
        self.launch()
        until(lambda: accepts(f"127.0.0.1:{self.port}"))
        return self

    def spawn(self, name, *argv, cwd="."):
        child = Child([program(name), *argv], self.folder / "log", cwd=self.folder / cwd)
        self.child = self._stack.enter_context(child)

    def request(self):
        """The name of the backend that answers, or None."""
        reply = fetch(f"127.0.0.1:{self.port}", "/", timeout=10)
        return reply.text if reply.status == 200 else None

    def reached(self, requests):
        return {self.request() for _ in range(requests)}

    def tally(self, requests):
        """How many each backend answers, over one connection. None counts the failures."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=10)) as connection:

            def ask():
                connection.request("GET", "/")
                text = (reply := connection.getresponse()).read().decode()
                return text if reply.status == 200 else None

            return Counter(ask() for _ in range(requests))


class Envoy(Balancer):
    def launch(self):
        self.spawn("envoy", "-c", "envoy.yaml", "--concurrency", "1", "--disable-hot-restart")


class HAProxy(Balancer):
    def launch(self):
        self.spawn("haproxy", "-db", "-f", "haproxy.cfg")


class Nginx(Balancer):
    def configure(self):
        self.daemon.config = self.folder / "nginx/discoverd.toml"

    def launch(self):
        until((self.folder / "nginx/upstream-web.conf").exists)
        self.spawn_nginx()
        until(lambda: self.daemon.status()["hooks"]["nginx"]["state"] == "applied")

    def spawn_nginx(self):
        self.spawn("nginx", "-p", ".", "-c", "nginx.conf", "-g", "daemon off;", cwd="nginx")


class Traefik(Balancer):
    def launch(self):
        self.spawn("traefik", "--configFile", "traefik.yaml", cwd="traefik")


class Prometheus(Balancer):
    """Its "traffic" is its list of ready targets."""

    def launch(self):
        listen = f"--web.listen-address=127.0.0.1:{self.port}"
        self.spawn(
            "prometheus",
            "--config.file=prometheus.yml",
            listen,
            "--storage.tsdb.path=data",
            cwd="prometheus",
        )

    def targets(self, state="ready"):
        reply = fetch(f"127.0.0.1:{self.port}", "/api/v1/targets")
        assert reply.status == 200
        return sorted(
            target["labels"]["instance"]
            for target in reply.json["data"]["activeTargets"]
            if target["labels"]["job"] == "web"
            and target["discoveredLabels"]["__meta_discoverd_state"] == state
        )


class Grpc(Balancer):
    """A stock grpcio client. It reads its bootstrap once per process, so it runs in its own."""

    target = "xds:///web"
    speaks_grpc = True

    def launch(self):
        env = os.environ | {"GRPC_XDS_BOOTSTRAP": str(self.folder / "grpc-bootstrap.json")}
        argv = sys.executable, Path(__file__).with_name("grpc_caller.py"), self.port, self.target
        self.child = self._stack.enter_context(Child(argv, self.folder / "log", env=env))

    def tally(self, requests):
        return Counter(json.loads(fetch(f"127.0.0.1:{self.port}", f"/tally/{requests}").text))


class Pick(Balancer):
    """The Python client. Its "traffic" is what `pick()` gives."""

    def start(self):
        self.child = self.daemon.start().child
        self._view = self._stack.enter_context(Client(self.daemon.grpc)).view("web")
        return self

    def tally(self, requests):
        assert self._view.current.addresses
        return Counter(self._view.pick() for _ in range(requests))


ROUTERS = [Envoy, Grpc, HAProxy, Nginx, Traefik]
