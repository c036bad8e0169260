"""Says of every key under a prefix why it is in the set or out, and searches those answers."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from msgspec import UNSET

from discoverd.catalog import members
from discoverd.catalog.freshness import Source
from discoverd.catalog.members import Page
from discoverd.catalog.service import Service
from discoverd.config.filters import NO_FILTER, Filter
from discoverd.model import Instance, Record, Skip, slices
from discoverd.v1.replies import Key

PASSES = "passes the filters"
_LOST = "held: its lease ended, as did all others, and its address still accepts connections"

# Only these parts of an unreadable value are searched, since the rest may be a secret.
_ADDRESS = re.compile(
    rb"(?<![\w.-])(?:(?:[0-9]{1,3}\.){3}[0-9]{1,3}(?::[0-9]{1,5})?"
    rb"|(?:localhost|\[[0-9a-f:]{2,39}\]|[\w-]++(?:\.[\w-]++)++):[0-9]{1,5})"
)


class Part(NamedTuple):
    """Neighbouring keys: a few hundred at most."""

    instances: list[Instance]
    skipped: list[bytes]
    page: Page | None = None  # if the instances are all of one

    @property
    def size(self) -> int:
        return len(self.instances) + len(self.skipped)


class Explainer:
    """The keys as they stood when it was made. A long answer is worked out part by part."""

    def __init__(self, service: Service, what_if: Filter = NO_FILTER) -> None:
        self._service, self._table = service, service.table
        self._pages, self._skipped = service.table.members.pages(), service.table.skipped.copy()
        self._check = None if what_if == NO_FILTER else what_if.checker()
        is_fallback = service.freshness.source is Source.FALLBACK
        self._ready = "a fallback address, since etcd has not answered" if is_fallback else PASSES

    def parts(self) -> Iterator[Part]:
        """In key order."""
        keys, start, most = sorted(self._skipped), 0, members.PAGE
        for page in self._pages:
            rest, end = page.instances, bisect_right(keys, page.instances[-1].key.encode(), start)
            while end - start > most:
                cut = bisect_left(rest, keys[start + most], key=lambda each: each.key.encode())
                yield Part(rest[:cut], keys[start : start + most])
                rest, start = rest[cut:], start + most
            yield Part(rest, keys[start:end], page if rest is page.instances else None)
            start = end
        yield from (Part([], list(run)) for run in slices(keys[start:], most))

    def rows(self, part: Part) -> list[Key]:
        ready, check = self._ready, self._check
        rows = [
            Key(i.key, "ready", ready, i.address, i.id, i.version, i.labels)
            if i.state == "ready" and not i.held and not check
            else self._member(i)
            for i in part.instances
        ]
        if part.skipped:
            rows += [skipped_row(key, self._skipped[key]) for key in part.skipped]
            rows.sort(key=attrgetter("key"))
        return rows

    def may_match(self, part: Part, text: str) -> bool:
        """Quick. It does not know of what a caller adds to the reasons."""
        if part.skipped or not part.page or self._check or text in f"ready\n{self._ready}":
            return True
        content = part.page.cache.get(_page_text, part.instances)
        return content is None or text in content

    def matching(self, rows: list[Key], text: str) -> list[Key]:
        """`text` is in lower case."""
        records = self._table.records
        return [
            r for r in rows if matches(r, None if r.address else records.get(r.key.encode()), text)
        ]

    def _member(self, instance: Instance) -> Key:
        key = instance.key.encode()
        if skip := self._check and self._check(instance):
            row = skipped_row(key, Skip(skip.kind, skip.reason, instance))
            row.what_if = True
            return row
        if instance.held and key in self._service.lost_leases.held:
            why = _LOST
        elif instance.held:
            why = "held: it vanished when etcd was restored or wiped"
        elif instance.state == "ready":
            why = self._ready
        else:
            why = self._table.why_draining(key, instance)
        return _about(Key(instance.key, instance.state, why), instance)


def skipped_row(key: bytes, skip: Skip) -> Key:
    row = Key(key.decode(errors="backslashreplace"), skip.kind.value, skip.reason)
    return _about(row, skip.instance) if skip.instance else row


def matches(row: Key, unreadable: Record | None, text: str) -> bool:
    labels = [] if row.labels is UNSET else map("=".join, row.labels.items())
    shown = [row.key, row.status, row.reason, row.address or "", row.version or "", *labels]
    if text in "\n".join(shown).lower():
        return True
    value, wanted = unreadable.value.lower() if unreadable else b"", text.encode()
    return wanted in value and any(wanted in each for each in _ADDRESS.findall(value))


def _about(row: Key, instance: Instance) -> Key:
    row.address, row.id, row.version = instance.address, instance.id, instance.version
    row.labels, row.held = instance.labels, instance.held
    return row


def _page_text(instances: list[Instance]) -> str | None:
    """None unless all are plainly ready, which gives them one reason."""
    if any(each.held or each.state != "ready" for each in instances):
        return None
    labels = {*each.labels.items() for each in instances}
    lines = [*map("=".join, labels), *{each.version for each in instances}]
    return "\n".join([*lines, *[f"{each.key}\n{each.address}" for each in instances]]).lower()
