"""Reads secrets, and writes files so that a crash leaves the old content or the new."""

import errno
import os
from collections.abc import Generator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from discoverd.errors import Invalid


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit and limit + 1)
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    if limit and len(content) > limit:
        raise Invalid(f"{path} is larger than {limit >> 20} MiB")
    return content


def require(*paths: Path | None) -> None:
    """Name the file that cannot be read, which the ssl module's errors do not."""
    for path in filter(None, paths):
        read_bytes(path)


def read_text(path: Path, limit: int | None = None) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8 text: save it as UTF-8") from None


def read_secret(path: Path) -> str:
    if secret := read_text(path).strip():
        return secret
    raise Invalid(f"{path} is empty")


@contextmanager
def replacing(path: Path, mode: int, owner: tuple[int, int] = (-1, -1)) -> Generator[BinaryIO]:
    """A new file, which takes the place of `path` if the block succeeds."""
    # A fixed name, so that crashes leave one stray file at most; hidden from `include *.conf`.
    draft = path.with_name(f".{path.name}.new")
    draft.unlink(missing_ok=True)
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            for user, group in ((-1, owner[1]), owner):
                with suppress(PermissionError):  # only root may give a file away
                    os.fchown(file.fileno(), user, group)
            os.fchmod(file.fileno(), mode)
            yield file
            sync(file)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def replace(path: Path, content: bytes, *, mode: int, owner: tuple[int, int]) -> None:
    with replacing(path, mode, owner) as file:
        file.write(content)


def sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Until then, a power loss can undo a rename or a delete."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems have no such call
            raise
    finally:
        os.close(descriptor)
