"""What an agent asks of a SQL database, and the answers for one that we know nothing more of."""

from collections.abc import Callable, Collection, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from zspa.agent.connectors.base import Premature, Rejected
from zspa.agent.connectors.tables import Column, ForeignKey, Key, Kind
from zspa.agent.values import to_json
from zspa.errors import Error, Unreachable

CONNECT_SECONDS = 5
LOCK_SECONDS = 5
_KINDS: list[tuple[type[Any] | tuple[type[Any], ...], Kind]] = [
    (sa.Boolean, "boolean"),
    (sa.Integer, "integer"),
    (sa.Float, "float"),
    (sa.Numeric, "decimal"),
    (sa.DateTime, "datetime"),
    (sa.Date, "date"),
    (sa.Time, "time"),
    (sa.JSON, "json"),
    ((sa.String, sa.Uuid), "text"),
    (sa.types._Binary, "bytes"),
]
_BOUND_AS_THEY_ARE = frozenset({type(None), bool, int, float, str, bytes})

Query = Callable[[str], list[Any]]


class Database:
    """Any database that SQLAlchemy knows. The subclasses are those that we test against."""

    driver: str | None = None
    """The one that our extra installs."""
    extra = "the database's driver"
    setup: Sequence[str] = ()
    begin_reading: Sequence[str] = ()
    begin_writing: Sequence[str] = ()
    serial_keys = False
    """Whether a cursor tells the serial number that an insert was given."""
    prefers_row_lists = False
    """Whether `row_list` is also the better way to ask where an index serves."""

    def engine(self, url: sa.URL, base: Path) -> sa.Engine:
        if self.driver and "+" not in url.drivername:
            url = url.set(drivername=f"{url.drivername}+{self.driver}")
        arguments = {"connect_timeout": CONNECT_SECONDS} if self.driver else {}
        return sa.create_engine(url, poolclass=sa.NullPool, paramstyle="format", connect_args=arguments)

    def prepare(self, connection: Any) -> None:
        for statement in self.setup:
            connection.cursor().execute(statement)
        connection.commit()

    def is_replaced(self) -> bool:
        """Whether, since the last call, another database has taken the place of the one that we connected to."""
        return False

    def names(self, connection: sa.Connection) -> list[str]:
        """Of its tables and views."""
        inspector = sa.inspect(connection)
        return inspector.get_table_names() + inspector.get_view_names()

    def reflect(self, connection: sa.Connection, schema: str | None, table: str) -> list[Any]:
        """SQLAlchemy's description of each column, which the methods below take."""
        return list(sa.inspect(connection).get_columns(table, schema))

    def key(self, connection: sa.Connection, schema: str | None, table: str) -> tuple[str, ...]:
        return tuple(sa.inspect(connection).get_pk_constraint(table, schema)["constrained_columns"])

    def foreign_keys(self, connection: sa.Connection, schema: str | None, table: str) -> list[ForeignKey]:
        return [
            ForeignKey(
                tuple(one["constrained_columns"]),
                ".".join(filter(None, (one["referred_schema"], one["referred_table"]))),
                tuple(one["referred_columns"]),
            )
            for one in sa.inspect(connection).get_foreign_keys(table, schema)
        ]

    def indexed(self, connection: sa.Connection, schema: str | None, table: str) -> list[str]:
        """The columns with which an index starts."""
        indexes = sa.inspect(connection).get_indexes(table, schema, include_auto_indexes=True)
        return [column for index in indexes for column in index["column_names"][:1] if column]

    def column(self, reflected: Any) -> Column:
        kind: Kind = next((kind for types, kind in _KINDS if isinstance(reflected["type"], types)), "any")
        filled = reflected.get("default") is not None or any(map(reflected.get, ("identity", "computed")))
        required = not reflected["nullable"] and not filled and reflected.get("autoincrement") is not True
        zoned = bool(getattr(reflected["type"], "timezone", False))
        return Column(kind, required, zoned, generated=bool(reflected.get("computed")))

    def is_serial(self, connection: sa.Connection, table: str, reflected: Any) -> bool:
        """Whether the database numbers rows in this column, the table's whole key."""
        return reflected.get("autoincrement") is True

    def recycles_keys(self, connection: sa.Connection, table: str) -> bool:
        """Whether a deleted row's serial number may be given to a new one."""
        return False

    def sorts_as_it_compares(self, reflected: Any) -> bool:
        return True

    def can_compare(self, cursor: Any, union: str) -> bool:
        """Whether the types and collations on the two sides of this query go together. It finds no rows."""
        return True

    def is_long(self, reflected: Any) -> bool:
        """Whether a value may be too long for an index."""
        return False

    def for_join(self, table: sa.TableClause, long: Collection[str]) -> list[sa.FromClause]:
        """Its rows, in parts to join in its place where no index serves, lest each row be compared with each."""
        return [table]

    def bound(self, rows: list[Key]) -> list[Key]:
        """Rows of parameters, as the driver takes them."""
        if _BOUND_AS_THEY_ARE.issuperset(map(type, chain.from_iterable(rows))):
            return rows
        return [tuple([v if type(v) in _BOUND_AS_THEY_ARE else self.bound_value(v) for v in row]) for row in rows]

    def bound_value(self, value: Any) -> Any:
        return to_json(value) if isinstance(value, dict | list) else value

    def row_list(self, columns: Sequence[sa.ColumnElement[Any]], rows: sa.ColumnClause[Any]) -> sa.Tuple:
        """What follows `(columns) IN`, so that one scan finds all of `rows`."""
        return sa.tuple_(rows)

    def fetch(self, cursor: Any, sql: str, parameters: Key) -> list[Any]:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.description else []

    def insert_all(self, cursor: Any, sql: str, rows: list[Key]) -> None:
        """Insert rows whose keys are known. `sql` is for one row, and returns nothing."""
        cursor.executemany(sql, rows)

    def insert(self, cursor: Any, sql: str, rows: list[Key], serial: bool) -> list[Key]:
        """Insert rows and return the keys that they were given. Unless these are `serial`, `sql` returns them."""
        keys = []
        for row in rows:
            cursor.execute(sql, row)
            keys.append((cursor.lastrowid,) if serial else tuple(cursor.fetchall()[0]))
        return keys

    def reader(self, reflected: Any) -> Callable[[Any], Any] | None:
        """What corrects this column's values as the driver gives them, if they need it."""
        return None

    def stream(self, connection: Any) -> Any:
        """A cursor that fetches rows as they are asked for."""
        return connection.cursor()

    def fingerprint(self, query: Query, listings: Sequence[tuple[str, int]]) -> object:
        """Differs once the result of any of these queries, each with its number of columns, does."""
        return None

    def failure(self, error: Exception, text: str) -> Error:
        """What an exception of the driver means for the agent."""
        names = {kind.__name__ for kind in type(error).__mro__}
        if "IntegrityError" in names and any(word in text.lower() for word in ("foreign key", "unique", "duplicate")):
            return Premature(text)
        # A programming error that carries no code of the server's is the driver refusing a value.
        is_local = not (getattr(error, "sqlstate", None) or (error.args and isinstance(error.args[0], int)))
        refusals = {"IntegrityError", "DataError", *["ProgrammingError"] * is_local}
        return Rejected(text) if names & refusals else Unreachable(text)
