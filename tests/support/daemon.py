"""A real daemon in a child process, and the ways that users talk to it."""

import http.client
import json
import queue
import signal
import socket
import threading
from contextlib import closing, suppress
from types import SimpleNamespace

import grpc

from discoverd.state import warm_start
from discoverd.state.store import Store
from discoverd.v1 import discovery_pb2 as wire
from discoverd.v1.methods import GET, WATCH
from tests.support.system import DISCOVERD, Child, accepts, free_address, until

WEB = '[services.web]\nprefix = "svc/web"\n'
PATTERN = '[patterns.all]\nprefix = "svc/{service}/"\n'


def fetch(address, path, headers=None, method="GET", timeout=60):
    with closing(http.client.HTTPConnection(address, timeout=timeout)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        text = response.read().decode()
    is_json = text and response.headers.get_content_type() == "application/json"
    return SimpleNamespace(
        status=response.status,
        headers=response.headers,
        text=text,
        json=json.loads(text) if is_json else None,
    )


class Incoming:
    """Reads a stream in a thread, so that a test can wait for the next item."""

    def __init__(self, items, close):
        self.close = close
        self._queue = queue.Queue()
        threading.Thread(target=self._read, args=[items], daemon=True).start()

    def _read(self, items):
        try:
            for item in items:
                self._queue.put(item)
            self._queue.put(None)
        except Exception as error:
            self._queue.put(error)

    def next(self, timeout=30):
        """The next item; None at a clean end."""
        item = self._queue.get(timeout=timeout)
        if isinstance(item, Exception):
            raise item
        return item


class Daemon:
    def __init__(self, folder, endpoints, config=WEB, flags=(), env=None, command=DISCOVERD):
        self.folder, self.endpoints, self.flags, self.env = folder, endpoints, flags, env
        self.command, self.popen = command, {}
        folder.mkdir(exist_ok=True)
        self.http, self.grpc = free_address(), free_address()
        self.url = f"http://{self.http}"
        self.config = folder / "discoverd.toml"
        self.config.write_text(config)
        self.child = None
        self.redial()

    def redial(self):
        """Make `channel` a new connection."""
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_reconnect_backoff_ms", 200),
            ("grpc.use_local_subchannel_pool", 1),
        ]
        self.channel = grpc.insecure_channel(self.grpc, options)

    @property
    def argv(self):
        flags = {"--config": self.config, "--etcd": self.endpoints, "--http": self.http}
        flags |= {"--grpc": self.grpc, "--state-dir": self.folder / "state"}
        own = [part for flag in flags.items() if flag[0] not in self.flags for part in flag]
        return [*self.command, "serve", *own, *self.flags]

    def start(self, ready=True):
        before = len(self.log) if self.child else 0
        self.child = Child(self.argv, self.folder / "log", env=self.env, **self.popen)
        until(lambda: '"listening"' in self.log[before:] or self.child.process.poll() is not None)
        assert self.child.process.poll() is None and accepts(self.http), self.log
        if ready:
            until(lambda: self.get("/readyz").status == 200)
        return self

    def stop(self):
        return self.child.stop()

    def close(self):
        self.channel.close()
        if self.child:
            self.child.kill()

    def reload(self, config=None):
        def outcomes():
            return len(
                self.logged("reloaded") + self.logged("reload refused; the old config stays")
            )

        before = outcomes()
        if config is not None:
            self.config.write_text(config)
        self.child.send(signal.SIGHUP)
        until(lambda: outcomes() > before)

    @property
    def log(self):
        return self.child.output

    @property
    def state_file(self):
        return self.folder / "state" / self.http.replace(":", "%3A") / "records"

    def saved(self, text):
        """Whether a saved record has this text in its key or value."""
        state = warm_start.read(Store(self.state_file.parent))
        services = state.services.values() if state else ()
        return any(text.encode() in r.key + r.value for _, each in services for r in each.records)

    def logged(self, event):
        lines = (json.loads(line) for line in self.log.split("\n")[:-1])
        return [line for line in lines if line["event"] == event]

    def get(self, path, **options):
        return fetch(self.http, path, **options)

    def status(self):
        return self.get("/status").json

    def set(self, name="web", query=""):
        reply = self.get(f"/v1/services/{name}{query}")
        assert reply.status == 200, reply.text
        return reply.json

    def addresses(self, name="web", query=""):
        reply = self.get(f"/v1/services/{name}/addresses{query}")
        assert reply.status == 200, reply.text
        return reply.text.split()

    def explain(self, name="web"):
        return {row["key"]: row for row in self.set(name, "/explain")["keys"]}

    def metric(self, name):
        lines = self.get("/metrics").text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(f"{name} "))

    def synced(self, revision):
        until(lambda: self.status()["revision"] >= revision)

    def events(self, name="web", query=""):
        connection = http.client.HTTPConnection(self.http)
        connection.request("GET", f"/v1/services/{name}/events{query}")
        sock, response = connection.sock, connection.getresponse()
        assert response.status == 200, response.read()

        def items():
            with closing(connection):
                yield from (json.loads(line[6:]) for line in response if line.startswith(b"data: "))

        def close():
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

        return Incoming(items(), close)

    def grpc_get(self, service="web", **filters):
        call = self.channel.unary_unary(
            GET, wire.Selector.SerializeToString, wire.AddressSet.FromString
        )
        return call(wire.Selector(service=service, **filters), timeout=30, wait_for_ready=True)

    def grpc_watch(self, *selectors, deltas=False):
        start = self.channel.unary_stream(
            WATCH, wire.WatchRequest.SerializeToString, wire.WatchResponse.FromString
        )
        request = wire.WatchRequest(selectors=selectors or [{"service": "web"}], deltas=deltas)
        call = start(request, wait_for_ready=True)
        return Incoming(call, call.cancel)
