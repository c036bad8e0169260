"""Semantic versions: how they are read and ordered."""

import re
from functools import lru_cache
from typing import NamedTuple

import semver

from discoverd.errors import Invalid, quoted

MAX_LENGTH = 256  # of a version or a range; real ones stay under 60 characters

_DESCRIBED = re.compile(r"(.+)-([0-9]+)-g[0-9a-f]{4,}(?:-dirty)?")
# SemVer would read these as a large major number, which passes every minimum.
_DATE_OR_HASH = re.compile(
    r"""
      \d{5}                                 # 1234567, 20241015.2
    | \d{4}-                                # 2024-10-15, 2024-Oct-15
    | \d+-(\d|[A-Za-z]+-\d{4})              # 15-10-2024, 15-Oct-2024
    | [123]\d\.[123]\d\.20\d\d\b            # 15.10.2024
    """,
    re.VERBOSE,
)
_YEAR = re.compile(r"(?<![\w.+-])[vV]?(?:19|20)\d\d\b")


class Version(NamedTuple):
    """Ordered by SemVer precedence, and then by distance from the tag."""

    tag: semver.Version
    commits: int = 0  # as `git describe` counts them


def parse(text: str) -> Version | None:
    """Read a version, with or without a leading `v` and its minor and patch parts."""
    return _parse(text.strip()) if len(text) <= MAX_LENGTH else None


@lru_cache(maxsize=4096)
def _parse(text: str) -> Version | None:
    if not text.isascii():
        return None
    tag, commits = text[1:] if text[:1] in "vV" else text, 0
    if described := _DESCRIBED.fullmatch(tag):
        tag, commits = described[1], int(described[2])
    if _DATE_OR_HASH.match(tag):
        return None
    try:
        return Version(semver.Version.parse(tag, optional_minor_and_patch=True), commits)
    except ValueError:
        return None


def require(text: str) -> Version:
    version = parse(text)
    if version is None:
        raise Invalid(f"{quoted(text)} is not a semantic version such as 2.6.0")
    return version


def names_year(text: str) -> bool:
    """Say whether any version in the text starts with a year, as 2024.1.5 does."""
    return _YEAR.search(text) is not None
