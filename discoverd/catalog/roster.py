"""Which services there are. All come and go through `add` and `remove`."""

import math
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from discoverd.catalog.freshness import Saved
from discoverd.catalog.pattern import Pattern
from discoverd.catalog.service import Cause, Service, Shared, Update, carry_out
from discoverd.catalog.views import Views
from discoverd.config.pattern import NAME_RULE, is_name
from discoverd.config.rules import Scope
from discoverd.config.schema import Config
from discoverd.config.service import ServiceConfig
from discoverd.errors import NotFound, TooMany, Unavailable, quoted, suggest
from discoverd.model import KeyRange

FORGET_AFTER = 86400.0  # with no key, and no consumer that names it

# Work that yields between slices. Its caller must not interleave two.
Steps = Iterator[None]


class Found(Struct, array_like=True):
    """A service that a pattern has found. The field order is part of the state file's format."""

    pattern: str
    segment: str
    idle: float  # seconds since it had a key or was named


class Remembered(Struct):
    """What an earlier run has left."""

    services: dict[str, Saved] = {}
    patterns: dict[str, Saved] = {}
    found: dict[str, Found] = {}


class Roster:
    def __init__(self, shared: Shared, views: Views, tell: Callable[[Update], None]) -> None:
        self.config = Config()
        self.services: dict[str, Service] = {}
        self.folded: dict[str, Service] = {}  # by name in lower case, as DNS asks
        self.patterns: dict[str, Pattern] = {}
        self.by_range: dict[KeyRange, list[Service]] = {}  # the configured ones
        self.origins: dict[Service, tuple[Pattern, str]] = {}  # the others
        self._shared, self._views, self._tell = shared, views, tell
        self._expected: dict[str, Service] = {}  # names that consumers wait for, with no key yet
        self._full_at = -1  # the version at which no service was empty, and so none could make room

    def get(self, name: str, waiting: bool = False) -> Service:
        """With `waiting`, a name that a pattern may yet find gives a service that is unknown."""
        if service := self.services.get(name):
            return service
        patterns = self.may_find(name)
        if patterns and waiting:
            if name not in self._expected:
                if len(self._expected) >= (limit := self.config.limits.services):
                    raise TooMany(f"clients wait for {limit} names already (limits.services)")
                pattern, segment = patterns[0]
                self._expected[name] = Service(name, pattern.settings(segment), self._shared, None)
            return self._expected[name]
        if why := self.doubt(name):
            raise Unavailable(f"it is not known if there is a service {name!r}: {why}")
        hint = suggest(name, self.services) if self.services else "there is none at all"
        raise NotFound(f"no service {quoted(name)}; {hint}")

    def doubt(self, name: str) -> str | None:
        """Why a name that is no service may have keys all the same."""
        for pattern, segment in self.may_find(name):
            if not pattern.freshness.is_fresh(self._shared.clock.now()):
                return pattern.freshness.error or "etcd has not answered"
            if segment in pattern.unclaimed and not pattern.is_bookkeeping(segment):
                return pattern.problems.get(segment, "its keys are being read")
        return None

    def may_find(self, name: str) -> list[tuple[Pattern, str]]:
        """Each with the segment that would give this name."""
        return [(p, found) for p in self.patterns.values() if (found := p.config.segment_of(name))]

    def add(
        self,
        name: str,
        settings: ServiceConfig,
        saved: Saved | None = None,
        origin: tuple[Pattern, str] | None = None,
    ) -> Service:
        if service := self._expected.pop(name, None):  # its views have subscribers
            service.begin(settings)
        else:
            service = Service(name, settings, self._shared, saved)
        self.services[name] = self.folded[name.lower()] = service
        self._place(service, settings, origin)
        self._tell(Update(service, Cause.ADDED, {}))
        return service

    def remove(self, service: Service) -> None:
        del self.services[service.name], self.folded[service.name.lower()]
        self._unplace(service)
        self._close(service)

    def configure(self, config: Config, remembered: Remembered) -> Steps:
        before, self.config, self._full_at = self.patterns, config, -1
        self.patterns = {
            name: before[name]
            if name in before and before[name].config == settings
            else Pattern(name, settings, self._shared.clock, remembered.patterns.get(name))
            for name, settings in config.patterns.items()
        }
        configured = {name.lower() for name in config.services}
        for name, service in list(self.services.items()):
            if name in config.services:
                yield from self._move(service, config.services[name], None)
            elif name.lower() not in configured and (origin := self._heir(service)):
                yield from self._move(service, origin[0].settings(origin[1]), origin)
            else:
                self.remove(service)
                for each in self.patterns.values():
                    each.succeeds |= not each.freshness.known
        for name, settings in config.services.items():
            if name not in self.services:
                self.add(name, settings, remembered.services.get(name))
        for name, found in remembered.found.items():
            pattern = self.patterns[found.pattern]
            settings, saved = pattern.settings(found.segment), remembered.services.get(name)
            self.add(name, settings, saved, (pattern, found.segment)).recall(found.idle)
            yield
        for name in [name for name in self._expected if not self.may_find(name)]:
            self._close(self._expected.pop(name))
        yield from self.claim_all()

    def claim_all(self) -> Steps:
        for pattern in self.patterns.values():
            for segment in list(pattern.unclaimed):
                yield from self.claim(pattern, segment)
                yield

    def claim(
        self,
        pattern: Pattern,
        segment: str,
        unseen_since: float | None = -math.inf,
        starting: bool = False,
    ) -> Steps:
        """Make a service of a segment's keys, or note why not. `unseen_since` is as in `Update`."""
        if segment not in pattern.unclaimed or pattern.freshness.error:
            return
        if pattern.is_bookkeeping(segment):
            return
        name, settings = pattern.config.name_of(segment), pattern.settings(segment)
        rival = self.folded.get(name.lower())
        # At a first start the config's order decides, not which list happened to come first.
        if starting and rival and self._precedes(pattern, rival):
            holder, held = self.origins[rival]
            self.remove(rival)
            holder.refuse(held, f"pattern {pattern.name!r} gives the name {name!r} too")
        elif rival and rival.name == name and rival not in self.origins:
            return pattern.refuse(segment, None)  # a configured service beats a pattern
        elif not is_name(name) and settings.key_range in self.by_range:
            return pattern.refuse(segment, None)  # it is served under another name
        elif problem := self._problem(name, rival):
            return pattern.refuse(segment, problem)
        first_list = pattern.first_list(segment)
        service = self.add(name, settings, origin=(pattern, segment))
        update = yield from service.replace(first_list, 0, announce=unseen_since != -math.inf)
        service.follow(pattern)
        self._tell(replace(update, unseen_since=unseen_since))

    def forget_idle(self) -> None:
        for service in [each for each in self.origins if self.idle_for(each) > FORGET_AFTER]:
            self.remove(service)

    def drop_unexpected(self) -> None:
        for name in [name for name, s in self._expected.items() if not self._views.is_pinned(s)]:
            self._close(self._expected.pop(name))

    def idle_for(self, service: Service) -> float:
        now = self._shared.clock.now()
        if service.table.records or self._views.is_pinned(service):
            service.whole.touch(now)
        return now - max(service.had_keys_at, *(view.used_at for view in service.views))

    def _problem(self, name: str, rival: Service | None) -> str | None:
        if not is_name(name):
            return f"the name {quoted(name)} {NAME_RULE}"
        if rival and rival.name != name:
            return f"the name {name!r} differs from {rival.name!r} only in case"
        if rival:
            return f"pattern {self.origins[rival][0].name!r} gives the name {name!r} too"
        if len(self.services) >= (limit := self.config.limits.services):
            candidates = () if self._full_at == self._shared.versions.last else self.origins
            hooked = {hook.service for hook in self.config.hooks.values()}  # owed their empty set
            others = (s for s in candidates if s.name not in hooked)
            if not (empty := [s for s in others if s.freshness.known and not s.table.records]):
                self._full_at = self._shared.versions.last
                return f"there are {limit} services already (limits.services)"
            self.remove(min(empty, key=lambda service: service.had_keys_at))
        return None

    def _precedes(self, pattern: Pattern, rival: Service) -> bool:
        order = list(self.patterns.values())
        is_new = rival in self.origins and not rival.remembered
        return is_new and order.index(pattern) < order.index(self.origins[rival][0])

    def _heir(self, service: Service) -> tuple[Pattern, str] | None:
        """The pattern that keeps a service through a reload, so that no consumer sees it go."""
        old, key = self.origins.get(service), next(iter(service.table.records), b"")
        heirs = self.may_find(service.name)
        same = [heir for heir in heirs if old and heir[0].name == old[0].name]
        keys = Scope.of(service.config.key_range)
        alike = [
            (each, segment)
            for each, segment in heirs
            if each.segment(key) == segment or Scope.of(each.settings(segment).key_range) == keys
        ]
        return next(iter(same or alike), None)

    def _move(
        self, service: Service, settings: ServiceConfig, origin: tuple[Pattern, str] | None
    ) -> Steps:
        if settings == service.config and origin == self.origins.get(service):
            return
        relisted = origin != self.origins.get(service)
        self._unplace(service)
        self._place(service, settings, origin)
        yield from carry_out(service.reconfigure(settings, relisted), self._tell)

    def _place(
        self, service: Service, settings: ServiceConfig, origin: tuple[Pattern, str] | None
    ) -> None:
        if origin:
            self.origins[service] = origin
            origin[0].adopt(origin[1], service)
        else:
            self.by_range.setdefault(settings.key_range, []).append(service)

    def _unplace(self, service: Service) -> None:
        if origin := self.origins.pop(service, None):
            service.stand_alone()
            origin[0].disown(origin[1])
            return
        self.by_range[key_range := service.config.key_range].remove(service)
        if not self.by_range[key_range]:
            del self.by_range[key_range]

    def _close(self, service: Service) -> None:
        update = service.close()
        self._views.drop_all(service)
        self._tell(update)
