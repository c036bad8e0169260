"""Reads JSON values as they were meant, whether a program or a person wrote them."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate
from typing import Any
from urllib.parse import urlsplit

import msgspec

from discoverd.errors import Invalid, quoted
from discoverd.model import Kind, Skip

MAX_BYTES = 256 << 10  # go-micro's records, the largest known, reach tens of kilobytes
MAX_DEPTH = 200  # go-micro's method schemas, the deepest known, stay under 20
MAX_NUMBER = (1 << 32) - 1  # what a weight or a priority may be in protobuf
CACHED_BYTES, CACHED_FIELDS = 2048, 64  # of one record, so that the caches' memory is bounded

Document = dict[str, Any]  # a JSON object, with its field names in lower case
# What a format finds: address, id, version, why it drains (or ""), labels, weight, priority.
Parsed = tuple[str, str, str, str, dict[str, str], int, int]
STOPPING = "marked as stopping"  # why an instance drains of its own accord
NO_LABELS: dict[str, str] = {}
BOOKKEEPING = Skip(Kind.IGNORED, "the registry's own bookkeeping, not a record")  # never logged

# Numbers keep their text: version 2.10 is not 2.1.
_decode = msgspec.json.Decoder(float_hook=str).decode
_encode = msgspec.json.Encoder().encode
_NOT_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++', re.DOTALL)
_FLAGS = {"true": True, "1": True, "false": False, "0": False, "": False}
is_integer = re.compile(r"[+-]?[0-9]{1,19}").fullmatch


class NoInstance(Invalid):
    """A sound record of its registry, which is about something else."""


def load(value: bytes) -> Document:
    _check_depth(value)
    return fields(_json(value.removeprefix(BOM_UTF8)), "the record")


def loader[S: msgspec.Struct](shape: type[S]) -> Callable[[bytes], S]:
    """Like `load`, into a struct. A record that spells its fields alike is read much sooner."""
    decode_exact = msgspec.json.Decoder(shape, float_hook=str).decode

    def load_shape(value: bytes) -> S:
        if len(value) > 2 * MAX_DEPTH:
            _check_depth(value)
        try:
            return decode_exact(value)
        except ValueError:
            document = load(value)
            return shape(*(document.get(name.lower()) for name in shape.__struct_fields__))

    return load_shape


def _check_depth(value: bytes) -> None:
    if value.count(b"{") + value.count(b"[") > MAX_DEPTH:
        steps = (1 if bracket in b"[{" else -1 for bracket in _NOT_BRACKETS.sub(b"", value))
        if max(accumulate(steps), default=0) > MAX_DEPTH:
            raise Invalid(f"the record nests deeper than {MAX_DEPTH} levels")


def _json(value: bytes) -> Any:
    try:
        return _decode(value)
    except ValueError as error:
        raise Invalid(f"not valid JSON ({error})" if value else "the value is empty") from None


def fields(value: Any, name: str) -> Document:
    if type(value) is not dict:
        raise Invalid(f"{name} is not a JSON object")
    names = (_folded if len(value) > CACHED_FIELDS else _folded_before)(tuple(value))
    folded = dict(zip(names, value.values(), strict=False))
    if len(folded) < len(value):
        for field, item in zip(names, value.values(), strict=True):
            if folded[field] != item:
                raise Invalid(f"field {quoted(field)} is given twice, with different values")
    return folded


def _folded(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip().lower() for name in names)


_folded_before = lru_cache(maxsize=64)(_folded)


def text(value: Any, name: str) -> str:
    if type(value) is str:
        return value.strip()
    if type(value) is int:
        return str(value)
    if value is None:
        return ""
    if type(value) is bool:
        return "true" if value else "false"
    raise Invalid(f"{name} must be a single value")


def required(value: Any, name: str) -> str:
    if found := text(value, name):
        return found
    raise Invalid(f"{name} is missing")


def number(value: Any, name: str, default: int = 0, *, clamp: bool = False) -> int:
    """With `clamp`, a negative number reads as 0."""
    if not (given := text(value, name)):
        return default
    if not is_integer(given) or int(given) > MAX_NUMBER or (int(given) < 0 and not clamp):
        raise Invalid(f"{name} must be a whole number from 0 to {MAX_NUMBER}, not {quoted(given)}")
    return max(int(given), 0)


def flag(value: Any, name: str, default: bool = False) -> bool:
    if value is None:
        return default
    try:
        return _FLAGS[text(value, name).lower()]
    except KeyError:
        raise Invalid(f"{name} must be true or false, not {quoted(value)}") from None


def labels(value: Any, name: str) -> dict[str, str]:
    """Return labels sorted by name, for the digest. Instances share the result: never change it."""
    encoded = _encode(value)
    return (_labels if len(encoded) > CACHED_BYTES else _labels_before)(encoded, name)


def _labels(encoded: bytes, field: str) -> dict[str, str]:
    given = _json(encoded)
    if given is None:
        return NO_LABELS
    if type(given) is dict:
        pairs = list(given.items())
    elif type(given) is list:
        tags = [text(tag, f"each of {field}").partition("=") for tag in given]
        pairs = [(name, value if equals else "true") for name, equals, value in tags if name]
    else:
        raise Invalid(f"{field} must be a JSON object or a list")
    found: dict[str, str] = {}
    for name, value in pairs:
        if isinstance(value, list | dict):
            value = msgspec.json.encode(value, order="sorted").decode()
        if value is not None:
            label = text(value, name)
            if found.setdefault(name.strip(), label) != label:
                raise Invalid(f"label {quoted(name)} is given twice, with different values")
    return dict(sorted(found.items()))


_labels_before = lru_cache(maxsize=256)(_labels)


def host_address(host: str, port: str, port_name: str, default_port: int | None) -> str:
    """Join a host and a port that a record keeps apart. Go writes 0 or -1 for no port."""
    if port in ("", "0", "-1"):
        if default_port is None:
            raise Invalid(f"{port_name} is missing, and the service sets no port")
        port = str(default_port)
    return f"[{host}]:{port}" if host.count(":") > 1 and host[0] != "[" else f"{host}:{port}"


def url_address(url: str) -> str:
    """Take `host:port` out of a URL. Any other text comes back as it is."""
    if "://" not in url:
        return url
    try:
        parts = urlsplit(url)
        port = None if parts.port is not None else {"http": 80, "https": 443}.get(parts.scheme)
    except ValueError:
        raise Invalid(f"{quoted(url)} is not a valid URL") from None
    return parts.netloc.rpartition("@")[2] + (f":{port}" if port else "")
