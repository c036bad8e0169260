"""Takes etcd's keys in order, and keeps just enough of them to decide on a config."""

from collections import Counter, deque
from dataclasses import dataclass

from discoverd.config.pattern import refuse_wildcard
from discoverd.config.service import ServiceConfig
from discoverd.errors import Invalid
from discoverd.fleet import layout
from discoverd.model import Instance, Kind, Record
from discoverd.records.reader import Reader
from discoverd.records.recognise import recognise
from discoverd.scan.families import Family, services_of

NEARBY = 16  # folders of other keys kept on each side of a record
FOLDERS = 1000


@dataclass
class Found:
    family: Family
    segment: str
    sample: Record
    settings: ServiceConfig | None  # None if no config can name its keys
    records: int = 0
    usable: bool = False
    problem: str = "a config cannot name its keys"


class Survey:
    def __init__(self) -> None:
        self.keys = 0
        self.found: dict[tuple[Family, str], Found] = {}
        self.unrecognised = 0
        self.folders: Counter[bytes] = Counter()  # of the unrecognised, by their first segment
        self.fleets: set[bytes] = set()  # their prefixes
        self._nearby: list[Record] = []
        self._behind: deque[Record] = deque(maxlen=NEARBY)
        self._folder: bytes | None = None
        self._folders_since = NEARBY

    def take(self, record: Record) -> None:
        self.keys += 1
        if not (format_ := recognise(record.key, record.value)):
            self._pass_over(record)
            return
        self._nearby += self._behind
        self._behind.clear()
        self._folder, self._folders_since = None, 0
        for place in services_of(format_, record.key.decode(), record.value):
            if place not in self.found:
                self.found[place] = Found(*place, record, _settings(*place))
            found = self.found[place]
            found.records += 1
            if found.settings and not found.usable:
                verdict = Reader(found.settings).read(record)
                found.sample = record
                if isinstance(verdict, Instance) or verdict.kind is Kind.FILTERED:
                    found.usable = True
                else:
                    found.problem = verdict.reason

    def samples(self) -> list[Record]:
        """In key order: a record of each service, and the other keys that are closest to one."""
        records = [*self._nearby, *(found.sample for found in self.found.values())]
        return sorted(records, key=lambda record: record.key)

    def _pass_over(self, record: Record) -> None:
        key = record.key
        if (fleet := layout.prefix_of(key)) and len(self.fleets) < FOLDERS:
            self.fleets.add(fleet)
        else:
            self.unrecognised += 1
            self.folders[key[: key.find(b"/", 1) + 1]] += 1
        if len(self.folders) > 2 * FOLDERS:
            self.folders = Counter(dict(self.folders.most_common(FOLDERS)))
        # A record's own folder can hold anything, so more of its neighbours count.
        folder = key[: key.rfind(b"/") + 1]
        if self._folders_since < NEARBY // 2 or folder != self._folder:
            self._folder, self._folders_since = folder, self._folders_since + 1
            (self._nearby if self._folders_since <= NEARBY else self._behind).append(record)


def _settings(family: Family, segment: str) -> ServiceConfig | None:
    try:
        settings = ServiceConfig(**family.settings(segment))
        refuse_wildcard("", settings)
    except Invalid:
        return None
    keys = family.root + segment + family.tail
    return settings if segment and keys.isprintable() and keys == keys.strip() else None
