"""The writers and readers that run beside a chaos or soak run."""

import http.client
import json
import queue
import threading
import time
from contextlib import suppress
from functools import partial

import dns.exception
import grpc

from discoverd.client import Client
from tests.stress.history import Answer
from tests.support.etcd import session

PREFIX = "svc/web/"
CONFIG = '[services.web]\nprefix = "svc/web"\nmin_version = "1.0.0"\n'
PASSING_FAULTS = (
    OSError,
    EOFError,
    AssertionError,
    ValueError,
    http.client.HTTPException,
    grpc.RpcError,
    dns.exception.DNSException,
)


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
    """One reader on each interface. Each puts every `Answer` that it gets into `seen`."""

    def __init__(self, daemon, stop):
        self.seen = queue.SimpleQueue()
        self.latest = {}
        self.paused = (0, 0)  # from when until when the daemon was last stopped
        self._daemon, self._digest = daemon, ""
        self.client = Client(daemon.grpc)
        self.names = "poll", "filtered", "long_poll", "sse", "grpc_watch"
        for name in (*self.names, "status"):
            repeat(stop, getattr(self, name), 0.02)

    def poll(self):
        asked = time.monotonic()
        self._note("poll", asked, self._daemon.set())

    def filtered(self):
        """A view of its own, though the service's filter has left it nothing to remove."""
        asked = time.monotonic()
        self._note("filtered", asked, self._daemon.set(query="?version=>=0.9.5"))

    def long_poll(self):
        asked = time.monotonic()
        answer = self._daemon.set(query=f"?after={self._digest}&wait=1s")
        self._digest = answer["digest"]
        self._note("long_poll", asked, answer)

    def status(self):
        """It has the age of a fresh set too."""
        asked, web = time.monotonic(), self._daemon.status()["services"]["web"]
        if web["digest"]:
            fields = web["version"], web["revision"], None, web["stale"], web["age_seconds"]
            self.seen.put(Answer("status", asked, *fields))

    def sse(self):
        self._follow("sse", iter(partial(self._daemon.events().next, None), None))

    def grpc_watch(self):
        self._follow(
            "grpc_watch",
            (
                vars(found) | {"instances": [instance._asdict() for instance in found.instances]}
                for found in self.client.watch("web")
            ),
        )

    def _follow(self, name, answers):
        """A stream's set is believed until the next one comes, so it is checked as of then too."""
        before = None
        for answer in answers:
            now, (stopped, resumed) = time.monotonic(), self.paused
            now = stopped if stopped < now < resumed + 1 else now
            if before and not before.stale:
                self.seen.put(before._replace(at=now))
            before = self._note(name, now - 0.5, answer)  # the time that it may have been under way

    def _note(self, name, at, body):
        live = {
            i["key"]: (i["address"], i["state"]) for i in body["instances"] if not i.get("held")
        }
        fields = body["version"], body["revision"], live, body["stale"], body.get("age_seconds")
        self.latest[name] = answer = Answer(name, at, *fields)
        self.seen.put(answer)
        return answer
