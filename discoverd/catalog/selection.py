"""The members that pass a filter. Only their digest is kept up; pages are made when read."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain

from msgspec import Struct, field
from msgspec.structs import replace
from xxhash import xxh3_128_intdigest as hash_bytes

from discoverd.catalog.members import Page, Paged, encode
from discoverd.catalog.table import Move, Table
from discoverd.config.filters import Filter
from discoverd.model import MAX_DELTA, Instance, Record

PAGE_BYTES = 600  # what a page costs before it has been encoded
FORMS = 2  # a set is seldom wanted in more encodings than this, each about the size of its JSON


class Shift(Struct, gc=False):
    """What some changes add to a set. `keys` are in parts, and may repeat."""

    hashes: int = 0
    count: int = 0
    size: int = 0
    keys: list[list[bytes]] = field(default_factory=list)

    def add(self, other: Shift) -> None:
        self.hashes += other.hashes
        self.count += other.count
        self.size += other.size
        self.keys += other.keys

    def changed(self) -> set[bytes] | None:
        """None if they are too many for a delta."""
        return set(chain(*self.keys)) if sum(map(len, self.keys)) <= MAX_DELTA else None


class Selection(Paged):
    def __init__(self, table: Table, filter_: Filter, read: Callable[[int], None]) -> None:
        """`read` is told how many bytes it may be keeping, whenever its pages are read."""
        self._filter, self._table, self._read = filter_, table, read
        self._count = 0
        self.size = 0  # of its JSON
        self._pages: dict[int, Page | None] = {}  # by the stamp of the table's page
        for part in table.members.render(_measure, filter_, table.records):
            self.shift(table, part)

    def __len__(self) -> int:
        return self._count

    def get(self, key: bytes) -> Instance | None:
        instance = self._table.members.get(key)
        passed = _select([instance], self._filter, self._table.records) if instance else []
        return passed[0] if passed else None

    def pages(self) -> list[Page]:
        sources, known = self._table.members.pages(), self._pages
        for source in sources:
            if source.stamp not in known:
                arguments = source.instances, self._filter, self._table.records
                passed = source.cache.build(_select, *arguments)
                known[source.stamp] = Page(passed) if passed else None
        self._pages = {source.stamp: known[source.stamp] for source in sources}
        self._read(FORMS * self.size + PAGE_BYTES * len(sources))
        return list(filter(None, self._pages.values()))

    def shift(self, table: Table, by: Shift) -> None:
        self._table = table
        self._sum += by.hashes
        self._count += by.count
        self.size += by.size

    def forget(self) -> None:
        self._pages = {}


def own_size(members: Paged) -> int:
    """The bytes of JSON that it shares with no other set."""
    return members.size if isinstance(members, Selection) else 0


def shifts(filters: Collection[Filter], moves: Iterable[Move]) -> dict[Filter, Shift]:
    """Instances that no filter can tell apart are added up first, so more filters cost little."""
    result = {each: Shift() for each in filters}
    for with_record in {each.record for each in filters}:
        alike = [each for each in filters if each.record == with_record]
        terms = frozenset([*each.labels for each in alike])
        groups = _grouped(moves, terms, with_record)
        for each in alike:
            check = each.checker()
            for sample, shift in groups:
                if not check(sample):
                    result[each].add(shift)
    return result


def _grouped(
    moves: Iterable[Move], terms: frozenset[tuple[str, str]], with_record: bool
) -> Iterable[tuple[Instance, Shift]]:
    groups: dict[object, tuple[Instance, Shift]] = {}

    def count(key: bytes, instance: Instance, sign: int) -> None:
        kind = instance.version, terms and terms.intersection(instance.labels.items())
        _, shift = groups.get(kind) or groups.setdefault(kind, (instance, Shift(keys=[[]])))
        shift.hashes += sign * hash_bytes(encoded := encode(instance))
        shift.count += sign
        shift.size += sign * len(encoded)
        shift.keys[0].append(key)

    for move in moves:
        old, new = move.old, move.new
        if with_record:
            old, new = old and _with(old, move.old_record), new and _with(new, move.record)
        if old != new:
            if old:
                count(move.key, old, -1)
            if new:
                count(move.key, new, 1)
    return groups.values()


def _select(
    instances: list[Instance], filter_: Filter, records: dict[bytes, Record]
) -> list[Instance]:
    check = filter_.checker()
    passed = [each for each in instances if not check(each)]
    return [_with(i, records.get(i.key.encode())) for i in passed] if filter_.record else passed


def _measure(instances: list[Instance], filter_: Filter, records: dict[bytes, Record]) -> Shift:
    encoded = list(map(encode, _select(instances, filter_, records)))
    return Shift(sum(map(hash_bytes, encoded)), len(encoded), sum(map(len, encoded)))


def _with(instance: Instance, record: Record | None) -> Instance:
    return replace(instance, record=record.value.decode(errors="replace")) if record else instance
