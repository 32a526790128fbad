"""What is particular to SQLite.

People restore a SQLite database by moving or copying another file into its place. A connection that is open then keeps
the old database's `-wal` file alive, which SQLite would replay onto the new one, and so corrupt it. Therefore we are
connected only during a transaction, and tell from the files alone whether anything has changed.
"""

import os
import re
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from datetime import time as time_of_day
from decimal import Decimal
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from zspa.agent.connectors.base import Stale
from zspa.agent.connectors.sql.column_types import ColumnType
from zspa.agent.connectors.sql.databases import sqlite_values
from zspa.agent.connectors.sql.databases.base import LOCK_SECONDS, Database, Listing, Query, Traits, kind_of
from zspa.agent.model.tables import Column, Key
from zspa.agent.model.values import Exact
from zspa.errors import ConfigError, Error
from zspa.sqlite import insert_all

_TICK_NANOSECONDS, _COARSE_TICK_NANOSECONDS = 20_000_000, 2_000_000_000
"""Two writes within this time may leave a file the same timestamp. The second is for disks that keep whole seconds."""
_LAST_COMMIT = slice(16, 40)
"""Where the header of a `-shm` file has the number, checksum and salt of the last frame that was committed."""
_DEFINITION = "SELECT sql FROM sqlite_master WHERE name = ? COLLATE NOCASE"
_TRIGGERS = """
SELECT sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = ? COLLATE NOCASE AND name NOT GLOB 'zspa_*'
"""


