"""Carries clients across `os.fork`.

A child inherits gRPC's sockets and locks but not its threads, and gRPC's own remedy may be off.
It does start afresh once its last channel has closed, so clients close theirs around each fork.
"""

import os
import threading
import time
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

# How long a fork waits for gRPC to stop. A channel that is not ours keeps it running for good, so
# after a wait in vain the next is brief.
PATIENT, BRIEF = 2.0, 0.05
# One look can miss the last of gRPC's work, and a child forked then hangs.
LOOKS = 5

_GRPC_THREADS = ("event_engine", "lifeguard", "grpc_", "default-executo", "resolver-execut")


class Pausable(Protocol):
    def paused(self) -> AbstractContextManager[None]:
        """Use no gRPC inside."""


lock = threading.RLock()  # no fork happens while it is held
_members: WeakSet[Pausable] = WeakSet()
_pauses = ExitStack()
_patience = PATIENT


def register(member: Pausable) -> None:
    """Call once the member has made a channel."""
    with lock:
        _members.add(member)
        _hook()


@cache
def _hook() -> None:
    # Not at import. gRPC adds its hooks at its first channel, and they freeze its calls. Hooks
    # added later run outside those, so ours can still end a call.
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume)


def _pause() -> None:
    global _patience
    lock.acquire()
    _pauses.callback(lock.release)
    for member in _members:
        _pauses.enter_context(member.paused())
    deadline, quiet = time.monotonic() + _patience, 0
    while quiet < LOOKS and (quiet or time.monotonic() < deadline):
        time.sleep(0.002)
        quiet = 0 if _grpc_runs() else quiet + 1
    _patience = PATIENT if quiet else BRIEF


def _resume() -> None:
    _pauses.pop_all().close()


def _grpc_runs() -> bool:
    """It shuts down in the background, and only its threads show when it has."""
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            if (thread / "comm").read_text(errors="replace").startswith(_GRPC_THREADS):
                return True
    return False
