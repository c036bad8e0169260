"""Says of every key under a prefix why it is in the set or out."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from discoverd.catalog.freshness import Source
from discoverd.catalog.service import Service
from discoverd.config.filters import Filter
from discoverd.model import Instance, Skip, slices
from discoverd.v1.replies import Key, KeyStatus

STATUSES: tuple[KeyStatus, ...] = get_args(KeyStatus)


def rows(service: Service, what_if: Filter) -> Iterator[list[Key]]:
    """Yield slices of rows in key order, all as they stood at the first."""
    verdicts: dict[bytes, Instance | Skip] = dict(service.table.members.items())
    verdicts.update(service.table.skipped)
    check = what_if.checker()

    def row(key: bytes) -> Key:
        verdict = verdicts[key]
        instance, skip = (None, verdict) if isinstance(verdict, Skip) else (verdict, check(verdict))
        shown = instance or (skip.instance if skip else None)
        result = Key(key.decode(errors="backslashreplace"), "ignored", "")
        if skip:
            result.status, result.reason, result.what_if = (
                skip.kind.value,
                skip.reason,
                bool(instance),
            )
        elif instance:
            result.status, result.reason = instance.state, _why_in(key, instance, service)
        if shown:
            result.address, result.id, result.version = shown.address, shown.id, shown.version
            result.labels, result.held = shown.labels, shown.held
        return result

    for part in slices(sorted(verdicts)):
        yield [row(key) for key in part]


def _why_in(key: bytes, instance: Instance, service: Service) -> str:
    if service.freshness.source is Source.FALLBACK:
        return "a fallback address, since etcd has not answered"
    if instance.held and key in service.lost_leases.held:
        return "held: its lease ended, as did all others, and its address still accepts connections"
    if instance.held:
        return "held: it vanished when etcd was restored or wiped"
    if instance.state == "ready":
        return "passes the filters"
    return service.table.why_draining(key, instance)


def counts(service: Service) -> tuple[dict[str, int], dict[str, int]]:
    """Count the keys by status, and the instances by version."""
    statuses: dict[str, int] = dict.fromkeys(STATUSES, 0)
    versions: Counter[str] = Counter()
    for tally in service.table.members.render(_tally):
        for (state, version), count in tally.items():
            statuses[state] += count
            versions[version] += count
    statuses.update(Counter(skip.kind for skip in service.table.skipped.values()))
    return statuses, dict(versions.most_common(20))


def _tally(instances: list[Instance]) -> Counter[tuple[str, str]]:
    return Counter([(instance.state, instance.version) for instance in instances])
