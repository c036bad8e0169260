"""Resolves the host names in a view, off the request path, and keeps them current."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from time import monotonic
from typing import NamedTuple
from weakref import WeakSet

from discoverd.catalog.service import Service
from discoverd.catalog.view import View
from discoverd.errors import Unavailable
from discoverd.hub.endpoints import ByAddress, Endpoint, Endpoints, by_address
from discoverd.hub.hub import Hub
from discoverd.model import Instance
from discoverd.util import address

REFRESH = 5.0
PATIENCE = 1.0  # how long a new name may hold back an update

Lookup = Callable[[str], Awaitable[list[str]]]

_threads = ThreadPoolExecutor(32)  # its own, so that slow names delay nothing else


class _Name:
    def __init__(self) -> None:
        self.ips: tuple[str, ...] = ()
        self.error: str | None = "the lookup has not finished"
        self.decided = False  # the resolver has given an answer, if only "no such name"
        self.wait_until = monotonic() + PATIENCE
        self.lookup: asyncio.Task[None] | None = None


async def system_lookup(host: str) -> list[str]:
    future = _threads.submit(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    return [str(info[4][0]) for info in await asyncio.wrap_future(future)]


class Resolver:
    """Looks a name up when an output first needs it, then refreshes it while a record holds it."""

    def __init__(self, hub: Hub, lookup: Lookup = system_lookup) -> None:
        self._hub = hub
        self._lookup = lookup
        self._names: dict[str, _Name] = {}
        self._users: dict[str, set[Service]] = {}
        self._answered: WeakSet[Service] = WeakSet()

    async def settle(self, *views: View) -> None:
        """Start the lookups that the views need, and give new ones a moment to finish."""
        names = [name for view in views for name in self._names_in(view)]
        if new := [n for n in names if n.lookup and n.wait_until > monotonic()]:
            timeout = max(name.wait_until for name in new) - monotonic()
            await asyncio.wait([name.lookup for name in new if name.lookup], timeout=timeout)

    async def endpoints(self, view: View) -> Endpoints:
        """The view's endpoints as of the return. Callers share the result: never change it."""
        await self.settle(view)
        self._hub.require(view)
        endpoints = self._hub.cached(view, self._resolve)
        if view.service not in self._answered:
            # Starting while DNS is down must not empty a load balancer.
            if not endpoints.ready and not all(name.decided for name in self._names_in(view)):
                raise Unavailable(f"the host names of {view.service.name!r} are not resolved yet")
            self._answered.add(view.service)
        return endpoints

    def problem(self, host: str) -> str | None:
        name = self._names.get(host)
        return name.error if name and not name.ips else None

    async def run(self) -> None:
        while True:
            await asyncio.sleep(REFRESH)
            for host, users in list(self._users.items()):
                users -= {s for s in users if host not in self._hub.cached(s.whole, _hosts)}
                if not users:
                    del self._users[host], self._names[host]
                elif self._names[host].lookup is None:
                    self._start(host)

    def _names_in(self, view: View) -> list[_Name]:
        return [self._name(host, view.service) for host in self._hub.cached(view, _hosts)]

    def _name(self, host: str, user: Service) -> _Name:
        self._users.setdefault(host, set()).add(user)
        if host not in self._names:
            self._names[host] = _Name()
            self._start(host)
        return self._names[host]

    def _start(self, host: str) -> None:
        name = self._names[host]
        name.lookup = asyncio.create_task(self._refresh(host, name))

    async def _refresh(self, host: str, name: _Name) -> None:
        before = name.ips, name.decided
        try:
            found = {ip for ip in await self._lookup(host) if not ip_address(ip).is_unspecified}
            # A server behind a dual-stack name often listens on IPv4 alone.
            name.ips = tuple(sorted({ip for ip in found if ":" not in ip} or found))
            name.decided, name.error = True, "it has no address that can be dialled"
        except OSError as error:
            name.error = error.strerror
            # Only "no such name" is an answer. When the resolver fails, the last one stands.
            if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA):
                name.ips, name.decided = (), True
        name.lookup, name.wait_until = None, 0.0
        if (name.ips, name.decided) != before:
            for service in self._users.get(host, ()):
                self._hub.notify_resolved(service)

    def _resolve(self, view: View) -> Endpoints:
        pages = view.members.render(_page)
        named = by_address(
            Endpoint.at(ip, each.port, each.instance)
            for page in pages
            for each in page.named
            for ip in self._name(each.ip, view.service).ips
        )
        return ByAddress.merged([*(page.literal for page in pages), named])


class _Page(NamedTuple):
    literal: Endpoints
    named: list[Endpoint]  # with the host name in place of the IP address


def _page(instances: list[Instance]) -> _Page:
    literal: list[Endpoint] = []
    named: list[Endpoint] = []
    for instance in instances:
        endpoint = Endpoint(instance.address, *address.split(instance.address), instance)
        (literal if address.is_ip(endpoint.ip) else named).append(endpoint)
    return _Page(by_address(literal), named)


def _hosts(view: View) -> set[str]:
    return {each.ip for page in view.members.render(_page) for each in page.named}
