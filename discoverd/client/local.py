"""A set kept current in the background, read with no I/O."""

import random
from itertools import count

from discoverd.client.values import AddressSet
from discoverd.errors import Error


class NoInstances(Error):
    """The set is known, and has no ready address."""


class LocalView:
    """Safe to share between threads."""

    def __init__(self, first: AddressSet) -> None:
        self.current = first  # while the daemon is away it stays, marked stale
        self._turns = count(random.randrange(1 << 16))  # or every process starts on one address

    def pick(self) -> str:
        """The next ready address, in turn."""
        addresses = self.current.addresses
        if not addresses:
            raise NoInstances(f"{self.current.service} has no ready instance")
        return addresses[next(self._turns) % len(addresses)]

    def update(self, current: AddressSet) -> None:
        _ = current.addresses  # worked out here, so that no `pick` pays for it
        self.current = current
