"""What each name in the zone means.

NAME.discoverd.            A and AAAA
_NAME._tcp.discoverd.      SRV
_ANY._tcp.NAME.discoverd.  the same, as nginx and Kubernetes spell it
HEX-PORT.NAME.discoverd.   the A or AAAA of one SRV target
"""

import random
import socket
import struct
from collections.abc import Iterator
from functools import lru_cache
from ipaddress import ip_address
from itertools import chain

import dns.name
import dns.rdata
from dns import rcode, rdataclass, rdatatype
from dns.rdatatype import RdataType

from discoverd.catalog.view import View
from discoverd.errors import Error
from discoverd.model import SLICE
from discoverd.outputs.context import Context
from discoverd.outputs.dns.wire import QUESTION, TTL, Answer, Entry, record
from discoverd.routing.routes import Endpoint, Routes
from discoverd.routing.shares import HAPROXY_MAX_WEIGHT
from discoverd.util import address, turns
from discoverd.util.weights import Weights

ORIGIN = dns.name.from_text("discoverd.")
WEIGHT = 256  # HAProxy divides weights by this, and rounds up
MAX_WEIGHT = 65535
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
        # HAProxy drops a server that an answer leaves out, so the choice must not change. It
        # differs between daemons, so that together they use all.
        self._anchor = random.Random(f"{socket.gethostname()} {context.config.listen.dns}").random()
        self._roster = context.catalog.roster
        self._below: dict[str, set[str]] = {}  # "rpc" has "user.rpc"
        for name in self._roster.folded:
            self.came_or_went(name)

    def came_or_went(self, service: str) -> None:
        parent = name = service.lower()
        while parent := parent.partition(".")[2]:
            names = self._below.setdefault(parent, set())
            if name in self._roster.folded:
                names.add(name)
            else:
                names.discard(name)
            if not names:
                del self._below[parent]

    async def answer(
        self, name: dns.name.Name, kind: int, klass: int
    ) -> tuple[Answer, View | None]:
        """Return the answer, and the view with whose routes it stands or falls."""
        transfer = kind in (rdatatype.AXFR, rdatatype.IXFR)
        inside = name.labels[-2:-1] and name.labels[-2].lower() == ORIGIN.labels[0]
        if not inside or klass not in (rdataclass.IN, rdataclass.ANY) or transfer:
            return Answer(rcode.REFUSED), None
        text = dns.name.Name(name.labels[:-2]).to_text().lower()
        if text == "@" and kind == rdatatype.SOA:
            return Answer(rcode.NOERROR, 1, lambda _: Entry(_SOA)), None
        services = self._roster.folded
        found = [(label, services[owner]) for label, owner in _readings(text) if owner in services]
        if not found:
            return self._no_service(text), None
        label, service = found[0]
        service.whole.touch(self._context.catalog.clock.now())
        router = self._context.router

        def about() -> Answer:
            return _about(service.name, router.resolved(service.whole), label, kind, self._anchor)

        await router.settle(service.whole)
        if len(service.table.records) > SLICE:
            await turns.warm(about)
        try:
            return about(), service.whole
        except Error:
            return Answer(rcode.SERVFAIL), service.whole

    def _no_service(self, text: str) -> Answer:
        roster, owners = self._roster, [owner for _, owner in _readings(text)]

        def is_certain() -> bool:
            if not (patterns := roster.patterns.values()):
                return True
            names = {each.respell(owner) for each in patterns for owner in owners}
            return not any(map(roster.doubt, names))

        if not is_certain():
            return Answer(rcode.SERVFAIL)
        # A name with names below it exists: NXDOMAIN would tell resolvers that they do not.
        exists = (
            text == "@"
            or (text == "_tcp" and roster.folded)
            or text.removeprefix("_tcp.") in roster.folded
            or text in self._below
            or text.removesuffix("._tcp") in self._below
        )
        return (_NO_DATA if exists else _NO_NAME)._replace(holds=is_certain)


