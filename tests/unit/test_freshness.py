"""The freshness rules under any order of events, on a clock that the test moves."""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from discoverd.errors import Unavailable
from discoverd.model import Batch, Lost, Proof
from tests.support.catalog import KEYS, FakeClock, catalog_of, finish, record, snapshot

SECONDS = st.sampled_from([0.1, 1, 2, 5, 9, 10, 3600])


class World(RuleBasedStateMachine):
    """A model of etcd and the mirror, whose answers can be delayed, around the real catalog."""

    def __init__(self):
        super().__init__()
        self.clock = FakeClock()
        self.etcd, self.revision, self.cluster = {}, 1, 1
        self.replaced_at = {}  # for each content that etcd has had: when it last stopped having it
        self.start(saved=None)

    def start(self, saved):
        self.catalog = catalog_of(self.clock, saved, fallback=["127.0.0.9:1"])
        self.view = self.catalog.view("s")
        self.on_the_way = []  # in order, as one connection carries them
        self.watching = False
        self.told = self.view.identity(self.clock.now())
        self.catalog.listen(self.hear)

    def hear(self, update):
        if self.view in update.views:
            self.told = self.view.identity(self.clock.now())

    def change_etcd(self, content):
        self.replaced_at[frozenset(self.etcd)] = self.clock.real
        self.etcd = content

    @rule(port=st.integers(1, 3))
    def write(self, port):
        self.revision += 1
        stored = None if port in self.etcd else record(port, f"127.0.0.2:{port}")
        self.change_etcd({k: v for k, v in (self.etcd | {port: stored}).items() if v})
        if self.watching:
            batch = Batch(KEYS, {f"s/{port}".encode(): stored}, self.revision)
            self.on_the_way.append(lambda: self.catalog.apply(batch))

    @rule(other_cluster=st.booleans())
    def restore(self, other_cluster):
        self.change_etcd({})
        self.revision, self.cluster, self.watching = 1, self.cluster + other_cluster, False

    @rule()
    def ask_for_a_list(self):
        answer = snapshot(self.catalog, self.etcd.values(), self.revision, self.cluster)
        self.on_the_way, self.watching = [lambda: finish(self.catalog.replace(answer))], True

    @precondition(lambda self: self.watching)
    @rule()
    def ask_for_a_proof(self):
        proof = Proof([KEYS], self.revision, self.clock.now())
        self.on_the_way.append(lambda: self.catalog.prove(proof))

    @rule(answers=st.integers(1, 5))
    def deliver(self, answers):
        for _ in range(min(answers, len(self.on_the_way))):
            self.on_the_way.pop(0)()

    @rule(why=st.sampled_from([{}, {"refused": True}, {"disowned": True}]))
    def lose(self, why):
        self.on_the_way, self.watching = [], False
        self.catalog.lose(Lost([KEYS], "lost", **why))

    @rule(seconds=SECONDS, suspended=st.booleans())
    def wait(self, seconds, suspended):
        (self.clock.suspend if suspended and seconds >= 1 else self.clock.run)(seconds)

    @rule(seconds=SECONDS, sign=st.sampled_from([1, -1]))
    def set_the_wall_clock(self, seconds, sign):
        self.clock.set_wall_clock_by(sign * seconds)

    @rule()
    def tick(self):
        self.catalog.expire()
        self.catalog.release_held()
        finish(self.catalog.stand_in())
        if self.view.digest:
            assert self.told == self.view.identity(self.clock.now())

    @rule()
    def restart(self):
        self.start(self.catalog.services["s"].save())

    @invariant()
    def a_fresh_set_was_etcds_within_10_s_and_no_age_is_understated(self):
        try:
            stale = self.view.require(now := self.clock.now())
        except Unavailable:
            return
        header, age = self.view.header(now), self.view.service.freshness.age(now)
        assert header.stale == stale
        if header.fallback:
            assert (stale, age) == (True, None)
            return
        live = (each for each in self.view.members.sorted() if not each.held)
        served = frozenset(int(each.key.removeprefix("s/")) for each in live)
        current = served == frozenset(self.etcd)
        outdated_for = 0 if current else self.clock.real - self.replaced_at[served]
        assert age >= outdated_for - 1e-6
        assert stale or age < 10


TestWorld = World.TestCase
TestWorld.settings = settings(max_examples=300, stateful_step_count=40)


def test_a_proof_makes_no_stand_in_fresh_and_none_counts_after_a_loss():
    catalog = catalog_of(clock := FakeClock(), fallback=["127.0.0.9:1"])
    clock.run(2)
    finish(catalog.stand_in())

    def state_after_a_proof():
        catalog.prove(Proof([KEYS], 1, clock.now()))
        return catalog.services["s"].freshness.state(clock.now())

    assert state_after_a_proof() == "stale"
    finish(catalog.replace(snapshot(catalog, [])))
    clock.run(60)
    assert state_after_a_proof() == "fresh"
    catalog.lose(Lost([KEYS], "cut"))
    clock.run(1)
    assert state_after_a_proof() == "stale"
