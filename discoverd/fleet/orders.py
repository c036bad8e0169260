"""A sidecar's copy of its fleet's rules and questions. It keeps the rules that etcd has lost."""

from collections.abc import Iterable

from msgspec import Struct

from discoverd.config.rules import Rule
from discoverd.errors import quoted
from discoverd.fleet.layout import FORGET_AFTER, MAX_RULES, Layout
from discoverd.model import Changes, Record, Snapshot


class SavedRules(Struct):
    """The field names are part of the state file's format."""

    prefix: str
    rules: list[Rule]
    kept: list[bytes]
    heard_at: float


class Orders:
    def __init__(self, layout: Layout, saved: SavedRules | None, unix: float) -> None:
        self.rules: dict[bytes, Rule] = {}
        self.kept: set[bytes] = set()  # rules that etcd no longer has, or has an older form of
        self.unreadable: dict[bytes, str] = {}
        self.asks: dict[bytes, Record] = {}
        self.known = False
        self._layout = layout
        self._heard_at = unix  # from etcd
        if saved and saved.prefix == layout.prefix:
            self.rules = {layout.rule_key(rule): rule for rule in saved.rules}
            self.kept, self.known, self._heard_at = set(saved.kept), True, saved.heard_at

    def save(self) -> SavedRules:
        rules, kept, prefix = list(self.rules.values()), list(self.kept), self._layout.prefix
        return SavedRules(prefix, rules, kept, self._heard_at)

    def in_force(self, unix: float) -> list[Rule]:
        return [rule for _, rule in sorted(self.rules.items()) if rule.in_force(unix)][:MAX_RULES]

    def problems(self, unix: float) -> Iterable[str]:
        for key, why in self.unreadable.items():
            yield f"the rule {quoted(key.decode(errors='replace'))} cannot be read: {why}"
        for rule in (self.rules[key] for key in sorted(self.kept)):
            if rule.cleared or rule.in_force(unix):
                yield f"etcd has lost this rule, which stays until it is set or cleared: {rule}"
        if sum(rule.in_force(unix) for rule in self.rules.values()) > MAX_RULES:
            yield f"there are more than {MAX_RULES} rules, and the rest do not apply"

    def listed(self, snapshot: Snapshot, unix: float) -> bool:
        """Return whether a rule was lost."""
        before, kept_before = self.rules, self.kept
        # etcd tells for a day that a rule was cleared. After that, absence may mean the same.
        if unix - self._heard_at > FORGET_AFTER:
            before = {key: before[key] for key in kept_before}
        self.rules, self.kept, self.unreadable, self.asks = {}, set(), {}, {}
        self.apply({record.key: record for record in snapshot.records}, unix)
        for key, rule in before.items():
            stored = self.rules.get(key)
            rolled_back = stored and stored.at < rule.at
            vanished = not stored and rule.in_force(unix) and key not in self.unreadable
            if rolled_back or vanished:
                self.rules[key] = rule
                self.kept.add(key)
        self.known, self._heard_at = True, unix
        return bool(self.kept - kept_before)

    def heard(self, unix: float) -> None:
        self._heard_at = unix

    def apply(self, changes: Changes, unix: float) -> bool:
        """Return whether a rule was lost. One is cleared by writing over it, never by a delete."""
        kept_before, written = len(self.kept), {}
        for key, record in changes.items():
            if record is None and key in self.rules and self.rules[key].in_force(unix):
                self.kept.add(key)
                continue
            self.asks.pop(key, None)
            self.rules.pop(key, None)
            self.unreadable.pop(key, None)
            self.kept.discard(key)
            if record and key.startswith(self._layout.asks):
                self.asks[key] = record
            elif record:
                written[key] = record.value
        rules, unreadable = self._layout.read_rules(written)
        self.rules |= rules
        self.unreadable |= unreadable
        return len(self.kept) > kept_before

    def why_not_in_force(self, rule: Rule, unix: float) -> str | None:
        """A rule that has been replaced is for its author to notice."""
        if why := self.unreadable.get(key := self._layout.rule_key(rule)):
            return f"it cannot read the rule: {why}"
        if key in self.kept:
            return "it keeps a later rule that etcd has lost"
        if self.rules.get(key) == rule and not rule.cleared and rule not in self.in_force(unix):
            return "the rule has run out by its clock, or there are too many"
        return None
