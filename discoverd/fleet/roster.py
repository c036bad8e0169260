"""Reads which sidecars a fleet has."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Literal

from discoverd.errors import Invalid
from discoverd.fleet.layout import FORGET_AFTER, Entry, Layout, decode

SERVES_ALL = Entry(format=1)  # in place of one that cannot be read or trusted


@dataclass
class Sidecar:
    name: str
    entry: Entry = SERVES_ALL
    created: int = 0
    modified: int = 0
    runs: list[str] = field(default_factory=list)  # one for each live daemon of this name

    @property
    def state(self) -> Literal["running", "silent", "stopped", "duplicate"]:
        if self.runs:
            return "duplicate" if self.runs[1:] else "running"
        return "stopped" if self.entry.stopped else "silent"

    def silent_for(self, unix: float) -> float:
        since = self.entry.silent_since
        return 0 if self.runs or since is None else max(0, unix - since)

    def is_forgotten(self, unix: float) -> bool:
        return self.silent_for(unix) > FORGET_AFTER

    def trouble(self, unix: float) -> str | None:
        lasted = f" for {seconds:.0f} s" if (seconds := self.silent_for(unix)) >= 1 else ""
        way = "if it is gone for good, use `discoverd fleet forget`"
        return {
            "running": None,
            "duplicate": f"{len(self.runs)} running daemons have this name; give each its own",
            "stopped": "it has stopped, and counts for one window more",
            "silent": f"it has been silent{lasted}; {way}",
        }[self.state]


def read(layout: Layout, kvs: Iterable[Any]) -> dict[str, Sidecar]:
    sidecars: dict[str, Sidecar] = {}
    joined: dict[str, int] = {}
    entry = cache(partial(decode, kind=Entry))  # most are the same
    for kv in kvs:
        if kv.key.startswith(layout.alive):
            name, _, run = kv.key[len(layout.alive) :].decode(errors="replace").rpartition("/")
            sidecars.setdefault(name, Sidecar(name)).runs.append(run)
            joined[name] = kv.mod_revision
        elif kv.key.startswith(layout.known):
            name = kv.key[len(layout.known) :].decode(errors="replace")
            sidecar = sidecars.setdefault(name, Sidecar(name))
            sidecar.created, sidecar.modified = kv.create_revision, kv.mod_revision
            with suppress(Invalid):
                sidecar.entry = entry(kv.value)
    for name, revision in joined.items():
        if sidecars[name].modified != revision:  # a daemon writes both at once, so a twin wrote it
            sidecars[name].entry = SERVES_ALL
    return dict(sorted(sidecars.items()))
