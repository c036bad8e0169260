"""Decides which of the services found get a pattern, which are listed, and under what names."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from xxhash import xxh3_64_hexdigest

from discoverd.config.pattern import SLOT, PatternConfig, is_name
from discoverd.errors import Invalid
from discoverd.model import Instance, KeyRange
from discoverd.records.reader import Reader
from discoverd.scan.families import Family
from discoverd.scan.pages import Span
from discoverd.scan.survey import Found, Survey

_is_like_an_id = re.compile(rb"members/.*|/?[^/]*[0-9][^/]*|").fullmatch


@dataclass
class Group:
    family: Family
    name: str  # a template
    services: dict[str, Found] = field(default_factory=dict)  # by name
    is_pattern: bool = False

    def covers(self, name: str) -> bool:
        """Whether the group's pattern gives a service this name, so that it needs no entry."""
        return self.is_pattern and name == self.name.replace(SLOT, self.services[name].segment)


class Plan:
    def __init__(self, survey: Survey, spans: list[Span]) -> None:
        self.skipped: list[tuple[Found, str]] = []
        self._spans, self._samples = spans, survey.samples()
        self._owners = {found.sample.key: found for found in survey.found.values()}
        families: dict[Family, list[Found]] = {}
        for found in survey.found.values():
            if why := self._objection(found):
                self.skipped.append((found, why))
            else:
                families.setdefault(found.family, []).append(found)
        self.groups = _named(families)
        for group in self.groups:
            group.is_pattern = self._suits_a_pattern(group)

    def _objection(self, found: Found) -> str | None:
        if not (found.settings and found.usable):
            return found.problem
        if not self._was_read(keys := found.settings.key_range):
            return f"it needs all of {keys.start.decode()!r}, which was not read"
        reader = Reader(found.settings)
        for sample in keys.among(self._samples):
            if not isinstance(reader.read(sample), Instance):
                continue
            owner = self._owners.get(sample.key)
            if owner is None and not _is_like_an_id(sample.key[len(keys.start) :]):
                return "its prefix would take in keys that look like settings"
            inner = owner and owner.settings and owner.settings.key_range != keys
            # CoreDNS too answers with the names below a name.
            if inner and not keys.exact and found.family.format != "skydns":
                return "its prefix would take in other services"
        return None

    def _suits_a_pattern(self, group: Group) -> bool:
        """Not if the daemon would make a service of keys that are something else."""
        family, segments = group.family, {found.segment for found in group.services.values()}
        if family.is_milvus_proxy or not (family.has_fixed_root or len(segments) > 1):
            return False
        try:
            pattern = PatternConfig(**family.settings(SLOT), name=group.name)
        except Invalid:
            return False
        match = pattern.matcher().match
        for sample in pattern.root.among(self._samples):
            segment = (found := match(sample.key)) and found[1].decode(errors="replace")
            if not segment or segment in segments:
                continue
            if Reader(pattern.service(segment)).concerns(sample):
                return False
        names = [pattern.name_of(segment) for segment in segments]
        return self._was_read(pattern.root) and all(
            name in group.services or not is_name(name) for name in names
        )

    def _was_read(self, keys: KeyRange) -> bool:
        return any(span.covers(Span(keys.start, keys.end)) for span in self._spans)


def _named(families: dict[Family, list[Found]]) -> list[Group]:
    """Where two could claim a name, neither gets it: one may be production and the other not."""
    claims = Counter(
        name
        for family, services in families.items()
        for name in {family.name.replace(SLOT, found.segment).lower() for found in services}
    )
    roots: dict[str, set[str]] = {}
    for family in (each for each in families if each.has_fixed_root):
        roots.setdefault(family.format, set()).add(family.root)
    groups, taken = [], set[str]()
    for family, services in families.items():
        contested = any(claims[family.name.replace(SLOT, s.segment).lower()] > 1 for s in services)
        # DNS zones are many by nature, and their services are known by their first label.
        has_twin = family.format != "skydns" and len(roots.get(family.format, ())) > 1
        qualified = contested or (has_twin and family.has_fixed_root)
        groups.append(Group(family, f"{label(family)}-{family.name}" if qualified else family.name))
        for found in services:
            name = groups[-1].name.replace(SLOT, found.segment)
            groups[-1].services[unique(name if is_name(name) else _respelt(name), taken)] = found
    return groups


def label(family: Family) -> str:
    root = family.root.removesuffix("/meta/session/") if family.milvus else family.root
    return _slug(root, family.format)


def unique(name: str, taken: set[str]) -> str:
    """Add it to `taken`, with a number if it is there already."""
    candidates = (f"{name}-{number}" if number > 1 else name for number in count(1))
    name = next(each for each in candidates if each.lower() not in taken)
    taken.add(name.lower())
    return name


def _respelt(name: str) -> str:
    """Two names may differ only in what is left out, and each scan must tell them apart alike."""
    return f"{_slug(name, 'service')}-{xxh3_64_hexdigest(name.encode())[:6]}"


def _slug(text: str, otherwise: str) -> str:
    return "-".join(re.findall(r"\w+", text, re.ASCII))[:40] or otherwise
