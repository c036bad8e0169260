"""A fleet's keys in etcd, and their JSON.

    orders/rules/...       one for each rule; operators write them
    orders/asks/ID         a question to all sidecars, under its asker's lease
    answers/ID/NAME/RUN    a sidecar's answer, under that lease too
    roster/known/NAME      a sidecar that may be routing, whether or not it is heard from
    roster/alive/NAME/RUN  under that sidecar's lease

Sidecars watch `orders/` alone, so one that sees a question has seen every earlier rule.
"""

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import quote

import msgspec
from msgspec import Struct

from discoverd.config.rules import Rule, Scope
from discoverd.errors import Invalid
from discoverd.model import KeyRange

MAX_RULES, MAX_RULE_BYTES = 1000, 4096
MAX_ASKS = 1000  # answered at one time; the others wait their turn
TTL = 10  # of a sidecar's lease, and an asker's
FORGET_AFTER = 24 * 3600  # a silent sidecar, or that a rule was cleared

_FLEET_KEY = re.compile(rb"(.+?/)(orders/(rules|asks)|roster/(known|alive))/")


def prefix_of(key: bytes) -> bytes | None:
    """The fleet that a key is of. Answers last only a moment, and have too common a name."""
    found = _FLEET_KEY.match(key)
    return found and found[1]


class Layout:
    def __init__(self, prefix: str) -> None:
        if not prefix.strip("/ "):
            raise Invalid("the fleet needs a prefix of its own, such as 'discoverd/'")
        self.prefix = prefix.strip().rstrip("/") + "/"
        root = self.prefix.encode()
        self.orders = KeyRange(root + b"orders/")
        self.rules, self.asks = root + b"orders/rules/", root + b"orders/asks/"
        self.answers, self.roster = root + b"answers/", root + b"roster/"
        self.known, self.alive = self.roster + b"known/", self.roster + b"alive/"

    def entry_key(self, name: str) -> bytes:
        return self.known + name.encode()

    def answers_to(self, ask_key: bytes) -> bytes:
        return self.answers + ask_key.removeprefix(self.asks) + b"/"

    def rule_key(self, rule: Rule) -> bytes:
        keys = ("key=" if rule.keys.exact else "") + quote(rule.keys.prefix, safe="")
        return self.rules + "/".join(filter(None, [rule.kind, keys, rule.address])).encode()

    def read_rules(
        self, stored: Mapping[bytes, bytes]
    ) -> tuple[dict[bytes, Rule], dict[bytes, str]]:
        """Those that can be read, and why the others cannot."""
        rules, unreadable = {}, {}
        for key, value in stored.items():
            try:
                rules[key] = self._read_rule(key, value)
            except Invalid as error:
                unreadable[key] = str(error)
        return rules, unreadable

    def _read_rule(self, key: bytes, value: bytes) -> Rule:
        if len(value) > MAX_RULE_BYTES:
            raise Invalid(f"it is larger than {MAX_RULE_BYTES} bytes")
        if self.rule_key(rule := decode(value, Rule)) != key:
            raise Invalid(f"its key should be {self.rule_key(rule).decode()!r}")
        return rule


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What `roster/known/NAME` holds."""

    format: Literal[1]
    reads: tuple[Scope, ...] | None = None  # None: too many to list
    silent_since: float | None = None  # when another sidecar noticed
    stopped: bool = False

    def serves(self, keys: Scope | None) -> bool:
        return keys is None or self.reads is None or any(map(keys.overlaps, self.reads))


class Ask(Struct, kw_only=True, omit_defaults=True):
    format: Literal[1]
    kind: Literal["status", "lookup", "preview", "confirm", "drain"]
    number: int = 0  # one asker's questions share a key
    keys: Scope | None = None
    service: str = ""
    addresses: list[str] = []
    every_scheme: bool = False  # for a lookup: all addresses of the records that it finds
    rules: list[Rule] = []  # in a lookup, a draft to preview on the records that are found
    revision: int = 0  # of the write that began a drain
    ignore_silent: float | None = None  # the asker does not wait for those silent for longer


class Answer(Struct, kw_only=True, omit_defaults=True):
    number: int = 0
    wait: str | None = None  # why there is no final answer yet
    objection: str | None = None
    notes: list[str] = []
    keys: Scope | None = None
    addresses: list[str] = []  # as the records have them
    knows: bool = False  # the service, or in a drain the address


def decode[T](value: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(value.removeprefix(b"\xef\xbb\xbf"), type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise Invalid(str(error)) from None


def under(prefix: bytes, **options: object) -> dict[str, object]:
    """A read, for a transaction."""
    return {"request_range": {"key": prefix, "range_end": KeyRange(prefix).end, **options}}


def put(key: bytes, value: object, lease: int = 0) -> dict[str, object]:
    return {"request_put": {"key": key, "value": msgspec.json.encode(value), "lease": lease}}


def delete(key: bytes) -> dict[str, object]:
    return {"request_delete_range": {"key": key}}


def unchanged(key: bytes, revision: int) -> dict[str, object]:
    return {"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": revision}
