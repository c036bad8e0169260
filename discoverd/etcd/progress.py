"""Asks etcd how far a watch has got, where its answer can be trusted.

Before 3.4.31 and 3.5.13, etcd could answer ahead of the events, or after dropping some. grpc-proxy
never answers, and early releases of it crash at the question. It gives itself away by numbering
watches on its own, where etcd takes the id that the client asks for.
"""

import asyncio
import re
from contextlib import suppress
from typing import Any

from aetcd import rpc

from discoverd.etcd.connection import Connection, Send
from discoverd.util import tasks

WATCH_ID = 7380  # any but 0, which is the proxy's first
ALL_WATCHES = -1  # the id in an answer
PATIENCE = 0.5  # etcd says nothing while a watch lags


def is_trusted(release: str) -> bool:
    if not (parts := re.fullmatch(r"3\.(\d+)\.(\d+)", release)):
        return False
    minor, patch = map(int, parts.groups())
    return minor > 5 or patch >= {4: 31, 5: 13}.get(minor, patch + 1)


class Progress:
    """Of one watch."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._send: Send | None = None
        self._member = self._revision = 0
        self._turn, self._answered = asyncio.Lock(), asyncio.Event()

    @property
    def available(self) -> bool:
        release = self._connection.releases.get(self._member, "")
        # A slow link leaves no time for the other audit, should this one fail.
        return is_trusted(release) and self._connection.link.latency < PATIENCE / 2

    def opened(self, send: Send) -> None:
        self._send = send

    def note(self, reply: Any) -> None:
        """Call this for each reply of the watch."""
        if reply.created and reply.watch_id == WATCH_ID:
            self._member = reply.header.member_id
        elif reply.watch_id == ALL_WATCHES and not reply.events:
            self._revision = reply.header.revision
            self._answered.set()

    async def reaches(self, revision: int) -> bool:
        """Whether etcd says that the watch has delivered all events up to this revision."""
        async with self._turn:
            if not (self._send and self.available):
                return False
            await self._send(rpc.WatchRequest(progress_request={}))
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    while self._revision < revision:
                        await tasks.wait_for_event(self._answered, None)
            return self._revision >= revision
