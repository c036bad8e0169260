"""Runs a service as a child, and ties its registration to the child's life and to signals."""

import asyncio
import signal
from collections.abc import Sequence

import structlog

from discoverd.register.child import Child
from discoverd.register.registration import Registration
from discoverd.util import process, tasks

log = structlog.get_logger()


async def supervise(registration: Registration, command: Sequence[str], proxied: bool) -> int:
    """Return the exit code. A second signal cuts the drain short."""
    signals: asyncio.Queue[None] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        loop.add_signal_handler(number, signals.put_nowait, None)
    child = await Child.start(command, registration.address, proxied) if command else None
    if child:
        loop.add_signal_handler(signal.SIGHUP, child.hang_up)

    async def live() -> None:
        await tasks.race(stay_registered(), signals.get())
        await tasks.race(registration.drain(), signals.get())

    async def stay_registered() -> None:
        if child:
            await child.has_the_address()
        await registration.start()
        await registration.failure()

    try:
        await tasks.race(live(), *([child.leader.wait()] if child else []))
        if child and (ended := child.leader.returncode) is not None:
            log.warning("the service has ended", how=(how := process.ending(ended)))
            await registration.stop(ended=how)
            return process.exit_code(ended)
    finally:
        # The child first: a draining record tells callers that their work there may still finish.
        if child:
            await child.stop()
        await registration.stop()
    if not child or (ended := child.leader.returncode) is None:
        return 0
    log.info("the service has stopped", how=process.ending(ended))
    code = process.exit_code(ended)
    return 0 if code == 128 + signal.SIGTERM else code  # we sent that signal ourselves
