"""What the client makes of deltas, beside a plain dict."""

import pickle
import random
from collections import Counter
from dataclasses import FrozenInstanceError, asdict, replace

import pytest

from discoverd.client import AddressSet, Canary, Instance, LocalView, NoInstances, bag, rotation
from discoverd.client.assembler import Assembler
from discoverd.util.weights import Shares, group_of
from discoverd.v1 import discovery_pb2 as wire

CANARY = Canary("2.x", 25.0)


def instance(key, port=80, state="ready", *share):
    return Instance(key, f"127.0.0.1:{port}", "", "", state, {"zone": "a"}, False, "", *share)


def message(instances, removed=(), delta=True, more=False):
    part = wire.AddressSet(
        service="s",
        instances=[each._asdict() for each in instances],
        removed=removed,
        delta=delta,
        canary=CANARY._asdict(),
    )
    return wire.WatchResponse(sets=[part], more=more)


def plain_set(instances):
    return AddressSet("s", 0, "", 0, False, None, False, tuple(sorted(instances)), CANARY)


def one_round(instances):
    """How often each address is due."""
    last_first = sorted(instances, reverse=True)
    ready = {each.address: group_of(each) for each in last_first if each.state == "ready"}
    weights = Shares(Counter(ready.values()), CANARY.percent).weights
    return {address: weights[group] for address, group in ready.items() if group in weights}


@pytest.mark.parametrize("seed", range(6))
def test_each_set_stays_as_it_was_when_it_came(seed, monkeypatch):
    for module in (bag, rotation):
        monkeypatch.setattr(module, "PAGE", 3)
    rng, assembler, model, history = random.Random(seed), Assembler(), {}, []
    keys = [f"k{n}" for n in range(30)]
    shares = [(100, 0, False), (300, 0, False), (100, 0, True), (100, 1, False)][: seed % 4 + 1]
    for _ in range(100):
        delta, removed = rng.random() > 0.05, rng.sample(keys, rng.choice([0, 1, 3, 25]))
        states = "ready", "ready", "draining"
        added = [
            instance(key, rng.randrange(25), rng.choice(states), *rng.choice(shares))
            for key in rng.sample(keys, rng.choice([0, 1, 3, 25]))
        ]
        model = {key: each for key, each in model.items() if delta and key not in removed}
        model |= {each.key: each for each in added}
        if current := assembler.receive(message(added, removed, delta, more=rng.random() < 0.2)):
            history.append((current, list(model.values())))
    for current, instances in history:
        view, due = LocalView(current), one_round(instances)
        assert Counter(view.pick() for _ in range(sum(due.values()))) == due
        if not due:
            with pytest.raises(NoInstances):
                view.pick()
        assert current == plain_set(instances)
        assert current.addresses == plain_set(instances).addresses


def test_a_watched_set_is_a_frozen_dataclass_like_any_other():
    instances = [instance("b", 81), instance("a")]
    expected = plain_set(instances)

    def watched():
        return Assembler().receive(message(instances))

    assert watched().addresses == ("127.0.0.1:80", "127.0.0.1:81")
    assert (repr(watched()), asdict(watched())) == (repr(expected), asdict(expected))
    assert pickle.loads(pickle.dumps(watched())) == expected
    assert LocalView(replace(watched(), instances=(instances[0],))).pick() == "127.0.0.1:81"
    with pytest.raises(FrozenInstanceError):
        watched().instances = ()


def test_a_batch_that_is_cut_short_leaves_the_last_set():
    assembler = Assembler()
    assembler.receive(message([instance("a")]))
    assembler.receive(message([instance("b", 81)], delta=False, more=True))
    assert assembler.lose() == replace(plain_set([instance("a")]), stale=True)
