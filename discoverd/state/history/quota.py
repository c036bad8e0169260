"""Pure: keeps a flood from pushing everything else out of the history. What it bars is counted."""

from dataclasses import dataclass

from discoverd.state.history.entry import EVERY, Entry
from discoverd.util.clock import stamp
from discoverd.v1.incidents import EventKind

# Entries at once, and then each second.
ONE_SERVICE, ALL_SERVICES = (2000, 2.0), (10_000, 20.0)
SUMMARY_EVERY = 10.0
MAX_SUMMARIES = 20  # past this many, the services share them


@dataclass
class _Bucket:
    size: int
    rate: float
    used: float = 0
    at: float = 0

    def room(self, now: float) -> int:
        self.used, self.at = max(0, self.used - (now - self.at) * self.rate), now
        return int(self.size - self.used)


@dataclass
class _Barred:
    first: float
    last: float = 0
    count: int = 0
    revision: int = 0


class Quota:
    def __init__(self) -> None:
        self._all = _Bucket(*ALL_SERVICES)
        self._buckets: dict[str, _Bucket] = {}
        self._barred: dict[tuple[str, EventKind], _Barred] = {}
        self._due_at = 0.0

    def room(self, service: str, now: float) -> int:
        own = self._buckets.get(service)
        return min(self._all.room(now), own.room(now) if own else ONE_SERVICE[0])

    def use(self, service: str, count: int, now: float) -> None:
        self._all.used += count
        self._buckets.setdefault(service, _Bucket(*ONE_SERVICE, at=now)).used += count

    def bar(self, service: str, event: EventKind, count: int, revision: int, unix: float) -> None:
        if (service, event) not in self._barred and len(self._barred) >= MAX_SUMMARIES:
            service = EVERY
        barred = self._barred.setdefault((service, event), _Barred(unix))
        barred.last, barred.revision = unix, revision
        barred.count += count

    def summaries(self) -> list[Entry]:
        """Of what has been barred since the last `take`."""
        return [
            Entry(
                each.last,
                service,
                each.revision,
                event,
                f"a flood: {each.count} more such events"
                f"{', over many services,' if service == EVERY else ''} between "
                f"{stamp(each.first)} and {stamp(each.last)} are not listed",
                count=each.count,
            )
            for (service, event), each in self._barred.items()
        ]

    def take(self, now: float, last: bool = False) -> list[Entry]:
        """The summaries, if they are due."""
        if now < self._due_at and not last:
            return []
        summaries, self._barred, self._due_at = self.summaries(), {}, now + SUMMARY_EVERY
        self._buckets = {name: b for name, b in self._buckets.items() if b.room(now) < b.size}
        return summaries
