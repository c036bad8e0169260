"""Turns the catalog's updates into entries, and gathers them for the recorder. No I/O."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from discoverd.catalog.catalog import Catalog, Rules
from discoverd.catalog.freshness import Freshness, Source
from discoverd.catalog.service import Cause, Service, Update
from discoverd.catalog.table import Move
from discoverd.config.rules import Rule
from discoverd.model import SLICE, chunks
from discoverd.state.history.entry import EVERY, Entry
from discoverd.state.history.quota import Quota
from discoverd.state.history.reasons import Reasons, kind
from discoverd.util.clock import stamp


class Chronicle:
    def __init__(self, catalog: Catalog, noted: Callable[[], None]) -> None:
        self.entries: list[Entry] = []
        self.unexplained: list[tuple[Entry, int]] = []  # each with the lease to ask about
        self.changed: dict[Service, None] = {}  # those whose counts may differ
        self.quota = Quota()
        self._catalog, self._clock, self._noted = catalog, catalog.clock, noted
        self._uncounted: deque[tuple[str, list[Move], int, float]] = deque()
        self._fresh: dict[str, bool] = {}  # as last noted, by scope
        self._cold: set[str] = set()  # those that have nothing to compare their next list with
        catalog.listen(self._updated)
        catalog.listen_to_patterns(self._patterns_updated)
        catalog.listen_to_rules(self._ruled)

    def scopes(self, name: str) -> list[str]:
        """Whose entries concern a service. Those of a pattern turn stale and fresh together."""
        roster = self._catalog.roster
        if service := roster.services.get(name):
            patterns = [roster.origins[service][0]] if service in roster.origins else []
        else:
            patterns = [each for each, _ in roster.may_find(name)]
        return [name, EVERY, *(EVERY + each.name for each in patterns)]

    def count_barred(self) -> Iterator[None]:
        """Add the moves that found no room to the quota's summaries, in slices."""
        for _ in range(len(self._uncounted)):
            name, moves, revision, unix = self._uncounted.popleft()
            for event, count in Counter(filter(None, map(kind, moves))).items():
                self.quota.bar(name, event, count, revision, unix)
            yield

    def _updated(self, update: Update) -> None:
        service = update.service
        if service.whole in update.views and update.views[service.whole] != frozenset():
            self.changed[service] = None
            self._noted()
        if update.cause is Cause.REMOVED:
            self._fresh.pop(service.name, None)
            return
        moves = update.moves if update.missed is None else update.missed
        if moves and update.cause is not Cause.STOOD_IN:
            self._note_moves(update, moves)
        if update.batch is None and service not in self._catalog.roster.origins:
            self._note_freshness(service.name, service.freshness)

    def _note_moves(self, update: Update, moves: Sequence[Move]) -> None:
        service, now, unix = update.service, self._clock.now(), self._clock.unix()
        since, known = update.unseen_since, service.freshness
        if update.batch and not known.is_fresh(now):  # the watch may have been lagging
            since = known.proved_at
        if since == -math.inf:  # a first list says nothing of when its instances came
            moves, since = [move for move in moves if move.old], None
        name, revision = service.name, service.synced_revision
        room, before = self.quota.room(name, now), len(self.entries)
        between = since and room and f"between {stamp(since + unix - now)} and {stamp(unix)}"
        reasons, rest = Reasons(update, between or None), iter(moves)
        looked_at = islice(rest, 4 * SLICE)  # a new canary moves many, and gives no entry for them
        while len(self.entries) - before < room and (move := next(looked_at, None)):
            for event, each, reason, lease in reasons.of(move):
                entry = Entry(
                    unix, name, revision, event, reason, each.key, each.address, each.version
                )
                self.entries.append(entry)
                if lease:
                    self.unexplained.append((entry, lease))
        self.quota.use(name, len(self.entries) - before, now)
        self._uncounted.extend((name, part, revision, unix) for part in chunks(rest))
        self._noted()

    def _patterns_updated(self) -> None:
        for name, pattern in self._catalog.roster.patterns.items():
            self._note_freshness(EVERY + name, pattern.freshness)

    def _note_freshness(self, scope: str, known: Freshness) -> None:
        now, unix, was_fresh = self._clock.now(), self._clock.unix(), self._fresh.get(scope)
        if known.proved_at is None:
            self._cold.add(scope)
        if (fresh := known.is_fresh(now)) == was_fresh or not (known.known or was_fresh):
            return
        self._fresh[scope] = fresh
        if fresh:
            first = "; what changed before this is unknown" if scope in self._cold else ""
            self._cold.discard(scope)
            entry = Entry(unix, scope, known.etcd_revision, "fresh", f"etcd confirmed it{first}")
        else:
            began = max(known.fresh_until, known.proved_at or now) if was_fresh else now
            why = _why_stale(known, unix - now)
            entry = Entry(min(began, now) + unix - now, scope, known.etcd_revision, "stale", why)
        self.entries.append(entry)
        self._noted()

    def _ruled(self, service: Service, had: Rules, wanted: Rules) -> None:
        now, unix, name = self._clock.now(), self._clock.unix(), service.name
        new, old = set(wanted) - set(had), set(had) - set(wanted)
        replaced = set(map(_subject, new))
        told = [
            (rule, f"{'cleared' if rule.in_force(unix) else 'ran out'}: {rule}")
            for rule in had
            if rule in old and _subject(rule) not in replaced
        ]
        how = "set" if service.freshness.known else "found in force"
        told += [(rule, f"{how}: {rule}") for rule in wanted if rule in new]
        room, revision = max(0, self.quota.room(name, now)), service.synced_revision
        for rule, reason in told[:room]:
            address = service.table.reader.published(rule.address) if rule.address else None
            self.entries.append(Entry(unix, name, revision, "rule", reason, address=address))
        self.quota.use(name, len(told[:room]), now)
        if told[room:]:
            self.quota.bar(name, "rule", len(told[room:]), revision, unix)
        self._noted()


def _subject(rule: Rule) -> object:
    return rule.kind, rule.keys, rule.address


def _why_stale(known: Freshness, offset: float) -> str:
    source = {Source.SAVED: "serving saved state", Source.FALLBACK: "serving fallback addresses"}
    at = known.proved_at
    last = f"etcd last confirmed it at {stamp(at + offset)}" if at else None
    return "; ".join(filter(None, [source.get(known.source), known.error, last])) or "it is unknown"
