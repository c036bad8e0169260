"""One pattern: how its keys divide among services, and those that no service has been made for."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from discoverd.catalog.freshness import Freshness, Saved, Source
from discoverd.catalog.service import Service
from discoverd.config.pattern import PatternConfig
from discoverd.model import Batch, Changes, Lost, Proof, Record, Snapshot, patch, slices
from discoverd.records.reader import Reader
from discoverd.util.clock import Clock


class Pattern:
    def __init__(self, name: str, config: PatternConfig, clock: Clock, saved: Saved | None) -> None:
        self.name = name
        self.config = config
        self.root = config.root
        self.freshness = Freshness.start(clock.now(), saved)  # of its list of names
        self.succeeds = False  # the reload that made it removed services, which it may bring back
        # All by segment.
        self.services: dict[str, Service] = {}
        self.unclaimed: dict[str, dict[bytes, Record]] = {}
        self.problems: dict[str, str] = {}  # why those that should be a service are not
        self._capitalised: dict[str, str] = {}  # the unclaimed ones that are, by their lower case
        self.settings = config.services()  # of a segment's service
        self._clock, self._match = clock, config.matcher().match

    def segment(self, key: bytes) -> str | None:
        found = self._match(key)
        return found and _text(found[1])

    def respell(self, folded: str) -> str:
        """A name in lower case, as DNS asks, with the capitals that it may have here."""
        name = self.config.respell(folded)
        segment = self._capitalised.get(self.config.segment_of(name) or "")
        return self.config.name_of(segment) if segment else name

    def divide[T](self, items: Iterable[tuple[bytes, T]]) -> dict[str, dict[bytes, T]]:
        parts: dict[str, dict[bytes, T]] = {}
        for key, item in items:
            if segment := self.segment(key):
                parts.setdefault(segment, {})[key] = item
        return parts

    def adopt(self, segment: str, service: Service) -> None:
        self.services[segment] = service
        self._release(segment)

    def disown(self, segment: str) -> None:
        if records := self.services.pop(segment).table.records:
            self._keep(segment).update({k: each for k, each in records.items() if not each.held})

    def refuse(self, segment: str, problem: str | None) -> None:
        if problem:
            self.problems[segment] = problem
        else:
            self.problems.pop(segment, None)

    def is_bookkeeping(self, segment: str) -> bool:
        """Whether none of the segment's keys is even meant as a record, as Milvus's `id` is not."""
        reader = Reader(self.settings(segment))
        return not any(map(reader.concerns, self.unclaimed[segment].values()))

    def first_list(self, segment: str) -> Snapshot:
        """For the service that is about to be made of a segment."""
        known, records = self.freshness, list(self.unclaimed[segment].values())
        assert known.proved_at is not None
        return Snapshot(self.root, records, known.etcd_revision, known.cluster, known.proved_at)

    # etcd's events

    def divide_list(self, snapshot: Snapshot, parts: dict[str, list[Record]]) -> Iterator[None]:
        """Fill `parts` in slices."""
        match = self._match
        for records in slices(snapshot.records):
            # The keys are in order, so most follow one of their own segment.
            for segment, run in groupby(records, lambda r: (m := match(r.key)) and m[1]):
                if segment:
                    parts.setdefault(_text(segment), []).extend(run)
            yield

    def listed(self, snapshot: Snapshot, parts: dict[str, list[Record]]) -> None:
        self.freshness = self.freshness.listed(snapshot, self._clock.now(), 0)
        self.unclaimed, self._capitalised = {}, {}
        for segment, records in parts.items():
            if segment not in self.services:
                self._keep(segment).update({record.key: record for record in records})
        self.problems = {s: why for s, why in self.problems.items() if s in self.unclaimed}

    def apply(self, batch: Batch) -> dict[str, Changes]:
        """Return the changes by segment. Those of a segment with no service are kept here."""
        if self.freshness.source is not Source.ETCD:
            return {}
        self.freshness = self.freshness.advanced(batch.revision)
        parts = self.divide(batch.changes.items())
        for segment in parts.keys() - self.services.keys():
            patch(records := self._keep(segment), parts[segment])
            if not records:
                self._release(segment)
        return parts

    def prove(self, proof: Proof) -> None:
        self.freshness = self.freshness.proved(proof)

    def lose(self, lost: Lost) -> None:
        if lost.disowned:
            self.freshness, self.unclaimed, self.problems = (
                Freshness.start(self._clock.now()),
                {},
                {},
            )
        self.freshness = self.freshness.lost(lost, self._clock.now())

    def stand_in(self) -> bool:
        """Take the saved names for all there are, if it is time. Return whether that is news."""
        known = self.freshness
        if due := known.awaited and bool(known.cluster) and known.stand_in_at <= self._clock.now():
            self.freshness = known.stood_in(Source.SAVED)
        return due

    def save(self) -> Saved | None:
        known = self.freshness
        if known.proved_at is None:
            return None
        return Saved([], 0, known.etcd_revision, known.cluster, known.proved_at, 0)

    def _keep(self, segment: str) -> dict[bytes, Record]:
        if segment != segment.lower():
            self._capitalised[segment.lower()] = segment
        return self.unclaimed.setdefault(segment, {})

    def _release(self, segment: str) -> None:
        self.unclaimed.pop(segment, None)
        self.problems.pop(segment, None)
        self._capitalised.pop(segment.lower(), None)


def _text(segment: bytes) -> str:
    return segment.decode(errors="backslashreplace")
