"""The protocol state of one resource type on one stream. No I/O.

One response is in flight at a time: the next waits for the client's ACK or NACK. So a slow client
skips to the newest state, and an ACK covers everything that was sent before it.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from envoy.service.discovery.v3.discovery_pb2 import DiscoveryResponse
from google.protobuf.any_pb2 import Any as Packed
from xxhash import xxh3_64_hexdigest, xxh3_128_digest

from discoverd.errors import TooMany
from discoverd.util.pieces import nested
from discoverd.v1.replies import XdsTypeStatus

MAX_NAMES = 50_000


class TypeState:
    def __init__(self, type_url: str) -> None:
        self.names: frozenset[str] = frozenset()
        self.wildcard = False
        self.requested = False
        self.answered: frozenset[str] | None = None  # the names that the last response was for
        self.sent: dict[str, bytes] = {}  # hashes, so that a stream keeps no copy of a set
        self.in_flight = False
        self.nack: str | None = None  # why the last response was refused
        self.acks = self.nacks = 0
        self._type_url = type_url
        self._nonce = 0
        self._sent_version = self._acked_version = ""

    def receive(self, request: Any) -> bool:
        """Take a request in. Return whether it asks for other resources than before."""
        if self.in_flight and request.response_nonce == str(self._nonce):
            self.in_flight = False
            if request.HasField("error_detail"):
                self.nack = request.error_detail.message[:1000]
                self.nacks += 1
            else:
                self.nack, self._acked_version = None, self._sent_version
                self.acks += 1
        if len(request.resource_names) > MAX_NAMES:
            raise TooMany(f"a request may name {MAX_NAMES} resources at most")
        names = frozenset(request.resource_names)
        if self.requested and names == self.names:
            return False
        # No names means all only in a first request. Later it unsubscribes.
        self.wildcard = "*" in names or not (names or self.requested)
        self.names, self.requested = names, True
        if not (names or self.wildcard):  # grpc-java then answers nothing that was on its way
            self.in_flight, self.answered = False, None
        if not self.wildcard:
            self.sent = {name: sent for name, sent in self.sent.items() if name in names}
        return True

    def forget(self, names: Iterable[str]) -> None:
        for name in names:
            self.sent.pop(name, None)

    def unsent(self, resources: dict[str, bytes]) -> dict[str, bytes]:
        sent = self.sent
        return {n: each for n, each in resources.items() if sent.get(n) != xxh3_128_digest(each)}

    def respond(self, resources: dict[str, bytes]) -> Iterator[bytes]:
        """The pieces of a response, which is in flight from this call on."""
        self.sent.update({name: xxh3_128_digest(each) for name, each in resources.items()})
        self.in_flight, self.answered = True, self.names
        self._nonce += 1
        self._sent_version = xxh3_64_hexdigest(b"".join(self.sent[n] for n in sorted(resources)))
        response = DiscoveryResponse(
            type_url=self._type_url,
            version_info=self._sent_version,
            nonce=str(self._nonce),
        )
        return _pieces(response, resources.values())

    def status(self) -> XdsTypeStatus:
        sent, acked = self._sent_version or None, self._acked_version or None
        return XdsTypeStatus(sent, acked, self.acks, self.nacks, self.nack)


def _pieces(response: Any, resources: Iterable[bytes]) -> Iterator[bytes]:
    yield response.SerializeToString()
    kind = Packed(type_url=response.type_url).SerializeToString()
    for resource in resources:
        packed = [kind, *nested(Packed.VALUE_FIELD_NUMBER, [resource])]
        yield from nested(DiscoveryResponse.RESOURCES_FIELD_NUMBER, packed)
