"""Keeps file descriptors free for new clients, at the cost of idle connections."""

import asyncio
import os
import resource
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog

from discoverd.util.tasks import until_beat

WANTED = 65536  # the usual soft limit of 1,024 would be reached long before `limits.watchers`
RESERVE = 128  # for etcd, files, hooks and the next few clients
SPARED = 16  # the newest idle connections of a listener may be about to ask
CHECK_INTERVAL = 0.5

# A listener's connections that wait for a request, the longest idle first.
Idle = Callable[[], Sequence[asyncio.WriteTransport]]

log = structlog.get_logger()


class Descriptors:
    def __init__(self) -> None:
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = WANTED if hard == resource.RLIM_INFINITY else min(hard, WANTED)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
        self._limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.budget = self._limit - min(RESERVE, self._limit // 2)
        self._listeners: dict[str, Idle] = {}

    def watch(self, listener: str, idle: Idle) -> None:
        self._listeners[listener] = idle

    def accepted(self, transport: asyncio.BaseTransport) -> None:
        # The system hands out the lowest free number, so a high one means that few are left.
        socket = transport.get_extra_info("socket")
        if socket is not None and socket.fileno() >= self.budget:
            self._make_room()

    async def run(self) -> None:
        """gRPC accepts its connections out of sight, so look now and then too."""
        while True:
            await asyncio.sleep(until_beat(CHECK_INTERVAL))
            lowest = self._limit
            with suppress(OSError):
                os.close(lowest := os.open(os.devnull, os.O_RDONLY))
            if lowest >= self.budget:
                self._make_room()

    def _make_room(self) -> None:
        closed = {name: close_oldest(idle()) for name, idle in self._listeners.items()}
        log.warning(
            "few descriptors are left; closing idle connections", limit=self._limit, **closed
        )


def close_oldest(idle: Sequence[asyncio.WriteTransport]) -> int:
    """Close a quarter, so that a flood of connections is not sorted anew for each one."""
    oldest = [each for each in idle if not each.is_closing()][:-SPARED][: len(idle) // 4 + 1]
    for transport in oldest:
        transport.abort()
    return len(oldest)
