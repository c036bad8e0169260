"""What a hook's command has been told. It is saved before and after each run."""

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

    def differences(self, current: dict[str, Instance]) -> dict[str, list[Instance]]:
        applied, unsure = self.applied or {}, self.unsure
        kept = [each for key, each in current.items() if key in applied]
        told = applied | unsure
        return {
            "joined": [each for key, each in current.items() if key not in applied],
            "changed": [each for each in kept if each != applied[each.key] or each.key in unsure],
            "departed": [told[key] for key in sorted(told.keys() - current.keys())],
        }
