"""The daemon's account of itself, for /status, the metrics and the status page."""

from time import monotonic
from typing import Any

from discoverd import __version__
from discoverd.catalog.explain import counts
from discoverd.catalog.service import Service
from discoverd.catalog.table import Move
from discoverd.hub.hub import Change, Hub


def status(hub: Hub) -> dict[str, Any]:
    services = hub.services.values()
    return {
        "ready": hub.ready,
        "discoverd": __version__,
        "uptime_seconds": round(monotonic() - hub.started_at, 1),
        "revision": max(service.synced_revision for service in services),
        "services": {service.name: service_status(hub, service) for service in services},
        **{name: report() for name, report in hub.reports.items()},
        "changes": [_change(change) for change in reversed(hub.recent)],
    }


def service_status(hub: Hub, service: Service) -> dict[str, Any]:
    if not service.known:
        state = "refused" if service.refused else "unknown"
    else:
        state = "fresh" if monotonic() < service.fresh_until else "stale"
    statuses, versions = counts(service)
    return {
        "state": state,
        "stale": state == "stale",
        "age_seconds": hub.age(service),
        "error": service.error,
        "key" if service.config.key else "prefix": service.config.key or service.config.prefix,
        # An unknown service has no counts: zero would say that it is empty.
        **(statuses if service.known else dict.fromkeys(statuses)),
        "held": len(service.table.held),
        "fallback": service.fallback,
        "versions": versions,
        "version": service.version or None,
        "digest": service.whole.digest or None,
        "revision": service.synced_revision,
    }


def _change(change: Change) -> dict[str, Any]:
    moves = [_describe(move) for move in change.moves or () if move[1] != move[2]]
    return change._asdict() | {"moves": moves if change.moves else ["listed"]}


def _describe(move: Move) -> str:
    _, old, new = move
    if new is None:
        return f"{old and old.address} left"
    if old is None:
        return f"{new.address} joined"
    return f"{new.address} is {new.state}" if new.state != old.state else f"{new.address} changed"
