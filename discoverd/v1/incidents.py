"""The JSON bodies that say what is wrong and what has happened. The status page reads them."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from discoverd.v1.replies import ConsumerStatus, DaemonStatus, Key, ServiceStatus, SetCanary

EventKind = Literal["joined", "changed", "draining", "left", "held", "rule", "stale", "fresh"]
Time = Annotated[str, Meta(description="UTC, such as 2027-01-02T03:00:07Z.")]
More = Annotated[int, Meta(description="How many the list before it leaves out.")]


class Event(Struct, gc=False, kw_only=True, omit_defaults=True):
    time: Time
    service: Annotated[str, Meta(description="`*` if it concerns many services.")]
    revision: int
    event: EventKind
    key: str | UnsetType = UNSET
    address: str | UnsetType = UNSET
    version: str | UnsetType = UNSET
    reason: str
    count: Annotated[int, Meta(description="In a flood: the events that it stands for.")] = 0


class History(Struct, kw_only=True, omit_defaults=True):
    events: Annotated[list[Event], Meta(description="The oldest first.")]
    earlier: Annotated[int, Meta(description="Older ones that `limit` leaves out.")]
    warning: Annotated[str, Meta(description="Why some may be missing.")] | UnsetType = UNSET


class Level(Struct, gc=False):
    """It holds from its time until the next one's."""

    time: Annotated[float, Meta(description="Unix time.")]
    ready: Annotated[
        dict[str, int] | None,
        Meta(description="Instances by version. Null: unknown, or the daemon was not running."),
    ]
    stale: bool


class Timeline(Struct):
    start: float
    end: float
    levels: list[Level]
    thinned: Annotated[bool, Meta(description="Of close changes, only the lowest and the last.")]


class Drain(Struct):
    """An address that is on its way out, or that a consumer may still be sending to."""

    service: str
    address: str
    seconds: Annotated[float | None, Meta(description="Since it stopped being ready.")]
    drained: bool
    reason: Annotated[str | None, Meta(description="Why it has no receipt.")]
    laggards: Annotated[list[str], Meta(description="The consumers that hold it up.")]


class Totals(Struct):
    services: int
    stale: int
    unknown: int
    troubled: Annotated[int, Meta(description="Those that have any problem.")]


class Overview(DaemonStatus, kw_only=True):
    totals: Totals
    services: Annotated[list[ServiceStatus], Meta(description="One page, the worst first.")]
    drains: Annotated[list[Drain], Meta(description="Those that a consumer holds up.")]
    more_drains: More


class Share(Struct):
    version: str
    ready: int
    percent: Annotated[float, Meta(description="Of the traffic.")]


class Summary(Struct, kw_only=True):
    service: ServiceStatus
    shares: list[Share]
    more_shares: More
    canary: SetCanary | None
    rules: Annotated[list[str], Meta(description="The fleet's rules that concern it.")]
    drains: list[Drain]
    more_drains: More
    consumers: list[ConsumerStatus]
    more_consumers: More


class FoundKey(Struct):
    service: Annotated[str | None, Meta(description="Null if a pattern has passed it over.")]
    key: Key


class Found(Struct):
    services: list[ServiceStatus]
    more_services: More
    keys: list[FoundKey]
    more_keys: More


class Sidecar(Struct):
    name: str
    state: Literal["running", "silent", "stopped", "duplicate"]
    note: str | None


class FleetDrain(Struct):
    """A drain that `register` or `wait-drained` is waiting for."""

    keys: Annotated[str, Meta(description="The prefix or key of its records.")]
    addresses: list[str]
    answered: Annotated[int, Meta(description="Sidecars that have given their receipt.")]
    laggards: Annotated[dict[str, str], Meta(description="The others, each with the reason.")]
    more_laggards: More


class Fleet(Struct):
    """Read from etcd when it is asked for."""

    age_seconds: float
    sidecars: Annotated[list[Sidecar], Meta(description="Those in trouble first.")]
    more_sidecars: More
    drains: list[FleetDrain]
    more_drains: More
