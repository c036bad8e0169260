"""What proving its sets costs a daemon and its etcd, while only other keys change."""

import time

from bench.rig import LOAD_CORE, cpu, fill
from tests.support.daemon import fetch
from tests.support.etcd import session

DAEMONS, RECORDS, SECONDS = 5, 1000, 22


def other_keys(rig):
    """Each case has an etcd of its own, so that all are measured at the same time."""
    bare, cases = rig.etcd(LOAD_CORE), {}
    release = fetch(bare.address, "/version").json["etcdserver"]
    for label, size in ("200 B", 200), ("50 kB", 50_000):
        etcd = rig.etcd(LOAD_CORE)
        value = session("127.0.0.1:1", Padding="x" * size)
        etcd.load({f"svc/s/{n}": value for n in range(RECORDS)}, batch=20)
        daemons = [rig.daemon(etcd.address, ["s"]) for _ in range(DAEMONS)]
        cases[f"{RECORDS:,} values of {label}"] = etcd, daemons
    etcd, sizes = rig.etcd(LOAD_CORE), {f"s{n:04}": 10 for n in range(1000)}
    fill(etcd, sizes)
    cases["1,000 prefixes of 10 records"] = etcd, [rig.daemon(etcd.address, sizes)]
    etcds = [bare, *(etcd for etcd, _ in cases.values())]
    processes = [*etcds, *(daemon for _, daemons in cases.values() for daemon in daemons)]

    def shares(seconds):
        before, started = {each: cpu(each.child.pid) for each in processes}, time.monotonic()
        for _ in range(seconds):
            for etcd in etcds:
                etcd.put("other", "")
            time.sleep(1)
        took = time.monotonic() - started
        return {each: (cpu(each.child.pid) - used) / took for each, used in before.items()}

    shares(10)
    share = shares(SECONDS)
    for label, (etcd, daemons) in cases.items():
        assert not any(s["stale"] for d in daemons for s in d.status()["services"].values())
        own = sum(map(share.get, daemons)) / len(daemons)
        yield (
            f"Per daemon while only other keys change, etcd {release}: {label}",
            f"etcd {(share[etcd] - share[bare]) / len(daemons):.3%} of a core; itself {own:.2%}",
        )
