"""Says whether an address has drained, from what the consumers have acknowledged."""

from collections.abc import Iterator
from contextlib import contextmanager

from discoverd.catalog.service import Service
from discoverd.delivery.consumers import MAX_RECENT, Consumers
from discoverd.util.clock import Clock
from discoverd.v1.replies import Receipt


class Receipts:
    def __init__(self, consumers: Consumers, clock: Clock) -> None:
        self._consumers, self._clock = consumers, clock
        self._reloading = False

    @contextmanager
    def withheld(self) -> Iterator[None]:
        """For a reload, in which hooks are replaced and so some may be missing."""
        self._reloading = True
        try:
            yield
        finally:
            self._reloading = False

    def receipt(self, service: Service, address: str) -> Receipt:
        table, since = service.table, service.departures.get(address)
        states = {key: each.state for key, each in table.members.items() if each.address == address}
        sick = next(filter(None, map(table.failed_check, states)), None)
        # A filtered record was seen, and is in no set.
        skipped = (skip.instance for skip in table.skipped.values())
        seen = since or states or any(each and each.address == address for each in skipped)
        since, window = since or service.departures.horizon, self._consumers.window
        laggards = [f"{c.kind} {c.name}" for c in self._consumers if c.lacks(service, since)]
        if not service.freshness.is_fresh(self._clock.now()):
            state = "stale" if service.freshness.known else "unknown"
            reason = f"the set is {state}, so it proves nothing"
        elif "ready" in states.values():
            reason = f"{address} is still ready"
        elif sick:
            reason = f"{address} is out only until its health check passes: {sick}"
        elif service.lost_leases.may_hold(address, self._clock.now()):
            reason = f"{address} lost its lease without draining, so it may yet be held"
        elif not seen:
            reason = f"the daemon has never seen {address} in {service.name}; is it a typo?"
        elif laggards:
            reason = f"{len(laggards)} consumer(s) may still send to {address}"
        elif self._reloading:
            reason = "the config is being reloaded"
        elif self._clock.awake() < service.added_at + window:
            reason = f"the service has been up for under {window:g} s, and may not know everyone"
        elif self._consumers.overflowed:
            reason = f"more than {MAX_RECENT} recent consumers, so some are not tracked"
        else:
            reason = None
        return Receipt(service.name, address, reason is None, reason, sorted(laggards)[:100])
