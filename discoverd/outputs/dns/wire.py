"""Assembles DNS replies from records that are packed once.

dnspython parses queries and encodes record data. Its renderer is not used: each reply needs the
records in a new order, and it would encode them all again.
"""

import random
import struct
from collections.abc import Callable, Iterator
from itertools import cycle, takewhile
from typing import NamedTuple

from dns import flags, rcode, rdataclass, rdatatype

from discoverd.outputs.dns.query import HEADER, Query

TTL = 1
TCP_SIZE = 65535
MAX_UDP_SIZE = 65000  # loopback carries this much, and clients ask for what their path allows
ROTATION_BYTES = 128 << 10  # the orders of one answer are kept, up to this much
# As plain numbers, since arithmetic on an enum is slow.
_QR, _AA, _TC, _ECHOED, _DO = map(
    int, (flags.QR, flags.AA, flags.TC, flags.RD | flags.CD, flags.DO)
)
_REPLY_OVERHEAD = 150  # bytes of Python's objects
QUESTION = b"\xc0\x0c"  # a compression pointer to the name in the question

# What comes between the id and the name, and what follows the name. The asker supplies those two.
Reply = tuple[bytes, bytes]


class Entry(NamedTuple):
    """An answer record, and the additional record that must not be parted from it."""

    answer: bytes
    additional: bytes = b""


class Answer(NamedTuple):
    code: rcode.Rcode
    size: int = 0
    # Entries are made on demand, since few of a large set fit into a reply.
    entry: Callable[[int], Entry] = lambda _: Entry(b"")
    authority: bytes = b""
    # Where a reply that cannot carry every entry starts, from 0 to 1. None: anywhere, in turn.
    anchor: float | None = None
    # For an answer that time alone can make wrong. It is asked before each reply.
    holds: Callable[[], bool] | None = None


def record(owner: bytes, kind: rdatatype.RdataType, data: bytes) -> bytes:
    return owner + struct.pack("!HHIH", kind, rdataclass.IN, TTL, len(data)) + data


def bare_reply(packet: bytes, code: rcode.Rcode) -> bytes:
    """Only a header, for a query that could not be read."""
    asked = int.from_bytes(packet[2:4]) & (flags.RD | 0x7800)  # and the opcode
    return packet[:2] + struct.pack("!5H", flags.QR | asked | code, 0, 0, 0, 0)


class Replies:
    """The replies to one query: the same answer, each starting elsewhere."""

    def __init__(self, query: Query, answer: Answer, tcp: bool) -> None:
        self._after_name = struct.pack("!BHH", 0, query.kind, query.klass)
        self._answer = answer
        self._flags = _QR | (query.flags & _ECHOED) | (answer.code & 0xF)
        if answer.code in (rcode.NOERROR, rcode.NXDOMAIN):
            self._flags |= _AA
        self._opt = b""
        if query.edns >= 0:
            code, dnssec_ok = answer.code >> 4, query.edns_flags & _DO  # RFC 3225 echoes it
            self._opt = struct.pack("!BHHBBHH", 0, rdatatype.OPT, 4096, code, 0, dnssec_ok, 0)
        limit = TCP_SIZE if tcp else min(max(query.payload if self._opt else 0, 512), MAX_UDP_SIZE)
        question = sum(len(label) + 1 for label in query.name.labels) + 4
        fixed = HEADER + question + len(answer.authority) + len(self._opt)
        self._room = limit - fixed
        size = min(limit, fixed + answer.size * sum(map(len, answer.entry(0))))
        self._count = max(1, min(answer.size, ROTATION_BYTES // size))
        self._first = random.randrange(answer.size or 1)
        self.left_out = 0  # entries that no reply carries
        if answer.anchor is not None:
            first = int(answer.anchor * answer.size)
            self.left_out = answer.size - len(self._fitting(first))
            if self.left_out:
                self._first, self._count = first, 1
        self.bytes = (size + _REPLY_OVERHEAD) * self._count

    def __iter__(self) -> Iterator[Reply]:
        """Go round for as long as the answer holds. Each reply is made at its first turn."""
        total, count, holds = self._answer.size, self._count, self._answer.holds
        endless = cycle(self._from(self._first + n * total // count) for n in range(count))
        return takewhile(lambda _: holds(), endless) if holds else endless

    def _fitting(self, start: int) -> list[Entry]:
        # A truncated reply still carries what fits: HAProxy does not retry over TCP.
        room, total, entries = self._room, self._answer.size, []
        for index in range(start, start + total):
            entry = self._answer.entry(index % total)
            room -= len(entry.answer) + len(entry.additional)
            if room < 0:
                break
            entries.append(entry)
        return entries

    def _from(self, start: int) -> Reply:
        entries, authority = self._fitting(start), self._answer.authority
        answers = [entry.answer for entry in entries]
        additional = [entry.additional for entry in entries if entry.additional]
        counts = 1, len(answers), bool(authority), len(additional) + bool(self._opt)
        truncated = _TC if len(entries) < self._answer.size else 0
        header = struct.pack("!5H", self._flags | truncated, *counts)
        return header, b"".join([self._after_name, *answers, authority, *additional, self._opt])
