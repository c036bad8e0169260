"""Takes addresses out of a fleet while seeded faults strike it.

After a command's receipt, no sidecar's hook file or answer may have that address as ready.
"""

import argparse
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.stress import features
from tests.stress.actors import repeat
from tests.support.daemon import WEB
from tests.support.etcd import Cluster, session
from tests.support.proxy import Proxy
from tests.support.system import cli, until

CONFIG = f"""{WEB}{features.CONFIG}
[drain]
window = "1s"
[hooks.lb]
service = "web"
template = "t.j2"
path = "staged"
command = ["sh", "-c", "cp staged next; sleep 0.2; mv next applied"]
min_interval = 0
"""
FAULTS = {
    "freeze": 3,
    "cut": 3,
    "black_hole": 2,
    "kill": 3,
    "stop": 2,
    "kill_member": 2,
    "wipe": 0.3,
}


class FleetChaos:
    def __init__(self, folder, stack, seed):
        self.rng, self.out, self.wrong, self.checked = random.Random(seed), [], [], 0
        self.cluster = stack.enter_context(closing(Cluster(folder)))
        self.links = {}
        for number in range(3):
            links = [stack.enter_context(closing(Proxy(m.address))) for m in self.cluster.members]
            daemon = features.FullDaemon(
                folder / str(number), ",".join(each.address for each in links), CONFIG
            )
            (daemon.folder / "t.j2").write_text("{{ addresses | join(' ') }}")
            self.links[stack.enter_context(closing(daemon)).start()] = links
        stack.callback((stop := threading.Event()).set)
        for daemon in self.links:
            repeat(stop, lambda daemon=daemon: self._check(daemon), 0.01)
            daemon.use(stop, 1)

    def run(self, faults):
        for number in range(faults):
            (fault,) = self.rng.choices(list(FAULTS), FAULTS.values())
            way = self.rng.choice(["disable", "floor", "drain"])
            print(number + 1, way, fault, flush=True)
            address, version = f"127.0.2.1:{number + 1}", f"1.{number}.0"
            self._put("svc/web/stays", session("127.0.2.2:1", "9.0.0"))
            self._put(f"svc/web/{number}", session(address, version))
            until(lambda address=address: all(address in self._applied(d) for d in self.links), 60)
            with ThreadPoolExecutor() as pool:
                taken = pool.submit(self._take_out, way, number, address)
                time.sleep(self.rng.uniform(0, 1))  # so that the fault meets each step in turn
                getattr(self, fault)(self.rng.choice(list(self.links)))
                taken.result()
            assert not self.wrong, self.wrong[0]
        assert not any("Traceback" in daemon.log for daemon in self.links)

    def freeze(self, daemon):
        daemon.child.send(signal.SIGSTOP)
        self._linger()
        daemon.child.send(signal.SIGCONT)

    def cut(self, daemon, how="cut", meanwhile=lambda: None):
        for link in self.links[daemon]:
            getattr(link, how)()
        meanwhile()
        self._linger()
        for link in self.links[daemon]:
            link.heal()

    def black_hole(self, daemon):
        self.cut(daemon, "black_hole")

    def kill(self, daemon):
        """It comes back from its saved state, if it has one."""
        daemon.child.kill()
        self.cut(daemon, meanwhile=lambda: daemon.start(ready=False))

    def stop(self, daemon):
        daemon.stop()
        daemon.start()

    def kill_member(self, _daemon):
        (member := self.rng.choice(self.cluster.members)).kill()
        self._linger()
        member.start()

    def wipe(self, _daemon):
        for member in self.cluster.members:
            member.kill()
        for member in self.cluster.members:
            member.wipe(wait=False)
        self._put("svc/web/stays", session("127.0.2.2:1", "9.0.0"))

    def _linger(self):
        if self.rng.random() < 0.4:
            self.cluster.ask(lambda member: member.revoke_all())
        time.sleep(self.rng.uniform(0.5, 3))  # the length of the fault

    def _put(self, key, value):
        self.cluster.ask(lambda member: member.put(key, value, timeout=1))

    def _take_out(self, way, number, address):
        arguments = {
            "disable": ("fleet", "disable", "web", address, "--force"),
            "floor": ("fleet", "floor", "web", f"1.{number}.1", "--force"),
            "drain": ("wait-drained", "web", address),
        }[way]
        if way == "drain":
            self._put(f"svc/web/{number}", session(address, f"1.{number}.0", Stopping=True))
        endpoints = ",".join(member.address for member in self.cluster.members)
        for _ in range(10):  # a command may fail, as long as it does not lie
            result = cli(
                *arguments, "--fleet", "discoverd/", "--etcd", endpoints, "--timeout", "20s"
            )
            if result.returncode == 0:
                self.out.append(address)
                return
            print(" ", result.stderr.strip(), flush=True)
        raise AssertionError(f"no receipt for {address}")

    def _applied(self, daemon):
        return (daemon.folder / "applied").read_text().split()

    def _check(self, daemon):
        out, given = set(self.out), {}
        with suppress(OSError):
            given["file"] = self._applied(daemon)
        with suppress(Exception):
            given["answer"] = daemon.get("/v1/services/web/addresses", timeout=0.3).text.split()
        for where, addresses in given.items():
            self.checked += 1
            self.wrong += [f"{a} in the {where} of {daemon.folder}" for a in out & set(addresses)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options, _ = parser.parse_known_args()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        chaos = FleetChaos(Path(folder), stack, options.seed)
        chaos.run(options.faults)
    print(f"{len(chaos.out)} receipts, {chaos.checked} sets checked, none early")


if __name__ == "__main__":
    main()
