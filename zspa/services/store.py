"""The proxy's database."""

import sqlite3
from collections import defaultdict
from pathlib import Path
from typing import Any

from zspa.errors import Damaged
from zspa.formats import Format

_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE answers (
    turn INTEGER PRIMARY KEY, key BLOB NOT NULL UNIQUE, service TEXT, client TEXT, caller TEXT, question TEXT,
    asked REAL, stored REAL, size INTEGER, form TEXT, data BLOB
);
CREATE TABLE calls (subject TEXT PRIMARY KEY, call BLOB NOT NULL);
CREATE TABLE waiters (id TEXT PRIMARY KEY, call TEXT NOT NULL, waiter BLOB NOT NULL);
CREATE TABLE counts (name TEXT PRIMARY KEY, count NUMERIC NOT NULL);
PRAGMA user_version = {Format.PROXY_CACHE.version};
COMMIT;
"""


class Store:
    """Changes are on disk after `commit`. Any trouble is `Damaged`, after which it must be opened afresh."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._trouble: Damaged | None = None
        path.touch(mode=0o600)
        self._database = sqlite3.connect(path)
        try:
            [(found,)] = self.run("PRAGMA user_version")
            Format.PROXY_CACHE.check(found, path)
            if not found:
                for statement in _SCHEMA.split(";"):
                    self.run(statement)
            self.run("PRAGMA synchronous = FULL")
            self.run("BEGIN")
            self.counts: defaultdict[str, float] = defaultdict(int, self.run("SELECT name, count FROM counts"))
        except BaseException:
            self.close()
            raise
        self._saved_counts = self.counts.copy()

    def run(self, sql: str, *parameters: object) -> list[Any]:
        if not self._trouble:
            try:
                return self._database.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                fix = "free some disk space, or delete it to start with an empty cache"
                self._trouble = Damaged(f"cannot use {self._path}: {error}; {fix}")
        raise self._trouble

    def commit(self) -> None:
        for name, count in self.counts.items():
            if count != self._saved_counts[name]:
                self.run("REPLACE INTO counts VALUES (?, ?)", name, count)
                self._saved_counts[name] = count
        self.run("COMMIT")
        # Outside a transaction, each read would lock and unlock the file.
        self.run("BEGIN")

    def close(self) -> None:
        self._database.close()
