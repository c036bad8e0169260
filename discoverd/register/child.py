"""The service's process, with all that it starts, and whether the address is really its own."""

import asyncio
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Self

import psutil
import structlog

from discoverd.errors import Error
from discoverd.util import address, process
from discoverd.util.tcp import dial, listen

STOP_GRACE = 10.0  # between SIGTERM and SIGKILL
POLL = 0.05

log = structlog.get_logger()


class Child:
    def __init__(self, leader: asyncio.subprocess.Process, where: str, occupied: bool) -> None:
        self.leader = leader
        self._where, self._occupied = where, occupied

    @classmethod
    async def start(cls, command: Sequence[str], where: str, proxied: bool) -> Self:
        occupied = not proxied and await _accepts(where)
        try:
            # In its own session, or Ctrl-C would reach it before it has drained.
            leader = await asyncio.create_subprocess_exec(
                *command,
                env=process.INHERITED,
                start_new_session=True,
                preexec_fn=process.die_with_parent,
            )
        except OSError as error:
            raise Error(f"cannot run {command[0]}: {error.strerror}") from None
        return cls(leader, where, occupied)

    def hang_up(self) -> None:
        """Not the whole group: it would kill the workers that a server is about to replace."""
        with suppress(ProcessLookupError):
            os.kill(self.leader.pid, signal.SIGHUP)

    def _signal_all(self, number: int) -> None:
        process.signal_group(self.leader.pid, number)

    async def has_the_address(self) -> None:
        """Wait until what answers at the address, if anything does, can only be the child.

        A free address is enough, since the child of `docker run -p` owns no socket.
        """
        if not self._occupied:
            return
        log.warning(
            "not registered: another process listens on the address",
            address=self._where,
            hint="if it is a proxy for the command, give --proxied",
        )
        host, port = address.split(self._where)
        while await _accepts(self._where):
            # On another host, it is a proxy that leads to one of the child's ports.
            if (ports := self._ports()) and (port in ports or not _is_local(host)):
                return
            await asyncio.sleep(5 * POLL)

    async def stop(self) -> None:
        """A shell ends at SIGTERM while its server is still finishing, so wait for them all."""
        self._signal_all(signal.SIGTERM)
        try:
            await asyncio.wait_for(self._all_ended(), STOP_GRACE)
        except TimeoutError:
            log.warning(
                "killing the service", reason=f"it still ran {STOP_GRACE:g} s after SIGTERM"
            )
            self._signal_all(signal.SIGKILL)
            await self._all_ended()

    async def _all_ended(self) -> None:
        await self.leader.wait()
        while any(self._group()):
            await asyncio.sleep(POLL)

    def _group(self) -> Iterator[psutil.Process]:
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getpgid(pid) != self.leader.pid:
                    continue
                # In a container there may be no one to reap the dead.
                if (member := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                    yield member

    def _ports(self) -> set[int]:
        ports: set[int] = set()
        for member in self._group():
            with suppress(psutil.Error):
                sockets = member.net_connections("tcp")
                ports.update(
                    s.laddr[1] for s in sockets if s.laddr and s.status == psutil.CONN_LISTEN
                )
        return ports


async def _accepts(where: str) -> bool:
    with suppress(OSError):
        await dial(where, 1)
        return True
    return False


def _is_local(host: str) -> bool:
    with suppress(OSError):
        listen(address.join(host, 0)).close()
        return True
    return False
