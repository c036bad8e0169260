"""The JSON bodies of the HTTP API. `make openapi` writes their description from these types."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from discoverd.model import Instance

KeyStatus = Literal["ready", "draining", "filtered", "rejected", "ignored"]


class Error(Struct):
    error: str


class Alive(Struct):
    alive: bool


class Ready(Struct):
    ready: bool


class SetCanary(Struct):
    """The instances in this range, which are marked `canary`, get this percent of the traffic."""

    version: str
    percent: Annotated[float, Meta(ge=0, le=100)]


class SetHeader(Struct, kw_only=True, omit_defaults=True):
    service: str
    version: Annotated[int, Meta(description="Rises when the content changes, and never falls.")]
    digest: Annotated[str, Meta(pattern="^[0-9a-f]{32}$")]
    revision: int
    stale: bool
    age_seconds: Annotated[float, Meta(description="On a stale set.")] | UnsetType = UNSET
    fallback: bool = False
    canary: SetCanary | UnsetType = UNSET


class AddressSet(SetHeader, kw_only=True):
    instances: list[Instance]


class Key(Struct, gc=False, omit_defaults=True):
    """Why one etcd key is in a set or out."""

    key: str
    status: KeyStatus
    reason: str
    address: str | UnsetType = UNSET
    id: str | UnsetType = UNSET
    version: str | UnsetType = UNSET
    labels: dict[str, str] | UnsetType = UNSET
    held: bool = False
    what_if: Annotated[bool, Meta(description="In the set, but not with the filter.")] = False


class ExplanationHeader(SetHeader, kw_only=True):
    would_remove: int | UnsetType = UNSET
    warning: str | UnsetType = UNSET
    matching: Annotated[int, Meta(description="Keys that match, over all pages.")] | UnsetType = (
        UNSET
    )


class Explanation(ExplanationHeader, kw_only=True):
    keys: list[Key]


class Receipt(Struct):
    service: str
    address: str
    drained: bool
    reason: str | None
    laggards: list[str]


class ServiceStatus(Struct, kw_only=True):
    """The counts are null while the service is unknown: zero would say that it is empty."""

    name: Annotated[str, Meta(description="In /v1/services.")] | UnsetType = UNSET
    state: Literal["fresh", "stale", "unknown", "refused"]
    stale: bool
    age_seconds: float | None
    error: str | None
    hint: Annotated[str, Meta(description="Where its keys may really be.")] | UnsetType = UNSET
    pattern: Annotated[str, Meta(description="The one that found it.")] | UnsetType = UNSET
    prefix: str | UnsetType = UNSET
    key: str | UnsetType = UNSET
    ready: int | None
    draining: int | None
    filtered: int | None
    rejected: int | None
    ignored: int | None
    held: int
    lost_lease_holds: Annotated[int, Meta(description="How often instances have been held.")]
    fallback: bool
    versions: Annotated[dict[str, int], Meta(description="Instances of the 20 commonest.")]
    more_versions: int = 0
    problems: Annotated[list[str], Meta(description="What is wrong, the worst first.")] = []
    version: int | None
    digest: str | None
    revision: int


class PatternStatus(Struct, kw_only=True):
    keys: str
    state: Literal["fresh", "stale", "unknown", "refused"]
    error: str | None
    hint: str | UnsetType = UNSET
    services: int
    passed_over: Annotated[int, Meta(description="Names that could not become a service.")]
    problems: Annotated[list[str], Meta(description="Why not, for the first 20.")]


class Services(Struct):
    services: list[ServiceStatus]


class EtcdStatus(Struct):
    connected: bool
    endpoint: str | None
    endpoints: list[str]
    error: str | None
    cluster_id: str | None
    provisional: Annotated[bool, Meta(description="No majority has given that cluster id yet.")]
    other_clusters: Annotated[dict[str, str], Meta(description="Stray endpoints, and their ids.")]
    watches: int
    connections: int
    lists: int
    audit_repairs: int


class ConsumerStatus(Struct):
    kind: str
    name: str
    services: list[str]
    current: bool
    lag_seconds: Annotated[float, Meta(description="The time since it fell behind.")]
    more_services: Annotated[int, Meta(description="Past the first 20.")] = 0
    holds_up: Annotated[list[str], Meta(description="Addresses that it may still send to.")] = []
    more_holds_up: int = 0


class HookStatus(Struct):
    service: str
    state: Literal["applied", "running", "waiting", "failing"]
    error: str | None
    runs: int
    failures: int


class XdsTypeStatus(Struct):
    sent: str | None
    acked: str | None
    acks: int
    nacks: int
    nack: str | None


class XdsClient(Struct):
    node: str
    peer: str | None
    cds: XdsTypeStatus | UnsetType = UNSET
    lds: XdsTypeStatus | UnsetType = UNSET
    eds: XdsTypeStatus | UnsetType = UNSET


class XdsStatus(Struct):
    available: bool
    error: str | None
    connected: int
    refusing: Annotated[int, Meta(description="Those that refused their last update.")]
    nacks: int
    clients: list[XdsClient]


class DnsStatus(Struct):
    left_out: Annotated[
        dict[str, int],
        Meta(description="By service: ready addresses that its SRV answer cannot fit."),
    ]


class StateStatus(Struct):
    folder: str
    error: str | None
    history_error: Annotated[str | None, Meta(description="Why events are not saved.")] = None


class ConfigStatus(Struct):
    error: str | None


class Change(Struct):
    service: str
    version: int
    revision: int
    moves: list[str]


class FleetStatus(Struct):
    prefix: str
    name: str
    joined: bool
    rules: list[str]
    problems: list[str]


class DaemonStatus(Struct, kw_only=True):
    ready: bool
    discoverd: str
    uptime_seconds: float
    revision: int
    patterns: dict[str, PatternStatus]
    etcd: EtcdStatus
    consumers: Annotated[list[ConsumerStatus], Meta(description="200, those behind first.")]
    more_consumers: int = 0
    hooks: dict[str, HookStatus]
    xds: XdsStatus
    state: StateStatus
    config: ConfigStatus
    dns: DnsStatus | UnsetType = UNSET
    fleet: FleetStatus | UnsetType = UNSET


class Status(DaemonStatus, kw_only=True):
    services: dict[str, ServiceStatus]
    changes: list[Change]


class TraefikServer(Struct, gc=False, omit_defaults=True):
    url: str
    weight: int = 1


class TraefikBalancer(Struct):
    servers: list[TraefikServer]


class TraefikService(Struct, rename="camel"):
    load_balancer: TraefikBalancer


class TraefikHttp(Struct):
    services: dict[str, TraefikService]


class TraefikConfig(Struct):
    http: Annotated[TraefikHttp, Meta(description="Unless there is no service.")] | UnsetType = (
        UNSET
    )


class TargetGroup(Struct, gc=False):
    targets: list[str]
    labels: dict[str, str]
