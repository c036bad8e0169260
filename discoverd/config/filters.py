"""The version and label filter, which configs and queries share."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from discoverd.errors import Invalid, quoted
from discoverd.model import Instance, Kind, Skip
from discoverd.util import versions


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
    ) -> "Filter":
        _version_check(min_version, version)
        return cls(min_version, version, tuple(sorted(set(labels))), record)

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
    name, equals, value = text.partition("=")
    if not (equals and name.strip()):
        raise Invalid(f"label {quoted(text)} must have the form NAME=VALUE")
    return name.strip(), value.strip()


@lru_cache(maxsize=256)
def _version_check(minimum: str | None, wanted: str | None) -> Callable[[str], Skip | None]:
    floor = None if minimum is None else versions.require(minimum)
    in_range = None if wanted is None else versions.parse_range(wanted)

    @lru_cache(maxsize=1024)
    def check(text: str) -> Skip | None:
        if floor is None and in_range is None:
            return None
        version = versions.parse(text)
        if version is None:
            fault = f"version {quoted(text)} is not a semantic version" if text else "no version"
            return Skip(Kind.REJECTED, f"{fault}, and the filter needs one")
        if floor is not None and version < floor:
            return Skip(Kind.FILTERED, f"version {text} is below the minimum {minimum}")
        if in_range is not None and not in_range(version):
            return Skip(Kind.FILTERED, f"version {text} is outside the range {wanted}")
        return None

    return check
