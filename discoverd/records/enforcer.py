"""Applies a fleet's floors and disabled addresses to single instances."""

from collections.abc import Callable, Container, Iterable

from msgspec.structs import replace

from discoverd.config.filters import Filter
from discoverd.config.rules import Rule
from discoverd.model import Instance, Record, Skip


class Enforcer:
    def __init__(
        self,
        rules: Iterable[Rule],
        recorded: Callable[[Record], list[str]],
        suspects: Container[str] | None = None,
    ) -> None:
        """`recorded` gives a record's addresses before any sidecar's `port` or `overrides`.

        That is slow, so with `suspects` it is asked only about instances at those addresses.
        """
        self._recorded, self._suspects = recorded, suspects
        self._floors = [(r, Filter.of(r.version).checker()) for r in rules if r.kind == "floor"]
        self._disabled: dict[str, list[Rule]] = {}
        for rule in rules:
            if rule.kind == "disable":
                self._disabled.setdefault(rule.address, []).append(rule)

    def apply(self, record: Record, instance: Instance) -> Instance | Skip:
        for rule, check in self._floors:
            if (skip := check(instance)) and rule.keys.holds(record.key):
                return Skip(skip.kind, f"{skip.reason} (fleet rule: {rule})", instance)
        if self._suspects is not None and instance.address not in self._suspects:
            return instance
        return replace(instance, state="draining") if self.disabling(record) else instance

    def disabling(self, record: Record) -> Rule | None:
        addresses = self._recorded(record) if self._disabled else ()
        rules = (*self._disabled.get(each, ()) for each in addresses)
        return next((rule for rule in rules if rule.keys.holds(record.key)), None)
