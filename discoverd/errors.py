"""The errors that reach users as one clear line, and helpers that word them."""

import difflib
import re
from collections.abc import Iterable

_CREDENTIALS = re.compile(r"^(.{0,30}?://|)[^:]*:.*@", re.DOTALL)


class Error(Exception):
    """A failure whose message is meant for the user."""


class Invalid(Error, ValueError):
    """Bad input: a config, a query or a record."""


class NotFound(Error):
    """No such service is configured."""


class Unavailable(Error):
    """There is no answer to give: the set is unknown, or staler than the caller accepts."""


class TooMany(Error):
    """A stated limit is reached."""


def quoted(value: object) -> str:
    """Show input in a message: short, on one line, and without a URL's credentials."""
    text = _CREDENTIALS.sub(r"\1***@", str(value)[:2000])
    return repr(text if len(text) <= 80 else text[:80] + "...")


def suggest(name: str, known: Iterable[str]) -> str:
    """Name what was probably meant, or else what there is."""
    folded = {candidate.lower(): candidate for candidate in known}
    if close := difflib.get_close_matches(name[:100].lower(), folded):
        return f"did you mean {' or '.join(repr(folded[match]) for match in close)}?"
    listed = ", ".join(sorted(folded.values())[:20])
    return f"choose from: {listed}{', ...' if len(folded) > 20 else ''}"
