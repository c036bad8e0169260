"""Puts encoded messages together from pieces that were encoded before."""

from collections.abc import Iterable, Iterator


def pack(pieces: Iterable[bytes | memoryview], limit: int) -> Iterator[bytes]:
    """Join pieces up to this size. Always yields at least once."""
    group: list[bytes | memoryview] = []
    size = 0
    for piece in pieces:
        if group and size + len(piece) > limit:
            yield b"".join(group)
            group, size = [], 0
        group.append(piece)
        size += len(piece)
    yield b"".join(group)


def with_commas(parts: Iterable[bytes]) -> list[bytes]:
    """Those that are not empty, with a comma between each two."""
    return [*(b",", part) for part in parts if part][1:]


def nested(field: int, pieces: list[bytes]) -> list[bytes]:
    """As a protobuf field that holds a message. The library would parse or copy all of it."""
    head, length = bytearray([field << 3 | 2]), sum(map(len, pieces))
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*head, length]), *pieces]
