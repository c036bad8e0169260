"""A fleet of real daemons, each with a streaming consumer, on three etcd members."""

import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count
from statistics import median

from bench.rig import CORES, cpu, fill, instance, megabytes, on, timed
from tests.support.daemon import Daemon, fetch
from tests.support.etcd import Etcd, GrpcProxy
from tests.support.system import DISCOVERD, cli, free_address, until

SIZES = {f"s{n}": 100 for n in range(10)}
CONFIG = "".join(f'[services.{name}]\nprefix = "svc/{name}"\n' for name in SIZES)
CONFIG += '[fleet]\nprefix = "discoverd/"\n[drain]\nwindow = "1s"\n'
# etcd has machines of its own. Here, 200 daemons would starve it of the CPU.
NICELY = ["nice", *DISCOVERD]


class Sidecars:
    """Everything may use every core. The daemons dial `fronts`: the members, or proxies."""

    def __init__(self, rig):
        self._rig, self._disabled = rig, count()
        self.members = [rig.enter_context(closing(Etcd(rig.folder, name))) for name in "abc"]
        self.fronts = [free_address() for _ in self.members]
        self.proxies, self.daemons = [], []
        for member in self.members:
            member.cluster = ",".join(f"{m.name}=http://{m.peer}" for m in self.members)
        self.start_members(fronted=True)
        fill(self.members[0], SIZES)

    def start_members(self, fronted):
        with on(*CORES):
            for member, front in zip(self.members, self.fronts, strict=True):
                urls = f"--listen-client-urls=http://{member.address},http://{front}"
                member.flags = [urls] if fronted else []
                member.start(wait=False)
        for member in self.members:
            until(member.answers)

    def start_proxies(self):
        with on(*CORES):
            self.proxies = [
                self._rig.enter_context(closing(GrpcProxy(self._rig.folder, self.members, front)))
                for front in self.fronts
            ]

    def join(self, number):
        def start(daemon):
            daemon.start()
            self._rig.callback(daemon.events("s0").close)

        for n in range(number):
            daemon = Daemon(
                self._rig.folder / f"sidecar-{n}", ",".join(self.fronts), CONFIG, command=NICELY
            )
            # Linux shares the CPU out by session first, and `nice` counts only within one.
            daemon.popen = {"start_new_session": False, "process_group": 0}
            self.daemons.append(self._rig.enter_context(closing(daemon)))
        self._rig.callback(self._kill_all)
        with on(*CORES), ThreadPoolExecutor(len(CORES) + 1) as pool:
            list(pool.map(start, self.daemons))

    def _kill_all(self):
        """At once: one by one takes minutes on a machine that they overload."""
        for daemon in self.daemons:
            if daemon.child:
                daemon.child.send(signal.SIGKILL)

    def wait_until_all(self, fresh):
        def agrees(daemon):
            status = daemon.status()
            states = {not each["stale"] for each in status["services"].values()}
            return states == {fresh} and (status["fleet"]["joined"] or not fresh)

        for daemon in self.daemons:
            until(lambda daemon=daemon: agrees(daemon), 120, step=0.1)

    def command(self, *arguments):
        reach = "--fleet", "discoverd/", "--etcd", ",".join(self.fronts)
        with on(*CORES):
            result = cli("fleet", *arguments, *reach)
        assert f"Confirmed by {len(self.daemons)} " in result.stdout, result.stderr

    def time_to_receipt(self, runs):
        def disable():
            each = instance(next(self._disabled))
            seconds = timed(lambda: self.command("disable", "s0", f"{each['host']}:{each['port']}"))
            time.sleep(0.5)  # for the saves that follow
            return seconds

        return median(disable() for _ in range(runs))

    def sent(self):
        """Bytes, from the members to their clients."""
        pattern = r"\netcd_network_client_grpc_sent_bytes_total (.*)"
        metrics = (fetch(member.address, "/metrics").text for member in self.members)
        return sum(float(re.search(pattern, text)[1]) for text in metrics)

    def lists(self):
        return sum(daemon.status()["etcd"]["lists"] for daemon in self.daemons)


def used(programs):
    return sum(cpu(each.child.pid, children=False) for each in programs)


def memory(programs):
    return sum(megabytes(each.child.pid) for each in programs)
