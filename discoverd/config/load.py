"""Reads the config file and lays the command line's settings over it."""

import os
import re
import tomllib
import unicodedata
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import structlog

from discoverd.config.convert import convert, fold
from discoverd.config.filters import Filter, parse_label
from discoverd.config.schema import Config, EtcdConfig
from discoverd.errors import Invalid, quoted
from discoverd.util import files

MAX_BYTES = 8 << 20  # a thousand services take 100 kB
_COMMA = re.compile(r",\s*(?=[\w.-]+\s*=)")  # between two NAME=PREFIX, as --etcd has them


@dataclass(frozen=True, kw_only=True)
class Sources:
    """Where settings come from. The daemon keeps this, and loads it again on SIGHUP."""

    config: Path | None = None
    etcd: str | None = None
    etcd_credentials: dict[str, str | Path | None] = field(default_factory=dict)
    service: tuple[str, ...] = ()
    pattern: tuple[str, ...] = ()
    min_version: str | None = None
    prefer: tuple[str, ...] = ()
    http: str | None = None
    grpc: str | None = None
    dns: str | None = None
    allow_remote: bool | None = None
    allowed_hosts: str | None = None
    state_dir: Path | None = None
    fleet: str | None = None
    fleet_name: str | None = None

    def load(self) -> Config:
        table = _parse(self.config) if self.config else {}
        # None is a valid number of services, but a blank file was more likely cut off.
        if not (table or self.service or self.pattern):
            raise Invalid(
                "no services: give --service NAME=PREFIX, --pattern, "
                "or a config such as `discoverd scan` prints"
            )
        return self._overlaid(table)

    def read(self) -> Config:
        """For commands that need no service."""
        return self._overlaid(_parse(self.config) if self.config else {})

    def _overlaid(self, table: dict[str, Any]) -> Config:
        flags = {
            ("etcd", "endpoints"): self.etcd,
            **{("etcd", name): value for name, value in self.etcd_credentials.items()},
            ("listen", "http"): self.http,
            ("listen", "grpc"): self.grpc,
            ("listen", "dns"): self.dns,
            ("listen", "allow_remote"): self.allow_remote,
            ("listen", "allowed_hosts"): self.allowed_hosts and self.allowed_hosts.split(","),
            ("state", "dir"): self.state_dir,
            ("fleet", "prefix"): self.fleet,
            ("fleet", "name"): self.fleet_name,
        }
        for (section, name), value in flags.items():
            if isinstance(value, Path):  # typed at a shell, so not relative to the file
                value = value.expanduser().absolute()
            if value is not None:
                _set(_section(table, section), name, value)
        self._add_services(_section(table, "services"))
        self._add_patterns(_section(table, "patterns"))
        _refuse_dotted_names(table)
        self._add_preference(table)
        return convert(table, Config, self.folder)

    @property
    def folder(self) -> Path:
        """Where relative paths start and hooks run."""
        return self.config.absolute().parent if self.config else Path.cwd()

    def _add_services(self, services: dict[str, Any]) -> None:
        if self.min_version is not None and not (self.service or self.pattern):
            raise Invalid("--min-version applies to --service and --pattern, and there are none")
        given = set()
        for text in (*_COMMA.split(each.strip(" ,")) for each in self.service):
            name, _, prefix = (part.strip() for part in text.partition("="))
            if not (name and prefix):
                raise Invalid(f"--service {quoted(text)} must have the form NAME=PREFIX")
            if name in given:
                raise Invalid(f"--service names {quoted(name)} twice")
            given.add(name)
            service = services.setdefault(name, {})
            if isinstance(service, dict):
                _set(service, "prefix", prefix, replacing="key")
                if self.min_version is not None:
                    _set(service, "min_version", self.min_version, replacing="version")

    def _add_patterns(self, patterns: dict[str, Any]) -> None:
        floor = {} if self.min_version is None else {"min_version": self.min_version}
        given: dict[str, str] = {}
        for prefix in (part.strip() for each in self.pattern for part in each.split(",")):
            if not prefix:
                continue
            # Named after itself, so that saved state finds it again.
            name = "-".join(re.findall(r"[a-zA-Z0-9]+", prefix))[:62]
            if given.setdefault(name, prefix) != prefix:  # they differ only in punctuation
                name = f"{name[:53]}-{zlib.crc32(prefix.encode()):08x}"
            patterns[name] = {"prefix": prefix, **floor}

    def _add_preference(self, table: dict[str, Any]) -> None:
        texts = [*_COMMA.split(each.strip(" ,")) for each in self.prefer]
        try:
            labels = dict(Filter.of(labels=map(parse_label, texts)).labels)
        except Invalid as error:
            raise Invalid(f"--prefer: {error}") from None
        for section in ("services", "patterns") if labels else ():
            for settings in _section(table, section).values():
                if isinstance(settings, dict):
                    _set(settings, "prefer", labels)


def warn_of_unread_variable(endpoints: list[str]) -> None:
    if os.environ.get("ETCDCTL_ENDPOINTS") and endpoints == EtcdConfig().endpoints:
        structlog.get_logger().warning(
            "ETCDCTL_ENDPOINTS is not read: use --etcd or DISCOVERD_ETCD", endpoint=endpoints[0]
        )


def _refuse_dotted_names(table: dict[str, Any]) -> None:
    """TOML reads `[services.auth.rpc]` as a table `rpc` inside the service `auth`."""
    for section in ("services", "patterns", "hooks"):
        for name, inner in _section(table, section).items():
            parts = [name]
            while isinstance(inner, dict) and (
                deeper := [k for k, v in inner.items() if _is_entry(k, v)]
            ):
                parts, inner = [*parts, deeper[0]], inner[deeper[0]]
            if len(parts) > 1:
                dotted = ".".join(parts)
                raise Invalid(f'a name with a dot needs quotes: write [{section}."{dotted}"]')


def _is_entry(key: str, value: object) -> bool:
    """Whether it is a table that holds, at some depth, what every service or hook must have."""
    if not isinstance(value, dict) or fold(key) in ("labels", "prefer", "fields", "overrides"):
        return False
    return any(fold(k) in ("prefix", "key", "service") or _is_entry(k, v) for k, v in value.items())


def _parse(path: Path) -> dict[str, Any]:
    text = files.read_text(path, MAX_BYTES)
    try:
        # Numbers keep their text: `min_version = 2.10` is not 2.1.
        return tomllib.loads(text, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{path} is not valid TOML: {error}{_unseen(text, str(error))}") from None


def _unseen(text: str, error: str) -> str:
    """Name the character at fault if it only looks like a space or a quote, as pasted ones can."""
    if place := re.search(r"line (\d+), column (\d+)", error):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if found and not found.isascii():
            name = unicodedata.name(found, "character").lower()
            return f": that is a {name} (U+{ord(found):04X}); type it again as plain ASCII"
    return ""


def _section(table: dict[str, Any], name: str) -> dict[str, Any]:
    section = table.setdefault(next((key for key in table if fold(key) == name), name), {})
    if not isinstance(section, dict):
        raise Invalid(f"{name} must be a table")
    return section


def _set(table: dict[str, Any], name: str, value: object, replacing: str = "") -> None:
    for key in [key for key in table if fold(key) in (name, replacing)]:
        del table[key]
    table[name] = value
