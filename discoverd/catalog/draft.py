"""A service's next table, built off to the side in slices and then swapped in."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import filterfalse

from msgspec.structs import replace

from discoverd.catalog.selection import Shift, shifts
from discoverd.catalog.table import Move, Table
from discoverd.config.filters import Filter
from discoverd.config.rules import Rule
from discoverd.config.service import ServiceConfig
from discoverd.model import Instance, Record, Skip, chunks, slices


class Draft:
    """Fill it, then `compare` it. The methods that yield do so between slices of their work."""

    def __init__(self, config: ServiceConfig, old: Table, rules: tuple[Rule, ...]) -> None:
        for rule in rules:  # the narrowest comes last
            config = replace(config, canary=rule.canary()) if rule.kind == "canary" else config
        self.table = Table(config, rules)
        self.moves: list[Move] = []
        self.skipped: list[tuple[bytes, Skip]] = []  # keys that are out for a new reason
        self.leftovers: list[object] = []  # the old table and the moves, in small parts
        self._old = old
        self._shifts: dict[Filter, Shift] = {}

    def add(self, records: Sequence[Record]) -> Iterator[None]:
        table, before = self.table, self._old.skipped
        for part in slices(records):
            table.load(part)
            skips = ((r.key, table.skipped.get(r.key)) for r in part) if table.skipped else ()
            self.skipped += [(key, skip) for key, skip in skips if skip and skip != before.get(key)]
            yield

    def add_fallback(self, addresses: Iterable[str]) -> None:
        reader = self.table.reader
        disabled = {reader.published(r.address) for r in reader.rules if r.kind == "disable"}
        for address in sorted(set(addresses) - disabled):
            key = f"fallback/{address}"
            self.table.members.put(key.encode(), Instance(key, address, "", "", "ready", {}))

    def compare(self, filters: Collection[Filter], always: bool = False) -> Iterator[None]:
        """Work out the moves, and what they do to each filter's set. A first list needs neither."""
        if not (filters or always or self._old.records or self._old.members):
            return
        self._shifts = {each: Shift() for each in filters}
        for part in differences(self._old, self.table):
            self.moves += part
            self.leftovers.append(part)
            for each, shift in shifts(self._shifts, part).items():
                self._shifts[each].add(shift)
            yield
        self.leftovers += self._old.members.parts()

    def shift(self, filter_: Filter) -> Shift:
        # A view can be made while the others are being compared.
        return self._shifts.get(filter_) or shifts([filter_], self.moves)[filter_]


def differences(old: Table, new: Table) -> Iterator[list[Move]]:
    """In slices."""
    had, has, get = old.records.get, new.records.get, new.members.get
    for part in chunks(old.members.items()):
        yield [
            Move(key, was, now, had(key), has(key))
            for key, was in part
            if (now := get(key)) != was or had(key) != has(key)
        ]
    for part in chunks(new.members.items()):
        arrived = filterfalse(lambda each: old.members.get(each[0]), part)
        yield [Move(key, None, now, had(key), has(key)) for key, now in arrived]
