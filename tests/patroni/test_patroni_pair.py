"""The shipped configs, with real Patroni, PostgreSQL and HAProxy. Only the ports are changed."""

import json
import queue
from contextlib import closing, suppress
from itertools import groupby, pairwise

import pytest

from tests.patroni.members import Member, sql
from tests.support.system import ROOT, free_address, program, settles, until

PATIENCE = 90  # a dead leader's lease alone takes 20 s
PORT = "select inet_server_port()"
WRITE = "insert into notes values (inet_server_port()) returning port"


def port(member):
    return member.address.partition(":")[2]


def history(etcd):
    """What each revision changed. A deleted key has the value None."""
    states = [etcd.read("/service/", revision) for revision in range(1, etcd.revision() + 1)]
    return [
        {key: None for key in old if key not in new}
        | {key: value.decode() for key, value in new.items() if old.get(key) != value}
        for old, new in pairwise(states)
    ]


@pytest.mark.timeout(400)
def test_writes_reach_the_primary_and_reads_the_replica(etcd, serve, spawn, stack, tmp_path):
    dns, writes, reads = free_address(), free_address(), free_address()

    def shipped(name):
        text = (ROOT / "config/patroni" / name).read_text()
        for usual, address in {"7353": dns, "5000": writes, "5001": reads}.items():
            text = text.replace(f"127.0.0.1:{usual}", address)
        return text

    daemon = serve(shipped("discoverd.toml"))
    primaries = stack.enter_context(closing(daemon.events("primary")))
    (tmp_path / "haproxy.cfg").write_text(shipped("haproxy.cfg"))
    haproxy = spawn(program("haproxy"), "-db", "-f", tmp_path / "haproxy.cfg")
    stack.callback(lambda: print(haproxy.output[-3000:]))
    a, b = (stack.enter_context(closing(Member(name, etcd))) for name in "ab")

    def routes_to(writer, reader):
        settles(lambda: sql(writes, WRITE), port(writer), PATIENCE)
        settles(lambda: sql(reads, PORT), port(reader), PATIENCE)
        assert {sql(writes, WRITE) for _ in range(10)} == {port(writer)}
        assert {sql(reads, PORT) for _ in range(10)} == {port(reader)}
        count = "select count(*) from notes"
        settles(lambda: sql(reads, count), sql(writes, count), PATIENCE)

    a.start()
    until(lambda: sql(writes, "create table notes (port int)") == "", PATIENCE, step=0.2)
    b.start()
    routes_to(a, b)

    a.hand_over_to(b)
    routes_to(b, a)

    b.kill()
    routes_to(a, a)

    b.start()
    routes_to(a, b)

    sets = []
    with suppress(queue.Empty):
        while True:
            sets.append(primaries.next(timeout=0)["instances"])
    assert max(map(len, sets)) == 1
    ready = (each["address"] for found in sets for each in found if each["state"] == "ready")
    assert [address for address, _ in groupby(ready)] == [a.address, b.address, a.address]
    assert not daemon.logged("record rejected") + daemon.logged("key passed over")
    # Copy this to tests/data to renew what tests/unit/test_patroni.py replays.
    (tmp_path / "patroni.json").write_text(json.dumps(history(etcd), indent=1) + "\n")
