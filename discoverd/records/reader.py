"""Applies one service's settings to a record: prefix boundary, format, overrides and filter."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from sys import intern

from discoverd.config.filters import NO_FILTER
from discoverd.config.rules import BOUNDARY, Rule
from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid
from discoverd.model import Instance, Kind, Record, Skip
from discoverd.records import kratos, patroni, session
from discoverd.records.document import BOOKKEEPING, MAX_BYTES, STOPPING, NoInstance
from discoverd.records.enforcer import Enforcer
from discoverd.records.formats import FORMATS
from discoverd.records.recognise import likeliest
from discoverd.util import address
from discoverd.util.versions import MAX_LENGTH

_NEXT_WORD = re.compile(rb"[^/]*?(?=/|-[0-9]+\Z|\Z)")
_LAST_SRV_PRIORITY = 65535


def _with_its_own_port(found: str) -> str:
    """Only the host if it has none, since each sidecar fills in another."""
    with suppress(Invalid):
        return address.dialable(found)
    return address.dialable(found, 1).removesuffix(":1")


class Reader:
    def __init__(self, config: ServiceConfig, rules: tuple[Rule, ...] = ()) -> None:
        self._config = config
        self.obey(rules)
        self._format = FORMATS[config.format]
        self._check = None if (wanted := config.filter()) == NO_FILTER else wanted.checker()
        self.scope = patroni.Scope(config.key_range.start) if config.format == "patroni" else None
        prefix = "" if self.scope else config.prefix or ""
        self._boundary = len(prefix.encode()) if prefix[-1:].isalnum() else 0

    def obey(self, rules: tuple[Rule, ...]) -> None:
        self.rules, self._enforcer = rules, None
        if rules:
            suspects = self.suspects(rule.address for rule in rules if rule.address)
            self._enforcer = Enforcer(rules, self.recorded, suspects)

    def suspects(self, recorded: Iterable[str]) -> set[str] | None:
        """The addresses of the instances whose records may have these. None: any may."""
        published = set(map(self.published, recorded))
        # Its records also name addresses of other schemes.
        return None if published and self._config.format == "kratos" else published

    def read(self, record: Record) -> Instance | Skip:
        if self._boundary and not BOUNDARY.match(record.key, self._boundary):
            return self._passed_over(record.key)
        if self.scope and (skip := self.scope.passed_over(record.key)):
            return skip
        if len(record.value) > MAX_BYTES:
            return Skip(Kind.REJECTED, f"the record is larger than {MAX_BYTES >> 10} KiB")
        config = self._config
        try:
            key = record.key.decode()
            parsed = self._format(record.value, config)
            if self.scope:
                parsed = self.scope.confirm(record.key, parsed)
            found, id_, version, draining, labels, weight, priority = parsed
            found = address.dialable(found, config.port)
        except UnicodeDecodeError:
            return Skip(Kind.REJECTED, "the key is not UTF-8")
        except NoInstance as error:
            return Skip(Kind.IGNORED, str(error))
        except Invalid as error:
            return self._unreadable(record, str(error))
        if len(version) > MAX_LENGTH:
            return Skip(Kind.REJECTED, f"the version is longer than {MAX_LENGTH} characters")
        if config.port or config.overrides:
            found = self._redirect(found)
        instance = Instance(
            key,
            found,
            id_,
            intern(version),
            "draining" if draining or not weight else "ready",
            labels,
            record.held,
            None,
            weight,
            self._rank(labels, priority) if config.prefer else priority,
            config.canary is not None and config.canary.covers(version),
        )
        if self._check and (skip := self._check(instance)):
            return Skip(skip.kind, skip.reason, instance)
        return self._enforcer.apply(record, instance) if self._enforcer else instance

    def recorded(self, record: Record) -> list[str]:
        """A readable record's addresses as every sidecar sees them, this service's one first."""
        found = [self._format(record.value, self._config)[0]]
        found += kratos.addresses(record.value) if self._config.format == "kratos" else []
        return [_with_its_own_port(each) for each in found]

    def published(self, recorded: str) -> str:
        return self._redirect(address.dialable(recorded, self._config.port or 1))

    def concerns(self, record: Record) -> bool:
        """Whether the key is meant for such a service, and so is reason enough to make one."""
        if self._config.format == "kratos":
            with suppress(Invalid):
                if schemes := kratos.schemes(record.value):
                    return self._config.scheme in schemes
        verdict = self.read(record)
        return isinstance(verdict, Instance) or verdict.kind is not Kind.IGNORED

    def why_draining(self, record: Record) -> str:
        if self._enforcer and (rule := self._enforcer.disabling(record)):
            return f"fleet rule: {rule}"
        if cause := self.failed_check(record):
            return f"its health check fails: {cause}"
        if ending := self.ending(record):
            return ending
        parsed = self._format(record.value, self._config)
        why = (self.scope.confirm(record.key, parsed) if self.scope else parsed)[3]
        # To some registries, a weight of 0 is the default.
        return why or f"its weight is 0{self._hint(record)}"

    def is_stopping(self, record: Record) -> bool:
        """Whether its owner has begun a drain, which is final."""
        with suppress(Invalid):
            marked = self._format(record.value, self._config)[3] == STOPPING
            return marked and not self.failed_check(record)
        return False

    def failed_check(self, record: Record) -> str:
        return self._of_session(session.reason, record)

    def ending(self, record: Record) -> str:
        how = self._of_session(session.ending, record)
        return how and f"its process {how}"

    def _of_session(self, read: Callable[[bytes], str], record: Record) -> str:
        with suppress(Invalid):
            return read(record.value) if self._config.format == "session" else ""
        return ""

    def _rank(self, labels: dict[str, str], own: int) -> int:
        """Those without the preferred labels come after any priority that a record can have."""
        last = _LAST_SRV_PRIORITY if self._config.format == "skydns" else 0
        preferred = self._config.prefer.items() <= labels.items()
        return min(own, last) + (0 if preferred else last + 1)

    def _redirect(self, found: str) -> str:
        overrides, port = self._config.overrides, self._config.port
        moved = f"{found.rpartition(':')[0]}:{port}" if port else found
        return overrides.get(found) or overrides.get(moved, moved)

    def _passed_over(self, key: bytes) -> Skip:
        word = _NEXT_WORD.match(key, self._boundary)
        wider = key[: word.end() if word else None]
        if wider == key and not key[self._boundary :][:1].isalnum():
            wider = key[: self._boundary + 1]
        return Skip(
            Kind.IGNORED,
            f"the prefix {self._config.prefix!r} does not end at a boundary of this key; "
            f"the prefix {wider.decode(errors='replace')!r} would include it",
        )

    def _unreadable(self, record: Record, reason: str) -> Skip:
        if record.key.endswith((b"/id", b"/version")) and b"{" not in record.value:
            return BOOKKEEPING
        return Skip(Kind.REJECTED, reason + self._hint(record))

    def _hint(self, record: Record) -> str:
        if (other := likeliest(record.value)) and other != self._config.format:
            with suppress(Invalid):
                address.dialable(FORMATS[other](record.value, self._config)[0])
                return f'; format = "{other}" would read it'
        return ""
