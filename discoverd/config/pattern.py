"""The settings of a pattern, which makes a service of each name that it finds in keys."""

import re
from collections.abc import Callable
from copy import copy

from msgspec.structs import asdict

from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid, quoted
from discoverd.model import KeyRange

SLOT = "{service}"

# Names go into URLs, DNS names, xDS resources and file names as they are.
is_name = re.compile(r"(?=.{1,128}\Z)\w[\w-]{0,61}(\.[\w-]{1,62})*", re.ASCII).fullmatch
NAME_RULE = "may hold only letters, digits, '_', '-' and '.', 62 at most between dots"

# How people write "any name here".
_WILDCARD = re.compile(r"\$?\{\w*\}|<\w+>|(?<![^/])\.?\*+|\.?\*+(?![^/])")


class PatternConfig(ServiceConfig, kw_only=True):
    name: str = SLOT

    def __post_init__(self) -> None:
        super().__post_init__()
        root, slot, tail = (keys := self.prefix or self.key or "").partition(SLOT)
        if not slot or _WILDCARD.search(root + "x" + tail):
            example = _WILDCARD.sub(SLOT, keys, 1) if _WILDCARD.search(root) else f"{keys}{SLOT}/"
            hint = "" if slot else f", as in {quoted(example)}"
            raise Invalid(f"{quoted(keys)} needs {SLOT} once, and no other wildcard{hint}")
        if not root.strip("/"):
            raise Invalid(
                f"{quoted(keys)} needs a literal root before {SLOT}, or it would load all of etcd; "
                "`discoverd scan` lists such services one by one"
            )
        if self.name.count(SLOT) != 1 or not is_name(self.name_of("x")):
            raise Invalid(f"name {quoted(self.name)} needs {SLOT} once, and {NAME_RULE}")

    @property
    def root(self) -> KeyRange:
        return KeyRange(self.key_range.start.partition(SLOT.encode())[0])

    def matcher(self) -> re.Pattern[bytes]:
        """Its group is the segment: the shortest text for which a key is in that service."""
        keys = self.key_range
        root, _, tail = keys.start.partition(SLOT.encode())
        boundary = rb"(?=/|-[0-9]+\Z|\Z)" if not tail or tail[-1:].isalnum() else b""
        end = rb"\Z" if keys.exact else boundary
        return re.compile(b"%s([^/]+?)%s%s" % (re.escape(root), re.escape(tail), end))

    def name_of(self, segment: str) -> str:
        return self.name.replace(SLOT, segment)

    def segment_of(self, name: str) -> str | None:
        """The segment that would give this name, if any."""
        segment = self._middle(name)
        return segment if segment and self.name_of(segment) == name and is_name(name) else None

    def respell(self, folded: str) -> str:
        """A name in lower case, with this pattern's capitals if it may be one of its names."""
        name = self.name_of(self._middle(folded))
        return name if name.lower() == folded else folded

    def _middle(self, name: str) -> str:
        before, _, after = self.name.partition(SLOT)
        return name[len(before) : len(name) - len(after)]

    def services(self) -> Callable[[str], ServiceConfig]:
        """Return what gives a segment's settings. They are checked once, here."""
        settings = asdict(self)
        del settings["name"]
        template, keys = ServiceConfig(**settings), "key" if self.key else "prefix"

        def service(segment: str) -> ServiceConfig:
            setattr(config := copy(template), keys, settings[keys].replace(SLOT, segment))
            return config

        return service

    def service(self, segment: str) -> ServiceConfig:
        return self.services()(segment)


def refuse_wildcard(name: str, service: ServiceConfig) -> None:
    """etcd would take it literally, and the set would be empty."""
    if _WILDCARD.search(keys := service.prefix or service.key or ""):
        root, tail = _WILDCARD.split(keys, 1)
        pattern = f"{root}{SLOT}{tail or '/'}"
        raise Invalid(
            f"services.{name}: {quoted(keys)} has a wildcard. For a service per name, write "
            f'[patterns.{name}] with prefix = "{pattern}" (--pattern); for one service of all '
            f'those keys, prefix = "{root}"'
        )
