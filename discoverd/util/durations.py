"""Parses durations such as `30s`, `1m30s` and `2.5`."""

import re

from discoverd.errors import Invalid, quoted

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_PART = re.compile(rf"({_NUMBER}) *(ms|s|m|h|d) *")


def seconds(value: object) -> float:
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART.pattern}){{1,5}}", text):
        raise Invalid(f"{quoted(value)} is not a duration such as 500ms, 30s, 5m or 1h")
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
