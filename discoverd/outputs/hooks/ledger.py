"""What a hook's command has been told. It is saved before and after each run."""

from typing import Any

from msgspec import Struct

from discoverd.model import Instance


class Ledger(Struct):
    # As of the last run that succeeded. None before the first.
    applied: dict[str, Instance] | None = None
    # Named in a run that did not succeed, which may have acted on them all the same.
    unsure: dict[str, Instance] = {}
    # A run has begun and not succeeded.
    owed: bool = False
    # While a file is in place that has not passed its check: what to put back (None: no file).
    unchecked: bool = False
    previous: bytes | None = None
    # By service, as of the last run that succeeded.
    canaries: dict[str, Any] = {}

    def differences(self, current: dict[str, Instance]) -> dict[str, dict[str, Instance]]:
        applied, unsure = self.applied or {}, self.unsure
        told = applied | unsure
        return {
            "joined": {key: each for key, each in current.items() if key not in applied},
            "changed": {
                key: each
                for key, each in current.items()
                if key in applied and (each != applied[key] or key in unsure)
            },
            "departed": {key: told[key] for key in sorted(told.keys() - current.keys())},
        }
