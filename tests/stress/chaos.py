"""Seeded random faults on three members, under writers and readers.

Every set served must equal etcd's content at its revision. A fresh one must have been etcd's within
the last 10 s, and no age may be understated. Versions must never fall, and all readers must
converge after each fault. A second service, of real servers, must never be empty.
`make chaos` also holds the daemon to its time limits.
"""

import argparse
import math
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

from tests.stress import actors, features, servers
from tests.stress.actors import PREFIX, Readers, expected, random_change, repeat
from tests.stress.history import History
from tests.support.etcd import Cluster, Etcd, GrpcProxy, session
from tests.support.proxy import Proxy
from tests.support.registered import SICKNESS
from tests.support.system import until

CONFIG = actors.CONFIG + features.CONFIG + servers.CONFIG + '[etcd]\nhold = "2s"'
LIMITS = {"left the set": 4, "change visible": 10, "marked stale": 10, "fresh again": 5}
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
    "long_pause": 0.5,
    "reload": 1,
    "slow": 0.7,
    "narrow": 0.7,
    "stray": 1.5,
    "lose_leases": 2,
    "sicken": 1.5,
    "switch_grpc_proxy": 2,
}


class Chaos:
    def __init__(self, folder, stack, seed):
        self.rng, self.history = random.Random(seed), History()
        self.timings = defaultdict(list)
        self.cluster = stack.enter_context(closing(Cluster(folder)))
        members = self.cluster.members
        self.links = {m: stack.enter_context(closing(Proxy(m.address))) for m in members}
        self._proxy = stack.enter_context(closing(GrpcProxy(folder, members)))
        self._proxied = False
        self._stray = stack.enter_context(closing(Etcd(folder, "stray"))).start()
        self._stray.put(f"{PREFIX}foreign", session("127.0.9.9:1"))
        endpoints = ",".join(link.address for link in self.links.values())
        self.daemon = features.FullDaemon(folder / "daemon", endpoints, CONFIG)
        stack.enter_context(closing(self.daemon)).start()
        self._through = 0
        self._snapshot = 1, members[0].snapshot()  # with a revision that it can be read from
        self._turns = [threading.Lock() for _ in range(2)]
        self.readers = Readers(self.daemon, stop := threading.Event())
        stack.callback(self.readers.client.close)
        stack.callback(stop.set)
        self.daemon.use(stop, 0.5)
        self.servers = servers.Servers(folder, stack, members, self.daemon, stop)
        for n, turn in enumerate(self._turns):
            repeat(stop, partial(self._write, random.Random(f"{seed} {n}"), turn), 0.04)

    def run(self, faults, only=()):
        for number in range(faults):
            (name,) = self.rng.choices(only or list(FAULTS), None if only else FAULTS.values())
            print(number + 1, self._label(name), flush=True)
            getattr(self, name)()
            self.servers.check()
            with self._quiet():
                truth = expected(self.cluster.ask(lambda m: m.read(PREFIX, timeout=1)))
                until(partial(self._readers_have, truth))
                seen = self.readers.seen
                self.history.check([seen.get() for _ in range(seen.qsize())])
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
                self._snapshot = self._through, self.cluster.members[0].snapshot()

    def all_down(self):
        self._kill_all()
        self._time("marked stale", "all down", lambda: self.daemon.set()["stale"])
        if self.rng.random() < 0.5:
            self.restart()
        self._start_all(lambda member: member.start(wait=False))

    def restore(self):
        first, snapshot = self._snapshot
        self._rewrite_history(first, lambda member: member.restore(snapshot, wait=False))

    def wipe(self):
        self._rewrite_history(1, lambda member: member.wipe(wait=False))

    def restart(self):
        until(self.daemon.state_file.exists)
        self.daemon.child.stop(self.rng.choice([signal.SIGTERM, signal.SIGKILL]))
        self.daemon.start()

    def pause(self, seconds=0):
        self.readers.paused = (stopped := time.monotonic()), math.inf
        self.daemon.child.send(signal.SIGSTOP)
        self._linger(seconds)
        self.daemon.child.send(signal.SIGCONT)
        self.readers.paused = stopped, time.monotonic()

    def long_pause(self):
        """Past a proof's life, with a backlog that takes seconds to arrive."""
        with self._links("narrow", 2e6):
            self.pause(10)
            until(self._fresh)

    def slow(self):
        with self._links("delay", self.rng.uniform(0.5, 2)):
            if self.rng.random() < 0.5:
                self._each_link("reset")
            until(self._marker_shows(), 60)
            until(self._fresh, 60)

    def narrow(self):
        """The watch falls seconds behind."""
        with self._links("narrow", 2e6):
            for _ in range(self.rng.randrange(20, 80)):
                self._put(f"{PREFIX}large", session("127.0.1.2:1", Padding="x" * 30_000))
            self._put(f"{PREFIX}large", "broken")
            until(self._marker_shows(), 60)

    def stray(self):
        """One endpoint leads to another cluster, which for a while is the only one that answers."""
        link = self.rng.choice(list(self.links.values()))
        target, link.target = link.target, self._stray.address
        if self.rng.random() < 0.3:  # a first start
            self.daemon.stop()
            self.daemon.state_file.unlink()
            self.daemon.start()
            until(self.daemon.state_file.exists)
        with self._unlinked("cut"):
            link.heal()
            until(lambda: self.daemon.status()["etcd"]["other_clusters"])
            self.restart() if self.rng.random() < 0.5 else self._linger()
        link.target = target
        until(lambda: not self.daemon.status()["etcd"]["other_clusters"])

    def lose_leases(self):
        for link in self.servers.links:
            link.cut()
        if self.rng.random() < 0.5:
            self.cluster.ask(lambda member: member.revoke_all())
        if self.rng.random() < 0.3:
            self.restart()
        until(lambda: len(self.servers.ready(held=True)) == 3)
        self._linger()
        for link in self.servers.links:
            link.heal()

    def sicken(self):
        victim, sickness = self.rng.choice(self.servers.all), self.rng.choice(list(SICKNESS))
        sicken, mend, _ = SICKNESS[sickness]
        victim.server.send_signal(sicken)
        self._time(
            "left the set",
            f"a server {sickness}",
            lambda: victim.address not in self.servers.ready(),
        )
        victim.server.send_signal(mend)

    def switch_grpc_proxy(self):
        """The faults until the next switch happen behind it, or without it."""
        self._proxied = not self._proxied
        until(self._proxy.answers)
        for member, link in self.links.items():
            link.target = self._proxy.address if self._proxied else member.address
        self._each_link("reset")

    def reload(self):
        nested = f'\n[services.nested]\nprefix = "{PREFIX}{self.rng.randrange(4)}"'
        self.daemon.reload(CONFIG + nested)

    def _write(self, rng, turn):
        with turn:
            member = rng.choice(self.cluster.members)
            self.history.written(member.transact(random_change(rng), timeout=0.3))

    def _put(self, key, value, avoid=None):
        self.history.written(revision := self.cluster.put(key, value, avoid))
        return revision

    @contextmanager
    def _quiet(self):
        """Hold the writers back, and read every revision so far from etcd itself."""
        with self._turns[0], self._turns[1]:
            # A write that timed out may still land, but not after this one.
            last = self._put("barrier", "")
            for revision in range(self._through + 1, last + 1):
                stored = self.cluster.ask(lambda m, r=revision: m.read(PREFIX, r, timeout=1))
                self.history.record(revision, expected(stored))
            self._through = last
            yield

    def _readers_have(self, truth):
        latest = [self.readers.latest.get(name) for name in self.readers.names]
        return all(answer and answer.live == truth and not answer.stale for answer in latest)

    def _victim(self):
        """Most often the member that has the watch."""
        watched = until(lambda: [member for member in self.cluster.members if member.watched()])
        return self.rng.choice(watched[:1] * 3 + self.cluster.members)

    def _linger(self, at_least=0):
        time.sleep(at_least + self.rng.uniform(0, 1.5))  # the length of the fault

    def _label(self, fault):
        return f"{fault}, behind grpc-proxy" if self._proxied else fault

    def _time(self, what, fault, condition, since=None):
        since = since or time.monotonic()
        until(condition)
        self.timings[what, self._label(fault)].append(time.monotonic() - since)

    def _marker_shows(self, avoid=None):
        """Write now, and return the condition that the daemon has the write."""
        marker = f"127.0.1.1:{self.rng.randrange(1, 65536)}"
        self._put(f"{PREFIX}marker", session(marker), avoid)
        return lambda: marker in self.daemon.addresses()

    def _change_shows(self, fault, avoid):
        since, shows = time.monotonic(), self._marker_shows(avoid)
        # A hung watch behind the proxy cannot be noticed until an election has let the write in.
        self._time("change visible", fault, shows, None if self._proxied else since)

    def _each_link(self, how, *arguments):
        for link in self.links.values():
            getattr(link, how)(*arguments)

    @contextmanager
    def _links(self, how, *arguments):
        self._each_link(how, *arguments)
        yield
        self._each_link("heal")

    @contextmanager
    def _unlinked(self, how):
        with self._links(how):
            yield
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
        self.cluster.ask(lambda member: member.revision(timeout=0.2))
        if self._proxied:
            until(self._proxy.answers)
        self._time("fresh again", "etcd restarted", self._fresh)
        for member in self.cluster.members:
            until(member.answers)

    def _rewrite_history(self, first_revision, start):
        with self._quiet():
            self._kill_all()
            until(lambda: not self._fresh())
            self.history.new_era()
            self._through = first_revision - 1
            self._start_all(start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=FAULTS)
    options = parser.parse_args()
    with TemporaryDirectory() as folder, ExitStack() as stack:
        chaos = Chaos(Path(folder), stack, options.seed)
        try:
            chaos.run(options.faults, options.only)
        except AssertionError:
            print(
                *[line for line in chaos.daemon.log.splitlines() if '"key"' not in line][-30:],
                sep="\n",
            )
            raise
    print(f"{options.faults} faults, {chaos.history.checked} answers checked, no violation")
    print(f"the most outdated fresh set was {chaos.history.oldest_fresh:.1f} s behind")
    late = False
    for (what, fault), seconds in sorted(chaos.timings.items()):
        # The proxy goes on using a frozen member. Then the promise is only that the set is stale.
        late |= max(seconds) > LIMITS[what] and fault != "freeze, behind grpc-proxy"
        print(f"{what} after {fault}: worst {max(seconds):.1f} s of {len(seconds)}")
    sys.exit(late)


if __name__ == "__main__":
    main()
