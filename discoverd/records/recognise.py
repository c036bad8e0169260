"""Tells a record's format from the record itself."""

import re
from contextlib import suppress

from discoverd.errors import Invalid
from discoverd.records import plain
from discoverd.records.document import MAX_BYTES, Document, load
from discoverd.records.formats import JSON_FORMATS

_is_object = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{").match


def recognise(key: bytes, value: bytes) -> str | None:
    """The format whose owner evidently wrote this key, among keys that may be anything."""
    with suppress(Invalid, UnicodeDecodeError):
        if not _is_object(value):
            return "plain" if plain.wrote(key.decode(), value) else None
        if len(value) <= MAX_BYTES:
            record = load(value)
            for name in _marked(record):
                if JSON_FORMATS[name].wrote(key.decode(), record):
                    return name
    return None


def likeliest(value: bytes) -> str | None:
    """The format that a value looks most like, given that it is meant as a record."""
    if not _is_object(value):
        return "plain"
    with suppress(Invalid):
        return next(iter(_marked(load(value))), None)
    return None


def _marked(record: Document) -> list[str]:
    return [name for name, module in JSON_FORMATS.items() if record.keys() >= module.MARKS]
