"""Encodes address sets as protobuf. Messages are joined as bytes, so no page is encoded twice."""

from collections.abc import Generator, Iterable, Iterator
from typing import Any

import msgspec

from discoverd.catalog.view import View
from discoverd.model import DEFAULT_WEIGHT, Instance
from discoverd.util.pieces import nested, pack
from discoverd.v1.discovery_pb2 import AddressSet, WatchResponse

PART = 256 << 10  # of a batch; a client that is being sent one costs about five times this
_DELTA = AddressSet(delta=True).SerializeToString()
_MORE = WatchResponse(more=True).SerializeToString()


def whole_set(view: View, now: float | None = None) -> bytes:
    return b"".join([_header(view, now).SerializeToString(), *pieces_of(view)])


def pieces_of(view: View) -> list[bytes]:
    return view.cache.get(_pieces, view)


def update(
    view: View, now: float, selectors: list[int], keys: set[bytes] | None
) -> Iterator[bytes]:
    """One watched set as it is now, or with `keys` its delta, in as many parts as its size needs.

    The parts are joined as they are sent, so a slow client costs no copy of the set.
    """
    if keys is None:
        pieces = pieces_of(view)
    else:
        found = {key: view.members.get(key) for key in sorted(keys)}
        pieces = _encode([instance for instance in found.values() if instance])
        removed = [key.decode() for key, instance in found.items() if not instance]
        pieces += [AddressSet(removed=[key]).SerializeToString() for key in removed]
    header = _header(view, now, delta=keys is not None).SerializeToString()
    return (
        b"".join(
            [header, AddressSet(selector=selector).SerializeToString(), _DELTA if n else b"", part]
        )
        for selector in selectors
        for n, part in enumerate(pack(pieces, PART))
    )


def batch(parts: Iterable[bytes]) -> Generator[bytes]:
    """Wrap encoded sets in `WatchResponse` messages."""
    sets = (b"".join(nested(WatchResponse.SETS_FIELD_NUMBER, [part])) for part in parts)
    last = next(messages := pack(sets, PART))
    for message in messages:
        yield last + _MORE
        last = message
    yield last


def _header(view: View, now: float | None, **more: Any) -> AddressSet:
    return AddressSet(**msgspec.to_builtins(view.header(now)), **more)


def _pieces(view: View) -> list[bytes]:
    return [*page for page in view.members.render(_encode)]


def _encode(instances: list[Instance]) -> list[bytes]:
    message = AddressSet()
    add = message.instances.add
    for each in instances:
        added = add(
            key=each.key,
            address=each.address,
            id=each.id,
            version=each.version,
            state=each.state,
            labels=each.labels or None,
            held=each.held,
            record=each.record,
        )
        if each.weight != DEFAULT_WEIGHT:
            added.weight = each.weight
        if each.priority:
            added.priority = each.priority
        if each.canary:
            added.canary = True
    encoded = message.SerializeToString()
    if len(encoded) <= PART or len(instances) == 1:
        return [encoded]
    return [*_encode([instance]) for instance in instances]
