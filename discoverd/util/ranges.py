"""Version ranges, written as for npm and Helm.

A range is reduced to intervals, so that one which admits nothing can be refused.
"""

import re
from typing import NamedTuple

import semver

from discoverd.errors import Invalid, quoted
from discoverd.util import versions
from discoverd.util.versions import MAX_LENGTH, Version

_BOTTOM = Version(semver.Version(0, prerelease="0"))  # no pre-release comes before `-0`
_TOP = Version(semver.Version(100_000, prerelease="0"))  # so large a major is read as a hash

# An operator, a version, and the upper end if this is a hyphen range.
_BOUND = re.compile(r"(?:([<>=!~^]+)\s*)?([^\s,]+)(?:\s+-\s+([^\s,]+))?")
# Numbers, wildcards, a pre-release and build metadata. `semver` refuses enormous numbers.
_PARTS = re.compile(r"[vV]?([0-9]+(?:\.[0-9]{1,20}){0,2})((?:\.[xX*])*)(-[^+]+)?(?:\+[\w.-]+)?")
_ANY = re.compile(r"[xX*](?:\.[xX*]){0,2}(?:-0)?")
_UNSPACED_HYPHEN = re.compile(r"[vV]?[0-9.xX*]+-[vV]?[0-9]+(?:\.[0-9xX*]+)+")
_HYPHEN_FORM = "a hyphen range has a space on each side and no operator, as in '1.2 - 1.4'"


class Interval(NamedTuple):
    low: Version  # included
    high: Version  # excluded


class Range(NamedTuple):
    intervals: tuple[Interval, ...]

    def admits(self, version: Version) -> bool:
        return any(low <= version < high for low, high in self.intervals)

    def is_below(self, version: Version) -> bool:
        return all(high <= version for _, high in self.intervals)


def parse(text: str) -> Range:
    if len(text) > MAX_LENGTH:
        raise Invalid(f"a version range may have at most {MAX_LENGTH} characters")
    try:
        return Range(tuple([*_all_of(part) for part in text.split("||")]))
    except Invalid as error:
        raise Invalid(f"bad version range {quoted(text)}: {error}") from None


def _all_of(text: str) -> list[Interval]:
    """Return what every bound admits."""
    bounds = _bounds(text)
    limits = [_interval(symbol, bound) for symbol, bound in bounds if symbol != "!="]
    holes = [_interval(symbol, bound) for symbol, bound in bounds if symbol == "!="]
    low = max((limit.low for limit in limits), default=_BOTTOM)
    high = min((limit.high for limit in limits), default=_TOP)
    intervals = []
    for hole in sorted([*holes, Interval(high, _TOP)]):
        if low < hole.low:
            intervals.append(Interval(low, hole.low))
        low = max(low, hole.high)
    if not intervals:
        raise Invalid(
            f"no version satisfies {quoted(text.strip())}; a space or comma means 'and', "
            "|| means 'or', and a short bound such as 2.6 is its whole series"
        )
    return intervals


def _bounds(text: str) -> list[tuple[str, str]]:
    """Split into operators and versions. A hyphen range gives two."""
    bounds: list[tuple[str, str]] = []
    for symbol, bound, upper in _BOUND.findall(text):
        # SemVer would read 1.0.0-2.0.0 as one pre-release.
        unspaced = not symbol and _UNSPACED_HYPHEN.fullmatch(bound)
        if unspaced or (symbol and upper) or bound.startswith("-") or bound.endswith("-"):
            raise Invalid(_HYPHEN_FORM)
        bounds += [(">=", bound), ("<=", upper)] if upper else [(symbol, bound)]
    if not bounds:
        raise Invalid("a bound is missing; write it like '>=2.5.0 <2.7.0 || ^3.1', or '*' for any")
    return bounds


def _interval(symbol: str, text: str) -> Interval:
    """Return what one bound admits, or for `!=` what it excludes."""
    if _ANY.fullmatch(text):
        if symbol:  # npm and Helm disagree on most of these
            raise Invalid(f"{quoted(text)} means any version, and must stand alone")
        return Interval(_BOTTOM, _TOP)
    numbers, named = _named(symbol, text)
    match symbol:
        case "" | "=" | "==" | "!=":
            return named
        case ">=":
            return Interval(named.low, _TOP)
        case ">":
            return Interval(named.high, _TOP)
        case "<=":
            return Interval(_BOTTOM, named.high)
        case "<":
            return Interval(_BOTTOM, named.low)
        case "~" | "~>":
            if numbers == [0, 0, 0]:
                raise Invalid("npm and Helm read ~0.0.0 differently; write 0.0.x or *")
            return Interval(named.low, _series(numbers[:2]).high)
        case "^":
            fixed = next((i + 1 for i, number in enumerate(numbers) if number), len(numbers))
            return Interval(named.low, _series(numbers[:fixed]).high)
    raise Invalid(f"{quoted(symbol)} is not an operator; use >= > <= < = != ^ or ~")


def _named(symbol: str, text: str) -> tuple[list[int], Interval]:
    """Return a bound's numbers, and the one version or the series that it names."""
    parts = _PARTS.fullmatch(text)
    if not parts or (parts[1] + parts[2]).count(".") > 2:
        raise Invalid(f"{quoted(text)} is not a version such as 2.6.0 or a series such as 2.6.x")
    numbers = [int(number) for number in parts[1].split(".")]
    # Helm's way to ask for pre-releases is `-0`, and a series has them already.
    is_series = len(numbers) < 3 and parts[3] in (None, "-0")
    version = versions.require(parts[1] if is_series else text)
    if is_series:
        return numbers, _series(numbers)
    # Helm reads `<=2.6-dev` as all of 2.6, and npm refuses it.
    if len(numbers) < 3 and symbol not in (">=", "<"):
        raise Invalid(f"{quoted(text)} has a suffix, so it needs all three numbers")
    return numbers, Interval(version, Version(version.tag, version.commits + 1))


def _series(numbers: list[int]) -> Interval:
    """Return every version that starts with these numbers, pre-releases included."""
    return Interval(_earliest(numbers), _earliest([*numbers[:-1], numbers[-1] + 1]))


def _earliest(numbers: list[int]) -> Version:
    major, minor, patch = [*numbers, 0, 0][:3]
    return Version(semver.Version(major, minor, patch, prerelease="0"))
