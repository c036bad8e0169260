"""Turns TOML as people type it into the schema's types, naming the setting at fault."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from discoverd.errors import Invalid, quoted, suggest
from discoverd.util import durations


def convert[T](table: dict[str, Any], kind: type[T], folder: Path) -> T:
    """Relative paths start at `folder`."""
    result: T = _read(table, inspect.type_info(kind), "", folder)
    return result


def fold(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _read(value: Any, kind: inspect.Type, where: str, folder: Path) -> Any:
    match kind:
        case inspect.UnionType(types=(_, inspect.DictType() as table, _)) if type(value) is dict:
            return _read(value, table, where, folder)
        case inspect.UnionType(types=(present, *_, inspect.NoneType())):
            return _read(value, present, where, folder)
        case inspect.StructType():
            return _struct(value, kind, where, folder)
        case inspect.DictType():
            return {
                name: _read(item, kind.value_type, f"{where}.{name}", folder)
                for name, item in _table(value, str.strip, where).items()
            }
        case inspect.ListType():
            items = value if isinstance(value, list) else [value]
            return [_read(item, kind.item_type, where, folder) for item in items]
    try:
        return _scalar(value, kind, folder)
    except ValueError as error:
        raise Invalid(f"{where}: {error}") from None


def _struct(value: Any, kind: inspect.StructType, where: str, folder: Path) -> Any:
    fields = {field.name: field.type for field in kind.fields}
    settings = {}
    for name, item in _table(value, fold, where).items():
        path = f"{where}.{name}".lstrip(".")
        if name not in fields:
            raise Invalid(f"unknown key {quoted(path)}; {suggest(name, fields)}")
        settings[name] = _read(item, fields[name], path, folder)
    try:
        return msgspec.convert(settings, kind.cls)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$")
        raise Invalid(f"{where}{field.rstrip('`')}: {problem}".lstrip(": ")) from None


def _table(value: Any, spell: Callable[[str], str], where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Invalid(f"{where} must be a table")
    table = {}
    for name, item in value.items():
        if spell(name) in table:
            raise Invalid(f"{quoted(name)} is set twice in {where or 'the file'}")
        table[spell(name)] = item
    return table


def _scalar(value: Any, kind: inspect.Type, folder: Path) -> Any:
    if isinstance(kind, inspect.VarTupleType):
        if not isinstance(value, list):
            raise Invalid('must be a list such as ["nginx", "-s", "reload"]: no shell is run')
        return tuple(map(_text, value))
    text = _text(value).strip()
    match kind:
        case inspect.Metadata(extra={"parse": parse}):
            return parse(text)
        case inspect.FloatType():
            return durations.seconds(text)
        case inspect.IntType():
            return msgspec.convert(text, int, strict=False)
        case inspect.BoolType():
            return msgspec.convert(text, bool, strict=False)
        case inspect.LiteralType():
            if text.lower() not in kind.values:
                raise Invalid(f"{quoted(text)} is unknown; {suggest(text, map(str, kind.values))}")
            return text.lower()
        case inspect.CustomType():
            return folder / os.path.expanduser(text)  # noqa: PTH111 - Path's raises on unknown users
    return text


def _text(value: Any) -> str:
    if isinstance(value, list | dict) or "\0" in str(value):
        raise Invalid("must be a single value")
    return str(value).lower() if isinstance(value, bool) else str(value)
