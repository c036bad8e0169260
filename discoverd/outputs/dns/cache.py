"""Keeps the replies to recent queries until what they say may have changed."""

from collections.abc import Iterator

from discoverd.catalog.view import View
from discoverd.outputs.dns.askers import Askers, Note
from discoverd.outputs.dns.query import split
from discoverd.outputs.dns.wire import Reply

BASE_BYTES, SERVICE_BYTES = 16 << 20, 16 << 10  # its size, and what each service adds to that
ENTRY_BYTES = 2000  # what an entry takes beside its replies


class ReplyCache:
    """A reply depends on a view or, under None, on which services there are."""

    def __init__(self, askers: Askers) -> None:
        self._askers = askers
        # For UDP and for TCP, by the query's key.
        self._entries: tuple[dict[bytes, tuple[Iterator[Reply], Note]], ...] = ({}, {})
        self._sizes: dict[View | None, dict[tuple[bool, bytes], int]] = {}
        self._bytes = 0

    def reply(self, packet: bytes, peer: object, tcp: bool) -> bytes | None:
        key, spelling = split(packet)
        if (entry := self._entries[tcp].get(key)) and (reply := next(entry[0], None)):
            entry[1](peer)
            return b"".join((packet[:2], reply[0], spelling, reply[1]))
        return None

    def make_room(self, services: int) -> None:
        """Call this before asking `Askers` for a note, since it may end those that they gave."""
        while self._bytes > BASE_BYTES + SERVICE_BYTES * services:
            self.drop(next(iter(self._sizes)))  # the oldest

    def put(
        self,
        key: bytes,
        tcp: bool,
        view: View | None,
        entry: tuple[Iterator[Reply], Note],
        size: int,
    ) -> None:
        sizes = self._sizes.setdefault(view, {})
        self._bytes += size + ENTRY_BYTES - sizes.get((tcp, key), 0)
        self._entries[tcp][key], sizes[tcp, key] = entry, size + ENTRY_BYTES

    def drop(self, view: View | None) -> None:
        if view:
            self._askers.end(view)
        for (tcp, key), size in self._sizes.pop(view, {}).items():
            self._entries[tcp].pop(key, None)
            self._bytes -= size

    def clear(self) -> None:
        for view in list(self._sizes):
            self.drop(view)
