"""The settings of one service: which keys it reads, and how."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import force_setattr

from discoverd.config.filters import Filter, in_range
from discoverd.errors import Invalid, quoted
from discoverd.model import KeyRange
from discoverd.util import address

Seconds = Annotated[float, Meta(ge=0)]  # a float is a duration, and may be written "30s"


def parse_percent(text: str) -> float:
    try:
        return float(text.removesuffix("%"))
    except ValueError:
        raise Invalid(f"{quoted(text)} is not a number from 0 to 100") from None


class Canary(Struct, frozen=True):
    """The instances in a version range get a percent of the traffic, however many they are."""

    version: str
    percent: Annotated[float, Meta(extra={"parse": parse_percent})]

    def __post_init__(self) -> None:
        Filter.of(version=self.version)
        if not 0 <= self.percent <= 100:
            raise Invalid(f"percent must be from 0 to 100, not {self.percent}")
        # 5 and 5.0 must give one digest, and so must 0 and -0.
        force_setattr(self, "percent", abs(float(self.percent)))

    def covers(self, version: str) -> bool:
        return in_range(version, self.version)


class Fields(Struct, kw_only=True):
    """Dotted paths into a `custom` record."""

    address: str | None = None
    host: str | None = None
    port: str | None = None
    id: str | None = None
    version: str | None = None
    labels: str | dict[str, str] | None = None  # the path of all labels, or of each
    draining: str | None = None
    ready: dict[str, str] = {}  # the value that each path must have
    weight: str | None = None

    def __post_init__(self) -> None:
        if bool(self.address) == bool(self.host) or (self.address and self.port):
            raise Invalid("set either address, or host and port")
        if "" in self.ready or (isinstance(self.labels, dict) and "" in self.labels.values()):
            raise Invalid("a path in labels or ready is empty")


class ServiceConfig(Struct, kw_only=True):
    prefix: str | None = None
    key: str | None = None
    format: Literal[
        "session",
        "etcd",
        "kratos",
        "go-micro",
        "plain",
        "kitex",
        "skydns",
        "dubbo",
        "patroni",
        "custom",
    ] = "session"
    scheme: str = "grpc"
    fields: Fields | None = None
    min_version: str | None = None
    version: str | None = None
    labels: dict[str, str] = {}
    prefer: dict[str, str] = {}
    canary: Canary | None = None
    pick: Literal["all", "oldest"] = "all"
    port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    overrides: dict[str, str] = {}
    fallback: list[str] = []
    hold_lost: Seconds = 600
    traefik_scheme: Literal["http", "https", "h2c"] = "http"

    def __post_init__(self) -> None:
        if bool(self.prefix) == bool(self.key):
            raise Invalid("set exactly one of prefix and key")
        if (self.format == "custom") != (self.fields is not None):
            raise Invalid('fields and format = "custom" go together')
        if self.fields and isinstance(self.fields.labels, dict):
            for name in sorted(self.labels.keys() - self.fields.labels.keys()):
                raise Invalid(
                    f"no record can have the label {quoted(name)}: fields.labels lacks it"
                )
        if "" in self.prefer:
            raise Invalid("a label in prefer has no name")
        self.scheme = self.scheme.lower()
        dialable = address.dialable
        self.overrides = {dialable(old): dialable(new) for old, new in self.overrides.items()}
        self.fallback = sorted(set(map(dialable, self.fallback)))
        Filter.of(self.min_version, self.version, self.labels.items())
        if self.format == "patroni":
            self._check_patroni()

    def _check_patroni(self) -> None:
        if not self.key_range.start.startswith(b"/") or self.key_range.start == b"/" or self.key:
            raise Invalid('format = "patroni" needs a prefix such as "/service/SCOPE/members/"')
        if self.pick == "oldest":
            raise Invalid('to pick Patroni\'s leader, set labels = {role = "primary"}, not pick')
        if self.labels.get("role") == "master":
            raise Invalid('Patroni\'s role "master" reads as "primary": filter by that')
        if self.labels.get("role") == "primary" and len(self.fallback) > 1:
            raise Invalid("there is only one primary, so it can have only one fallback address")

    def filter(self) -> Filter:
        return Filter(self.min_version, self.version, tuple(sorted(self.labels.items())))

    @property
    def lost_lease_limit(self) -> float:
        """How long instances may outlast their leases. Where the lease is a fence, not at all."""
        is_fence = self.key or self.pick == "oldest" or self.format == "patroni"
        return 0 if is_fence else self.hold_lost

    @property
    def key_range(self) -> KeyRange:
        start = self.prefix or self.key or ""
        if self.format == "patroni":  # the whole scope, for its leader key
            start = start.rstrip("/").removesuffix("/members") + "/"
        return KeyRange(start.encode(), exact=not self.prefix)
