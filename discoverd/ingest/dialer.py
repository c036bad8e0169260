"""Dials the instances that are held for a lost lease. It is the only time that the daemon does."""

import asyncio
import errno
from collections.abc import Callable
from contextlib import aclosing

from discoverd.catalog.catalog import Catalog
from discoverd.catalog.service import Update
from discoverd.catalog.view import View
from discoverd.errors import Unavailable
from discoverd.routing.router import Router
from discoverd.util import tasks
from discoverd.util.tcp import dial

INTERVAL = 0.7  # with the tick and the time-out, a dead instance leaves within 2 s
TICK = 0.1
TIMEOUT = 1.0
RATE = 1000  # dials a second, at most
AT_ONCE = 100

_OUR_FAULTS = errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.EADDRNOTAVAIL


class Dialer:
    def __init__(
        self, catalog: Catalog, router: Router, unreachable: Callable[[str], None]
    ) -> None:
        self._catalog, self._router, self._unreachable = catalog, router, unreachable
        self._time = catalog.clock.awake
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._holding = asyncio.Event()
        catalog.listen(self._updated)

    async def run(self) -> None:
        async with aclosing(tasks.Supervisor()) as supervisor:
            await tasks.race(self._keep_dialling(supervisor), supervisor.failure())

    def _updated(self, update: Update) -> None:
        if update.service.lost_leases.held:
            self._holding.set()

    async def _keep_dialling(self, supervisor: tasks.Supervisor) -> None:
        due: dict[str, float] = {}
        while True:
            held = self._catalog.held_addresses()
            due = {where: due.get(where, 0) for where in held}
            if not due:
                await tasks.wait_for_event(self._holding, None)
                continue
            for where in [where for where, at in due.items() if at <= self._time()]:
                await self._turns.acquire()
                due[where] = self._time() + INTERVAL
                supervisor.spawn(self._check(held[where], where))
                await asyncio.sleep(1 / RATE)
            await asyncio.sleep(TICK)

    async def _check(self, view: View, where: str) -> None:
        try:
            # While DNS fails, the router's last answer stands, as it does for the load balancers.
            for ip in await self._router.ips(view, where):
                if await _may_accept(ip):
                    return
            self._unreachable(where)
        except Unavailable:  # no answer from DNS says nothing about the instance
            return
        finally:
            self._turns.release()


async def _may_accept(where: str) -> bool:
    try:
        await tasks.race(dial(where, None), _time_out())
    except OSError as error:
        return error.errno in _OUR_FAULTS
    return True


async def _time_out() -> None:
    """In steps, so that time in which the daemon stood still does not count."""
    for _ in range(round(TIMEOUT / TICK)):
        await asyncio.sleep(TICK)
    raise TimeoutError
