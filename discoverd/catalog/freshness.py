"""How far a service's set can be trusted: every state and every transition. Time is passed in.

    NOTHING --stood_in--> SAVED or FALLBACK     etcd has been silent for COLD_WAIT
    any     --listed----> ETCD                  the only way to become fresh
    ETCD    --proved----> ETCD                  fresh for FRESH_FOR from when etcd was asked
    any     --lost------> the same, with an error, and deaf to proofs until the next list

A set is unknown while its source is NOTHING. Otherwise it is fresh until `fresh_until`, and then
stale. No transition is needed for that, so a process that was paused is right as soon as it wakes.
"""

import math
from enum import Enum, auto
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from discoverd.model import FRESH_FOR, Lost, Proof, Record, Snapshot

LOST_GRACE = 1.0  # a break that is mended sooner flips nothing
COLD_WAIT = 2.0  # how long etcd gets before saved state or fallback addresses are served


class Source(Enum):
    NOTHING = auto()
    FALLBACK = auto()
    SAVED = auto()
    ETCD = auto()


class Saved(Struct):
    """What a service had in an earlier run. The field names are part of the state file's format."""

    records: list[Record]
    revision: int
    etcd_revision: int
    cluster: int
    proved_at: float  # by `Clock.now`; the later times too
    hold_until: float
    lost: dict[bytes, float] = {}  # the keys held for a lost lease, and until when
    recent: list[tuple[Record, float]] = []  # those that may yet be, and when they left
    departed: list[str] = []  # addresses


class Freshness(Struct, frozen=True, kw_only=True):
    source: Source = Source.NOTHING
    stand_in_at: float = math.inf
    proved_at: float | None = None  # etcd had this content then, or later
    fresh_until: float = -math.inf
    error: str | None = None
    refused: bool = False
    # Where etcd is known to have been, to tell a restore by.
    cluster: int = 0
    etcd_revision: int = 0
    hold_until: float = 0.0  # until then, what a restore made vanish is kept

    @classmethod
    def start(cls, now: float, saved: Saved | None = None) -> Self:
        if saved is None:
            return cls(stand_in_at=now + COLD_WAIT)
        return cls(
            stand_in_at=now + COLD_WAIT,
            proved_at=saved.proved_at,
            cluster=saved.cluster,
            etcd_revision=saved.etcd_revision,
            hold_until=saved.hold_until,
        )

    # Transitions

    def stood_in(self, source: Literal[Source.SAVED, Source.FALLBACK]) -> Self:
        return replace(self, source=source)

    def listed(self, snapshot: Snapshot, now: float, hold: float) -> Freshness:
        return Freshness(
            source=Source.ETCD,
            proved_at=snapshot.asked_at,
            fresh_until=snapshot.asked_at + FRESH_FOR,
            cluster=snapshot.cluster,
            etcd_revision=snapshot.revision,
            hold_until=now + hold if self.rewound_by(snapshot) else self.hold_until,
        )

    def advanced(self, revision: int) -> Self:
        """An event says where etcd has been, but not that none is missing or still to come."""
        return replace(self, etcd_revision=max(self.etcd_revision, revision))

    def proved(self, proof: Proof) -> Self:
        if self.source is not Source.ETCD or self.error or self.proved_at is None:
            return self
        proved_at = max(self.proved_at, proof.asked_at)
        return replace(
            self,
            proved_at=proved_at,
            fresh_until=proved_at + FRESH_FOR,
            etcd_revision=max(self.etcd_revision, proof.revision),
        )

    def lost(self, lost: Lost, now: float) -> Self:
        return replace(
            self,
            error=lost.reason,
            refused=self.refused or lost.refused,
            fresh_until=min(self.fresh_until, now + LOST_GRACE),
        )

    # What follows from a state

    @property
    def known(self) -> bool:
        return self.source is not Source.NOTHING

    @property
    def awaited(self) -> bool:
        """Unknown, and etcd may yet answer."""
        return self.source is Source.NOTHING and not self.refused

    def is_fresh(self, now: float) -> bool:
        return now < self.fresh_until

    def state(self, now: float) -> Literal["fresh", "stale", "unknown", "refused"]:
        if self.known:
            return "fresh" if self.is_fresh(now) else "stale"
        return "refused" if self.refused else "unknown"

    def age(self, now: float) -> float | None:
        """Seconds since etcd last confirmed the content, rounded up, if it ever did."""
        if self.proved_at is None or not self.known:
            return None
        return math.ceil((now - self.proved_at) * 1000) / 1000

    def rewound_by(self, snapshot: Snapshot) -> bool:
        """Whether etcd has been restored, wiped or replaced."""
        return self.cluster != 0 and (
            snapshot.cluster != self.cluster or snapshot.revision < self.etcd_revision
        )

    def hold_is_over(self, now: float) -> bool:
        # Only while fresh: in an outage, the held ones may be all there is.
        return self.hold_until <= now < self.fresh_until
