"""Works out where a question stands, from the roster and the answers. No I/O."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from discoverd.config.rules import Scope
from discoverd.errors import Invalid
from discoverd.fleet.layout import Answer, Ask, Entry, decode
from discoverd.fleet.roster import Sidecar


@dataclass
class Round:
    """Where one question stands. Each sidecar that it concerns is in one of the first three."""

    answers: dict[str, Answer] = field(default_factory=dict)
    laggards: dict[str, str] = field(default_factory=dict)  # each with the reason
    ignored: list[str] = field(default_factory=list)
    expected: set[str] = field(default_factory=set)  # NAME/RUN of laggards that may answer any time
    entries: dict[str, Entry] = field(default_factory=dict)  # of those that have answered

    @property
    def complete(self) -> bool:
        return bool(self.answers) and not self.laggards

    def about(self, keys: Scope) -> dict[str, Answer]:
        """The answers of those that serve these keys."""
        serving = {entry for entry in set(self.entries.values()) if entry.serves(keys)}
        return {name: each for name, each in self.answers.items() if self.entries[name] in serving}

    def why_not(self) -> str:
        named = [f"sidecar {name}: {why}" for name, why in self.laggards.items()]
        more = f"; and {len(named) - 20} more" if named[20:] else ""
        return "; ".join(named[:20]) + more or "no running sidecar of the fleet serves these keys"


def answers_to(ask: Ask, prefix: bytes, kvs: Iterable[Any]) -> dict[str, Answer]:
    """By NAME/RUN, which is the part of each key after `prefix`."""
    answers = {}
    for kv in kvs:
        with suppress(Invalid):
            if (answer := decode(kv.value, Answer)).number == ask.number:
                answers[kv.key[len(prefix) :].decode(errors="replace")] = answer
    return answers


def tally(
    ask: Ask, sidecars: Mapping[str, Sidecar], answers: Mapping[str, Answer], unix: float
) -> Round:
    @cache  # most sidecars have the same entry
    def serves(entry: Entry) -> bool:
        return entry.serves(ask.keys)

    result, by_name = Round(), {run.rpartition("/")[0]: each for run, each in answers.items()}
    for name, sidecar in sidecars.items():
        runs = [f"{name}/{run}" for run in sidecar.runs]
        has_twin = len(runs) > 1  # then its entry may be the other's
        if not (has_twin or serves(sidecar.entry)) or sidecar.is_forgotten(unix):
            continue
        given = answers.get(runs[0]) if runs else by_name.get(name)
        if given and not (given.wait or has_twin):
            result.answers[name], result.entries[name] = given, sidecar.entry
        elif ask.ignore_silent is not None and sidecar.silent_for(unix) > ask.ignore_silent:
            result.ignored.append(name)
        else:
            why = given.wait if given else "it has not answered"
            result.laggards[name] = sidecar.trouble(unix) or why or ""
            result.expected.update(() if has_twin else runs)
    return result
