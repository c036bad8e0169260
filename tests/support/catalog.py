"""A catalog with no daemon around it, on a clock that moves only when told."""

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.explain import Explainer
from discoverd.catalog.roster import Remembered
from discoverd.config.schema import Config
from discoverd.config.service import ServiceConfig
from discoverd.model import KeyRange, Record, Snapshot
from discoverd.util.clock import Clock
from tests.support.etcd import session

KEYS = KeyRange(b"s")


class FakeClock(Clock):
    def __init__(self):
        self.real = self._awake = 1000.0  # `real` is the truth, which the daemon cannot read
        self._unix = 1.8e9
        super().__init__()

    def awake(self):
        return self._awake

    def unix(self):
        return self._unix

    def run(self, seconds):
        self._awake += seconds
        self.suspend(seconds)

    def suspend(self, seconds):
        self.real += seconds
        self.set_wall_clock_by(seconds)

    def set_wall_clock_by(self, seconds):
        self._unix += seconds


def record(name, address="127.0.0.2:1", created=1, lease=0, **fields):
    return Record(f"s/{name}".encode(), session(address, **fields).encode(), created, lease=lease)


def finish(steps):
    for _ in steps:
        pass


def catalog_of(clock=None, saved=None, **settings):
    """With one service, `s`, that is still unknown."""
    catalog = Catalog(clock or FakeClock())
    config = Config(services={"s": ServiceConfig(prefix="s", **settings)})
    finish(catalog.configure(config, Remembered({"s": saved} if saved else {})))
    return catalog


def snapshot(catalog, records, revision=1, cluster=1):
    ordered = sorted(records, key=lambda each: each.key)
    return Snapshot(KEYS, ordered, revision, cluster, catalog.clock.now())


def listed(records, **settings):
    catalog = catalog_of(**settings)
    finish(catalog.replace(snapshot(catalog, records)))
    return catalog


def explained(service):
    explainer = Explainer(service)
    return [row for part in explainer.parts() for row in explainer.rows(part)]
