"""The daemon's account of itself and of its services, for /status and the status page."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from msgspec import UNSET

from discoverd import __version__
from discoverd.catalog.catalog import Catalog
from discoverd.catalog.freshness import Source
from discoverd.catalog.pattern import Pattern
from discoverd.catalog.service import Service
from discoverd.delivery.progress import Progress
from discoverd.outputs.context import Context
from discoverd.util import turns
from discoverd.v1.replies import PatternStatus, ServiceStatus

MAX_VERSIONS = 20
# What can be wrong with a service, the worst first.
TROUBLES = "unknown", "empty", "stale", "held", "rejected"


def daemon(context: Context, progress: Progress) -> dict[str, Any]:
    """The fields of a `DaemonStatus`."""
    catalog, (consumers, more) = context.catalog, progress.consumers()
    now, patterns = catalog.clock.now(), catalog.roster.patterns
    return {
        "ready": catalog.ready,
        "discoverd": __version__,
        "revision": revision(catalog),
        "patterns": {name: _pattern(catalog, each, now) for name, each in patterns.items()},
        "consumers": consumers,
        "more_consumers": more,
        **{name: report() for name, report in context.reports.items() if name != "changes"},
    }


def progress(context: Context, only: Service | None = None) -> Progress:
    return Progress(context.catalog, context.router, context.consumers, context.receipts, only)


def revision(catalog: Catalog) -> int:
    return max([service.synced_revision for service in catalog.services.values()], default=0)


async def count(services: Iterable[Service]) -> None:
    """Have their counts ready."""
    await turns.warm(lambda: [service.table.counts for service in services])


async def services(catalog: Catalog, wanted: list[Service], named: bool) -> list[ServiceStatus]:
    await count(wanted)
    return await turns.collect(service_status(catalog, each, named) for each in wanted)


def troubles(service: Service, now: float) -> list[str]:
    freshness, keys = service.freshness, service.table.counts.keys
    if not freshness.known:
        return ["unknown"]
    signs = not keys["ready"], not freshness.is_fresh(now), service.table.held, keys["rejected"]
    return (
        [name for name, sign in zip(TROUBLES[1:], signs, strict=True) if sign] if any(signs) else []
    )


def service_status(catalog: Catalog, service: Service, named: bool) -> ServiceStatus:
    freshness, now = service.freshness, catalog.clock.now()
    state, (keys, versions, _) = freshness.state(now), service.table.counts
    count = keys.get if freshness.known else lambda _status: None
    hint = catalog.hints.about(service)
    return ServiceStatus(
        name=service.name if named else UNSET,
        state=state,
        stale=state == "stale",
        age_seconds=freshness.age(now),
        error=freshness.error,
        hint=hint or UNSET,
        pattern=origin[0].name if (origin := catalog.roster.origins.get(service)) else UNSET,
        prefix=service.config.prefix or UNSET,
        key=service.config.key or UNSET,
        ready=count("ready"),
        draining=count("draining"),
        filtered=count("filtered"),
        rejected=count("rejected"),
        ignored=count("ignored"),
        held=len(service.table.held),
        lost_lease_holds=service.lost_leases.holds,
        fallback=freshness.source is Source.FALLBACK,
        versions=_commonest(versions),
        more_versions=max(0, len(versions) - MAX_VERSIONS),
        problems=[_worded(each, service, hint) for each in troubles(service, now)],
        version=service.version or None,
        digest=service.whole.digest or None,
        revision=service.synced_revision,
    )


def _commonest(versions: dict[str, int]) -> dict[str, int]:
    if len(versions) <= MAX_VERSIONS:
        return versions
    return dict(Counter(versions).most_common(MAX_VERSIONS))


def _worded(trouble: str, service: Service, hint: str | None) -> str:
    why = service.freshness.error or "etcd has not confirmed it"
    return {
        "unknown": f"It is unknown: {why}",
        "empty": "No instance is ready" + (f": {hint}" if hint else ""),
        "stale": f"It is stale: {why}",
        "held": f"Held instances, which etcd no longer has: {len(service.table.held)}",
        "rejected": f"Rejected records: {service.table.counts.keys['rejected']}",
    }[trouble]


def _pattern(catalog: Catalog, pattern: Pattern, now: float) -> PatternStatus:
    return PatternStatus(
        keys=pattern.config.prefix or pattern.config.key or "",
        state=pattern.freshness.state(now),
        error=pattern.freshness.error,
        hint=catalog.hints.about(pattern) or UNSET,
        services=len(pattern.services),
        passed_over=len(pattern.problems),
        problems=list(islice(dict.fromkeys(pattern.problems.values()), 20)),
    )
