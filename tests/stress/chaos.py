"""Seeded random faults on three members, under writers and readers.

Every set served must equal etcd's content at its revision, versions must never fall, and all
readers must converge after each fault. `make chaos` also holds the daemon to its time limits.
"""

import argparse
import random
import signal
import sys
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.stress.actors import CONFIG, PREFIX, Readers, expected, random_change, repeat
from tests.support.daemon import Daemon
from tests.support.etcd import Cluster, session
from tests.support.proxy import Proxy
from tests.support.system import until

LIMITS = {"change visible": 10, "marked stale": 10, "fresh again": 5}
FAULTS = {
    "kill": 3,
    "freeze": 2,
    "isolate": 2,
    "cut": 3,
    "black_hole": 1,
    "all_down": 1,
    "compact": 3,
    "restore": 1,
    "wipe": 1,
    "restart": 3,
    "pause": 2,
    "reload": 1,
}


class Chaos:
    def __init__(self, folder, stack, seed):
        self.rng, self.checked = random.Random(seed), 0
        self.timings = defaultdict(list)
        self.cluster = stack.enter_context(closing(Cluster(folder)))
        members = self.cluster.members
        self.links = {m: stack.enter_context(closing(Proxy(m.address))) for m in members}
        endpoints = ",".join(link.address for link in self.links.values())
        self.daemon = Daemon(folder / "daemon", endpoints, CONFIG + '[etcd]\nhold = "2s"')
        stack.enter_context(closing(self.daemon)).start()
        # Each restore or wipe starts a new history: a map from revision to expected set.
        self._histories, self._through = [{}], 0
        self._versions = defaultdict(int)
        self._snapshot = members[0].snapshot()
        self._turns = [threading.Lock() for _ in range(2)]
        self.readers = Readers(self.daemon, stop := threading.Event())
        stack.callback(self.readers.client.close)
        stack.callback(stop.set)
        for n, turn in enumerate(self._turns):
            repeat(stop, partial(self._write, random.Random(f"{seed} {n}"), turn), 0.04)

    def run(self, faults):
        for number in range(faults):
            (name,) = self.rng.choices(list(FAULTS), list(FAULTS.values()))
            print(number + 1, name, flush=True)
            getattr(self, name)()
            with self._quiet():
                truth = expected(self.cluster.ask(lambda m: m.read(PREFIX, timeout=1)))
                until(
                    lambda t=truth: (
                        [self.readers.latest.get(n) for n in self.readers.names] == [t] * 4
                    )
                )
                until(lambda: not any(self.readers.stale.values()))
                self._check()
        assert "Traceback" not in self.daemon.log

    def kill(self):
        member = self._victim()
        member.kill()
        self._change_shows("kill", member)
        member.start()

    def freeze(self):
        member = self._victim()
        member.freeze()
        self._change_shows("freeze", member)
        member.thaw()
        until(member.answers)

    def isolate(self):
        member = self._victim()
        self.cluster.isolate(member)
        self._change_shows("isolate", member)
        self.cluster.rejoin()
        until(member.answers)

    def cut(self):
        with self._unlinked("cut"):
            self._linger()

    def black_hole(self):
        with self._unlinked("black_hole"):
            self._time("marked stale", "black hole", lambda: self.daemon.set()["stale"])

    def compact(self):
        with self._unlinked("cut"):
            self._linger()
            with self._quiet():
                self.cluster.ask(lambda member: member.compact(self._through))
                self._snapshot = self.cluster.members[0].snapshot()

    def all_down(self):
        self._kill_all()
        self._time("marked stale", "all down", lambda: self.daemon.set()["stale"])
        if self.rng.random() < 0.5:
            self.restart()
        self._start_all(lambda member: member.start(wait=False))

    def restore(self):
        self._rewrite_history(lambda member: member.restore(self._snapshot, wait=False))

    def wipe(self):
        self._rewrite_history(lambda member: member.wipe(wait=False))

    def restart(self):
        until(self.daemon.state_file.exists)
        self.daemon.child.stop(self.rng.choice([signal.SIGTERM, signal.SIGKILL]))
        self.daemon.start()

    def pause(self):
        self.daemon.child.send(signal.SIGSTOP)
        self._linger()
        self.daemon.child.send(signal.SIGCONT)

    def reload(self):
        nested = f'\n[services.nested]\nprefix = "{PREFIX}{self.rng.randrange(4)}"'
        self.daemon.reload(CONFIG + '[etcd]\nhold = "2s"' + nested)

    def _write(self, rng, turn):
        with turn:
            rng.choice(self.cluster.members).transact(random_change(rng), timeout=0.3)

    @contextmanager
    def _quiet(self):
        """Hold the writers back, and read every revision so far from etcd itself."""
        with self._turns[0], self._turns[1]:
            # A write that timed out may still land, but not after this one.
            last = self.cluster.put("barrier", "")
            for revision in range(self._through + 1, last + 1):
                stored = self.cluster.ask(lambda m, r=revision: m.read(PREFIX, r, timeout=1))
                self._histories[-1][revision] = expected(stored)
            self._through = last
            yield

    def _check(self):
        while not self.readers.seen.empty():
            reader, version, revision, live = self.readers.seen.get()
            assert version >= self._versions[reader], f"{reader}: the version fell to {version}"
            self._versions[reader] = version
            truths = [history.get(revision) for history in self._histories[-2:]]
            assert live in truths, f"{reader} at revision {revision}: {live}, not {truths[-1]}"
            self.checked += 1

    def _victim(self):
        """Most often the member in use."""
        in_use = until(lambda: self.daemon.status()["etcd"]["endpoint"])
        member = next(m for m, link in self.links.items() if in_use.endswith(link.address))
        return self.rng.choice([member] * 3 + self.cluster.members)

    def _linger(self):
        time.sleep(self.rng.uniform(0, 1.5))  # the length of the fault

    def _time(self, what, fault, condition, since=None):
        since = since or time.monotonic()
        until(condition)
        self.timings[what, fault].append(time.monotonic() - since)

    def _change_shows(self, fault, avoid):
        since, marker = time.monotonic(), f"127.0.1.1:{self.rng.randrange(1, 65536)}"
        self.cluster.put(f"{PREFIX}marker", session(marker), avoid)
        self._time("change visible", fault, lambda: marker in self.daemon.addresses(), since)

    @contextmanager
    def _unlinked(self, how):
        for link in self.links.values():
            getattr(link, how)()
        yield
        for link in self.links.values():
            link.heal()
        self._time("fresh again", how.replace("_", " "), self._fresh)

    def _fresh(self):
        status = self.daemon.status()["services"]["web"]
        return status["state"] == "fresh" and not status["error"]

    def _kill_all(self):
        for member in self.cluster.members:
            member.kill()

    def _start_all(self, start):
        for member in self.cluster.members:
            start(member)
        revision = self.cluster.ask(lambda member: member.revision(timeout=0.2))
        self._time("fresh again", "etcd restarted", self._fresh)
        for member in self.cluster.members:
            until(member.answers)
        return revision

    def _rewrite_history(self, start):
        with self._quiet():
            self._kill_all()
            until(lambda: not self._fresh())
            self._histories.append({})
            self._through = self._start_all(start) - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        chaos = Chaos(Path(folder), stack, options.seed)
        try:
            chaos.run(options.faults)
        except AssertionError:
            print(chaos.daemon.log[-4000:])
            raise
    print(f"{options.faults} faults, {chaos.checked} sets checked, no violation")
    late = False
    for (what, fault), seconds in sorted(chaos.timings.items()):
        late |= max(seconds) > LIMITS[what]
        print(f"{what} after {fault}: worst {max(seconds):.1f} s of {len(seconds)}")
    sys.exit(late)


if __name__ == "__main__":
    main()
