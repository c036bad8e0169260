"""The JSON that a hook's commands read.

It is put together from pieces, because no other thread runs while one piece is encoded.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.json import encode

from discoverd.model import Instance, slices
from discoverd.outputs.hooks.ledger import Differences
from discoverd.outputs.hooks.reading import Set, service_of
from discoverd.util.pieces import with_commas

_Lists = dict[str, list[Instance]]


def of_one(sets: dict[str, Set], differences: Differences) -> bytes:
    (only,) = sets.values()
    return b"".join(_service(only, {kind: [*d.values()] for kind, d in differences.items()}))


def of_all(sets: dict[str, Set], differences: Differences) -> bytes:
    lists: defaultdict[str, _Lists] = defaultdict(lambda: {kind: [] for kind in differences})
    for kind, instances in differences.items():
        for key, instance in instances.items():
            lists[service_of(key)][kind].append(instance)
    pieces = [b'{"services":{']
    for number, name in enumerate([*sets, *(name for name in lists if name not in sets)]):
        pieces.append(b"%s%s:" % (b"," if number else b"", encode(name)))
        pieces.append(b"".join(_service(sets.get(name), lists[name])))
    return b"".join([*pieces, b"}}"])


def _service(whole: Set | None, lists: _Lists) -> Iterator[bytes]:
    if whole is None:
        yield b'{"set":null'
    else:
        yield b'{"set":%s,"instances":[' % encode(whole.head)[:-1]
        yield from _items(whole.instances)
        yield b"]}"
    for kind, instances in lists.items():
        yield b',"%s":[' % kind.encode()
        yield from _items(instances)
        yield b"]"
    yield b"}"


def _items(instances: Sequence[Instance]) -> list[bytes]:
    return with_commas(encode(part)[1:-1] for part in slices(instances))
