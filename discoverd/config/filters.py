"""The version and label filter, which configs and queries share."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from discoverd.errors import Invalid, quoted
from discoverd.model import Instance, Kind, Skip
from discoverd.util import ranges, versions

MAX_LABELS = 64

# Other tools' selectors, which would pass for an odd name or value and match nothing.
_LABEL_OPERATOR = re.compile(r"[^=]*?([!<>=]=)")


class Filter(NamedTuple):
    """Build one with `Filter.of`, which checks it."""

    min_version: str | None = None
    version: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    record: bool = False  # not a test: asks for each record as stored

    @classmethod
    def of(
        cls,
        min_version: str | None = None,
        version: str | None = None,
        labels: Iterable[tuple[str, str]] = (),
        record: bool = False,
    ) -> Filter:
        _version_check(min_version, version)
        pairs = tuple(sorted(set(labels)))
        if len(pairs) > MAX_LABELS:
            raise Invalid(f"a filter may have {MAX_LABELS} labels at most")
        for (name, value), (next_name, other) in pairwise(pairs):
            if name == next_name:
                raise Invalid(
                    f"label {quoted(name)} cannot be both {quoted(value)} and {quoted(other)}"
                )
        return cls(min_version, version, pairs, record)

    def checker(self) -> Callable[[Instance], Skip | None]:
        """Return the function that says why an instance is out, or None if it is in."""
        check_version = _version_check(self.min_version, self.version)
        if self[:3] == NO_FILTER[:3]:
            return lambda _instance: None
        labels = [
            (name, value, Skip(Kind.FILTERED, f"label {quoted(name)} is not {quoted(value)}"))
            for name, value in self.labels
        ]

        def check(instance: Instance) -> Skip | None:
            if skip := check_version(instance.version):
                return skip
            for name, value, skip in labels:
                if instance.labels.get(name) != value:
                    return skip
            return None

        return check


NO_FILTER = Filter()


def parse_label(text: str) -> tuple[str, str]:
    if operator := _LABEL_OPERATOR.match(text):
        raise Invalid(
            f"label {quoted(text)} must have the form NAME=VALUE: '{operator[1]}' is not supported"
        )
    name, equals, value = text.partition("=")
    if not (equals and name.strip()):
        raise Invalid(f"label {quoted(text)} must have the form NAME=VALUE")
    return name.strip(), value.strip()


def in_range(version: str, wanted: str) -> bool:
    return _version_check(None, wanted)(version) is None


@lru_cache(maxsize=256)
def _version_check(minimum: str | None, wanted: str | None) -> Callable[[str], Skip | None]:
    floor = None if minimum is None else versions.require(minimum)
    allowed = None if wanted is None else ranges.parse(wanted)
    if floor and allowed and allowed.is_below(floor):
        raise Invalid(f"version range {quoted(wanted)} is wholly below the minimum {minimum}")
    # Only the filter can tell whether 2024.1.5 is a calendar version or a build date.
    by_calendar = versions.names_year(f"{minimum} {wanted}")

    def miss(version: versions.Version) -> str | None:
        if floor and version < floor:
            return f"below the minimum {minimum}"
        if allowed and not allowed.admits(version):
            return f"outside the range {wanted}"
        return None

    @lru_cache(maxsize=1024)
    def check(text: str) -> Skip | None:
        if floor is None and allowed is None:
            return None
        version = versions.parse(text)
        if version is None:
            fault = f"version {quoted(text)} is not a semantic version" if text else "no version"
            return Skip(Kind.REJECTED, f"{fault}, and the filter needs one")
        if versions.names_year(text) and not by_calendar:
            return Skip(Kind.REJECTED, f"version {text} is a date, and the filter names no year")
        reason = miss(version)
        if reason is None:
            return None
        release = version.tag.finalize_version()
        if version.tag.prerelease and not miss(versions.Version(release)):
            suffix = quoted(f"-{version.tag.prerelease}")
            reason += f": {suffix} makes it a pre-release, which comes before {release}"
        return Skip(Kind.FILTERED, f"version {text} is {reason}")

    return check
