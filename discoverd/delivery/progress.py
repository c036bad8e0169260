"""For people: how far behind each consumer is, and which drains it holds up."""

from bisect import bisect_right
from collections.abc import Iterable
from heapq import nsmallest
from itertools import islice

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.service import Service
from discoverd.catalog.view import View
from discoverd.delivery.consumers import Consumer, Consumers
from discoverd.delivery.receipts import Receipts
from discoverd.model import Instance
from discoverd.routing.router import Router
from discoverd.v1.incidents import Drain
from discoverd.v1.replies import ConsumerStatus

MAX_CONSUMERS, MAX_NAMES, MAX_DRAINS = 200, 20, 20


class Progress:
    """One look at the consumers of a service, or of all. Use it before the next `await`."""

    def __init__(
        self,
        catalog: Catalog,
        router: Router,
        consumers: Consumers,
        receipts: Receipts,
        only: Service | None = None,
    ) -> None:
        self._catalog, self._router, self._receipts, self._only = catalog, router, receipts, only
        self._unix = catalog.clock.unix()
        self._all = [only.whole] if only else [each.whole for each in catalog.services.values()]
        # Each with the views of which it lacks a change.
        self._consumers = [
            (each, [view for view in views if view.changed_at > each.has])
            for each in consumers
            if (views := self._views(each)) or not only
        ]
        self._oldest: dict[str, int] = {}  # by service: the oldest version that a laggard has
        for each, missed in self._consumers:
            for name in (view.service.name for view in missed):
                self._oldest[name] = min(each.has, self._oldest.get(name, each.has))
        self._gone: dict[str, list[tuple[int, str]]] = {}

    def consumers(self) -> tuple[list[ConsumerStatus], int]:
        """Those behind come first. The number is of those left out."""
        listed = nsmallest(MAX_CONSUMERS, self._consumers, lambda c: (not c[1], *c[0][:2]))
        return [self._status(*each) for each in listed], len(self._consumers) - len(listed)

    def drains(self) -> tuple[list[Drain], int]:
        """The addresses that a consumer holds up and, for one service, those that are draining."""
        found = {(name, address): None for name in self._oldest for _, address in self._left(name)}
        if only := self._only:
            pages = only.table.members.render(_draining)
            found |= {(only.name, address): None for page in pages for address in page}
        drains = [self._drain(*each) for each in islice(found, MAX_DRAINS)]
        return drains, len(found) - len(drains)

    def _views(self, consumer: Consumer) -> Iterable[View]:
        if consumer.views is None:
            return self._all
        return (
            [v for v in consumer.views if v.service is self._only] if self._only else consumer.views
        )

    def _status(self, consumer: Consumer, missed: list[View]) -> ConsumerStatus:
        behind = dict.fromkeys(view.service.name for view in missed)
        current = {view.service.name for view in self._views(consumer)} - behind.keys()
        names = [*nsmallest(MAX_NAMES, behind), *nsmallest(MAX_NAMES, current)][:MAX_NAMES]
        row = ConsumerStatus(consumer.kind, consumer.name, names, not missed, 0)
        row.more_services = len(behind) + len(current) - len(names)
        if missed:
            since = min(view.changes.first_after(consumer.has) for view in missed) / 1e6
            row.lag_seconds = round(max(0, self._unix - max(since, consumer.came_at)), 3)
        for left in map(self._left, behind):
            first = bisect_right(left, consumer.has, key=lambda each: each[0])
            shown = left[first : first + MAX_NAMES - len(row.holds_up)]
            row.holds_up += [address for _, address in shown]
            row.more_holds_up += len(left) - first - len(shown)
        return row

    def _left(self, name: str) -> list[tuple[int, str]]:
        """When each address stopped being ready that some consumer may take for ready."""
        if name not in self._gone:
            self._gone[name], service = [], self._catalog.services.get(name)
            if service and (departed := list(service.departures.after(self._oldest[name]))):
                now = self._router.published(service.whole).by_address
                left = ((when, a) for a, when in departed if not (a in now and now[a].ready))
                self._gone[name] = sorted(left)
        return self._gone[name]

    def _drain(self, name: str, address: str) -> Drain:
        service = self._catalog.services[name]
        receipt, when = self._receipts.receipt(service, address), service.departures.get(address)
        seconds = round(max(0, self._unix - when / 1e6), 3) if when else None
        return Drain(name, address, seconds, receipt.drained, receipt.reason, receipt.laggards)


def _draining(instances: list[Instance]) -> list[str]:
    return [each.address for each in instances if each.state == "draining"]
