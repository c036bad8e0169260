"""The daemon's account of itself, for /status and the status page."""

from itertools import islice

from msgspec import UNSET

from discoverd import __version__
from discoverd.catalog.catalog import Catalog
from discoverd.catalog.explain import counts
from discoverd.catalog.freshness import Source
from discoverd.catalog.pattern import Pattern
from discoverd.catalog.service import Service
from discoverd.outputs.context import Context
from discoverd.v1.replies import PatternStatus, ServiceStatus, Status


def status(context: Context) -> Status:
    catalog = context.catalog
    services, now = catalog.services, catalog.clock.now()
    return Status(
        ready=catalog.ready,
        discoverd=__version__,
        revision=max((service.synced_revision for service in services.values()), default=0),
        services={
            name: service_status(catalog, service, now) for name, service in services.items()
        },
        patterns={
            name: _pattern(catalog, each, now) for name, each in catalog.roster.patterns.items()
        },
        **{name: report() for name, report in context.reports.items()},
    )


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


def service_status(
    catalog: Catalog, service: Service, now: float, named: bool = False
) -> ServiceStatus:
    freshness, state = service.freshness, service.freshness.state(now)
    statuses, versions = counts(service)
    count = statuses.get if freshness.known else lambda _status: None
    return ServiceStatus(
        name=service.name if named else UNSET,
        state=state,
        stale=state == "stale",
        age_seconds=freshness.age(now),
        error=freshness.error,
        hint=catalog.hints.about(service) or UNSET,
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
        versions=versions,
        version=service.version or None,
        digest=service.whole.digest or None,
        revision=service.synced_revision,
    )
