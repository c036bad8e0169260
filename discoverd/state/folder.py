"""Gives each running daemon a state folder of its own.

Daemons in two containers can share a volume and a listen address. The second then takes `NAME.2`,
and so on. A lock marks a folder as in use, and its file says whose it was.
"""

import fcntl
from collections.abc import Generator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path

from xxhash import xxh3_64_hexdigest

LOCK = "lock"


@contextmanager
def claimed(first: Path, owner: str) -> Generator[Path]:
    """`owner` tells this daemon from others, and may change between its runs if it is alone."""
    with ExitStack() as stack:
        folder = first
        with suppress(OSError):  # the first save reports it, and a read-only state still opens
            folder = _claim(first, xxh3_64_hexdigest(owner.encode()), stack)
        yield folder


def _claim(first: Path, owner: str, stack: ExitStack) -> Path:
    further = sorted(
        lock.parent for lock in first.parent.glob(f"*/{LOCK}") if _follows(lock, first)
    )
    used = [first, *further] if further else []
    own = [folder for folder in used if _owner(folder) == owner]
    unused = (first.with_name(f"{first.name}.{n}") for n in count(2))
    for folder in chain(own, [first], further, unused):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as attempt, suppress(BlockingIOError):
            lock = attempt.enter_context((folder / LOCK).open("a"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Records are checked against the config, but what another's hooks applied is no guide.
            for ledger in folder.glob("hook-*") if further and folder not in own else ():
                ledger.unlink()
            lock.truncate(0)
            lock.write(owner)
            lock.flush()
            stack.push(attempt.pop_all())
            break
    return folder


def _follows(lock: Path, first: Path) -> bool:
    name, _, number = lock.parent.name.rpartition(".")
    return name == first.name and number.isdecimal()


def _owner(folder: Path) -> str:
    return (folder / LOCK).read_text() if (folder / LOCK).exists() else ""
