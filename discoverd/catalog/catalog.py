"""All services. It hands each event to those that it concerns, and tells listeners what changed."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from discoverd.catalog.counter import VersionCounter
from discoverd.catalog.freshness import Saved, Source
from discoverd.catalog.lost_leases import Claims
from discoverd.catalog.service import Cause, Gone, Service, Shared, Update
from discoverd.catalog.view import View
from discoverd.catalog.views import Views
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.config.schema import Config
from discoverd.config.service import ServiceConfig
from discoverd.errors import NotFound, quoted, suggest
from discoverd.model import Batch, KeyRange, Lost, Proof, Record, Snapshot
from discoverd.util.cache import Stopwatch
from discoverd.util.clock import Clock

# Work that yields between slices. Its caller must not interleave two, nor apply a batch in
# `configure`.
Steps = Iterator[None]


class Catalog:
    def __init__(self, clock: Clock, last_version: int = 0) -> None:
        self.clock = clock
        self.services: dict[str, Service] = {}
        self.versions = VersionCounter(clock, last_version)
        self.views = Views()
        self.stopwatch = Stopwatch(clock.awake)
        # Every service was known or refused at one time. One that comes later does not undo that.
        self.ready = False
        self._config = Config()
        self._configuring = False
        self._by_range: dict[KeyRange, list[Service]] = {}
        self._awaited: set[Service] = set()
        self._claims = Claims(self.services.values)
        self._holding: set[Service] = set()  # those with held records, or ones that may be
        self._listeners: list[Callable[[Update], None]] = []
        self._expired_through = clock.now()

    # Reading

    def listen(self, listener: Callable[[Update], None]) -> None:
        self._listeners.append(listener)

    def service(self, name: str) -> Service:
        if service := self.services.get(name):
            return service
        hint = suggest(name, self.services) if self.services else "none is configured"
        raise NotFound(f"no service {quoted(name)}; {hint}")

    def view(self, name: str, filter_: Filter = NO_FILTER) -> View:
        limit = self._config.limits.views
        return self.views.get(self.service(name), filter_, limit, self.clock.now())

    def listable(self) -> list[Service]:
        """The services for an answer that lists them all, whose readers delete what it leaves out.

        So it raises for an unknown one, unless no earlier answer can have had that.
        """
        known = [service for service in self.services.values() if service.freshness.known]
        missed = [service for service in self._awaited if service.version or not self.ready]
        for service in missed or ([] if known else self.services.values()):
            service.whole.require(self.clock.now())
        return known

    @property
    def key_ranges(self) -> list[KeyRange]:
        return list(self._by_range)

    @property
    def unlisted(self) -> set[KeyRange]:
        services = self.services.values()
        return {s.config.key_range for s in services if s.freshness.source is not Source.ETCD}

    # Services come and go

    def add(self, name: str, config: ServiceConfig, saved: Saved | None = None) -> None:
        service = Service(
            name, config, Shared(self.clock, self.versions, self.stopwatch, self._claims), saved
        )
        self.services[name] = service
        self._index(service)
        self._tell(Update(service, Cause.ADDED, {}))

    def remove(self, name: str) -> None:
        service = self.services.pop(name)
        self._unindex(service)
        update = service.close()
        self.views.drop_all(service)
        self._tell(update)

    def configure(self, config: Config, saved: Mapping[str, Saved]) -> Steps:
        self._config, self._configuring = config, True
        for name in self.services.keys() - config.services.keys():
            self.remove(name)
        for name, settings in config.services.items():
            if (service := self.services.get(name)) is None:
                self.add(name, settings, saved.get(name))
            elif settings != service.config:
                self._unindex(service)
                self._by_range.setdefault(settings.key_range, []).append(service)
                self._tell((yield from service.reconfigure(settings)))
        self._configuring = False
        self._check_ready()

    # etcd's events

    def at_stake(self, key_range: KeyRange, gone: Gone) -> dict[bytes, Record]:
        """For an event that is on its way: the records whose leases etcd must be asked about."""
        services = self._reading([key_range])
        return {key: last for each in services for key, last in each.at_stake(gone).items()}

    def replace(self, snapshot: Snapshot) -> Steps:
        for service in self._reading([snapshot.key_range]):
            self._tell((yield from service.replace(snapshot, self._config.etcd.hold)))

    def apply(self, batch: Batch) -> None:
        for service in self._by_range.get(batch.key_range, ()):
            # Else it has just been configured, and its list is on its way.
            if service.freshness.source is Source.ETCD:
                self._tell(service.apply(batch))

    def prove(self, proof: Proof) -> None:
        for service in self._reading(proof.key_ranges):
            if (update := service.prove(proof)).views:
                self._tell(update)

    def lose(self, lost: Lost) -> None:
        self.ready = self.ready and not lost.disowned
        for service in self._reading(lost.key_ranges):
            if (update := service.lose(lost)).views:
                self._tell(update)

    # The passing of time

    def expire(self) -> None:
        """Tell listeners of the sets that have turned stale since the last call."""
        since, now = self._expired_through, self.clock.now()
        self._expired_through = now
        self.views.drop_idle(now)
        for service in self.services.values():
            if since < service.freshness.fresh_until <= now:
                self._tell(service.flip())

    def held_addresses(self) -> dict[str, View]:
        """Those that stay only while they accept connections, each with a view that has it."""
        held = ((s, s.table.held.get(key)) for s in self._holding for key in s.lost_leases.held)
        return {address: service.whole for service, address in held if address}

    def unreachable(self, address: str) -> None:
        for holder in self._claims.holders.get(address, ()):
            holder.lost_leases.end(holder.table.held_at(address))

    def release_held(self) -> None:
        for service in list(self._holding):
            if update := service.release_held():
                self._tell(update)
            if service.lost_leases.idle and not service.table.held:
                self._holding.remove(service)
        if not self._holding:
            self._claims.drop()

    def stand_in(self) -> Steps:
        """Serve saved state or fallback addresses for the services that etcd leaves unanswered."""
        now = self.clock.now()
        for service in [each for each in self._awaited if each.has_stand_in]:
            if service.freshness.stand_in_at <= now:
                self._tell((yield from service.stand_in()))

    def _reading(self, key_ranges: Iterable[KeyRange]) -> list[Service]:
        return [service for each in key_ranges for service in self._by_range.get(each, ())]

    def _index(self, service: Service) -> None:
        self._by_range.setdefault(service.config.key_range, []).append(service)

    def _unindex(self, service: Service) -> None:
        self._by_range[key_range := service.config.key_range].remove(service)
        if not self._by_range[key_range]:
            del self._by_range[key_range]

    def _tell(self, update: Update) -> None:
        service, table = update.service, update.service.table
        if update.cause is Cause.REMOVED:
            self._holding.discard(service)
        elif table.held or not service.lost_leases.idle:
            self._holding.add(service)
        if self._holding and update.cause is not Cause.FRESHNESS:
            written = (
                [move[0] for move in update.moves]
                if update.cause is Cause.WRITTEN
                else table.records
            )
            self._claims.note(service, written)
        if update.cause is not Cause.WRITTEN:
            awaited = service.freshness.awaited and update.cause is not Cause.REMOVED
            (self._awaited.add if awaited else self._awaited.discard)(service)
            self._check_ready()
        for listener in self._listeners:
            listener(update)

    def _check_ready(self) -> None:
        if not (self.ready or self._awaited or self._configuring):
            services = self.services.values()
            self.ready = not services or any(service.freshness.known for service in services)
