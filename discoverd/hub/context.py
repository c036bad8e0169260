"""All that an output is given."""

from dataclasses import dataclass

from discoverd.hub.hub import Hub
from discoverd.hub.receipts import Receipts
from discoverd.hub.resolver import Resolver


@dataclass(frozen=True)
class Context:
    hub: Hub
    resolver: Resolver
    receipts: Receipts
