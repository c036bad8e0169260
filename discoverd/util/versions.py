"""Semantic versions, and ranges of them."""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from semver import Version

from discoverd.errors import Invalid, quoted

MAX_LENGTH = 256  # of a version or a range; real ones stay under 60 characters

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
    "": operator.eq,
}
_BOUND = re.compile(r"(?:(>=|<=|!=|==|>|<|=)\s*)?([^\s,]+)")
_WILDCARD = re.compile(r"[vV]?([0-9]+(?:\.[0-9]+)?)(?:\.[xX*]){1,2}")
# An abbreviated git hash can be all digits, and would pass every minimum.
_HASH = re.compile(r"[0-9]{5,}(?:[-+]|\Z)")

Test = Callable[[Version], bool]


@lru_cache(maxsize=4096)
def parse(text: str) -> Version | None:
    """Read a version, with or without a leading `v` and its minor and patch parts."""
    text = text.strip()
    if len(text) > MAX_LENGTH or not text.isascii() or _HASH.match(text):
        return None
    try:
        return Version.parse(text[1:] if text[:1] in "vV" else text, optional_minor_and_patch=True)
    except ValueError:
        return None


def require(text: str) -> Version:
    version = parse(text)
    if version is None:
        raise Invalid(f"{quoted(text)} is not a semantic version such as 2.6.0")
    return version


def parse_range(text: str) -> Test:
    if len(text) > MAX_LENGTH:
        raise Invalid(f"a version range may have at most {MAX_LENGTH} characters")
    try:
        options = [_all_of(part) for part in text.split("||")]
    except Invalid as error:
        raise Invalid(
            f"bad version range {quoted(text)}: {error}; "
            "write it like '>=2.5.0 <2.7.0 || 3.1.x', with >= > <= < = or !="
        ) from None
    return lambda version: any(all(test(version) for test in bounds) for bounds in options)


def _all_of(text: str) -> list[Test]:
    bounds = _BOUND.findall(text)
    tests = [_bound(*bound) for bound in bounds]
    if not tests:
        raise Invalid("a bound is missing")
    if sum(_OPERATORS[symbol] is operator.eq for symbol, _ in bounds) > 1:
        raise Invalid("no version equals two others; a space or comma means 'and'")
    return tests


def _bound(symbol: str, text: str) -> Test:
    compare = _OPERATORS[symbol]
    if wildcard := _WILDCARD.fullmatch(text):
        series = tuple(map(int, wildcard[1].split(".")))
        return lambda version: compare(version.to_tuple()[: len(series)], series)
    bound = require(text)
    return lambda version: compare(version, bound)
