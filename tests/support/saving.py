"""A catalog that is saved, with no daemon around it."""

from msgspec.structs import replace

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.lost_leases import RECENT
from discoverd.config.pattern import PatternConfig
from discoverd.config.schema import Config
from discoverd.config.service import ServiceConfig
from discoverd.model import Batch, Proof, Snapshot
from discoverd.state import warm_start
from discoverd.state.saver import Saver
from discoverd.state.store import Store
from tests.support.catalog import FakeClock, finish, record


def settings(**options):
    return Config(
        services={"listed": ServiceConfig(prefix="s/listed", **options)},
        patterns={"p": PatternConfig(prefix="s/{service}/", **options)},
    )


class World:
    """A catalog and its saver, beside a dict that plays etcd."""

    def __init__(self, folder, keys=()):
        self.store, self.file, self.clock = Store(folder), folder / "records", FakeClock()
        self.stored = {r.key: r for r in map(record, keys)}
        self.revision, self.config = 1, settings()
        self.start()
        self.list()

    def start(self):
        state, remembered = warm_start.load(self.store, self.config, self.clock)
        self.catalog = Catalog(self.clock, state.last_version)
        self.saver = Saver(self.store, self.config, self.catalog, lambda: 1)
        finish(self.catalog.configure(self.config, remembered))

    def configure(self, **options):
        self.config = settings(**options)
        finish(self.catalog.configure(self.config, warm_start.Remembered()))

    def listing(self):
        for keys in self.catalog.key_ranges:
            records = [r for key, r in sorted(self.stored.items()) if key.startswith(keys.start)]
            yield from self.catalog.replace(
                Snapshot(keys, records, self.revision, 1, self.clock.now())
            )

    def list(self):
        finish(self.listing())

    def write(self, *records, deleted=(), leases_ended=False):
        changes = {each.key: each for each in records} | dict.fromkeys(deleted)
        lost = {key: self.stored[key] for key in deleted if leases_ended}
        self.stored = {key: r for key, r in (self.stored | changes).items() if r}
        self.revision += 1
        for keys in self.catalog.key_ranges:
            own = {key: r for key, r in changes.items() if key.startswith(keys.start)}
            ended = {key: r for key, r in lost.items() if key in own}
            self.catalog.apply(Batch(keys, own, self.revision, lost=ended))

    def wait(self, seconds):
        self.clock.run(seconds)
        self.catalog.prove(Proof([*self.catalog.key_ranges], self.revision, self.clock.now()))
        self.catalog.release_held()
        finish(self.catalog.stand_in())
        finish(self.catalog.sweep())

    def truth(self):
        return {name: each.save() for name, each in self.catalog.services.items() if each.save()}

    def check(self, truth, exact_ages=False):
        services, now = warm_start.read(self.store).services, self.clock.now()
        assert services.keys() == truth.keys()
        for name, (_, saved) in services.items():
            assert content(saved, now) == content(truth[name], now)
            assert saved.proved_at <= truth[name].proved_at
            assert saved.proved_at == truth[name].proved_at or not exact_ages

    async def cost(self, ages=False):
        """The bytes that a save writes."""
        before = self.file.stat()
        await self.saver.save(ages)
        self.check(self.truth(), ages)
        after = self.file.stat()
        return after.st_size - (before.st_size if after.st_ino == before.st_ino else 0)


def content(saved, now):
    records, recent = set(saved.records), {each for each in saved.recent if each[1] + RECENT > now}
    return replace(saved, records=records, recent=recent, proved_at=0, etcd_revision=0)
