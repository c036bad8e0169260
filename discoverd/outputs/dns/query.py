"""Reads queries, and tells from their bytes alone which of them ask the same."""

import re
import struct
from typing import NamedTuple

import dns.exception
import dns.message
import dns.name
from dns import opcode, rcode

HEADER = 12

_USUAL_KEY = re.compile(
    rb"""
    (?P<flags>..) \x00\x01 \x00{5} (?:\x00|(?P<opt>\x01))  # one question, and perhaps one record
    (?P<name>[^\x00\xc0-\xff]*\x00) (?P<question>....)     # with no pointer; type and class
    (?(opt) \x00\x00\x29 (?P<edns>.{6}))                   # the record is OPT; no options here
    """,
    re.DOTALL | re.VERBOSE,
)


class Query(NamedTuple):
    name: dns.name.Name
    kind: int
    klass: int
    flags: int
    payload: int = 0
    edns: int = -1  # its version
    edns_flags: int = 0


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
    usual = _USUAL_KEY.fullmatch(key)
    try:
        query = _from_key(usual) if usual else _from_packet(packet)
    except dns.exception.DNSException, ValueError:
        raise Unreadable(rcode.FORMERR) from None
    if opcode.from_flags(int.from_bytes(packet[2:4])) != opcode.QUERY:
        raise Unreadable(rcode.NOTIMP)
    if query is None:
        raise Unreadable(rcode.FORMERR)
    return (query, spelling, key) if usual else (query, (query.name.to_wire() or b"")[:-1], None)


def _from_key(key: re.Match[bytes]) -> Query:
    """Several times quicker than dnspython's reading of a whole message."""
    name, _ = dns.name.from_wire(key["name"], 0)
    edns = struct.unpack("!HxBH", key["edns"]) if key["edns"] else ()
    return Query(name, *struct.unpack("!HHH", key["question"] + key["flags"]), *edns)


def _from_packet(packet: bytes) -> Query | None:
    message = dns.message.from_wire(packet)
    if len(message.question) != 1:
        return None
    asked, edns = message.question[0], (message.payload, message.edns, message.ednsflags)
    return Query(asked.name, asked.rdtype, asked.rdclass, message.flags, *edns)
