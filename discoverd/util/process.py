"""What discoverd's own commands set up for their process, and keep from their children."""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
lazy import ctypes
lazy import platform

# The environment as the user gave it, for the commands that discoverd starts.
INHERITED = dict(os.environ)


def tame_grpc() -> None:
    """Call this before importing grpc."""
    # Its C core writes to stderr past our log, and its fork handlers stall each spawned command.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"


def hide_rich() -> None:
    """Call this before importing structlog, which loads `rich` if it can: 3 MB, and never used."""
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]  # importing it then fails


def import_lazily(*names: str) -> None:
    """Import these modules, but what they import only once it is used."""
    import_module("asyncio")  # the filter would undo the standard library's own lazy imports
    sys.set_lazy_imports_filter(lambda importer, *_: importer in names)
    sys.set_lazy_imports("all")
    try:
        for name in names:
            import_module(name)
    finally:
        sys.set_lazy_imports("normal")
        sys.set_lazy_imports_filter(None)


def share_one_heap() -> None:
    """Call this before starting a thread.

    glibc would give each thread a heap of its own, and each keeps the most that it ever needed.
    """
    if platform.libc_ver()[0] == "glibc":
        most_arenas = -8
        ctypes.CDLL(None).mallopt(most_arenas, 1)


def die_with_parent() -> None:
    """A `preexec_fn`: on Linux, the child gets SIGTERM even if its parent is killed outright."""
    if sys.platform == "linux":
        set_parent_death_signal = 1
        ctypes.CDLL(None).prctl(set_parent_death_signal, signal.SIGTERM)


def signal_group(pid: int, number: int) -> None:
    """Signal a child that leads its own session, and whatever it has started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, number)


def exit_code(returncode: int) -> int:
    """A child's status as a shell reports it."""
    return returncode if returncode >= 0 else 128 - returncode


def ending(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with {returncode}"
    return f"was ended by signal {-returncode} ({signal.strsignal(-returncode)})"
