"""The history's tables in SQLite. Their layout is a stored format."""

import sqlite3
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple

from discoverd.config.rules import Time
from discoverd.state.history.entry import Entry

FORMAT = 1
MAX_AGE, MAX_ROWS = 7 * 86400.0, 100_000

_COLUMNS = ", ".join(Entry.__struct_fields__)
_SCHEMA = f"""
BEGIN;
CREATE TABLE events (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, service TEXT NOT NULL, revision INTEGER NOT NULL,
    event TEXT NOT NULL, reason TEXT NOT NULL, key TEXT, address TEXT, version TEXT,
    count INTEGER NOT NULL
);
CREATE INDEX events_of_service ON events (service);
CREATE TABLE levels (id INTEGER PRIMARY KEY, time REAL NOT NULL, service TEXT NOT NULL, ready TEXT);
CREATE INDEX levels_of_service ON levels (service);
CREATE TABLE run (alive_at REAL);
INSERT INTO run VALUES (NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_ADD_LEVEL = """
INSERT INTO levels (time, service, ready) SELECT ?1, ?2, ?3
WHERE ?3 IS NOT (SELECT ready FROM levels WHERE service = ?2 ORDER BY id DESC LIMIT 1)
"""
# The first row that is both young enough and among the newest.
_FIRST_KEPT = """
SELECT max(coalesce(max(id), 0) - ?1 + 1, coalesce(
    (SELECT id FROM {0} WHERE time >= ?2 ORDER BY id LIMIT 1), max(id) + 1, 0
)) FROM {0}
"""

_decode = msgspec.json.Decoder(dict[str, int] | None).decode

LevelRow = tuple[
    float, str, str | None
]  # time, service, and its ready instances by version as JSON


class Question(NamedTuple):
    since: float
    scopes: Sequence[str] = ()  # none: all
    address: str | None = None
    limit: int = MAX_ROWS


class Book:
    """One database. What it reads is checked, since SQLite has no checksums.

    `run` has when a daemon last showed life, until it stops in good order.
    """

    def __init__(self, path: str) -> None:
        self._db = db = sqlite3.connect(path, timeout=1)
        db.text_factory = lambda text: text.decode(errors="replace")
        db.execute("PRAGMA cache_size = -256")  # kilobytes
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found == 0:
            db.executescript(_SCHEMA)
        elif found != FORMAT:
            raise OSError(f"it has format {found}, which is from a newer discoverd")

    def close(self) -> None:
        self._db.close()

    def alive_at(self) -> float | None:
        (found,) = self._db.execute("SELECT alive_at FROM run")
        return msgspec.convert(found, tuple[Time | None])[0]

    def add(
        self, entries: Iterable[Entry], levels: Iterable[LevelRow], alive_at: float | None
    ) -> None:
        with self._db as db:
            marks = ", ".join("?" * len(Entry.__struct_fields__))
            db.executemany(
                f"INSERT INTO events ({_COLUMNS}) VALUES ({marks})", map(astuple, entries)
            )
            db.executemany(_ADD_LEVEL, levels)
            db.execute("UPDATE run SET alive_at = ?", [alive_at])

    def prune(self, unix: float) -> None:
        with self._db as db:
            events, levels = (
                db.execute(_FIRST_KEPT.format(table), [MAX_ROWS, unix - MAX_AGE]).fetchone()[0]
                for table in ("events", "levels")
            )
            db.execute("DELETE FROM events WHERE id < ?", [events])
            # A service's last level before the cut still holds after it, unless it is gone.
            db.execute(
                "DELETE FROM levels WHERE id < ?1 AND (ready IS NULL OR id NOT IN "
                "(SELECT max(id) FROM levels WHERE id < ?1 GROUP BY service))",
                [levels],
            )

    def everything(self) -> tuple[list[Entry], list[LevelRow]]:
        levels = self._db.execute("SELECT time, service, ready FROM levels ORDER BY id").fetchall()
        return self.events(Question(0))[0], levels

    def events(self, question: Question) -> tuple[list[Entry], int]:
        """The newest that match, in the order of their writing, and the number of all that do."""
        where, values = "time >= ?", list[object]([question.since])
        if question.scopes:
            where += f" AND service IN ({', '.join('?' * len(question.scopes))})"
            values += question.scopes
        if question.address:
            where += " AND (address = ? OR count > 0)"  # a flood may hide it
            values.append(question.address)
        rows = self._db.execute(
            f"SELECT {_COLUMNS} FROM events WHERE {where} ORDER BY id DESC LIMIT ?",
            [*values, question.limit],
        )
        entries = [msgspec.convert(row, Entry) for row in rows][::-1]
        if len(entries) < question.limit:
            return entries, len(entries)
        count = self._db.execute(f"SELECT count(*) FROM events WHERE {where}", values)
        return entries, count.fetchone()[0]

    def knows(self, service: str) -> bool:
        rows = self._db.execute(
            "SELECT 1 FROM events WHERE service = ?1 UNION ALL "
            "SELECT 1 FROM levels WHERE service = ?1 LIMIT 1",
            [service],
        )
        return bool(rows.fetchall())

    def levels(self, service: str, since: float) -> list[tuple[float, dict[str, int] | None]]:
        """With the last one before that time."""
        rows = self._db.execute(
            "SELECT time, ready FROM levels WHERE service = ?1 AND id >= coalesce("
            "(SELECT max(id) FROM levels WHERE service = ?1 AND time < ?2), 0) ORDER BY id",
            [service, since],
        )
        return [(msgspec.convert(time, Time), _decode(ready or "null")) for time, ready in rows]

    def flips(self, scopes: Sequence[str]) -> list[tuple[float, str, str]]:
        """The time, scope and event of each change of freshness."""
        rows = self._db.execute(
            "SELECT time, service, event FROM events WHERE event IN ('stale', 'fresh') "
            f"AND service IN ({', '.join('?' * len(scopes))}) ORDER BY id",
            scopes,
        )
        return msgspec.convert(rows.fetchall(), list[tuple[Time, str, str]])
