"""Canaries, weights and a preferred zone divide the traffic of each real load balancer."""

import math
from typing import NamedTuple

import pytest

from tests.programs.balancers import ROUTERS, Envoy, Grpc, Pick
from tests.programs.traffic import reaches
from tests.support.etcd import session
from tests.support.system import until

NEW = {"version": "2.0.0"}
NEAR, FAR = ({"ServerLabels": {"zone": zone}} for zone in "ab")
PREFER = 'prefer = {zone = "a"}'
ONE_NEW = {"a": {}, "b": {}, "c": NEW}


def canary(percent):
    return f'canary = {{version = "2.x", percent = {percent}}}'


class Step(NamedTuple):
    name: str
    settings: str
    records: dict[str, dict]  # by backend
    percents: dict[str, float]


# Each differs enough from the one before for a small sample to tell that it has arrived.
STEPS = [
    Step("5%", canary(5), ONE_NEW, {"a": 47.5, "b": 47.5, "c": 5}),
    Step("50%", canary(50), ONE_NEW, {"a": 25, "b": 25, "c": 50}),
    Step("100%", canary(100), ONE_NEW, {"c": 100}),
    Step(
        "100%, and the new one drains",
        canary(100),
        {"a": {}, "c": NEW | {"Stopping": True}},
        {"a": 100},
    ),
    Step("5% of two new", canary(5), {"b": {}, "c": NEW, "d": NEW}, {"b": 95, "c": 2.5, "d": 2.5}),
    Step(
        "5%, and two old join",
        canary(5),
        ONE_NEW | {"d": {}},
        dict.fromkeys("abd", 95 / 3) | {"c": 5},
    ),
    Step("3 to 1", "", {"a": {"Weight": 300}, "b": {}}, {"a": 75, "b": 25}),
    Step("the preferred zone", PREFER, {"a": FAR, "b": FAR, "c": NEAR}, {"c": 100}),
    Step("its fail-over", PREFER, {"a": FAR, "b": FAR}, {"a": 50, "b": 50}),
    Step("its return", PREFER, {"a": FAR, "b": FAR, "d": NEAR}, {"d": 100}),
]


class Rollout:
    def __init__(self, etcd, balancer, backends):
        self.addresses = {name: backends.start() for name in "abcd"}
        self._etcd, self._balancer = etcd, balancer
        self._config = balancer.start().daemon.config.read_text()

    def take(self, step):
        daemon, section = self._balancer.daemon, "[services.web]\n"
        records = {
            f"svc/web/{name}": session(address, **step.records[name])
            if name in step.records
            else None
            for name, address in self.addresses.items()
        }
        daemon.synced(self._etcd.transact(records))
        daemon.reload(self._config.replace(section, f"{section}{step.settings}\n"))

    def check(self, step, requests):
        tally = self._balancer.tally(requests)
        wanted = {self.addresses[name]: percent / 100 for name, percent in step.percents.items()}
        assert tally.keys() <= wanted.keys(), (step.name, tally)
        for address, share in wanted.items():
            # gRPC draws a locality at random, so it gets five standard deviations.
            spread = 5 * math.sqrt(requests * share * (1 - share))
            slack = spread if self._balancer.speaks_grpc else 4
            assert abs(tally[address] - requests * share) <= slack, (step.name, tally)
        return True


@pytest.mark.parametrize("balancer", [*ROUTERS, Pick], indirect=True)
def test_traffic_follows_the_shares(etcd, balancer, backends):
    rollout = Rollout(etcd, balancer, backends)
    for step in STEPS:
        rollout.take(step)
        until(lambda step=step: rollout.check(step, 240), step=0.2)
        is_drawn = balancer.speaks_grpc and len(step.percents) > 1
        rollout.check(step, 2000 if is_drawn else 240)
    assert balancer.daemon.metric("discoverd_xds_nacks_total") == 0


@pytest.mark.parametrize("balancer", [Envoy, Grpc], indirect=True)
def test_xds_clients_leave_the_preferred_zone_only_once_all_of_it_fails(etcd, balancer, backends):
    rollout = Rollout(etcd, balancer, backends)
    rollout.take(Step("", PREFER, {"a": NEAR, "b": NEAR, "c": FAR, "d": FAR}, {}))
    a, b, c, d = rollout.addresses.values()
    reaches(balancer, a, b)
    backends.stop(a)
    reaches(balancer, b)
    assert balancer.tally(200) == {b: 200}
    backends.stop(b)
    reaches(balancer, c, d)
