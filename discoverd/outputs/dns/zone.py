"""What each name in the zone means.

NAME.discoverd.            A and AAAA
_NAME._tcp.discoverd.      SRV
HEX-PORT.NAME.discoverd.   the A or AAAA of one SRV target
"""

import struct
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import ip_address

import dns.name
import dns.rdata
from dns import rcode, rdataclass, rdatatype
from dns.rdatatype import RdataType

from discoverd.catalog.service import Service
from discoverd.errors import Error
from discoverd.hub.context import Context
from discoverd.hub.endpoints import Endpoint
from discoverd.outputs.dns.wire import QUESTION, TTL, Answer, Entry, record
from discoverd.util import address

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
            return Answer(rcode.NOERROR, 1, lambda _: Entry(_SOA)), None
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
        return _about(service, endpoints.ready, label, kind), service


def _about(service: Service, ready: dict[str, Endpoint], label: str, kind: RdataType) -> Answer:
    """`label` is "" for the service's own name, "_" for its SRV name, or a target's."""
    if label == "_":
        if kind not in (rdatatype.SRV, rdatatype.ANY):
            return _NO_DATA
        parent = dns.name.from_text(service.name.lower(), ORIGIN).to_wire() or b""
        targets = service.whole.memo((Zone, label), lambda: list(ready))
        if not targets:
            return Answer(rcode.NOERROR, 1, lambda _: _PLACEHOLDER)
        return Answer(rcode.NOERROR, len(targets), lambda n: _srv(parent, targets[n]))

    def addresses(endpoints: Iterable[Endpoint]) -> list[str]:
        ips = dict.fromkeys([each.ip for each in endpoints])
        return [ip for ip in ips if kind in (_kind(ip), rdatatype.ANY)]

    if not label:
        is_address = kind in (rdatatype.A, rdatatype.AAAA, rdatatype.ANY)
        ips = (
            service.whole.memo((Zone, kind), lambda: addresses(ready.values()))
            if is_address
            else []
        )
    elif target := ready.get(_target_address(label)):
        ips = addresses([target])
    else:
        return _NO_NAME
    return Answer(rcode.NOERROR, len(ips), lambda n: _address(ips[n])) if ips else _NO_DATA


def _kind(ip: str) -> RdataType:
    return rdatatype.AAAA if ":" in ip else rdatatype.A


@lru_cache(maxsize=4096)
def _address(ip: str) -> Entry:
    return Entry(record(QUESTION, _kind(ip), ip_address(ip).packed))


@lru_cache(maxsize=4096)
def _srv(parent: bytes, where: str) -> Entry:
    ip, port = address.split(where)
    packed = ip_address(ip).packed
    label = f"{packed.hex()}-{port}".encode()
    target = bytes([len(label)]) + label + parent
    srv = record(QUESTION, rdatatype.SRV, struct.pack("!HHH", 0, WEIGHT, port) + target)
    return Entry(srv, record(target, _kind(ip), packed))


def _target_address(label: str) -> str:
    try:
        packed, port = label.split("-")
        return address.join(str(ip_address(bytes.fromhex(packed))), int(port))
    except ValueError:
        return ""
