"""What the daemon remembers of the addresses that have left, and what it says once it forgets."""

from discoverd.catalog import departures
from discoverd.catalog.catalog import SWEEP_INTERVAL
from discoverd.catalog.roster import Remembered
from discoverd.config.rules import Scope
from discoverd.config.schema import Config
from discoverd.config.service import ServiceConfig
from discoverd.delivery.consumers import Consumers
from discoverd.delivery.receipts import Receipts
from discoverd.fleet.answers import Answers
from discoverd.fleet.layout import Ask
from discoverd.model import Batch, KeyRange, Record, Snapshot
from discoverd.routing.router import Router
from discoverd.util.tasks import Supervisor
from tests.support.catalog import KEYS, catalog_of, finish, listed, record


def come_and_go(catalog, key_range, address):
    key = key_range.start + b"/1"
    for change in Record(key, record("", address).value, 1), None:
        catalog.apply(Batch(key_range, {key: change}, 2))


def test_services_together_remember_a_bounded_number_and_keep_the_newest(monkeypatch):
    monkeypatch.setattr(departures, "REMEMBERED_IN_ALL", 20)
    catalog, names = catalog_of(), ["a", "b", "c"]
    config = Config(services={name: ServiceConfig(prefix=name) for name in names})
    finish(catalog.configure(config, Remembered()))
    for name in names:
        keys = KeyRange(name.encode())
        finish(catalog.replace(Snapshot(keys, [], 1, 1, catalog.clock.now())))
        for port in range(1, 16):
            catalog.clock.run(SWEEP_INTERVAL)
            come_and_go(catalog, keys, f"127.0.0.2:{port}")
    finish(catalog.sweep())
    oldest, _, newest = every = [catalog.service(name).departures for name in names]
    assert sum(len(each.latest()) for each in every) <= 20
    assert newest.get("127.0.0.2:15") == catalog.service("c").version
    # A consumer with an older set still holds up the receipts for those.
    assert (oldest.latest(), oldest.horizon) == ([], catalog.service("a").version)


def test_a_new_sidecar_does_not_take_a_forgotten_address_for_one_it_never_served(monkeypatch):
    monkeypatch.setattr(departures, "REMEMBERED", 2)
    catalog, router = listed([record("1", "127.0.0.2:1")]), Router(Supervisor())
    consumers = Consumers(catalog, router, Config())
    answers = Answers(catalog, router, Receipts(consumers, catalog.clock))
    consumers.polled("127.0.0.1", "balancer", 1, catalog.view("s"), answered=True)
    ask = Ask(format=1, kind="drain", keys=Scope.of(KEYS), addresses=["127.0.0.2:1"])
    for port in range(2, 6):
        come_and_go(catalog, KEYS, f"127.0.0.2:{port}")
    assert "balancer" in (answers.drain(ask, 1, newcomer=True).wait or "")
