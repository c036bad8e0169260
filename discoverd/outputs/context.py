"""All that an output is given."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from discoverd.catalog.catalog import Catalog
from discoverd.config.schema import Config
from discoverd.delivery.consumers import Consumers
from discoverd.delivery.receipts import Receipts
from discoverd.outputs.descriptors import Descriptors
from discoverd.outputs.grpc_calls import Methods
from discoverd.routing.router import Router
from discoverd.state.history.recorder import Recorder
from discoverd.state.store import Store
from discoverd.util.tasks import Supervisor
from discoverd.v1.incidents import Fleet

# Entered before the services change, and left after.
Reload = Callable[[Config], AbstractAsyncContextManager[None]]


@dataclass(frozen=True)
class Context:
    config: Config  # as it was at the start
    folder: Path  # where relative paths start
    catalog: Catalog
    router: Router
    consumers: Consumers
    receipts: Receipts
    store: Store
    history: Recorder
    supervisor: Supervisor
    descriptors: Descriptors
    fleet: Callable[[], Awaitable[Fleet]] | None = None  # reads it from etcd
    # What each part offers to the others.
    reports: dict[str, Callable[[], Any]] = field(default_factory=dict)  # sections of /status
    grpc_services: dict[str, Methods] = field(default_factory=dict)
    reloads: list[Reload] = field(default_factory=list)
