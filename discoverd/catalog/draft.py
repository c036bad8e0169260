"""A service's next table and views, built off to the side in slices and then swapped in."""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from discoverd.catalog.members import Members
from discoverd.catalog.table import Move, Table
from discoverd.catalog.view import View
from discoverd.config.rules import Rule
from discoverd.config.service import ServiceConfig
from discoverd.model import SLICE, Instance, Record, Skip, slices


class Draft:
    """Fill it, then `compare` it. The methods that yield do so between slices of their work."""

    def __init__(self, config: ServiceConfig, old: Table, rules: tuple[Rule, ...]) -> None:
        for rule in rules:  # the narrowest comes last
            config = replace(config, canary=rule.canary()) if rule.kind == "canary" else config
        self.table = Table(config, rules)
        self.moves: list[Move] = []
        self.skipped: list[tuple[bytes, Skip]] = []  # keys that are out for a new reason
        self._old = old
        self._views: dict[View, Members] = {}

    def add(self, records: list[Record]) -> Iterator[None]:
        table, before = self.table, self._old.skipped
        for part in slices(records):
            table.apply({record.key: record for record in part})
            skips = ((r.key, table.skipped.get(r.key)) for r in part) if table.skipped else ()
            self.skipped += [(key, skip) for key, skip in skips if skip and skip != before.get(key)]
            yield

    def add_fallback(self, addresses: Iterable[str]) -> None:
        reader = self.table.reader
        disabled = {reader.published(r.address) for r in reader.rules if r.kind == "disable"}
        for address in sorted(set(addresses) - disabled):
            key = f"fallback/{address}"
            self.table.members.put(key.encode(), Instance(key, address, "", "", "ready", {}))

    def compare(self, views: Iterable[View]) -> Iterator[None]:
        """Work out the members of these views, and what has become of each old instance."""
        table, self._views = self.table, {view: Members() for view in views}
        for view, members in self._views.items():
            for part in _chunks(table.members):
                view.narrow(members, part, table.records)
                yield
        for part in _chunks(self._old.members):
            self.moves += [(k, old, new) for k, old in part if (new := table.members.get(k)) != old]
            yield

    def members(self, view: View) -> Members:
        if view not in self._views:  # made while the others were being built
            self._views[view] = Members()
            view.narrow(self._views[view], self.table.members.items(), self.table.records)
        return self._views[view]


def _chunks(members: Members) -> Iterator[list[tuple[bytes, Instance]]]:
    items = members.items()
    while part := list(islice(items, SLICE)):
        yield part