def _readings(text: str) -> Iterator[tuple[str, str]]:
    """Yield the service that a name may be of, after "" for its own, "_" for SRV, or a target."""
    yield "", text
    if text.startswith("_") and text.endswith("._tcp"):
        yield "_", text[1:-5]
    label, _, rest = text.partition(".")
    if label.startswith("_") and rest.startswith("_tcp."):
        yield "_", rest[5:]
    if "-" in label and _target_address(label):
        yield label, rest


def _about(service: str, routes: Routes, label: str, kind: int, anchor: float) -> Answer:
    if label == "_":
        if kind not in (rdatatype.SRV, rdatatype.ANY):
            return _NO_DATA
        if not (targets := routes.cache.get(Routes.active, routes)):
            return Answer(rcode.NOERROR, 1, lambda _: _PLACEHOLDER)
        # HAProxy ignores SRV priorities, so those that stand by are not listed.
        weights = routes.cache.get(_srv_weights, routes)
        return Answer(
            rcode.NOERROR,
            len(targets),
            lambda n: _srv(service, targets[n].address, weights[targets[n].group]),
            anchor=anchor,
        )
    if not label:
        ips = routes.cache.get(_ips, routes).get(kind, [])
    elif (target := routes.by_address.get(_target_address(label))) and target.ready:
        ips = _by_kind(_page_ips([target])).get(kind, [])
    else:
        return _NO_NAME
    return Answer(rcode.NOERROR, len(ips), lambda n: _address(ips[n])) if ips else _NO_DATA


def _srv_weights(routes: Routes) -> Weights:
    weights = routes.shares.up_to(HAPROXY_MAX_WEIGHT)
    return {group: min(weight * WEIGHT, MAX_WEIGHT) for group, weight in weights.items()}


def _ips(routes: Routes) -> dict[int, list[str]]:
    if routes.shares.lists_all:
        return _by_kind(list(dict.fromkeys(chain.from_iterable(routes.render(_page_ips)))))
    # The canary must fit into each answer, which has one family and no ports.
    ready = [(address.split(each.address)[0], each.group) for each in routes.ready()]
    four = routes.shares.plain(each for each in ready if ":" not in each[0])
    six = routes.shares.plain(each for each in ready if ":" in each[0])
    return _by_kind(four + six)


def _page_ips(endpoints: list[Endpoint]) -> list[str]:
    return [address.split(each.address)[0] for each in endpoints if each.ready]


def _by_kind(ips: list[str]) -> dict[int, list[str]]:
    four, six = [ip for ip in ips if ":" not in ip], [ip for ip in ips if ":" in ip]
    return {rdatatype.A: four, rdatatype.AAAA: six, rdatatype.ANY: ips}


def _kind(ip: str) -> RdataType:
    return rdatatype.AAAA if ":" in ip else rdatatype.A


def _packed(ip: str) -> bytes:
    return socket.inet_pton(socket.AF_INET6 if ":" in ip else socket.AF_INET, ip)


@lru_cache(maxsize=4096)
def _address(ip: str) -> Entry:
    return Entry(record(QUESTION, _kind(ip), _packed(ip)))


@lru_cache(maxsize=4096)
def _srv(service: str, where: str, weight: int) -> Entry:
    ip, port = address.split(where)
    packed = _packed(ip)
    labels = f"{packed.hex()}-{port}.{service.lower()}.discoverd.".encode().split(b".")
    target = b"".join([bytes([len(label)]) + label for label in labels])
    srv = record(QUESTION, rdatatype.SRV, struct.pack("!HHH", 0, weight, port) + target)
    return Entry(srv, record(target, _kind(ip), packed))


def _target_address(label: str) -> str:
    try:
        packed, port = label.split("-")
        return address.join(str(ip_address(bytes.fromhex(packed))), int(port))
    except ValueError:
        return ""
