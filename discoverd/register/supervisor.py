"""Runs a service as a child, and ties its registration to the child's life and to signals."""

import asyncio
import signal
from asyncio.subprocess import Process
from collections.abc import Sequence
from contextlib import suppress
from itertools import count

import structlog

from discoverd.errors import Error
from discoverd.register.registration import Registration
from discoverd.util import address, process, tasks

STOP_GRACE = 10.0  # between SIGTERM and SIGKILL


async def supervise(registration: Registration, command: Sequence[str]) -> int:
    """Return the exit code. A second signal cuts the drain short."""
    signals: asyncio.Queue[None] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signals.put_nowait, None)
    child = await _spawn(command) if command else None
    if child:
        loop.add_signal_handler(signal.SIGHUP, process.signal_group, child.pid, signal.SIGHUP)
    else:
        loop.add_signal_handler(signal.SIGHUP, signals.put_nowait, None)

    async def live() -> None:
        await tasks.race(stay_registered(), signals.get())
        await tasks.race(registration.drain(), signals.get())

    async def stay_registered() -> None:
        if child:
            await _accepting(registration.address)
        await registration.start()
        await asyncio.Future()

    try:
        await tasks.race(live(), *([child.wait()] if child else []))
        if child and child.returncode is not None:
            return process.exit_code(child.returncode)
    finally:
        # The child first: a draining record tells callers that their work there may still finish.
        if child:
            await _stop(child)
        await registration.stop()
    code = process.exit_code(child.returncode or 0) if child else 0
    return 0 if code == 128 + signal.SIGTERM else code  # we sent that signal ourselves


async def _spawn(command: Sequence[str]) -> Process:
    try:
        # In its own session, or Ctrl-C would reach it before it has drained.
        return await asyncio.create_subprocess_exec(
            *command,
            env=process.INHERITED,
            start_new_session=True,
            preexec_fn=process.die_with_parent,
        )
    except OSError as error:
        raise Error(f"cannot run {command[0]}: {error.strerror}") from None


async def _accepting(where: str) -> None:
    for attempt in count():
        with suppress(OSError):
            _, writer = await tasks.within(1, asyncio.open_connection(*address.split(where)))
            writer.close()
            return
        if attempt == 100:
            structlog.get_logger().warning("not registered: no one listens yet", address=where)
        await asyncio.sleep(0.05)


async def _stop(child: Process) -> None:
    process.signal_group(child.pid, signal.SIGTERM)
    try:
        await tasks.within(STOP_GRACE, child.wait())
    except TimeoutError:
        process.signal_group(child.pid, signal.SIGKILL)
        await child.wait()
