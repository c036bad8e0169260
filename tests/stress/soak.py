"""Churn, link cuts and clients that come and go. Memory, descriptors and tasks must stay flat."""

import argparse
import random
import sys
import threading
import time
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import dns.message
import dns.query

from discoverd.outputs.xds.resources import EDS
from tests.stress.actors import CONFIG, PREFIX, repeat
from tests.support.ads import Ads
from tests.support.daemon import Daemon
from tests.support.etcd import Etcd, session
from tests.support.proxy import Proxy
from tests.support.system import free_port

# Each with how far the last quarter's median may lie above the second quarter's.
GAUGES = {"process_resident_memory_bytes": 3e6, "process_open_fds": 5, "discoverd_tasks": 10}
HOOK = '[hooks.h]\nservice = "web"\ncommand = ["true"]\n'


def soak(folder, stack, seconds):
    etcd = stack.enter_context(
        closing(Etcd(folder, flags=["--auto-compaction-retention=1m"]))
    ).start()
    link, port = stack.enter_context(closing(Proxy(etcd.address))), free_port()
    daemon = Daemon(folder / "daemon", link.address, CONFIG + HOOK, ["--dns", f"127.0.0.1:{port}"])
    stack.enter_context(closing(daemon)).start()
    stop, rng, writes, visits = threading.Event(), random.Random(1), count(), count()
    stack.callback(stop.set)

    def write():  # keys and addresses never repeat, so whatever is kept by them shows
        n = next(writes)
        record = session(f"127.{n % 199}.{n % 251}.1:{n % 60000 + 1}", f"1.{n % 50}.0")
        etcd.transact(
            {f"{PREFIX}{n}": "broken" if n % 20 == 0 else record, f"{PREFIX}{n - 200}": None}
        )

    def visit():
        n = next(visits)
        ads = Ads(daemon, f"node-{n}")
        ads.ask(EDS, "web")
        for feed in (
            daemon.events(query=f"?min_version=1.0.{n}"),
            daemon.grpc_watch(deltas=True),
            ads,
        ):
            feed.next()
            feed.close()
        daemon.get(
            f"/v1/services/web?after={daemon.set()['digest']}&wait=1s",
            headers={"User-Agent": f"{n}"},
        )
        dns.query.tcp(dns.message.make_query("web.discoverd.", "A"), "127.0.0.1", 5, port)
        daemon.get(
            rng.choice(["/status", "/v1/traefik", "/v1/prometheus", "/v1/services/web/explain"])
        )

    def cut():
        link.cut()
        link.heal()

    for step, pause in ((write, 0.005), (visit, 0.1), (cut, 7)):
        repeat(stop, step, pause)
    samples = []
    for _ in range(seconds):
        time.sleep(1)
        samples.append({name: daemon.metric(name) for name in GAUGES})
    print(f"{next(writes)} writes, {next(visits)} client visits, {len(daemon.log)} bytes of log")
    assert "Traceback" not in daemon.log
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600)
    seconds = parser.parse_args().seconds
    with TemporaryDirectory() as folder, ExitStack() as stack:
        samples = soak(Path(folder), stack, seconds)
    grew, size = False, seconds // 4
    for name, slack in GAUGES.items():
        quarters = [median(s[name] for s in samples[n * size :][:size]) for n in range(4)]
        grew |= quarters[3] > quarters[1] + slack
        print(name, "by quarter:", *(f"{each:,.0f}" for each in quarters))
    sys.exit(grew)


if __name__ == "__main__":
    main()
