"""Says whether an address has drained, from what the consumers have acknowledged."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager

from discoverd.catalog.service import Service
from discoverd.delivery.consumers import Consumers
from discoverd.delivery.pollers import MAX_RECENT
from discoverd.util.clock import Clock
from discoverd.v1.replies import Receipt

MAX_NAMED = 100


class Receipts:
    def __init__(self, consumers: Consumers, clock: Clock) -> None:
        self._consumers, self._clock = consumers, clock
        self._reloading = False

    @contextmanager
    def withheld(self) -> Generator[None]:
        """For a reload, in which hooks are replaced and so some may be missing."""
        self._reloading = True
        try:
            yield
        finally:
            self._reloading = False

    def receipt(
        self, service: Service, address: str, key: str | None = None, expected: bool = False
    ) -> Receipt:
        """`key` is the record that is stopping. Another one may go on serving its address.

        An `expected` address is no typo, even if this daemon has not seen it.
        """
        table = service.table
        if own := key and table.members.get(key.encode(errors="replace")):
            address = own.address
        since = service.departures.get(address)
        states = {each.key.encode(): each.state for each in table.members.at(address)}
        if expected and not has_seen(service, address):
            since = service.departures.newest  # it may have had the record under another address
        laggards = self.laggards(service, since or service.departures.horizon)
        if not service.freshness.is_fresh(self._clock.now()):
            reason = self.doubt(service)
        elif "ready" in states.values() and own and own.state != "ready":
            reason, laggards = None, []  # another record serves this address
        elif "ready" in states.values():
            reason = f"{address} is still ready"
        elif sick := next(filter(None, map(table.failed_check, states)), None):
            reason = f"{address} is out only until its health check passes: {sick}"
        elif service.lost_leases.may_hold(address, self._clock.now()):
            reason = f"{address} lost its lease without draining, so it may yet be held"
        elif not (expected or has_seen(service, address)):
            reason = f"the daemon has never seen {address} in {service.name}; is it a typo?"
        elif laggards:
            count = f"over {MAX_NAMED}" if laggards[MAX_NAMED:] else len(laggards)
            reason = f"{count} consumer(s) may still send to {address}"
        else:
            reason = self.doubt(service)
        return Receipt(service.name, address, reason is None, reason, laggards)

    def laggards(self, service: Service, since: int) -> list[str]:
        """The consumers that may still have one of its sets from before this version."""
        names = sorted(f"{c.kind} {c.name}" for c in self._consumers if c.lacks(service, since))
        more = [f"and {len(names) - MAX_NAMED} more"] if names[MAX_NAMED:] else []
        return names[:MAX_NAMED] + more

    def behind(self, services: Iterable[Service]) -> list[str]:
        every = [service.whole for service in services]
        return [
            f"{each.kind} {each.name} is behind"
            for each in self._consumers
            if any(v.changed_at > each.has for v in (every if each.views is None else each.views))
        ]

    def doubt(self, service: Service) -> str | None:
        """Why it would prove nothing if no consumer lagged."""
        window = self._consumers.window
        if not service.freshness.is_fresh(self._clock.now()):
            state = "stale" if service.freshness.known else "unknown"
            return f"the set is {state}, so it proves nothing"
        if self._reloading:
            return "the config is being reloaded"
        if self._clock.awake() < service.added_at + window:
            return f"the service has been up for under {window:g} s, and may not know everyone"
        if self._consumers.paused:
            return f"the daemon stood still in the last {window:g} s, and may not know everyone"
        if self._consumers.overflowed:
            return f"more than {MAX_RECENT} recent consumers, so some are not tracked"
        return None


def has_seen(service: Service, address: str) -> bool:
    """A filtered record was seen too, though it is in no set."""
    table = service.table
    if service.departures.get(address) or table.members.at(address):
        return True
    return any(s.instance and s.instance.address == address for s in table.skipped.values())
