"""What is particular to SQLite."""

import sqlite3
from collections.abc import Sequence
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from zspa.agent.connectors.sql.databases.base import LOCK_SECONDS, Database, Query
from zspa.agent.connectors.tables import Column, Key
from zspa.agent.inserts import insert_all
from zspa.errors import ConfigError, Error


class SQLite(Database):
    setup = ("PRAGMA foreign_keys = ON",)
    begin_reading = ("BEGIN",)
    begin_writing = ("BEGIN IMMEDIATE",)
    serial_keys = True
    _inode: int | None = None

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
            connection.text_factory = _text_or_bytes
            return connection

        return sa.create_engine("sqlite://", poolclass=sa.NullPool, creator=connect)

    def is_replaced(self) -> bool:
        before, self._inode = self._inode, self.path.stat().st_ino if self.path.exists() else None
        return before != self._inode

    def reflect(self, connection: sa.Connection, schema: str | None, table: str) -> list[Any]:
        declared: dict[str, str] = dict(
            connection.exec_driver_sql("SELECT name, type FROM pragma_table_xinfo(?)", (table,)).all()
        )
        return [one | {"declared": declared[one["name"]]} for one in super().reflect(connection, schema, table)]

    def column(self, reflected: Any) -> Column:
        column = super().column(reflected)
        if column.kind in ("date", "time", "datetime"):
            return replace(column, zoned=True, as_text=True)
        # SQLAlchemy also calls a type that it does not know, such as STRING or UUID, NUMERIC.
        unknown = column.kind == "decimal" and not reflected["declared"].upper().startswith(("NUM", "DEC", "MONEY"))
        return replace(column, kind="any") if unknown or column.kind in ("bytes", "json") else column

    def is_serial(self, connection: sa.Connection, table: str, reflected: Any) -> bool:
        # Any other key than the row id has an index, INT PRIMARY KEY too.
        return not connection.exec_driver_sql(
            "SELECT 1 FROM pragma_index_list(?) WHERE origin = 'pk'", (table,)
        ).first()

    def recycles_keys(self, connection: sa.Connection, table: str) -> bool:
        sql = "SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE AND sql LIKE '%AUTOINCREMENT%'"
        return not connection.exec_driver_sql(sql, (table,)).first()

    def bound_value(self, value: Any) -> Any:
        if isinstance(value, Decimal):
            return float(value) if Decimal(repr(float(value))) == value else str(value)
        return str(value) if isinstance(value, date | time) else super().bound_value(value)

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
            cursor.connection.text_factory = _text_or_bytes
        return super().fetch(cursor, sql, parameters)

    def insert_all(self, cursor: Any, sql: str, rows: list[Key]) -> None:
        insert_all(cursor, sql, rows)

    def fingerprint(self, query: Query, listings: Sequence[tuple[str, int]]) -> object:
        return query("PRAGMA data_version")

    def failure(self, error: Exception, text: str) -> Error:
        if isinstance(error, sqlite3.DatabaseError) and "file is not a database" in text:
            return ConfigError(f"solution: {self.path} is not a SQLite database; correct the path")
        return super().failure(error, text)


def _text_or_bytes(stored: bytes) -> str | bytes:
    """SQLite keeps whatever it is given. What is not UTF-8 travels as bytes, rather than stop its whole table."""
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return stored
