"""Bounds the memory of the large filtered sets that are on their way to clients.

A filter's encoding is its own, so a client that stops reading keeps all of it alive.
"""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Protocol

import structlog

from discoverd.catalog.selection import own_size
from discoverd.catalog.view import View

MAX_BYTES = 128 << 20
SMALL = 256 << 10  # a connection's buffers take as much
PATIENCE = 2  # looks with no progress; counting those, not seconds, excuses a daemon that paused

log = structlog.get_logger()


class Receiver(Protocol):
    @property
    def progress(self) -> object:
        """It differs whenever the client has taken more."""

    def cut_off(self) -> None: ...


@dataclass(eq=False)
class _Transfer:
    receiver: Receiver
    sizes: dict[tuple[View, int], int]  # by view and generation, which clients may share
    seen: object = None
    idle_looks: int = 0


class Transfers:
    def __init__(self) -> None:
        self._open: set[_Transfer] = set()

    def begin(self, views: Iterable[View], receiver: Receiver) -> ExitStack:
        """A client is being sent these sets whole, until the result is closed."""
        sizes = {(v, v.generation): size for v in views if (size := own_size(v.members))}
        end = ExitStack()
        if sum(sizes.values()) > SMALL:
            self._open.add(transfer := _Transfer(receiver, sizes))
            end.callback(self._open.discard, transfer)
        return end

    def look(self) -> None:
        """Past the limit, cut off the clients that have stopped reading."""
        sizes: dict[tuple[View, int], int] = {}
        for each in self._open:
            sizes |= each.sizes
            progress = each.receiver.progress
            each.idle_looks = each.idle_looks + 1 if progress == each.seen else 0
            each.seen = progress
        stalled = {each for each in self._open if each.idle_looks >= PATIENCE}
        if stalled and sum(sizes.values()) > MAX_BYTES:
            log.warning("cutting off clients that do not read their sets", clients=len(stalled))
            self._open -= stalled
            for each in stalled:
                each.receiver.cut_off()
