"""Writes a plan as a config and as a summary. Of other keys, only their first folder is shown."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from discoverd.config.pattern import SLOT
from discoverd.config.schema import EtcdConfig, Limits
from discoverd.errors import quoted
from discoverd.scan.families import Family
from discoverd.scan.plan import Group, Plan, label, unique
from discoverd.scan.survey import Survey

SHOWN = 10


def config(plan: Plan, etcd: EtcdConfig) -> str:
    defaults = msgspec.structs.asdict(EtcdConfig())
    given = {k: v for k, v in msgspec.structs.asdict(etcd).items() if v != defaults[k]}
    parts = [
        "# Written by `discoverd scan`. A pattern also serves services that register later.",
        _table("etcd", {"endpoints": etcd.endpoints} | given),
    ]
    if (total := sum(len(group.services) for group in plan.groups)) > Limits().services // 2:
        parts.append(_table("limits", {"services": 2 * total}))
    patterns: set[str] = set()
    for group in plan.groups:
        parts += _entries(group, patterns)
    for found, why in plan.skipped:
        entry = _table("services.NAME", found.family.settings(found.segment))
        parts.append("\n".join(f"# {line}" for line in [f"Left out: {why}", *entry.split("\n")]))
    return "\n\n".join(parts)


def summary(plan: Plan, survey: Survey) -> Iterator[str]:
    total = sum(len(group.services) for group in plan.groups)
    yield f"Read {_counted(survey.keys, 'key')} and found {_counted(total, 'service')}."
    for group in plan.groups:
        how = "a pattern" if group.is_pattern else "one by one"
        where = f" under {quoted(group.family.root)}" if group.family.root else ""
        yield f"  {_title(group.family)}{where}, {how}: {_some(list(group.services))}"
    for found, why in plan.skipped:
        keys = found.family.root + found.segment
        yield f"Left out {_counted(found.records, 'record')} at {quoted(keys)}: {why}"
    for fleet in sorted(survey.fleets):
        prefix = quoted(fleet.decode(errors="replace"))
        yield f"A fleet has its keys under {prefix}. To obey its rules, set that as [fleet] prefix."
    if survey.unrecognised:
        yield f"Skipped {_counted(survey.unrecognised, 'key')} in no format that it knows:"
        for folder, keys_there in survey.folders.most_common(SHOWN):
            place = quoted(folder.decode(errors="replace")) if folder else "no folder"
            yield f"  {keys_there:,} in {place}"
        yield 'If some of those are instances, format = "custom" or "plain" can read them.'


def _entries(group: Group, patterns: set[str]) -> Iterator[str]:
    family = group.family
    note = _note(family)
    if group.is_pattern:
        name = f"{label(family)}-{family.name.removeprefix(SLOT).lstrip('-')}".rstrip("-")
        table = f"patterns.{_value(unique(name, patterns))}"
        settings = family.settings(SLOT) | ({"name": group.name} if group.name != SLOT else {})
        yield f"# {_title(family)}: {_some(list(group.services))}{note}\n{_table(table, settings)}"
    for name, found in group.services.items():
        if not group.covers(name):
            table = _table(f"services.{_value(name)}", family.settings(found.segment))
            yield f"# {_title(family)}, {_counted(found.records, 'record')}{note}\n{table}"


def _note(family: Family) -> str:
    if family.is_milvus_proxy:
        return "\n# A proxy registers its internal port. This is Milvus's default one for clients."
    if family.is_milvus_coordinator:
        return "\n# Only the active coordinator holds the bare key, so standbys are left out."
    return ""


def _title(family: Family) -> str:
    return "Milvus" if family.milvus else family.format


def _table(name: str, settings: dict[str, Any]) -> str:
    return "\n".join([f"[{name}]", *(f"{k} = {_value(v)}" for k, v in settings.items())])


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k} = {_value(v)}" for k, v in value.items()) + "}"
    text = json.dumps(
        str(value.absolute()) if isinstance(value, Path) else value, ensure_ascii=False
    )
    return text.replace("\x7f", "\\u007f")  # the one character that TOML escapes and JSON does not


def _some(names: list[str]) -> str:
    return ", ".join(names[:SHOWN]) + (f" and {len(names) - SHOWN:,} more" if names[SHOWN:] else "")


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
