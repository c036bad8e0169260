"""The settings, each with its default and its own checks. Those of a service are in `service`."""

import re
import socket
from collections import Counter
from os.path import realpath
from pathlib import Path
from typing import Annotated

import platformdirs
from msgspec import Meta, Struct, field

from discoverd.config.pattern import NAME_RULE, PatternConfig, is_name, refuse_wildcard
from discoverd.config.service import Seconds, ServiceConfig
from discoverd.errors import Invalid, quoted, suggest
from discoverd.util import address

Period = Annotated[float, Meta(ge=0.1)]
Count = Annotated[int, Meta(ge=1)]
Command = tuple[str, ...]  # the one kind of text that is taken exactly as written

EVERY_SERVICE = "*"


class EtcdConfig(Struct, kw_only=True):
    endpoints: list[str] = field(default_factory=lambda: ["127.0.0.1:2379"])
    user: str | None = None
    password_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    learn_members: bool = False
    overrides: dict[str, str] = {}
    hold: Seconds = 30
    audit_interval: Period = 10
    full_audit_interval: Period = 300

    def __post_init__(self) -> None:
        listed = [part for text in self.endpoints for part in text.split(",") if part.strip()]
        if not listed:
            raise Invalid("endpoints is empty")
        self.endpoints = list(dict.fromkeys(map(self.url, listed)))
        self.overrides = {self.url(old): self.url(new) for old, new in self.overrides.items()}
        _together(self, "user", "password_file")
        _together(self, "cert_file", "key_file")

    def url(self, endpoint: str) -> str:
        """Spell an endpoint as `scheme://host:port`. Certificates make a bare one https."""
        scheme, _, rest = endpoint.strip().lower().rpartition("://")
        secure = self.ca_file or self.cert_file
        if scheme not in ("", "http", "https") or "@" in rest:
            raise Invalid(f"endpoint {quoted(endpoint)} must be [http[s]://]host:port")
        if scheme == "http" and secure:
            raise Invalid(f"endpoint {quoted(endpoint)} would not use the certificates: use https")
        scheme = scheme or ("https" if secure else "http")
        return f"{scheme}://{address.join(*address.parse(rest.rstrip('/'), 2379))}"


class ListenConfig(Struct, kw_only=True):
    http: str = "127.0.0.1:7380"
    grpc: str = "127.0.0.1:7381"
    dns: str | None = None
    allowed_hosts: list[str] = []
    allow_remote: bool = False
    token_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    client_ca_file: Path | None = None

    def __post_init__(self) -> None:
        _together(self, "cert_file", "key_file")
        if self.client_ca_file and not self.cert_file:
            raise Invalid("client_ca_file needs cert_file and key_file")
        self.allowed_hosts = [address.parse(h, 80)[0].rstrip(".") for h in self.allowed_hosts]
        self.http = self._listener("http", self.http)
        self.grpc = self._listener("grpc", self.grpc)
        self.dns = self._listener("dns", self.dns) if self.dns else None
        _distinct([self.http, self.grpc, self.dns or ""], "listeners have one address")

    @property
    def authenticated(self) -> bool:
        return bool(self.token_file or self.client_ca_file)

    def _listener(self, name: str, text: str) -> str:
        if text.startswith("unix:") and name != "dns":
            return f"unix:{Path(text.removeprefix('unix:').removeprefix('//')).absolute()}"
        host, port = address.parse("0.0.0.0" + text if re.fullmatch(r":\d+", text) else text)
        guarded = self.authenticated and name != "dns"
        if port == 0:
            raise Invalid(f"{name} needs a port from 1 to 65535")
        if not (address.is_loopback(host) or guarded or self.allow_remote):
            guard = "" if name == "dns" else "token_file or client_ca_file, or set "
            raise Invalid(
                f"{name} = {quoted(text)} would let anyone on the network read the daemon: "
                f"set {guard}allow_remote = true (--allow-remote)"
            )
        return address.join(host, port)


class HookConfig(Struct, kw_only=True):
    service: str
    template: Path | None = None
    path: Path | None = None
    check: Command = ()
    command: Command = ()
    timeout: Period = 30
    min_interval: Seconds = 1

    def __post_init__(self) -> None:
        _together(self, "template", "path")
        if not (self.template or self.command):
            raise Invalid("set a template and path, a command, or both")
        if self.template and self.path and realpath(self.template) == realpath(self.path):
            raise Invalid("path is the template itself, which would be overwritten")


class StateConfig(Struct, kw_only=True):
    dir: Path = field(default_factory=lambda: platformdirs.user_state_path("discoverd"))
    max_age: Seconds = 3600


class DrainConfig(Struct, kw_only=True):
    window: Seconds = 30


class FleetConfig(Struct, kw_only=True):
    prefix: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.prefix is not None and not self.prefix.strip("/"):
            raise Invalid("the fleet needs a prefix of its own, such as 'discoverd/'")
        if self.name is not None and not (self.prefix and 0 < len(self.name) <= 200):
            raise Invalid("a fleet name needs the fleet's prefix, and 1 to 200 characters")


class Limits(Struct, kw_only=True):
    views: Count = 256
    watchers: Count = 10_000
    services: Count = 20_000


class Config(Struct, kw_only=True):
    etcd: EtcdConfig = field(default_factory=EtcdConfig)
    listen: ListenConfig = field(default_factory=ListenConfig)
    state: StateConfig = field(default_factory=StateConfig)
    drain: DrainConfig = field(default_factory=DrainConfig)
    fleet: FleetConfig = field(default_factory=FleetConfig)
    limits: Limits = field(default_factory=Limits)
    services: dict[str, ServiceConfig] = {}
    patterns: dict[str, PatternConfig] = {}
    hooks: dict[str, HookConfig] = {}

    def __post_init__(self) -> None:
        for name in (*self.services, *self.patterns, *self.hooks):
            if not is_name(name):
                raise Invalid(f"name {quoted(name)} {NAME_RULE}")
        for name, service in self.services.items():
            refuse_wildcard(name, service)
        _distinct([name.lower() for name in self.services], "services differ only in case")
        _distinct([str(h.path) for h in self.hooks.values() if h.path], "hooks write one file")
        for name, hook in self.hooks.items():
            may_be_found = any(each.segment_of(hook.service) for each in self.patterns.values())
            if not (hook.service in self.services or hook.service == EVERY_SERVICE or may_be_found):
                raise Invalid(
                    f"hooks.{name}: no service {quoted(hook.service)}; "
                    + suggest(hook.service, self.services)
                )

    @property
    def fleet_name(self) -> str:
        return self.fleet.name or f"{socket.gethostname()}@{self.listen.http}"


def _together(settings: Struct, first: str, second: str) -> None:
    if bool(getattr(settings, first)) != bool(getattr(settings, second)):
        raise Invalid(f"{first} and {second} go together")


def _distinct(values: list[str], fault: str) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise Invalid(f"two {fault}: {value}")
