"""How a new list differs from the records that a service had."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from discoverd.catalog.draft import Draft, differences
from discoverd.catalog.table import Move, Table
from discoverd.model import SLICE, Changes, Record, slices


class Relist:
    """Call `compare` first. The methods yield between slices of their work."""

    def __init__(self, known: dict[bytes, Record], listed: list[Record]) -> None:
        self.written: Changes = {}
        self.vanished = known.copy()
        self.kept: list[Record] = []  # vanished ones that stay, as held
        self.moves: list[Move] = []
        self._known, self._listed = known, listed

    def compare(self, stays: Callable[[Record], bool]) -> Iterator[None]:
        written, vanished = self.written, self.vanished
        for part in slices(self._listed, 4 * SLICE):
            for record in part:
                if vanished.pop(record.key, None) != record:
                    written[record.key] = record
            yield
        for part in slices(list(vanished.values())):
            self.kept += [replace(record, held=True) for record in part if stays(record)]
            yield

    @property
    def is_small(self) -> bool:
        """Whether it can be applied like a write, with no new table."""
        return not self.kept and len(self.written) + len(self.vanished) <= SLICE

    def find_moves(self, draft: Callable[[], Draft]) -> Iterator[None]:
        """For known records that have never been read, as those of an earlier run."""
        if not (changed := self.written.keys() | self.vanished.keys()):
            return
        before, after, small = draft(), draft(), len(self._listed) < SLICE
        for each, records in (before, self._known.values()), (after, self._listed):
            # In a small set, such as a leader's, one key may change how the others read.
            yield from each.add([record for record in records if small or record.key in changed])
        for part in differences(before.table, after.table):
            self.moves += part
            yield

    def missed(self, table: Table) -> list[Move]:
        """Those moves, as they end in the new table, which may hold what has vanished."""
        for move in self.moves:
            move.new, move.record = table.members.get(move.key), table.records.get(move.key)
        return self.moves
