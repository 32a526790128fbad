"""The ledger's file: its schema, the migrations that lead there, and the connection that this package shares."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from zspa.agent.ledger.migrations import MIGRATIONS
from zspa.formats import Format
from zspa.sqlite import insert_all

# Pages keep their default size, since keys that come in no order have a page of each index written for each record.
_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 4000;
PRAGMA cache_size = -16000;
PRAGMA journal_size_limit = 20000000;
"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE tables (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, key BLOB);
CREATE TABLE records (
    id INTEGER PRIMARY KEY, tbl INTEGER, key TEXT, displaced INTEGER, alive INTEGER, seen BLOB, state BLOB);
CREATE INDEX records_by_key ON records (tbl, key);
CREATE INDEX records_without_row ON records (tbl) WHERE displaced AND alive;
CREATE TABLE names (
    tbl INTEGER, name TEXT, record INTEGER, successor INTEGER, generation INTEGER,
    PRIMARY KEY (tbl, name)) WITHOUT ROWID;
CREATE TABLE doubts (
    tbl INTEGER, name TEXT, fresh INTEGER, accepted INTEGER, sent REAL, PRIMARY KEY (tbl, name)) WITHOUT ROWID;
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, domain TEXT, topic TEXT, count INTEGER, time REAL, parcel BLOB);
CREATE INDEX outbox_by_topic ON outbox (domain, topic, id, count, time);
CREATE TABLE conflicts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, open INTEGER, clash BLOB UNIQUE, conflict BLOB);
CREATE TABLE holds (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, tbl INTEGER, name TEXT, kind TEXT, count INTEGER, hold BLOB,
    UNIQUE (tbl, name, kind));
CREATE TABLE journal (
    id INTEGER PRIMARY KEY, reach INTEGER, time REAL, tbl INTEGER, event TEXT, detail TEXT, keys TEXT);
CREATE INDEX journal_by_reach ON journal (reach);
PRAGMA user_version = {Format.LEDGER.version};
COMMIT;
"""


def as_json(values: object) -> str:
    """One parameter in place of thousands."""
    return msgspec.json.encode(values).decode()


class Database:
    """For the modules of this package alone. Raises `sqlite3.DatabaseError` for a file that is no ledger."""

    def __init__(self, path: Path | str, now: Callable[[], float]) -> None:
        self.now = now
        self._connection = sqlite3.connect(path, isolation_level=None, cached_statements=400)
        found = self.one("PRAGMA user_version")
        Format.LEDGER.check(found, path)
        self._connection.executescript(_SETUP if found else _SETUP + _SCHEMA)
        for version in range(found, Format.LEDGER.version) if found else ():
            # Each is one transaction, so a kill leaves the ledger in one format or the next.
            with self.transaction():
                MIGRATIONS[version](self._connection)
                self.run(f"PRAGMA user_version = {version + 1}")

    def close(self) -> None:
        self._connection.close()

    def size(self) -> int:
        return int(self.one("PRAGMA page_count") * self.one("PRAGMA page_size"))

    def insert_all(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        insert_all(self._connection.cursor(), sql, rows)

    def run(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        return self._connection.execute(sql, parameters)

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            with self.transaction():
                self._connection.executemany(sql, rows)

    def one(self, sql: str, *parameters: Any) -> Any:
        row = self.run(sql, *parameters).fetchone()
        return row and row[0]

    def among(self, sql: str, values: Sequence[str | int], *parameters: Any) -> list[Any]:
        """The rows of a query that joins `wanted`, a table with a `value` for each of `values`, repeats too."""
        query = f"WITH wanted AS (SELECT value FROM json_each(?)) {sql}"
        return self.run(query, as_json(values), *parameters).fetchall() if values else []

    @contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        """One inside another is part of it. Without `keep` it is a rehearsal."""
        if self._connection.in_transaction:
            yield
            return
        self.run("BEGIN")
        try:
            yield
            if keep:
                self._connection.commit()
        finally:
            self._connection.rollback()
