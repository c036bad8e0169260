"""The one routing step: every output that names addresses takes a view's routes from here."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial

from discoverd.catalog.view import View
from discoverd.errors import Unavailable
from discoverd.routing.resolver import Lookup, Resolver, system_lookup
from discoverd.routing.routes import Endpoint, Page, Repeats, Routes
from discoverd.util import address, turns
from discoverd.util.tasks import Supervisor

REFRESH = 5.0


class Router:
    def __init__(self, supervisor: Supervisor, lookup: Lookup = system_lookup) -> None:
        self._resolver = Resolver(supervisor, self._host_changed, lookup)
        self._users: dict[str, set[View]] = {}
        self._generations: dict[View, int] = {}  # rises when one of the view's names changes
        self._listeners: list[Callable[[View], None]] = []

    def listen(self, listener: Callable[[View], None]) -> None:
        """Hear of each view whose routes differ though its set does not."""
        self._listeners.append(listener)

    def published(self, view: View) -> Routes:
        """With addresses as the records give them."""
        return view.cache.get(_published, view)

    def resolved(self, view: View) -> Routes:
        """With IP addresses only. Raises while that is unknown. `settle` the view first."""
        if not view.digest:
            raise Unavailable(f"service {view.service.name!r} is not known yet")
        if not (hosts := view.cache.get(_hosts, view)):
            return self.published(view)
        routes = view.cache.get(self._resolve, view, self._generations.get(view, 0))
        # While DNS is down, a load balancer must not be told that the service is empty.
        if not (routes.ready_count or all(self._resolver.name(host).decided for host in hosts)):
            raise Unavailable(f"the host names of {view.service.name!r} are not resolved yet")
        return routes

    async def settle(self, *views: View) -> None:
        """Start the lookups that the views need, and give new ones a moment to finish."""
        hosts: list[str] = []
        async for part in turns.in_parts(views):
            await turns.warm(partial(_hosts_of_each, part))
            hosts += [*self._use(view) for view in part]
        if hosts:
            await self._resolver.settle(hosts)

    async def ips(self, view: View, where: str) -> list[str]:
        """One of the view's addresses, as the resolved routes have it. Raises while unknown."""
        host, port = address.split(where)
        if address.is_ip(host):
            return [where]
        self._users.setdefault(host, set()).add(view)
        await self._resolver.settle([host])
        if not (name := self._resolver.name(host)).decided:
            raise Unavailable(f"{host} is not resolved yet")
        return [address.join(ip, port) for ip in name.ips]

    def problems(self, view: View) -> dict[str, str]:
        """The hosts that are missing from the resolved routes, and why."""
        names = {host: self._resolver.name(host) for host in self._use(view)}
        return {host: name.error for host, name in names.items() if name.error and not name.ips}

    async def run(self) -> None:
        """Refresh each name for as long as a record holds it."""
        while True:
            await asyncio.sleep(REFRESH)
            views = {*users for users in self._users.values()}
            self._users = {}
            used = {view for view in views if self._use(view)}
            self._generations = {v: n for v, n in self._generations.items() if v in used}
            self._resolver.refresh(self._users)

    def _use(self, view: View) -> set[str]:
        hosts = view.cache.get(_hosts, view)
        for host in hosts:
            self._users.setdefault(host, set()).add(view)
        return hosts

    def _host_changed(self, host: str) -> None:
        for view in self._users.get(host, ()):
            self._generations[view] = self._generations.get(view, 0) + 1
            for listener in self._listeners:
                listener(view)

    def _resolve(self, view: View, _generation: int) -> Routes:
        self._use(view)
        pages = [
            page.but([*self._at_ips(each) for each in page.endpoints])
            if page.cache.get(_page_hosts, page)
            else page
            for page in view.members.render(Page.of)
        ]
        return _routes(view, pages, resolved=True)

    def _at_ips(self, endpoint: Endpoint) -> list[Endpoint]:
        host, port = address.split(endpoint.address)
        if address.is_ip(host):
            return [endpoint]
        ips = self._resolver.name(host).ips
        return [Endpoint(address.join(ip, port), endpoint.instance) for ip in ips]


def _published(view: View) -> Routes:
    return _routes(view, view.members.render(Page.of), resolved=False)


def _routes(view: View, pages: list[Page], resolved: bool) -> Routes:
    canary, repeats = view.service.canary, view.lasting.get(_repeats, view)[resolved]
    return Routes(pages, view.cache.stopwatch, canary.percent if canary else None, repeats)


def _repeats(_view: View) -> tuple[Repeats, Repeats]:
    return Repeats(), Repeats()


def _hosts_of_each(views: Iterable[View]) -> list[set[str]]:
    return [view.cache.get(_hosts, view) for view in views]


def _hosts(view: View) -> set[str]:
    pages = view.members.render(Page.of)
    return {*page.cache.get(_page_hosts, page) for page in pages}


def _page_hosts(page: Page) -> set[str]:
    hosts = {each.address.rpartition(":")[0] for each in page.endpoints}
    return {host for host in hosts if not address.is_ip(host)}
