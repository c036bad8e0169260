"""The values that flow down the pipeline: etcd's records, the mirror's events, and instances."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from itertools import islice
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import Struct

# Records handled between two turns of the event loop: a few milliseconds of work.
SLICE = 1000
MAX_DELTA = 10_000  # past this many changed keys of a set, a consumer gets the whole set instead
# Seconds for which a proof keeps a set fresh. Streams too must hear within the promised 10.
FRESH_FOR = 9.5
DEFAULT_WEIGHT = 100


def slices[T](items: Sequence[T], size: int = SLICE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def chunks[T](items: Iterable[T], size: int = SLICE) -> Iterator[list[T]]:
    """Not `itertools.batched`, which shrinks its last tuple in place.

    Python reuses such tuples for lasting objects, and the C heap fragments around them.
    """
    rest = iter(items)
    while part := list(islice(rest, size)):
        yield part


def patch[K, T](table: dict[K, T], rows: Mapping[K, T | None]) -> None:
    for key, value in rows.items():
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value


# These structs hold no cycles. With `gc=False` a million of them cost the collector nothing.
class Record(Struct, frozen=True, gc=False, array_like=True):
    """One etcd key. The field order is part of the state file's format."""

    key: bytes
    value: bytes
    created: int  # etcd's create revision
    held: bool = False  # gone from etcd by a restore or a lost lease, and kept for a while
    lease: int = 0


class Instance(Struct, frozen=True, gc=False, omit_defaults=True):
    """One member of an address set. Its JSON is both what is published and what is hashed."""

    key: str
    address: str
    id: str
    version: str
    state: Literal["ready", "draining"]
    labels: dict[str, str]
    held: bool = False
    record: str | None = None
    weight: int = DEFAULT_WEIGHT  # its share, relative to the others'
    priority: int = 0  # the lowest comes first
    canary: bool = False  # its version is in the range of its set's canary


class Kind(StrEnum):
    FILTERED = "filtered"  # a good record that the service does not want
    REJECTED = "rejected"  # a bad record
    IGNORED = "ignored"  # not a record of this service


class Skip(Struct, frozen=True, gc=False):
    """Why a key is not in the set."""

    kind: Kind
    reason: str
    instance: Instance | None = None


class KeyRange(NamedTuple):
    """The keys that a service reads: all that start with `start`, or just that one."""

    start: bytes
    exact: bool = False

    def among(self, records: list[Record]) -> list[Record]:
        """Its own ones of these, which are in key order."""
        edges = self.start, self.end
        return records[slice(*(bisect_left(records, e, key=attrgetter("key")) for e in edges))]

    @property
    def end(self) -> bytes:
        # `start` is UTF-8, so its last byte is never 0xff.
        return self.start + b"\0" if self.exact else self.start[:-1] + bytes([self.start[-1] + 1])

    def covers(self, other: KeyRange) -> bool:
        return self == other or (not self.exact and other.start.startswith(self.start))


Changes = dict[bytes, Record | None]  # None is a delete


class Snapshot(Struct):
    """All that a range holds at a revision. It replaces what was known."""

    key_range: KeyRange
    records: list[Record]
    revision: int
    cluster: int
    asked_at: float  # by `Clock.now`; etcd's answer was current then, or later
    lost: dict[bytes, Record] = {}  # records that it lacks, and whose lease has ended


class Batch(Struct):
    """Whole transactions, up to and including a revision."""

    key_range: KeyRange
    changes: Changes
    revision: int
    deleted: Changes = {}  # each with its last record, if that was written in this batch
    lost: dict[bytes, Record] = {}  # the last records of some whose lease has ended

    def set(self, key: bytes, record: Record | None) -> None:
        if record is None:
            self.deleted[key] = self.changes.get(key)
        elif self.deleted:
            self.deleted.pop(key, None)
            self.lost.pop(key, None)
        self.changes[key] = record

    @staticmethod
    def gather(earlier: dict[KeyRange, Batch], batches: Iterable[Batch]) -> None:
        """Merge each batch into the earlier one of its range."""
        for batch in batches:
            if (merged := earlier.setdefault(batch.key_range, batch)) is not batch:
                for key, record in batch.changes.items():
                    if last := batch.deleted.get(key):
                        merged.set(key, last)
                    merged.set(key, record)
                merged.lost.update(batch.lost)
                merged.revision = batch.revision


class Proof(Struct):
    """The events so far add up to what etcd held in these ranges at `asked_at`, or later."""

    key_ranges: list[KeyRange]
    revision: int
    asked_at: float


class Lost(Struct):
    """These ranges are no longer watched."""

    key_ranges: list[KeyRange]
    reason: str
    refused: bool = False  # etcd answers, but denies them to this user
    disowned: bool = False  # their content came from a cluster that may be the wrong one
