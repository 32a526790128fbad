"""The tables of a SQL database, as it describes them."""

import warnings
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import msgspec
import sqlalchemy as sa

from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.statements import Statements
from zspa.agent.connectors.tables import Column, Columns, Key, Row, Table
from zspa.agent.values import to_json
from zspa.errors import Unreachable


class SqlTable(msgspec.Struct):
    schema: str | None
    name: str
    path: str
    """Schema and name, as a person would write them in SQL."""
    described: Table
    statements: Statements
    is_view: bool
    readers: dict[str, Callable[[Any], Any]]
    indexed: set[str]
    """The columns with which an index starts."""
    long: frozenset[str]
    """The columns whose values may be too long for an index."""
    is_pageable: bool
    """Whether `>` on its key agrees with the key's order."""

    def needs_scan(self, by: Sequence[str]) -> bool:
        return self.indexed.isdisjoint(by)

    def named(self, columns: Columns, fetched: Sequence[Key]) -> list[Row]:
        rows = list(map(dict, map(zip, repeat(columns), fetched)))
        for column, reader in self.readers.items():
            for row in rows:
                if row.get(column) is not None:
                    row[column] = reader(row[column])
        return rows

    def parameters(self, columns: Columns, rows: Sequence[Row]) -> list[Key]:
        if documents := [column for column in columns if self.described.columns[column].kind == "json"]:
            rows = [row | {name: to_json(row[name]) for name in documents if row[name] is not None} for row in rows]
        return list(map(tuple, map(dict.values, rows)))


class Catalogue:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._tables: dict[str, SqlTable] = {}

    def __getitem__(self, table: str) -> SqlTable:
        if table not in self._tables and self.reflect(table) is None:
            raise Unreachable(f"the table {table} is gone")
        return self._tables[table]

    def names(self) -> list[str]:
        with self._session.explained(), self._session.engine.connect() as connection:
            names = self._session.database.names(connection)
        return sorted(name for name in names if not name.startswith("zspa_"))

    def reflect(self, table: str) -> SqlTable | None:
        """Ask the database anew. None if it has no such table."""
        with self._session.explained(), self._session.engine.connect() as connection, warnings.catch_warnings():
            # About column types that SQLAlchemy does not know. Their values pass as they are.
            warnings.simplefilter("ignore", sa.exc.SAWarning)
            inspector = sa.inspect(connection)
            schema, _, name = table.rpartition(".")
            if inspector.has_table(table):
                self._tables[table] = self._reflected(connection, None, table)
            elif schema in inspector.get_schema_names() and inspector.has_table(name, schema):
                self._tables[table] = self._reflected(connection, schema, name)
            else:
                return None
        return self._tables[table]

    def _reflected(self, connection: sa.Connection, schema: str | None, name: str) -> SqlTable:
        database = self._session.database
        found = database.reflect(connection, schema, name)
        columns = {column["name"]: database.column(column) for column in found}
        key = database.key(connection, schema, name)
        serial = any(key == (one["name"],) and database.is_serial(connection, name, one) for one in found)
        if serial:
            columns[key[0]] = Column("integer")
        foreign_keys = tuple(database.foreign_keys(connection, schema, name))
        is_view = name in sa.inspect(connection).get_view_names(schema)
        recycles = serial and database.recycles_keys(connection, name)
        return SqlTable(
            schema,
            name,
            ".".join(self._session.spelled(part) for part in (schema, name) if part),
            Table(columns, key, reuses_keys=serial, recycles_keys=recycles, foreign_keys=foreign_keys, is_view=is_view),
            Statements(self._session, schema, name),
            is_view=is_view,
            readers={column["name"]: reader for column in found if (reader := database.reader(column))},
            indexed={*key[:1], *database.indexed(connection, schema, name)},
            long=frozenset(column["name"] for column in found if database.is_long(column)),
            is_pageable=all(database.sorts_as_it_compares(column) for column in found if column["name"] in key),
        )
