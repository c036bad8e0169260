"""Churn, link cuts and clients that come and go. Memory, descriptors and tasks must stay flat."""

import argparse
import sys
import threading
import time
from contextlib import ExitStack, closing
from itertools import count, cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from discoverd.outputs.xds.resources import EDS
from tests.stress import features
from tests.stress.actors import CONFIG, PREFIX, repeat
from tests.support.ads import Ads
from tests.support.etcd import Etcd, session
from tests.support.proxy import Proxy
from tests.support.system import cli

# Each with how far the last quarter's median may lie above the second quarter's.
GAUGES = {"process_resident_memory_bytes": 3e6, "process_open_fds": 5, "discoverd_tasks": 10}
HOOK = '[hooks.h]\nservice = "web"\ncommand = ["true"]\n'
LIMITS = "[limits]\nservices = 100\n"  # or each name would be kept for a day
STAYS = "127.0.0.1:1"
ORDERS = (
    ("canary", "web", "1.3.x", "10"),
    ("disable", "web", STAYS),
    ("floor", "web", "1.2.0"),
    ("canary", "web", "--clear"),
    ("enable", "web", STAYS),
    ("floor", "web", "--clear"),
)


def soak(folder, stack, seconds):
    etcd = stack.enter_context(
        closing(Etcd(folder, flags=["--auto-compaction-retention=1m"]))
    ).start()
    etcd.put(f"{PREFIX}stays", session(STAYS, "1.9.0"))
    link, config = stack.enter_context(closing(Proxy(etcd.address))), CONFIG + features.CONFIG
    daemon = features.FullDaemon(folder / "daemon", link.address, config + HOOK + LIMITS)
    stack.enter_context(closing(daemon)).start()
    stop, orders = threading.Event(), cycle(ORDERS)
    writes, visits, names, rules = count(), count(), count(), count()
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

    def name():
        n = next(names)
        etcd.transact({f"svc/job-{n}/1": session(STAYS), f"svc/job-{n - 10}/1": None})

    def order():
        """The clients that have just left hold up its receipt, so it mostly times out."""
        reach = "--fleet", "discoverd/", "--etcd", etcd.address, "--timeout", "1s"
        if cli("fleet", *next(orders), *reach).stdout:
            next(rules)

    def cut():
        link.cut()
        link.heal()

    for step, pause in ((write, 0.005), (visit, 0.1), (name, 0.2), (order, 2), (cut, 7)):
        repeat(stop, step, pause)
    daemon.use(stop, 0.5)
    samples = []
    for _ in range(seconds):
        time.sleep(1)
        samples.append({name: daemon.metric(name) for name in GAUGES})
    done = {"writes": writes, "client visits": visits, "services": names, "rules": rules}
    done = {what: next(counter) for what, counter in done.items()}
    print(*(f"{n} {what}," for what, n in done.items()), len(daemon.log), "bytes of log")
    assert all(done.values()) and "job-" in (daemon.folder / "all").read_text()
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
