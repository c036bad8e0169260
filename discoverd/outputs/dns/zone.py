"""What each name in the zone means.

NAME.discoverd.            A and AAAA
_NAME._tcp.discoverd.      SRV
HEX-PORT.NAME.discoverd.   the A or AAAA of one SRV target
"""

import struct
from functools import lru_cache
from ipaddress import ip_address
from itertools import chain

import dns.name
import dns.rdata
from dns import rcode, rdataclass, rdatatype
from dns.rdatatype import RdataType

from discoverd.catalog.service import Service
from discoverd.errors import Error
from discoverd.hub.context import Context
from discoverd.hub.resolver import Endpoint
from discoverd.outputs.dns.wire import QUESTION, TTL, Answer, Entry, record

ORIGIN = dns.name.from_text("discoverd.")
WEIGHT = 256  # HAProxy divides weights by this
_SOA_DATA = dns.rdata.from_text(
    "IN", "SOA", f"discoverd. hostmaster.discoverd. 1 3600 600 86400 {TTL}"
)
_SOA = record(ORIGIN.to_wire() or b"", rdatatype.SOA, _SOA_DATA.to_wire() or b"")
_NO_DATA = Answer(rcode.NOERROR, authority=_SOA)
_NO_NAME = Answer(rcode.NXDOMAIN, authority=_SOA)
# An empty answer, or RFC 2782's target ".", would leave HAProxy's dead servers in place. This
# target does not exist, so other clients have nothing to dial either.
_NOWHERE = dns.name.from_text("no.instance._tcp", ORIGIN).to_wire() or b""
_PLACEHOLDER = Entry(record(QUESTION, rdatatype.SRV, struct.pack("!HHH", 0, 0, 1) + _NOWHERE))


class Zone:
    def __init__(self, context: Context) -> None:
        self._context = context

    async def answer(
        self, name: dns.name.Name, kind: RdataType, klass: int
    ) -> tuple[Answer, Service | None]:
        """Return the answer, and the service with whose set it stands or falls."""
        transfer = kind in (rdatatype.AXFR, rdatatype.IXFR)
        if (
            not name.is_subdomain(ORIGIN)
            or klass not in (rdataclass.IN, rdataclass.ANY)
            or transfer
        ):
            return Answer(rcode.REFUSED), None
        text = name.relativize(ORIGIN).to_text().lower()
        if text == "@" and kind == rdatatype.SOA:
            return Answer(rcode.NOERROR, [Entry(_SOA)]), None
        services = {name.lower(): each for name, each in self._context.hub.services.items()}
        service: Service | None
        if text in services:
            service, label = services[text], ""
        elif text.startswith("_") and text.endswith("._tcp"):
            service, label = services.get(text[1:-5]), "_"
        else:
            label, _, rest = text.partition(".")
            service = services.get(rest) if "-" in label else None
        if service is None:
            # A name with names below it exists: NXDOMAIN would tell resolvers that they do not.
            below = (f"{name} _{name}._tcp " for name in services)
            return (
                _NO_DATA if text == "@" or any(f".{text} " in b for b in below) else _NO_NAME
            ), None
        try:
            endpoints = await self._context.resolver.endpoints(service.whole)
        except Error:
            return Answer(rcode.SERVFAIL), None
        cache = service.whole.cache
        if Zone not in cache:
            cache[Zone] = _records(service.name.lower(), [e for e in endpoints if e.ready])
        if label not in cache[Zone]:
            return _NO_NAME, service
        by_kind = cache[Zone][label]
        entries = [*chain(*by_kind.values())] if kind == rdatatype.ANY else by_kind.get(kind)
        return Answer(rcode.NOERROR, entries) if entries else _NO_DATA, service


def _records(service: str, ready: list[Endpoint]) -> dict[str, dict[RdataType, list[Entry]]]:
    """Each name's records by type. "" is the service's own name, and "_" its SRV name."""
    parent = dns.name.from_text(service, ORIGIN).to_wire() or b""
    names: dict[str, dict[RdataType, list[Entry]]] = {}
    srv, addresses = [], {}
    for endpoint in ready:
        label, kind, address, target = _target(parent, endpoint.ip, endpoint.port)
        names[label] = {kind: [address]}
        addresses[address] = kind
        srv.append(target)
    names["_"] = {rdatatype.SRV: srv or [_PLACEHOLDER]}
    names[""] = {
        k: [a for a in addresses if addresses[a] == k] for k in (rdatatype.A, rdatatype.AAAA)
    }
    return names


@lru_cache(maxsize=1 << 17)
def _target(parent: bytes, ip: str, port: int) -> tuple[str, RdataType, Entry, Entry]:
    packed = ip_address(ip).packed
    kind = rdatatype.A if len(packed) == 4 else rdatatype.AAAA
    label = f"{packed.hex()}-{port}"
    target = bytes([len(label)]) + label.encode() + parent
    srv = record(QUESTION, rdatatype.SRV, struct.pack("!HHH", 0, WEIGHT, port) + target)
    return (
        label,
        kind,
        Entry(record(QUESTION, kind, packed)),
        Entry(srv, record(target, kind, packed)),
    )
