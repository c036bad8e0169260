"""Keeps the history in its file or, while that fails, in memory. It blocks its thread."""

import sqlite3
from collections.abc import Callable, Generator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from discoverd.state.history.book import Book, LevelRow
from discoverd.state.history.entry import EVERY, Entry

FILE, DAMAGED = "history", "history.damaged"
RETRY = 10.0
PRUNE_ROWS, PRUNE_EVERY = 1000, 3600.0
UNANNOUNCED = "the daemon ended without notice, at this time or within the next minute"

log = structlog.get_logger()


class Archive:
    def __init__(self, folder: Path, unix: Callable[[], float]) -> None:
        self.error: str | None = None
        self._folder, self._unix = folder, unix
        self._file: Book | None = None
        self._unsaved: Book | None = None
        self._was_damaged = self._has_begun = False
        self._retry_at = self._pruned_at = 0.0
        self._unpruned = 0

    @property
    def warning(self) -> str | None:
        if self.error:
            return f"the history file fails, so events may be missing: {self.error}"
        return f"earlier events were lost with {DAMAGED!r}" if self._was_damaged else None

    def write(self, entries: list[Entry], levels: list[LevelRow], running: bool) -> None:
        unix = self._unix()
        self._unpruned += len(entries) + len(levels)
        if unix >= self._retry_at or not running:
            with self._coping():
                book = self._open()
                earlier, earlier_levels = self._unsaved.everything() if self._unsaved else ([], [])
                if not self._has_begun and (alive_at := book.alive_at()):
                    earlier.insert(0, Entry(alive_at, EVERY, 0, "stale", UNANNOUNCED))
                book.add(earlier + entries, earlier_levels + levels, unix if running else None)
                self._has_begun, self._unsaved, self.error = True, None, None
                entries, levels = [], []
                self._prune(book, unix)
        if entries or levels:
            self._unsaved = self._unsaved or Book(":memory:")
            self._unsaved.add(entries, levels, None)
            self._prune(self._unsaved, unix)

    def read[T](self, ask: Callable[[Book], T]) -> list[T]:
        """The file's answer, and then that of what is not saved yet."""
        answers = []
        with self._coping():
            answers.append(ask(self._open()))
        return answers + ([ask(self._unsaved)] if self._unsaved else [])

    def _open(self) -> Book:
        if self._file is None:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (path := self._folder / FILE).exists():
                path.touch(mode=0o600)
            self._file = Book(str(path))
        return self._file

    def _prune(self, book: Book, unix: float) -> None:
        if self._unpruned >= PRUNE_ROWS or unix > self._pruned_at + PRUNE_EVERY:
            self._unpruned, self._pruned_at = 0, unix
            book.prune(unix)

    @contextmanager
    def _coping(self) -> Generator[None]:
        try:
            yield
        except Exception as error:  # a damaged file can make sqlite3 raise almost anything
            if self._file:
                self._file.close()
            self._file, reason = None, getattr(error, "strerror", None) or str(error)
            if not self.error:
                log.warning("history file fails", file=str(self._folder / FILE), reason=reason)
            self.error, self._retry_at = reason, self._unix() + RETRY
            if _is_damage(error):
                with suppress(OSError):
                    (self._folder / FILE).replace(self._folder / DAMAGED)
                    self.error, self._was_damaged, self._retry_at = None, True, 0


def _is_damage(error: Exception) -> bool:
    """Also a file whose tables are not ours."""
    if isinstance(error, sqlite3.OperationalError):
        return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_ERROR
    return not isinstance(error, OSError)
