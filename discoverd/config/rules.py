"""A fleet's rules: settings that operators keep in etcd. They name records, not services."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from discoverd.config.filters import Filter
from discoverd.config.service import Canary
from discoverd.errors import Invalid, quoted
from discoverd.model import KeyRange
from discoverd.util.address import dialable
from discoverd.util.clock import stamp

BOUNDARY = re.compile(rb"/|\Z|-[0-9]+\Z")  # what may follow a prefix that ends in a word

Time = Annotated[float, Meta(ge=0, le=1e11)]


class Scope(Struct, frozen=True, order=True, omit_defaults=True, forbid_unknown_fields=True):
    """Some keys, matched as a service's `prefix` or `key` is."""

    prefix: Annotated[str, Meta(min_length=1)]
    exact: bool = False

    @classmethod
    def of(cls, keys: KeyRange) -> Scope:
        """`svc/web/` and `svc/web` are one service to an operator."""
        text = keys.start.decode()
        return cls(text if keys.exact else re.sub(r"(?<=[^\W_])/\Z", "", text), keys.exact)

    def holds(self, key: bytes) -> bool:
        start = self.prefix.encode()
        if self.exact or not key.startswith(start):
            return key == start
        return not self.prefix[-1].isalnum() or bool(BOUNDARY.match(key, len(start)))

    def covers(self, other: Scope) -> bool:
        rest = "/0" if other.prefix[-1].isalnum() else "0"
        return self.holds((other.prefix + ("" if other.exact else rest)).encode())

    def overlaps(self, other: Scope) -> bool:
        pairs = (self, other), (other, self)
        return any(a.covers(b) or a.holds(b.prefix.encode()) for a, b in pairs)


class Rule(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Its JSON is a stored format. An unknown field is an error, since it might narrow the rule."""

    format: Literal[1]
    kind: Literal["disable", "floor", "canary"]
    keys: Scope
    address: str = ""  # of `disable`, as the records have it
    version: str = ""  # the floor, or the canary's range
    percent: float = 0
    cleared: bool = False  # it only says that there is no such rule any more
    until: Time | None = None
    # For people.
    at: Time
    by: str = ""
    reason: str = ""
    service: str = ""
    published: str = ""  # the address as the operator gave it

    def __post_init__(self) -> None:
        if (self.kind == "disable") != bool(self.address):
            raise Invalid("an address and the kind 'disable' go together")
        if self.address:
            dialable(self.address, 1)
        if self.kind == "floor" and not self.cleared:
            Filter.of(self.version)
        if self.kind == "canary" and not self.cleared:
            self.canary()

    def canary(self) -> Canary:
        return Canary(version=self.version, percent=self.percent)

    def made_for(self, keys: Scope, addresses: list[str]) -> list[Rule]:
        """The rules that a draft stands for, once its records have been looked up."""
        return [replace(self, keys=keys, address=each) for each in addresses or [self.address]]

    def in_force(self, unix: float) -> bool:
        return not self.cleared and (self.until is None or unix < self.until)

    def __str__(self) -> str:
        what = {"disable": self.address, "floor": self.version}.get(self.kind)
        what = what or f"{self.version} at {self.percent:g}%"
        if self.cleared:
            what = f"{self.address} cleared".strip()
        until = f" until {stamp(self.until)}" if self.until else ""
        why = f": {quoted(self.reason)}" if self.reason else ""
        who = f"by {quoted(self.by)} at {stamp(self.at)}"
        return f"{self.kind} {what} in {quoted(self.keys.prefix)}{until}, {who}{why}"


class Rulebook:
    """The rules in force."""

    def __init__(self) -> None:
        self._by_prefix: dict[str, list[Rule]] = {}
        self._prefixes: list[str] = []

    def set(self, rules: Iterable[Rule]) -> None:
        self._by_prefix = {}
        for rule in sorted(rules, key=lambda each: (each.keys, each.kind, each.address)):
            self._by_prefix.setdefault(rule.keys.prefix, []).append(rule)
        self._prefixes = list(self._by_prefix)

    def about(self, keys: KeyRange) -> tuple[Rule, ...]:
        """Those that concern a service, the widest first."""
        if not self._prefixes:
            return ()
        scope, prefixes = Scope.of(keys), self._prefixes
        text = scope.prefix
        inside = prefixes[bisect_left(prefixes, text) : bisect_left(prefixes, text + "\U0010ffff")]
        near = (*(text[:end] for end in range(1, len(text))), *inside)
        return tuple(
            r for each in near for r in self._by_prefix.get(each, ()) if concerns(r, scope)
        )


def concerns(rule: Rule, service: Scope) -> bool:
    """A share of a set that mixes several services would mean nothing."""
    return rule.keys.covers(service) if rule.kind == "canary" else rule.keys.overlaps(service)
