"""What etcd held at each revision and until when, to check the daemon's answers against."""

import math
import time
from collections import defaultdict
from typing import NamedTuple

FRESH_FOR = 10


class Answer(NamedTuple):
    reader: str
    at: float  # the daemon gave it then or later, or a stream had not taken it back by then
    version: int
    revision: int
    live: dict | None  # None if the answer has no instances, as /status has not
    stale: bool
    age: float | None


class History:
    def __init__(self):
        self.checked = 0
        self.oldest_fresh = 0.0  # the longest that a fresh set had been out of date
        # Each restore or wipe starts a new era: a map from revision to expected set.
        self._eras = [{}]
        self._written_by = {}  # by era and revision: a time at which etcd had reached it
        self._versions = defaultdict(int)

    def written(self, revision):
        self._written_by[len(self._eras) - 1, revision] = time.monotonic()

    def record(self, revision, content):
        self._eras[-1][revision] = content

    def new_era(self):
        self._eras.append({})

    def check(self, answers):
        outdated_at = self._outdated_at()
        for answer in answers:
            assert answer.version >= self._versions[answer.reader], f"the version fell: {answer}"
            self._versions[answer.reader] = answer.version
            truths = [each for era in self._eras[-2:] for each in _at(era, answer.revision)]
            served = truths if answer.live is None else [answer.live]
            assert served and served[0] in truths, f"{answer}, not {truths}"
            behind = answer.at - max(outdated_at[_frozen(content)] for content in served)
            assert answer.age is None or answer.age >= behind, f"{behind:.1f} s behind: {answer}"
            if not answer.stale:
                assert behind <= FRESH_FOR, f"fresh, and {behind:.1f} s behind: {answer}"
                self.oldest_fresh = max(self.oldest_fresh, behind)
            self.checked += 1

    def _outdated_at(self):
        """For each content, a time after which etcd never had it again."""
        found, later = {}, math.inf
        for number in reversed(range(len(self._eras))[-2:]):
            for revision, content in reversed(self._eras[number].items()):
                found.setdefault(_frozen(content), later)
                later = min(later, self._written_by.get((number, revision), later))
        return found


def _at(era, revision):
    """The writers are held back while an era is read, but `register` may add a few revisions."""
    last = next(reversed(era), 0)
    known = min(revision, last) if revision <= last + 20 else None
    return [era[known]] if known in era else []


def _frozen(content):
    return frozenset(content.items())
