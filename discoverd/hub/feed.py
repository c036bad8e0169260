"""The only writer of the catalog: applies the mirror's events, saved state and new settings."""

import asyncio
from collections.abc import Iterable
from itertools import islice
from time import monotonic

import structlog
from msgspec import Struct

from discoverd.catalog.service import Outcome, Service, Work
from discoverd.config.schema import Config, ServiceConfig
from discoverd.hub.hub import Change, Hub
from discoverd.hub.pacer import Pacer
from discoverd.model import Batch, KeyRange, Kind, Lost, Proof, Record, Snapshot
from discoverd.records.reader import BOOKKEEPING
from discoverd.util.logs import BURST
from discoverd.util.tasks import race

FRESH_FOR = 9.0  # after a proof; with the tick, a set turns stale within the promised 10 s
LOST_GRACE = 1.0  # a break that is mended sooner flips nothing
COLD_WAIT = 2.0  # how long etcd gets before saved state or fallback addresses are served
TICK = 0.25
TURN = 0.005  # long work lets others run this often

log = structlog.get_logger()


class Saved(Struct):
    """What a service had in an earlier run."""

    records: list[Record]
    revision: int
    etcd_revision: int
    cluster: int
    proved_at: float  # monotonic here, Unix time on disk; `hold_until` too
    hold_until: float


