"""Logs what is notable in the catalog's updates, and keeps the last few for /status."""

from collections import deque
from collections.abc import Sequence
from itertools import islice

import structlog

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.freshness import Source
from discoverd.catalog.service import Cause, Service, Update
from discoverd.catalog.table import Move
from discoverd.model import Kind
from discoverd.records.document import BOOKKEEPING
from discoverd.util.logs import BURST
from discoverd.v1.replies import Change

log = structlog.get_logger()


class Changes:
    def __init__(self, catalog: Catalog) -> None:
        self._recent: deque[Change] = deque(maxlen=50)
        self._last_version = 0
        self._held: dict[str, int] = {}  # by service, for lost leases
        self._roster, self._problems = catalog.roster, set[tuple[str, str]]()
        catalog.listen(self._note)
        catalog.listen_to_patterns(self._log_problems)

    def status(self) -> list[Change]:
        return list(reversed(self._recent))

    def _note(self, update: Update) -> None:
        service = update.service
        if service.version > self._last_version:
            self._last_version = service.version
            count = len(update.views.get(service.whole) or ())
            moves = list(islice((m for m in update.moves if m.old != m.new), min(count, 5)))
            when = service.version, service.whole.revision
            self._recent.append(Change(service.name, *when, _describe_all(moves, count)))
        if update.cause is Cause.RESTORED:
            log.warning(
                "etcd was restored or wiped", service=service.name, held=len(service.table.held)
            )
        elif update.cause is Cause.STOOD_IN:
            saved = service.freshness.source is Source.SAVED
            event = "serving saved state" if saved else "serving fallback addresses"
            log.warning(event, service=service.name)
        if service.lost_leases.held or self._held:
            self._log_holds(service)
        if update.skipped:
            _log_skipped(update)

    def _log_problems(self) -> None:
        patterns = self._roster.patterns.values()
        problems = {(each.name, why) for each in patterns for why in each.problems.values()}
        for pattern, why in islice(problems - self._problems, 2 * BURST):
            log.warning("a pattern passes over keys", pattern=pattern, reason=why)
        self._problems = problems

    def _log_holds(self, service: Service) -> None:
        before, held = self._held.pop(service.name, 0), len(service.lost_leases.held)
        if held:
            self._held[service.name] = held
        if held > before:
            log.warning("holding instances that lost their leases", service=service.name, held=held)
        elif before and not held:
            log.info("no longer holding instances", service=service.name)


def _log_skipped(update: Update) -> None:
    noted = (
        (key, skip)
        for key, skip in update.skipped
        if skip.kind is not Kind.FILTERED and skip is not BOOKKEEPING
    )
    for key, skip in islice(noted, 2 * BURST):
        event = "record rejected" if skip.kind is Kind.REJECTED else "key passed over"
        shown = key[:500].decode(errors="backslashreplace")
        log.warning(event, service=update.service.name, key=shown, reason=skip.reason)


def _describe_all(moves: Sequence[Move], count: int) -> list[str]:
    more = [f"and {count - len(moves)} more"] if count > len(moves) else []
    return [*map(_describe, moves), *more] or ["listed"]


def _describe(move: Move) -> str:
    old, new = move.old, move.new
    if new is None:
        return f"{old and old.address} left"
    if old is None:
        return f"{new.address} joined"
    if new.held and not old.held:
        return f"{new.address} is held"
    return f"{new.address} is {new.state}" if new.state != old.state else f"{new.address} changed"
