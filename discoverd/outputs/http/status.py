"""The daemon's account of itself, for /status and the status page."""

from msgspec import UNSET

from discoverd import __version__
from discoverd.catalog.explain import counts
from discoverd.catalog.freshness import Source
from discoverd.catalog.service import Service
from discoverd.outputs.context import Context
from discoverd.v1.replies import ServiceStatus, Status


def status(context: Context) -> Status:
    services, now = context.catalog.services, context.catalog.clock.now()
    return Status(
        ready=context.catalog.ready,
        discoverd=__version__,
        revision=max((service.synced_revision for service in services.values()), default=0),
        services={name: service_status(service, now) for name, service in services.items()},
        **{name: report() for name, report in context.reports.items()},
    )


def service_status(service: Service, now: float, named: bool = False) -> ServiceStatus:
    freshness, state = service.freshness, service.freshness.state(now)
    statuses, versions = counts(service)
    count = statuses.get if freshness.known else lambda _status: None
    return ServiceStatus(
        name=service.name if named else UNSET,
        state=state,
        stale=state == "stale",
        age_seconds=freshness.age(now),
        error=freshness.error,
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
