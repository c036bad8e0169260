"""Parses query strings. Anything unknown is refused, so a typo cannot switch a filter off."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from yarl import URL

from discoverd.config.filters import Filter, parse_label
from discoverd.errors import Invalid, quoted, suggest
from discoverd.util import address, durations

FILTERS = ("min_version", "version", "label")
DEFAULT_WAIT = 30.0
MAX_WAIT = 600.0


def _text(description: str, example: str) -> dict[str, Any]:
    return {"description": description, "schema": {"type": "string"}, "example": example}


def _number(description: str) -> dict[str, Any]:
    return {
        "description": description,
        "schema": {"type": "integer", "minimum": 0, "maximum": 10**9 - 1},
    }


# As OpenAPI describes them.
PARAMETERS = {
    "min_version": _text("The lowest version.", "1.0.0"),
    "version": _text("A version range.", ">=1.0.0 <3.0.0"),
    "label": {
        "description": "NAME=VALUE. All must match.",
        "schema": {"type": "array", "items": {"type": "string", "pattern": "="}},
    },
    "record": {"description": "Add each record as stored.", "schema": {"type": "boolean"}},
    "weights": {"description": "Give lines of `host:port weight`.", "schema": {"type": "boolean"}},
    "after": _text("Wait until the digest or the freshness differs from this digest or ETag.", "0"),
    "wait": _text("How long to wait: 30s by default, 10m at most.", "10ms"),
    "max_stale": _text("Answer 503 in place of an older stale set.", "30s"),
    "address": _text("host:port, as published.", "127.0.0.1:8001"),
    "key": _text("The stopping record, which another may share its address with.", "svc/web/1"),
    "search": _text("Text to look for, in any letter case.", "127.0.0.1"),
    "offset": _number("How many to skip."),
    "limit": _number("How many to list at most."),
    "since": _text("How far to look back: 24h by default.", "1h"),
}


class Query(NamedTuple):
    filter: Filter
    after: str | None
    wait: float | None
    max_stale: float | None
    address: str | None
    key: str | None
    weights: bool
    search: str  # in lower case
    offset: int
    limit: int | None
    since: float

    def page[T](self, items: Sequence[T], first: int = 0) -> Sequence[T]:
        """Those that `offset` and `limit` ask for, if `first` others come before these."""
        end = None if self.limit is None else max(0, self.offset + self.limit - first)
        return items[max(0, self.offset - first) : end]


def parse(url: URL, accepted: Collection[str]) -> Query:
    values: dict[str, str] = {}
    for name, value in url.query.items():
        if name not in accepted:
            hint = suggest(name, accepted) if accepted else "this route takes none"
            raise Invalid(f"unknown parameter {quoted(name)}; {hint}")
        if name != "label" and values.setdefault(name, value) != value:
            raise Invalid(f"parameter {name!r} is given twice")
    record, weights = (_switch(name, values.get(name, "false")) for name in ("record", "weights"))
    wait, max_stale = (
        durations.seconds(values[name]) if name in values else None
        for name in ("wait", "max_stale")
    )
    if wait is not None and wait > MAX_WAIT:
        raise Invalid(f"wait may be {MAX_WAIT:g}s at most")
    labels = map(parse_label, url.query.getall("label", ()))
    return Query(
        Filter.of(values.get("min_version"), values.get("version"), labels, record),
        values.get("after"),
        wait,
        max_stale,
        address.dialable(values["address"]) if "address" in values else None,
        values.get("key"),
        weights,
        values.get("search", "").strip().lower(),
        _count("offset", values.get("offset", "0")),
        _count("limit", values["limit"]) if "limit" in values else None,
        durations.seconds(values.get("since", "24h")),
    )


def _count(name: str, text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 9):
        raise Invalid(f"{name} must be a whole number of up to 9 digits, not {quoted(text)}")
    return int(text)


def _switch(name: str, text: str) -> bool:
    if (text := text.lower()) not in ("true", "false", "1", "0"):
        raise Invalid(f"{name} must be true or false, not {quoted(text)}")
    return text in ("true", "1")
