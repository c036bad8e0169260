"""Three real servers under `register`, as a second service that must never be empty."""

from contextlib import closing
from functools import partial

from tests.stress.actors import repeat
from tests.support.proxy import Proxy
from tests.support.registered import Registered
from tests.support.system import until

CONFIG = '[services.app]\nprefix = "svc/app"\n'


class Servers:
    def __init__(self, folder, stack, members, daemon, stop):
        self._daemon, self._empty = daemon, []
        self.links = [stack.enter_context(closing(Proxy(member.address))) for member in members]
        endpoints = ",".join(link.address for link in self.links)
        self.all = [
            stack.enter_context(Registered(folder, endpoints, "--ttl=3", prefix="svc/app"))
            for _ in range(3)
        ]
        self.check()
        repeat(stop, self._watch, 0.02)

    def ready(self, held=False):
        instances = self._daemon.set("app")["instances"]
        return {i["address"] for i in instances if (i["state"], "held" in i) == ("ready", held)}

    def check(self):
        until(lambda: self.ready() == {each.address for each in self.all})
        assert not self._empty, f"no server was ready: {self._empty[0]}"

    def _watch(self):
        for answer in iter(partial(self._daemon.events("app").next, None), None):
            if not any(each["state"] == "ready" for each in answer["instances"]):
                self._empty.append(answer)
