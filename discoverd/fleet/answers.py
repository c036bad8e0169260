"""What one sidecar has to say to each kind of question."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.service import Cause, Service, Update
from discoverd.config.rules import Rule, Scope, concerns
from discoverd.delivery.receipts import Receipts, has_seen
from discoverd.fleet.layout import MAX_ASKS, Answer, Ask
from discoverd.model import Instance
from discoverd.records.enforcer import Enforcer
from discoverd.routing.router import Router
from discoverd.routing.shares import shortfalls


class Answers:
    def __init__(self, catalog: Catalog, router: Router, receipts: Receipts) -> None:
        self._catalog, self._router, self._receipts = catalog, router, receipts
        # A question that waits is thought over several times a second.
        self._services = lru_cache(maxsize=MAX_ASKS)(lambda keys: list(self._serving(keys)))
        catalog.listen(self._updated)

    def status(self) -> Answer:
        now, services = self._catalog.clock.now(), self._catalog.services.values()
        notes = [
            f"{s.name} is {state}" for s in services if (state := s.freshness.state(now)) != "fresh"
        ]
        return Answer(notes=(notes + self._receipts.behind(services))[:10])

    def lookup(self, ask: Ask) -> Answer:
        """Which keys it calls by a name, and which of their addresses it publishes as the given."""
        if (service := self._catalog.services.get(ask.service)) is None:
            would_be = [p.settings(s) for p, s in self._catalog.roster.may_find(ask.service)]
            return Answer(keys=Scope.of(would_be[0].key_range) if would_be else None)
        table, found = service.table, set[str]()
        for record, instance in table.live(table.keys_at(ask.addresses)):
            recorded = table.reader.recorded(record)
            if {instance.address, *recorded}.intersection(ask.addresses):
                found.update(recorded if ask.every_scheme else recorded[:1])
        keys, addresses = Scope.of(service.config.key_range), sorted(found)
        rules = [*draft.made_for(keys, addresses) for draft in ask.rules]
        answer = self.preview(keys, rules) if rules else Answer()
        return replace(answer, keys=keys, knows=True, addresses=addresses)

    def preview(self, keys: Scope | None, planned: list[Rule]) -> Answer:
        answer = Answer()
        for service in self._services(keys):
            table, own = service.table, Scope.of(service.config.key_range)
            rules = [rule for rule in planned if concerns(rule, own) and not rule.cleared]
            apply = Enforcer(rules, table.reader.recorded).apply
            ready = ((k, i) for k, i in table.members.items() if i.state == "ready")
            after = (apply(table.records[k], i) if k in table.records else i for k, i in ready)
            stays = any(isinstance(each, Instance) and each.state == "ready" for each in after)
            if table.counts.keys["ready"] and not stays:
                answer.objection = f"it would leave {service.name} with no ready instance"
            for rule in (each for each in rules if each.kind == "canary"):
                answer.notes += shortfalls(self._router.published(service.whole), rule.canary())
        return answer

    def confirm(self, ask: Ask, since: int, newcomer: bool) -> Answer:
        """Whether the consumers have every set as of the version `since`."""
        for service in self._services(ask.keys):
            if laggards := self._receipts.laggards(service, since):
                return Answer(wait=f"{service.name}: {_listed(laggards)} may lack the new set")
            # Its consumers have never had a set without the rule.
            if not newcomer and (doubt := self._receipts.doubt(service)):
                return Answer(wait=f"{service.name}: {doubt}")
        return Answer(wait=None if newcomer else self._unlisted(ask.keys, 0))

    def drain(self, ask: Ask, revision: int, newcomer: bool) -> Answer:
        """`revision` is one at which the drain had begun."""
        answer = Answer(wait=None if newcomer else self._unlisted(ask.keys, revision))
        key = ask.keys.prefix if ask.keys and ask.keys.exact else None
        for service in self._services(ask.keys):
            for address in map(service.table.reader.published, ask.addresses):
                if why := self._undrained(service, address, key, newcomer):
                    answer.wait = f"{service.name}: {why}"
                elif not (answer.wait or answer.knows):  # only a final answer's counts
                    answer.knows = has_seen(service, address)
            if service.freshness.etcd_revision < revision:
                answer.wait = answer.wait or f"{service.name} has not caught up with etcd"
        return answer

    def _undrained(
        self, service: Service, address: str, key: str | None, newcomer: bool
    ) -> str | None:
        if newcomer and service.freshness.known and not _may_have_served(service, address):
            return None
        receipt = self._receipts.receipt(service, address, key, expected=True)
        names = f": {_listed(receipt.laggards)}" if receipt.laggards else ""
        return receipt.reason and receipt.reason + names

    def _updated(self, update: Update) -> None:
        if update.cause in (Cause.ADDED, Cause.REMOVED, Cause.REBUILT):
            self._services.cache_clear()

    def _serving(self, keys: Scope | None) -> Iterator[Service]:
        for service in self._catalog.services.values():
            start = service.config.key_range.start.decode()
            near = keys and (start.startswith(keys.prefix) or keys.prefix.startswith(start[:-1]))
            if keys and near and keys.overlaps(Scope.of(service.config.key_range)):
                yield service

    def _unlisted(self, keys: Scope | None, revision: int) -> str | None:
        """A pattern that lags may yet make a service of these keys."""
        now = self._catalog.clock.now()
        for pattern in self._catalog.roster.patterns.values():
            known, root = pattern.freshness, pattern.root.start.decode()
            near = keys and (keys.prefix.startswith(root) or root.startswith(keys.prefix))
            if near and not (known.is_fresh(now) and known.etcd_revision >= revision):
                return f"pattern {pattern.name!r} has not caught up with etcd"
        return None


def _may_have_served(service: Service, address: str) -> bool:
    ready = (each.state == "ready" for each in service.table.members.at(address))
    return service.departures.has_forgotten or bool(service.departures.get(address)) or any(ready)


def _listed(names: list[str]) -> str:
    return "; ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")