class SQLite(Database):
    serial_keys = True
    stays_connected = False
    triggers_change_keys = False
    _opened: int | None = None
    """The inode of the file that we last connected to."""
    _left_as: object = None
    """The file as it was after our last transaction."""

    def engine(self, url: sa.URL, base: Path) -> sa.Engine:
        if url.host:
            path = "/".join(filter(None, (url.host, url.database)))
            raise ConfigError(f'solution: sqlite://{path} names no file; write "sqlite:///{path}", with three slashes')
        self.path = base / Path(url.database or "").expanduser()

        def connect() -> sqlite3.Connection:
            if not self.path.is_file():
                raise ConfigError(f"solution: there is no SQLite file {self.path}; correct the path, or put it there")
            # Without `mode`, SQLite would make an empty database.
            uri = f"{self.path.absolute().as_uri()}?mode={'ro' if url.query.get('mode') == 'ro' else 'rw'}"
            connection = sqlite3.connect(uri, uri=True, timeout=LOCK_SECONDS, isolation_level=None)
            connection.text_factory = sqlite_values.text_or_bytes
            return connection

        return sa.create_engine("sqlite://", poolclass=sa.NullPool, creator=connect)

    def prepare(self, connection: Any) -> None:
        self._opened = _inode(self.path)
        connection.driver_connection.execute("PRAGMA foreign_keys = ON")

    def begin(self, cursor: Any, *, writing: bool) -> None:
        cursor.execute("BEGIN IMMEDIATE" if writing else "BEGIN")

    def commit(self, connection: Any) -> None:
        if _inode(self.path) != self._opened:
            raise Stale(f"{self.path} has been replaced")
        connection.commit()
        self._left_as = _identity(self.path)

    def is_outdated(self) -> bool:
        # A file that was copied over ours may have the same change counter, so SQLite would trust its cache.
        return _identity(self.path) != self._left_as

    def disconnect(self, connection: Any) -> None:
        """SQLite leaves the `-wal` file of a database that has been moved away, so we empty it into that database."""
        with suppress(OSError, sqlite3.Error):
            now = self.path.stat()
            # What has been written since belongs to the new database.
            if now.st_ino != self._opened and self._beside("-wal").stat().st_mtime_ns <= now.st_ctime_ns:
                connection.driver_connection.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
        super().disconnect(connection)

    def shape(self, query: Query, schema: str | None, table: str) -> object:
        columns = query("SELECT name, type FROM pragma_table_xinfo(?)", (table,))
        return columns, query(_DEFINITION, (table,)), query(_TRIGGERS, (table,))

    def traits(self, connection: sa.Connection, schema: str | None, table: str) -> Traits:
        definition = connection.exec_driver_sql(_DEFINITION, (table,)).scalar() or ""
        triggers = connection.exec_driver_sql(_TRIGGERS, (table,)).scalars().all()
        # Such a clause would drop our row, or delete another to make room. OR ABORT overrules it, but would also
        # overrule what a trigger says for its own statements. Then rows are counted instead.
        settles_conflicts = bool(re.search(r"\bON\s+CONFLICT\s+(IGNORE|REPLACE)\b", definition, re.IGNORECASE))
        may_overrule = not any(re.search(r"\b(OR\s+IGNORE|REPLACE\s)", one, re.IGNORECASE) for one in triggers)
        is_view = definition.startswith("CREATE VIEW")
        return Traits(
            is_view,
            counts_rows=not is_view and (may_overrule or not settles_conflicts),
            has_triggers=bool(triggers),
            modifier="OR ABORT" if settles_conflicts and may_overrule else "",
        )

    def reflect(self, connection: sa.Connection, schema: str | None, table: str) -> list[Any]:
        declared: dict[str, str] = dict(
            connection.exec_driver_sql("SELECT name, type FROM pragma_table_xinfo(?)", (table,)).all()
        )
        return [one | {"declared": declared[one["name"]]} for one in super().reflect(connection, schema, table)]

    def column_type(self, reflected: Any) -> ColumnType:
        return sqlite_values.column_type(kind_of(reflected), reflected["declared"], self.zone)

    def is_serial(self, connection: sa.Connection, table: str, reflected: Any) -> bool:
        # Any other key than the row id has an index, INT PRIMARY KEY too.
        return not connection.exec_driver_sql(
            "SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", (table,)
        ).first()

    def recycles_keys(self, connection: sa.Connection, table: str) -> bool:
        sql = "SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE AND sql LIKE '%AUTOINCREMENT%'"
        return not connection.exec_driver_sql(sql, (table,)).first()

    def bound_value(self, value: Any) -> Any:
        if isinstance(value, Exact):
            value = sqlite_values.parameter(value)
        if isinstance(value, Decimal):
            return float(value) if Decimal(repr(float(value))) == value else str(value)
        return str(value) if isinstance(value, date | time_of_day) else super().bound_value(value)

    def row_list(self, columns: Sequence[sa.ColumnElement[Any]], rows: sa.ColumnClause[Any]) -> sa.Tuple:
        return sa.tuple_(sa.func.VALUES(*[sa.null() for _ in columns]), rows)

    def fetch(self, cursor: Any, sql: str, parameters: Key) -> list[Any]:
        """The driver's own decoding halves the time, but stops at text that is not UTF-8."""
        cursor.connection.text_factory = str
        try:
            return super().fetch(cursor, sql, parameters)
        except sqlite3.OperationalError as error:
            if "UTF-8" not in str(error):
                raise
        finally:
            cursor.connection.text_factory = sqlite_values.text_or_bytes
        return super().fetch(cursor, sql, parameters)

    def insert_all(self, cursor: Any, sql: str, rows: list[Key]) -> int:
        return insert_all(cursor, sql, rows)

    def refuses(self, query: Query, column: Column, parameter: Any) -> bool:
        return type(parameter) is int and not -(2**63) <= parameter < 2**63

    def fingerprint(self, query: Query, listings: Sequence[Listing]) -> object:
        return query("PRAGMA data_version")

    def idle_fingerprint(self, *, patient: bool) -> object:
        """No connection of this process may be open: closing a file drops all the locks that the process has on it."""
        try:
            if patient and _is_too_recent(self.path.stat()):
                # Unlike `time.sleep`, this also works under libfaketime.
                threading.Event().wait(_TICK_NANOSECONDS / 1e9)
            # The log first: a checkpoint in between moves its content into the database.
            last_commit, status = self._last_commit(), self.path.stat()
        except OSError:
            return None
        return None if _is_too_recent(status) else (last_commit, _facts(status))

    def _last_commit(self) -> object:
        with suppress(FileNotFoundError):
            if size := self._beside("-wal").stat().st_size:
                with self._beside("-shm").open("rb") as index:
                    return size, index.read(_LAST_COMMIT.stop)[_LAST_COMMIT]
        return None

    def _beside(self, suffix: str) -> Path:
        return Path(f"{self.path.resolve()}{suffix}")

    def failure(self, error: Exception, text: str) -> Error:
        if _code(error) == sqlite3.SQLITE_NOTADB:
            return ConfigError(f"solution: {self.path} is not a SQLite database; correct the path")
        return super().failure(error, text)

    def asks_for_patience(self, error: Exception) -> bool:
        return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def _code(error: Exception) -> int:
    """The primary result code is the low byte of the extended one."""
    return (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF


def _facts(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _identity(path: Path) -> tuple[int, ...] | None:
    try:
        return _facts(path.stat())
    except OSError:
        return None


def _inode(path: Path) -> int | None:
    return identity[0] if (identity := _identity(path)) else None


def _is_too_recent(status: os.stat_result) -> bool:
    """Whether a further write could leave the file's timestamps as they are."""
    tick = _TICK_NANOSECONDS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NANOSECONDS
    return any(abs(time.time_ns() - changed) < tick for changed in (status.st_mtime_ns, status.st_ctime_ns))
