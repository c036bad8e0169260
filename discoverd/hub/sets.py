"""The parts of an address set that several outputs publish alike."""

from typing import Any

from discoverd.catalog.view import View
from discoverd.hub.hub import Hub


def header(view: View) -> dict[str, Any]:
    """Every field but the instances and the age, which changes with no new version."""
    service = view.service
    return {
        "service": service.name,
        "version": service.version,
        "digest": view.digest,
        "revision": view.revision,
        "stale": service.stale,
        **({"fallback": True} if service.fallback else {}),
    }


def age(hub: Hub, view: View) -> dict[str, Any]:
    seconds = hub.age(view.service) if view.service.stale else None
    return {} if seconds is None else {"age_seconds": seconds}


def withdrawn(view: View) -> bool:
    """A reload has left the view with no set, so a stream that has sent one must end."""
    return not view.digest and view.service.error is not None


def identity(view: View) -> tuple[str, bool]:
    """What a stream compares with its last delivery, to know whether another is owed."""
    return view.digest, view.service.stale
