"""Looks host names up, off the request path, and keeps the answers current."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address

import structlog

from discoverd.util.tasks import Supervisor

PATIENCE = 1.0  # how long a new name may hold back an update

Lookup = Callable[[str], Awaitable[list[str]]]

_threads = ThreadPoolExecutor(32)  # its own, so that slow names delay nothing else

log = structlog.get_logger()


async def system_lookup(host: str) -> list[str]:
    future = _threads.submit(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    return [str(info[4][0]) for info in await asyncio.wrap_future(future)]


class Name:
    def __init__(self, wait_until: float) -> None:
        self.ips: tuple[str, ...] = ()
        self.error: str | None = "the lookup has not finished"
        self.decided = False  # the resolver has given an answer, if only "no such name"
        self.wait_until = wait_until
        self.lookup: asyncio.Task[None] | None = None


class Resolver:
    def __init__(
        self, supervisor: Supervisor, changed: Callable[[str], None], lookup: Lookup
    ) -> None:
        """`changed` is told each host that resolves differently than before."""
        self._supervisor, self._changed, self._lookup = supervisor, changed, lookup
        self._names: dict[str, Name] = {}

    def name(self, host: str) -> Name:
        """What is known of the host so far. The first call starts its lookup."""
        if host not in self._names:
            self._names[host] = Name(asyncio.get_running_loop().time() + PATIENCE)
            self._start(host)
        return self._names[host]

    async def settle(self, hosts: Iterable[str]) -> None:
        """Give the first lookups of these hosts a moment to finish."""
        now = asyncio.get_running_loop().time()
        if new := [name for name in map(self.name, hosts) if name.wait_until > now]:
            timeout = max(name.wait_until for name in new) - now
            await asyncio.wait([name.lookup for name in new if name.lookup], timeout=timeout)

    def refresh(self, hosts: Collection[str]) -> None:
        """Look these up again, and forget the others."""
        self._names = {host: name for host, name in self._names.items() if host in hosts}
        for host, name in self._names.items():
            if name.lookup is None:
                self._start(host)

    def _start(self, host: str) -> None:
        name = self._names[host]
        name.lookup = self._supervisor.spawn(self._look_up(host, name))

    async def _look_up(self, host: str, name: Name) -> None:
        before = name.ips, name.decided
        try:
            found = {ip for ip in await self._lookup(host) if not ip_address(ip).is_unspecified}
            # A server behind a dual-stack name often listens on IPv4 alone.
            name.ips = tuple(sorted({ip for ip in found if ":" not in ip} or found))
            name.decided, name.error = True, "it has no address that can be dialled"
        except Exception as error:  # a record names the host, so no failure may end the daemon
            reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
            if reason != name.error:
                log.warning("cannot resolve a host name", host=host, reason=reason)
            name.error = reason
            # Only "no such name" is an answer. When the resolver fails, the last one stands.
            if getattr(error, "errno", None) in (socket.EAI_NONAME, socket.EAI_NODATA):
                name.ips, name.decided = (), True
        name.lookup, name.wait_until = None, 0.0
        if (name.ips, name.decided) != before:
            self._changed(host)
