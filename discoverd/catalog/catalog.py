"""Hands each event to the services that it concerns, and tells listeners what has changed."""

import math
from collections.abc import Callable, Collection
from copy import copy

from msgspec.structs import replace

from discoverd.catalog.counter import VersionCounter
from discoverd.catalog.departures import forget_oldest
from discoverd.catalog.freshness import Source
from discoverd.catalog.hints import Hints
from discoverd.catalog.lost_leases import Claims
from discoverd.catalog.pattern import Pattern
from discoverd.catalog.roster import Remembered, Roster, Steps
from discoverd.catalog.service import Cause, Gone, Service, Shared, Update, carry_out
from discoverd.catalog.view import View
from discoverd.catalog.views import Views
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.config.rules import Rule, Rulebook
from discoverd.config.schema import Config
from discoverd.errors import Unavailable
from discoverd.model import Batch, Changes, KeyRange, Lost, Proof, Record, Snapshot
from discoverd.util.cache import Stopwatch
from discoverd.util.clock import Clock

SWEEP_INTERVAL = 60.0

Rules = tuple[Rule, ...]


class Catalog:
    def __init__(self, clock: Clock, last_version: int = 0) -> None:
        self.clock = clock
        self.versions = VersionCounter(clock, last_version)
        self.views = Views()
        self.stopwatch = Stopwatch(clock.awake)
        self.claims = Claims(lambda: self.services.values())
        self.rulebook = Rulebook()
        self.has_stood_in = False  # something other than etcd's content has been served
        self._alone: dict[Service, None] = {}
        shared = Shared(
            clock, self.versions, self.stopwatch, self.claims, self.rulebook, self._alone
        )
        self.roster = Roster(shared, self.views, self._tell)
        self.services = self.roster.services
        self.hints = Hints(self.roster)
        # Everything was known or refused at one time. What is configured later does not undo that.
        self.ready = False
        self._configuring = False
        self._naming: set[Pattern] = set()  # those whose first list is being made into services
        self._awaited: set[Service] = set()
        self._holding: set[Service] = set()  # those with held records, or ones that may be
        self._listeners: list[Callable[[Update], None]] = []
        self._pattern_listeners: list[Callable[[], None]] = []
        self._rule_listeners: list[Callable[[Service, Rules, Rules], None]] = []
        self._expired_through = self._swept_at = clock.now()

    # Reading

    def listen(self, listener: Callable[[Update], None]) -> None:
        self._listeners.append(listener)

    def listen_to_patterns(self, listener: Callable[[], None]) -> None:
        """Hear when a pattern's state or problems may differ, and with them `ready`."""
        self._pattern_listeners.append(listener)

    def listen_to_rules(self, listener: Callable[[Service, Rules, Rules], None]) -> None:
        """Hear of a service's old rules and its new ones, before those take effect."""
        self._rule_listeners.append(listener)

    def service(self, name: str) -> Service:
        return self.roster.get(name)

    def view(self, name: str, filter_: Filter = NO_FILTER, waiting: bool = False) -> View:
        """With `waiting`, also of a service that a pattern may yet find. Subscribe at once."""
        service, limit = self.roster.get(name, waiting), self.roster.config.limits.views
        return self.views.get(service, filter_, limit, self.clock.now())

    @property
    def unnamed(self) -> list[Pattern]:
        """The patterns whose services a consumer may have from an earlier run, and we lack."""
        patterns = (p for p in self.roster.patterns.values() if p.succeeds or not self.ready)
        return [each for each in patterns if each.freshness.awaited or each in self._naming]

    @property
    def untold(self) -> list[Pattern]:
        """The patterns that hold up a list of all names: also refused ones, until it is ready."""
        patterns = () if self.ready else self.roster.patterns.values()
        return self.unnamed or [each for each in patterns if not each.freshness.known]

    def listable(self) -> list[Service]:
        """The services for an answer that lists them all, whose readers delete what it leaves out.

        So it raises for an unknown one, unless no earlier answer can have had that.
        """
        known = [service for service in self.services.values() if service.freshness.known]
        missed = [service for service in self._awaited if service.version or not self.ready]
        if not (missed or known):
            missed = list(self.services.values())
        for service in missed:
            service.whole.check(self.clock.now())
        if untold := self.untold:
            name, why = untold[0].name, untold[0].freshness.error or "etcd has not answered yet"
            raise Unavailable(f"the services of pattern {name!r} are not known yet: {why}")
        return known

    @property
    def key_ranges(self) -> set[KeyRange]:
        return {*self.roster.by_range, *(p.root for p in self.roster.patterns.values())}

    @property
    def unlisted(self) -> set[KeyRange]:
        """The ranges of which something needs a new list."""
        patterns, origins = self.roster.patterns.values(), self.roster.origins
        return {p.root for p in patterns if p.freshness.source is not Source.ETCD} | {
            origins[each][0].root if each in origins else each.config.key_range
            for each in self.services.values()
            if not each.follows_events
        }

    # Settings

    def configure(self, config: Config, remembered: Remembered) -> Steps:
        """No batch may be applied before it has ended."""
        self._configuring = True
        yield from self.roster.configure(config, remembered)
        self._configuring = False
        self._tell_of_patterns()

    def set_rules(self, rules: list[Rule]) -> Steps:
        """No batch may be applied before it has ended."""
        before = copy(self.rulebook)
        self.rulebook.set(rules)
        for service in list(self.services.values()):
            wanted = self.rulebook.about(keys := service.config.key_range)
            for listener in self._rule_listeners if (had := before.about(keys)) != wanted else ():
                listener(service, had, wanted)
            if wanted != service.table.reader.rules and service.freshness.proved_at is not None:
                yield from carry_out(service.obey(wanted), self._tell)
            yield

    # etcd's events

    def at_stake(self, key_range: KeyRange, deleted: Changes) -> dict[bytes, Record]:
        """For a batch that is on its way: the records whose leases etcd must be asked about."""
        parts = [(service, deleted) for service in self.roster.by_range.get(key_range, ())]
        for pattern in self._patterns([key_range]):
            divided = pattern.divide(deleted.items()).items()
            parts += [(pattern.services[s], part) for s, part in divided if s in pattern.services]
        return {key: last for each, part in parts for key, last in each.at_stake(part).items()}

    def unlisted_at_stake(self, key_range: KeyRange, gone: Gone) -> dict[bytes, Record]:
        """The same for a list."""
        found = (each.unlisted_at_stake(gone) for each in self._reading([key_range]))
        return {key: last for records in found for key, last in records.items()}

    def replace(self, snapshot: Snapshot) -> Steps:
        hold = self.roster.config.etcd.hold
        for service in self.roster.by_range.get(snapshot.key_range, ()):
            yield from carry_out(service.replace(snapshot, hold), self._tell)
        for pattern in self._patterns([snapshot.key_range]):
            parts: dict[str, list[Record]] = {}
            yield from pattern.divide_list(snapshot, parts)
            lost = pattern.divide(snapshot.lost.items())
            for segment, service in list(pattern.services.items()):
                part = replace(snapshot, records=parts.get(segment, []), lost=lost.get(segment, {}))
                yield from carry_out(service.replace(part, hold), self._tell)
                yield
            if not pattern.freshness.known:
                self._naming.add(pattern)
            proved_at = pattern.freshness.proved_at
            pattern.listed(snapshot, parts)
            for segment in list(pattern.unclaimed):
                since = -math.inf if proved_at is None else proved_at
                yield from self.roster.claim(pattern, segment, since, starting=not self.ready)
            self._naming.discard(pattern)
            self._tell_of_patterns()

    def apply(self, batch: Batch) -> None:
        for service in self.roster.by_range.get(batch.key_range, ()):
            if service.follows_events:
                self._tell(service.apply(batch))
        for pattern in self._patterns([batch.key_range]) if self.roster.patterns else ():
            # New ones last: at the limit they replace an empty service, which must be up to date.
            parts = sorted(pattern.apply(batch).items(), key=lambda p: p[0] not in pattern.services)
            for segment, changes in parts:
                if (found := pattern.services.get(segment)) is None:
                    list(self.roster.claim(pattern, segment, None))
                    self._tell_of_patterns()
                elif found.follows_events:
                    lost = {key: last for key, last in batch.lost.items() if key in changes}
                    self._tell(found.apply(replace(batch, changes=changes, lost=lost)))

    def prove(self, proof: Proof) -> None:
        now, origins = self.clock.now(), self.roster.origins
        alone = [*self.roster.by_range.get(each, ()) for each in proof.key_ranges]
        for pattern in self._patterns(proof.key_ranges):
            was_fresh = pattern.freshness.is_fresh(now)
            pattern.prove(proof)
            if pattern.freshness.is_fresh(now) != was_fresh:
                self._flip_followers(pattern)
            alone += [s for s in self._alone if s in origins and origins[s][0] is pattern]
        for service in alone:
            if (update := service.prove(proof)).views:
                self._tell(update)
            if service in origins:
                service.follow(origins[service][0])

    def lose(self, lost: Lost) -> None:
        self.ready = self.ready and not lost.disowned
        for pattern in self._patterns(lost.key_ranges):
            for service in pattern.services.values():
                service.stand_alone()
            pattern.lose(lost)
        for service in self._reading(lost.key_ranges):
            if (update := service.lose(lost)).views:
                self._tell(update)
        self._tell_of_patterns()

    # The passing of time

    def expire(self) -> None:
        """Tell listeners of the sets that have turned stale since the last call."""
        since, now = self._expired_through, self.clock.now()
        self._expired_through = now
        self.views.drop_idle(now)
        self.roster.drop_unexpected()
        if not self._holding:
            self.claims.drop()
        for service in [s for s in self._alone if since < s.freshness.fresh_until <= now]:
            self._tell(service.flip())
        for pattern in self.roster.patterns.values():
            if since < pattern.freshness.fresh_until <= now:
                self._flip_followers(pattern)

    @property
    def has_chores(self) -> bool:
        """Whether `release_held`, `sweep` or `stand_in` may have something to do."""
        patterns = self.roster.patterns.values()
        waiting = self._awaited or any(each.freshness.awaited for each in patterns)
        return bool(waiting or self._holding) or self.clock.now() >= self._swept_at + SWEEP_INTERVAL

    def held_addresses(self) -> dict[str, View]:
        """Those that stay only while they accept connections, each with a view that has it."""
        held = ((s, s.table.held.get(key)) for s in self._holding for key in s.lost_leases.held)
        return {address: service.whole for service, address in held if address}

    def unreachable(self, address: str) -> None:
        for holder in self.claims.holders.get(address, ()):
            holder.lost_leases.end(holder.table.held_at(address), "it accepts no connection")

    def release_held(self) -> None:
        for service in list(self._holding):
            if update := service.release_held():
                self._tell(update)
            if service.lost_leases.idle and not service.table.held:
                self._holding.remove(service)

    def stand_in(self) -> Steps:
        """Serve saved state or fallback addresses for the services that etcd leaves unanswered."""
        now = self.clock.now()
        for service in [each for each in self._awaited if each.has_stand_in]:
            if service.freshness.stand_in_at <= now:
                self.has_stood_in = True
                self._tell((yield from service.stand_in()))
        if [pattern for pattern in self.roster.patterns.values() if pattern.stand_in()]:
            self._tell_of_patterns()

    def sweep(self) -> Steps:
        """Forget what has long been unread or empty, and let in the services that lacked room."""
        if (now := self.clock.now()) >= self._swept_at + SWEEP_INTERVAL:
            self._swept_at = now
            self.views.forget_unread(self.services.values(), now)
            yield
            self.roster.forget_idle()
            departures = [each.departures for each in self.services.values()]
            yield from forget_oldest(departures, self.versions.last)
            yield from self.roster.claim_all()
            self._tell_of_patterns()

    def _patterns(self, key_ranges: Collection[KeyRange]) -> list[Pattern]:
        patterns = self.roster.patterns.values()
        return [pattern for pattern in patterns if pattern.root in key_ranges]

    def _reading(self, key_ranges: Collection[KeyRange]) -> list[Service]:
        configured = [*self.roster.by_range.get(each, ()) for each in key_ranges]
        return configured + [*p.services.values() for p in self._patterns(key_ranges)]

    def _flip_followers(self, pattern: Pattern) -> None:
        for service in pattern.services.values():
            if service.leader:
                self._tell(service.flip())
        self._tell_of_patterns()

    def _tell(self, update: Update) -> None:
        service, cause = update.service, update.cause
        if cause is Cause.REMOVED:
            self._holding.discard(service)
        elif service.table.held or not service.lost_leases.idle:
            self._holding.add(service)
        if self._holding and cause is not Cause.FRESHNESS:
            moved = [move.key for move in update.moves]
            self.claims.note(service, moved if cause is Cause.WRITTEN else service.table.records)
        was_ready = self.ready
        if cause is not Cause.WRITTEN:
            # Saved records stand in even if etcd refuses the prefix.
            unknown = service.freshness.awaited or service.is_dormant
            awaited = unknown and cause is not Cause.REMOVED
            (self._awaited.add if awaited else self._awaited.discard)(service)
            self._check_ready()
        for listener in self._listeners:
            listener(update)
        if self.ready and not was_ready:
            self._tell_of_patterns()

    def _tell_of_patterns(self) -> None:
        self._check_ready()
        for listener in self._pattern_listeners:
            listener()

    def _check_ready(self) -> None:
        if not (self.ready or self._awaited or self._configuring or self._naming or self.unnamed):
            parts: list[Service | Pattern] = [
                *self.roster.patterns.values(),
                *self.services.values(),
            ]
            self.ready = not parts or any(each.freshness.known for each in parts)
