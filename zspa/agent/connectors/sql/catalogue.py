"""The tables of a SQL database, as it describes them."""

import warnings
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from zspa.agent.connectors.base import Stale
from zspa.agent.connectors.sql.column_types import ColumnType
from zspa.agent.connectors.sql.databases.base import Query
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.statements import Statements
from zspa.agent.model.tables import Columns, Key, Row, Selection, Table
from zspa.errors import Unreachable


def named(columns: Columns, rows: Sequence[Key]) -> list[Row]:
    return list(map(dict, map(zip, repeat(columns), rows)))


class SqlTable(msgspec.Struct):
    schema: str | None
    name: str
    path: str
    """Schema and name, as a person would write them in SQL."""
    described: Table
    statements: Statements
    shape: object
    """What `Database.shape` said just before it was described."""
    counts_rows: bool
    """Whether a statement's count of rows is the number that it has written."""
    indexed: set[str]
    """The columns with which an index starts."""
    long: frozenset[str]
    """The columns whose values may be too long for an index."""
    is_pageable: bool
    """Whether `>` on its key agrees with the key's order."""

    def needs_scan(self, by: Sequence[str]) -> bool:
        return self.indexed.isdisjoint(by)


class Catalogue:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._tables: dict[str, SqlTable] = {}
        self._shapes: dict[str, object] = {}
        self._checked_in: dict[str, int] = {}
        """The number of the transaction in which each table was last checked."""

    def __getitem__(self, table: str) -> SqlTable:
        if table not in self._tables and self.reflect(table) is None:
            raise Unreachable(f"the table {table} is gone")
        return self._tables[table]

    def check(self, selection: Selection, query: Query | None = None) -> None:
        """Raise `Stale` unless its tables are as they were described. They then stay so until the transaction ends.

        That is the session's open transaction, or the one in which `query` runs.
        """
        for name in selection.tables:
            if query is None and self._checked_in.get(name) == self._session.transactions:
                continue
            table, run = self[name], query or self._session.query
            with self._session.explained(about_no_record=True):
                run(table.statements.touch())
                if self._shape(run, table.schema, table.name) != table.shape:
                    for altered in selection.tables:
                        self._tables.pop(altered, None)
                    raise Stale(f"the table {name} has been altered")
            if query is None:
                self._checked_in[name] = self._session.transactions

    def names(self) -> list[str]:
        with self._session.explained(about_no_record=True), self._session.engine.connect() as connection:
            names = self._session.database.names(connection)
        return sorted(name for name in names if not name.startswith("zspa_"))

    def reflect(self, table: str) -> SqlTable | None:
        """Ask the database anew. None if it has no such table."""
        session = self._session
        with session.explained(about_no_record=True), session.engine.connect() as connection, warnings.catch_warnings():
            # About column types that SQLAlchemy does not know. Their values pass as they are.
            warnings.simplefilter("ignore", sa.exc.SAWarning)
            inspector = sa.inspect(connection)
            schema, _, name = table.rpartition(".")
            if inspector.has_table(table):
                found = self._reflected(connection, None, table)
            elif schema in inspector.get_schema_names() and inspector.has_table(name, schema):
                found = self._reflected(connection, schema, name)
            else:
                return None
        if self._shapes.setdefault(table, found.shape) != found.shape and not session.is_in_transaction:
            # Its prepared statements and temporary tables have the old types.
            session.close()
            self._shapes[table] = found.shape
        self._tables[table] = found
        return found

    def _shape(self, query: Query, schema: str | None, name: str) -> object:
        database = self._session.database
        return database.shape(query, schema, name), database.zone

    def _reflected(self, connection: sa.Connection, schema: str | None, name: str) -> SqlTable:
        database, shape = self._session.database, self._shape(self._session.query, schema, name)
        found = database.reflect(connection, schema, name)
        key = database.key(connection, schema, name)
        serial = any(key == (one["name"],) and database.is_serial(connection, name, one) for one in found)
        types = {one["name"]: self._column_type(one, key, serial) for one in found}
        traits = database.traits(connection, schema, name)
        described = Table(
            {column: one.column for column, one in types.items()},
            key,
            reuses_keys=serial,
            recycles_keys=serial and database.recycles_keys(connection, name),
            foreign_keys=tuple(database.foreign_keys(connection, schema, name)),
            is_view=traits.is_view,
            transactional=traits.transactional,
            has_triggers=traits.has_triggers,
            hides_rows=traits.hides_rows,
        )
        return SqlTable(
            schema,
            name,
            ".".join(self._session.quoted(part) for part in (schema, name) if part),
            described,
            Statements(self._session, schema, name, types, traits.modifier),
            shape,
            traits.counts_rows,
            indexed={*key[:1], *database.indexed(connection, schema, name)},
            long=frozenset(column["name"] for column in found if database.is_long(column)),
            is_pageable=all(database.sorts_as_it_compares(column) for column in found if column["name"] in key),
        )

    def _column_type(self, reflected: Any, key: Columns, is_serial: bool) -> ColumnType:
        found, is_in_key = self._session.database.column_type(reflected), reflected["name"] in key
        # SQLite lets most primary keys be null, but an agent cannot use such a row.
        takes_null = reflected["nullable"] and not is_in_key
        is_filled = (
            (is_in_key and is_serial) or reflected.get("default") is not None or reflected.get("autoincrement") is True
        )
        is_filled = is_filled or any(map(reflected.get, ("identity", "computed")))
        column = replace(
            found.column,
            required=not (takes_null or is_filled),
            generated=bool(reflected.get("computed")),
            declared=reflected.get("declared", ""),
        )
        return replace(found, column=column)