class Feed:
    def __init__(self, hub: Hub) -> None:
        self.saved: dict[str, Saved] = {}
        self._hub = hub
        self._hold = 0.0
        self._by_range: dict[KeyRange, list[Service]] = {}
        self._cold_at: dict[Service, float] = {}
        self._pacer = Pacer(self._apply)
        # Work that spans turns of the loop takes this, so that no two steps interleave.
        self._writing = asyncio.Lock()
        hub.charge = self._pacer.charge

    async def configure(self, config: Config) -> set[KeyRange]:
        """Add, change and remove services. Return the ranges that need a new list."""
        hub = self._hub
        async with self._writing:
            hub.limits, self._hold = config.limits, config.etcd.hold
            for name in hub.services.keys() - config.services.keys():
                self._cold_at.pop(hub.services[name], None)
                self.saved.pop(name, None)
                hub.remove(hub.services[name])
            by_range: dict[KeyRange, list[Service]] = {}
            with self._pacer.paused():  # the watches go on while services are rebuilt
                for name, settings in config.services.items():
                    if name not in hub.services:
                        hub.add(Service(name, settings, hub.clock))
                    await self._reconfigure(hub.services[name], settings)
                    by_range.setdefault(settings.key_range, []).append(hub.services[name])
                self._by_range = by_range
        return {service.config.key_range for service in hub.services.values() if not service.listed}

    async def _reconfigure(self, service: Service, settings: ServiceConfig) -> None:
        before, service.config = service.config, settings
        if before.key_range != settings.key_range or (before != settings and service.fallback):
            self.saved.pop(service.name, None)
            self._report(service, service.forget())
        elif before != settings and service.known:
            work = service.rebuild(list(service.table.records.values()), service.synced_revision)
            self._report(service, await _finish(work))
        if not service.known:
            self._cold_at.setdefault(service, monotonic() + COLD_WAIT)

    async def replace(self, snapshot: Snapshot) -> None:
        async with self._writing:
            self._pacer.flush()
            for service in self._by_range.get(snapshot.key_range, ()):
                saved = self.saved.get(service.name)
                past = saved or service
                restored = past.cluster != 0 and (
                    snapshot.revision < past.etcd_revision or snapshot.cluster != past.cluster
                )
                hold = restored and self._hold > 0
                if hold:
                    log.warning("etcd was restored or wiped", service=service.name, hold=self._hold)
                # Saved records count only as what a restore made vanish.
                held = saved.records if saved and (hold or saved.hold_until > monotonic()) else None
                work = service.replace(snapshot.records, snapshot.revision, hold, held)
                outcome = await _finish(work)
                self.saved.pop(service.name, None)
                service.hold_until = monotonic() + self._hold if hold else past.hold_until
                service.etcd_revision, service.cluster = snapshot.revision, snapshot.cluster
                service.listed, service.refused, service.error = True, False, None
                self._prove(service, snapshot.asked_at)
                self._report(service, outcome)

    def apply(self, batches: Iterable[Batch]) -> None:
        self._pacer.add(batches)

    def prove(self, proof: Proof) -> None:
        for key_range in proof.key_ranges:
            for service in self._by_range.get(key_range, ()):
                if service.listed:
                    service.etcd_revision = max(service.etcd_revision, proof.revision)
                    self._prove(service, proof.asked_at)

    def lose(self, lost: Lost) -> None:
        for key_range in lost.key_ranges:
            for service in self._by_range.get(key_range, ()):
                is_news = service.error != lost.reason
                service.error = lost.reason
                service.refused |= lost.refused
                if is_news and not service.known:
                    self._hub.notify(service, dict.fromkeys(service.views))
                service.fresh_until = min(service.fresh_until, monotonic() + LOST_GRACE)

    async def run(self) -> None:
        """Act on the passing of time."""
        await race(self._expire(), self._stand_in(), self._pacer.run())

    async def _expire(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            self._hub.drop_idle_views()
            now = monotonic()
            for service in self._hub.services.values():
                if now >= service.fresh_until:
                    self._hub.set_stale(service, True)
                # Only while fresh: in an outage, the held ones may be all there is.
                elif (
                    service.table.held and now >= service.hold_until and not self._writing.locked()
                ):
                    self._pacer.flush()
                    released = dict.fromkeys(service.table.held)
                    self._report(service, service.apply(released, service.synced_revision))

    async def _stand_in(self) -> None:
        """Serve saved state or fallback addresses for the services that etcd leaves unanswered."""
        while True:
            await asyncio.sleep(TICK)
            for service in [s for s, at in self._cold_at.items() if at <= monotonic()]:
                async with self._writing:
                    if self._cold_at.pop(service, None) and not (service.known or service.refused):
                        await self._start_cold(service)

    async def _start_cold(self, service: Service) -> None:
        if saved := self.saved.get(service.name):
            log.warning("serving saved state", service=service.name)
            outcome = await _finish(service.rebuild(saved.records, saved.revision))
            service.etcd_revision, service.cluster = saved.etcd_revision, saved.cluster
            service.proved_at, service.hold_until = saved.proved_at, saved.hold_until
            del self.saved[service.name]
            self._report(service, outcome)
        elif service.config.fallback:
            log.warning("serving fallback addresses", service=service.name)
            self._report(service, await _finish(service.fall_back()))

    def _apply(self, batch: Batch) -> None:
        for service in self._by_range.get(batch.key_range, ()):
            if service.listed:  # else it has just been configured, and its list is on its way
                service.etcd_revision = max(service.etcd_revision, batch.revision)
                self._report(service, service.apply(batch.changes, batch.revision))

    def _prove(self, service: Service, asked_at: float) -> None:
        service.proved_at = max(asked_at, service.proved_at or asked_at)
        service.fresh_until = service.proved_at + FRESH_FOR
        self._hub.set_stale(service, monotonic() >= service.fresh_until)

    def _report(self, service: Service, outcome: Outcome) -> None:
        self._hub.notify(service, outcome.views)
        if service.whole in outcome.views:
            moves = outcome.moves if outcome.views[service.whole] else None
            change = Change(
                service.name, service.version, service.whole.revision, moves and moves[:5]
            )
            self._hub.recent.append(change)
        noted = (
            s for s in outcome.skipped if s[1].kind is not Kind.FILTERED and s[1] is not BOOKKEEPING
        )
        for key, skip in islice(noted, 2 * BURST):
            event = "record rejected" if skip.kind is Kind.REJECTED else "key passed over"
            shown = key[:500].decode(errors="backslashreplace")
            log.warning(event, service=service.name, key=shown, reason=skip.reason)


async def _finish(work: Work) -> Outcome:
    """Run sliced work to its end. Nothing else runs between that end and the caller's next line."""
    pause_at = monotonic() + TURN
    while True:
        try:
            next(work)
        except StopIteration as stop:
            outcome: Outcome = stop.value
            return outcome
        if monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = monotonic() + TURN
