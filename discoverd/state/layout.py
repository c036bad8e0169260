"""The entries of the file `records`, and the state that they add up to.

Tags and field order are part of the format. Times are by the `Clock.now` of the run that wrote the
file, and each save says how that clock relates to Unix time.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from discoverd.catalog.freshness import Saved
from discoverd.catalog.roster import Found
from discoverd.model import KeyRange, Record, patch

Stored = dict[str, tuple[KeyRange, Saved]]

NEVER = Saved([], 0, 0, 0, -math.inf, 0)  # of a pattern that has not been listed


class State(Struct):
    """All that a run has left. Format 1 is this as one value, with its times in Unix time."""

    endpoints: list[str]
    last_version: int
    services: Stored
    cluster: int = 0  # the id that a majority of those endpoints gave
    patterns: Stored = {}
    found: dict[str, Found] = {}
    epoch: float = 0.0  # the Unix time at which the times here are zero


class Origin(Struct, array_like=True, gc=False):
    pattern: str
    segment: str
    used_at: float  # when it last had a key or was named; infinite while it has keys
    # It is as fresh as its pattern at every later save, which so need not mention it.
    in_step: bool


class Head(Struct, array_like=True, gc=False, tag=1):
    """A service, but for its tables. It replaces the earlier one."""

    name: str
    key_range: KeyRange
    origin: Origin | None
    # The revision, etcd's revision, the cluster, `proved_at` and `hold_until`, as in `Saved`.
    known: tuple[int, int, int, float, float] | None
    departed: list[str] | None  # None: as before


class Rows(Struct, array_like=True, gc=False, tag=2):
    """Changes to a service's tables, which are those of `Saved`. None is a delete."""

    name: str
    records: dict[bytes, Record | None] = {}
    lost: dict[bytes, float | None] = {}
    recent: dict[int, tuple[Record, float] | None] = {}  # by any number that tells them apart


class Drop(Struct, array_like=True, gc=False, tag=3):
    """Forget all that earlier entries said of a service."""

    name: str


class Summary(Struct, array_like=True, gc=False, tag=4):
    """What is not about one service. It ends each save."""

    endpoints: list[str]
    last_version: int
    cluster: int
    patterns: Stored
    epoch: float
    uses_noted_at: float  # every `Origin.used_at` was up to date then


Entry = Head | Rows | Drop | Summary


class _Service(Struct, gc=False):
    head: Head | None = None
    departed: list[str] = []
    records: dict[bytes, Record] = {}
    lost: dict[bytes, float] = {}
    recent: dict[int, tuple[Record, float]] = {}


def fold(entries: Iterable[Entry]) -> State:
    services: defaultdict[str, _Service] = defaultdict(_Service)
    last = Summary([], 0, 0, {}, 0, 0)
    for entry in entries:
        match entry:
            case Head():
                services[entry.name].head = entry
                if entry.departed is not None:
                    services[entry.name].departed = entry.departed
            case Rows():
                patch(services[entry.name].records, entry.records)
                patch(services[entry.name].lost, entry.lost)
                patch(services[entry.name].recent, entry.recent)
            case Drop():
                services.pop(entry.name, None)
            case Summary():
                last = entry
    state = State(
        last.endpoints, last.last_version, {}, last.cluster, last.patterns, {}, last.epoch
    )
    for name, service in services.items():
        if (head := service.head) and (origin := head.origin):
            idle = max(0.0, last.uses_noted_at - origin.used_at)
            state.found[name] = Found(origin.pattern, origin.segment, idle)
        if head and head.known:
            recent = sorted(service.recent.values(), key=lambda each: each[1])
            records = list(service.records.values())
            saved = Saved(records, *head.known, service.lost, recent, service.departed)
            if head.origin and head.origin.in_step:
                _, shared = last.patterns[head.origin.pattern]
                saved.proved_at, saved.etcd_revision = shared.proved_at, shared.etcd_revision
            state.services[name] = head.key_range, saved
    return state
