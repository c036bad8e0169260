"""Reads queries, and tells from their bytes alone which of them ask the same."""

import re
from functools import lru_cache
from typing import NamedTuple

import dns.exception
import dns.message
import dns.name
from dns import flags, opcode, rcode
from dns.rdatatype import RdataType

HEADER = 12

_USUAL_KEY = re.compile(
    rb"""
    .. \x00\x01 \x00{5} (?: \x00 | (?P<opt>\x01) )  # flags, one question, and perhaps a record
    [^\x00\xc0-\xff]{,254} \x00 ....                # a name with no pointer, its type and its class
    (?(opt) \x00 \x00\x29 .{6} )                    # that record is OPT, here without its options
    """,
    re.DOTALL | re.VERBOSE,
)


class Query(NamedTuple):
    name: dns.name.Name
    kind: RdataType
    klass: int
    flags: int
    edns: int  # its version, or -1
    dnssec_ok: int
    payload: int


class Unreadable(Exception):
    def __init__(self, code: rcode.Rcode) -> None:
        self.code = code


def split(packet: bytes) -> tuple[bytes, bytes]:
    """Return the query's key, and its name as spelt, without the final zero.

    The key leaves out what differs from one asking to the next and does not change the answer:
    the id, the name's letter case, and EDNS options such as cookies.
    """
    end = packet.find(0, HEADER)
    spelling = packet[HEADER:end]
    return packet[2:HEADER] + spelling.lower() + packet[end : end + 14], spelling


def read(packet: bytes) -> tuple[Query, bytes, bytes | None]:
    """Also return its spelling, and its key if that stands for all of it."""
    key, spelling = split(packet)
    if usual := _USUAL_KEY.fullmatch(key):
        return _parse_known(b"id" + key + (b"\0\0" if usual["opt"] else b"")), spelling, key
    query = _parse(packet)
    return query, (query.name.to_wire() or b"")[:-1], None


def _parse(packet: bytes) -> Query:
    try:
        message = dns.message.from_wire(packet)
    except (dns.exception.DNSException, ValueError):
        raise Unreadable(rcode.FORMERR) from None
    if message.opcode() != opcode.QUERY:
        raise Unreadable(rcode.NOTIMP)
    if len(message.question) != 1:
        raise Unreadable(rcode.FORMERR)
    asked = message.question[0]
    edns = message.edns, message.ednsflags & flags.DO, message.payload
    return Query(asked.name, asked.rdtype, asked.rdclass, message.flags, *edns)


# A question outlives its answers. No key is longer than 280 bytes, so this takes a few MB at most.
_parse_known = lru_cache(maxsize=2048)(_parse)
