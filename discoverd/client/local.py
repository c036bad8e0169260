"""A set kept current in the background, read with no I/O."""

import os
import random
from itertools import count
from weakref import WeakSet

from discoverd.client.values import AddressSet, marked_stale
from discoverd.errors import Error


class NoInstances(Error):
    """The set is known, and has no ready address."""


class LocalView:
    """Safe to share between threads."""

    def __init__(self, first: AddressSet) -> None:
        self.current = first  # while the daemon is away it stays, marked stale
        self._start_anywhere()
        _views.add(self)

    def pick(self) -> str:
        """The next ready address, in turn, and each as often as its share says."""
        rotation = self.current._rotation
        if not rotation.length:
            raise NoInstances(f"{self.current.service} has no ready instance")
        return rotation.at(next(self._turns))

    def mark_stale(self) -> None:
        self.current = marked_stale(self.current)

    def _start_anywhere(self) -> None:
        self._turns = count(random.randrange(1 << 16))  # or every process starts on one address


def _inherit() -> None:
    """What kept the views current has stayed behind in the parent."""
    for view in _views:
        view.mark_stale()
        view._start_anywhere()


_views: WeakSet[LocalView] = WeakSet()
os.register_at_fork(after_in_child=_inherit)
