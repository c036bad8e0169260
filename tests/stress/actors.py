"""The writers and readers that run beside a chaos or soak run."""

import http.client
import json
import queue
import threading
from contextlib import suppress
from functools import partial

import grpc

from discoverd.client import Client
from tests.support.etcd import session

PREFIX = "svc/web/"
CONFIG = '[services.web]\nprefix = "svc/web"\nmin_version = "1.0.0"\n'
PASSING_FAULTS = OSError, AssertionError, http.client.HTTPException, grpc.RpcError, ValueError


def random_change(rng, keys=40):
    def value():
        address = f"127.0.0.{rng.randrange(1, 20)}:{rng.randrange(8000, 8005)}"
        version = rng.choice(["0.9.0", "1.0.0", "2.0.0"])
        good = session(address, version, Stopping=rng.random() < 0.2)
        return rng.choice([None, None, "broken", good, good, good, good])

    return {f"{PREFIX}{rng.randrange(keys)}": value() for _ in range(rng.randint(1, 3))}


def expected(stored):
    """What etcd's content means, worked out without the daemon's code."""
    records = {key: json.loads(value) for key, value in stored.items() if value != b"broken"}
    return {
        key: (record["Address"], "draining" if record.get("Stopping") else "ready")
        for key, record in records.items()
        if record["Version"] != "0.9.0"
    }


def repeat(stop, step, pause):
    """Run `step` in a thread until `stop` is set."""

    def loop():
        while not stop.wait(pause):
            with suppress(*PASSING_FAULTS):
                step()

    threading.Thread(target=loop, daemon=True).start()


class Readers:
    """One reader on each interface. `seen` gets (reader, version, revision, instances)."""

    def __init__(self, daemon, stop):
        self.seen = queue.SimpleQueue()
        self.latest = {}
        self.stale = {}
        self._daemon, self._digest = daemon, ""
        self.client = Client(daemon.grpc)
        self.names = "poll", "long_poll", "sse", "grpc_watch"
        for name in self.names:
            repeat(stop, getattr(self, name), 0.02)

    def poll(self):
        self._note("poll", self._daemon.set())

    def long_poll(self):
        answer = self._daemon.set(query=f"?after={self._digest}&wait=1s")
        self._digest = answer["digest"]
        self._note("long_poll", answer)

    def sse(self):
        for answer in iter(partial(self._daemon.events().next, None), None):
            self._note("sse", answer)

    def grpc_watch(self):
        for found in self.client.watch("web"):
            instances = [instance._asdict() for instance in found.instances]
            self._note("grpc_watch", vars(found) | {"instances": instances})

    def _note(self, name, answer):
        live = {
            i["key"]: (i["address"], i["state"]) for i in answer["instances"] if not i.get("held")
        }
        self.latest[name], self.stale[name] = live, answer["stale"]
        self.seen.put((name, answer["version"], answer["revision"], live))
