"""What an agent asks of a SQL database, and the answers for one that we know nothing more of."""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import tzinfo
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sa

from zspa.agent.connectors.base import Faulted, Premature, Rejected
from zspa.agent.connectors.sql.column_types import ColumnType
from zspa.agent.mapping.times import zone_named
from zspa.agent.model.tables import Column, ForeignKey, Key, Kind
from zspa.agent.model.values import Exact, to_json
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

_ABOUT_VALUES = ("21", "22", "23", "27", "44", "45")
"""The classes of SQLSTATE with which the SQL standard blames the values in a statement."""

Query = Callable[..., list[Any]]
"""Takes SQL and, if it has any, a tuple of its parameters."""


class Listing(NamedTuple):
    """A query for all that is published of one table."""

    sql: str
    width: int
    path: str
    """The table's name, as SQL spells it."""


class Traits(NamedTuple):
    """What writing to one table must allow for."""

    is_view: bool = False
    transactional: bool = True
    counts_rows: bool = True
    """False where a rule or trigger may write in a statement's place, which then reports no rows."""
    has_triggers: bool = False
    hides_rows: bool = False
    modifier: str = ""
    """Words that follow INSERT and UPDATE."""


class Database:
    """Any database that SQLAlchemy knows. The subclasses are those that we test against."""

    driver: str | None = None
    """The one that our extra installs."""
    extra = "the database's driver"
    serial_keys = False
    """Whether a cursor tells the serial number that an insert was given."""
    prefers_row_lists = False
    """Whether `row_list` is also the better way to ask where an index serves."""
    seeks_by_rows = True
    """Whether an index serves `(a, b) > (?, ?)`. If not, each page of a listing would read all earlier ones."""
    stays_connected = True
    """Whether a connection may stay open between transactions."""
    triggers_change_keys = True
    """Whether a trigger can give a new row another key than the one that we wrote."""
    is_pooled = False
    """Whether each of our transactions may run in another session, which other clients use in between."""
    before_values = ""
    """Words that precede an insert's VALUES."""

    def __init__(self, time_zone: str | None) -> None:
        self.chosen_zone = zone_named(time_zone) if time_zone else None
        self.zone: tzinfo | None = self.chosen_zone
        """The one in which our sessions run. A server's own is known once a connection has been prepared."""

    def engine(self, url: sa.URL, base: Path) -> sa.Engine:
        if self.driver and "+" not in url.drivername:
            url = url.set(drivername=f"{url.drivername}+{self.driver}")
        arguments = self.connect_arguments(url)
        return sa.create_engine(url, poolclass=sa.NullPool, paramstyle="format", connect_args=arguments)

    def connect_arguments(self, url: sa.URL) -> dict[str, Any]:
        return {"connect_timeout": CONNECT_SECONDS} if self.driver else {}

    def prepare(self, connection: Any) -> None:
        """Set up a new connection."""

    def begin(self, cursor: Any, *, writing: bool) -> None:
        """Start a transaction, unless the driver does that by itself."""

    def commit(self, connection: Any) -> None:
        connection.commit()

    def disconnect(self, connection: Any) -> None:
        connection.invalidate()

    def is_outdated(self) -> bool:
        """Whether a connection that has stayed open must be made anew."""
        return False

    def shape(self, query: Query, schema: str | None, table: str) -> object:
        """Differs once the table's columns do."""
        return None

    def traits(self, connection: sa.Connection, schema: str | None, table: str) -> Traits:
        is_view = table in sa.inspect(connection).get_view_names(schema)
        return Traits(is_view, counts_rows=not is_view)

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

    def column_type(self, reflected: Any) -> ColumnType:
        kind, zoned = kind_of(reflected), bool(getattr(reflected["type"], "timezone", False))
        return ColumnType(Column(kind, zoned=zoned, zone=self.zone), write=to_json if kind == "json" else None)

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
        if isinstance(value, Exact):
            return value.value
        return to_json(value) if isinstance(value, dict | list) else value

    def runs(self, cursor: Any, rows: list[Key]) -> Iterator[list[Key]]:
        """Rows of parameters, `bound`, in one or more runs. The session is made ready for each as it is taken."""
        yield self.bound(rows)

    def row_list(self, columns: Sequence[sa.ColumnElement[Any]], rows: sa.ColumnClause[Any]) -> sa.Tuple:
        """What follows `(columns) IN`, so that one scan finds all of `rows`."""
        return sa.tuple_(rows)

    def fetch(self, cursor: Any, sql: str, parameters: Key) -> list[Any]:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall()) if cursor.description else []

    def write_each(self, cursor: Any, sql: str, rows: list[Key]) -> list[int]:
        """Run an update or delete for each row of parameters, and return how many rows each has touched."""
        counts = []
        for row in rows:
            cursor.execute(sql, row)
            counts.append(cursor.rowcount)
        return counts

    def insert_all(self, cursor: Any, sql: str, rows: list[Key]) -> int:
        """Insert rows whose keys are known, and return how many were taken. `sql` is for one row."""
        cursor.executemany(sql, rows)
        # A driver that cannot count says -1.
        return int(cursor.rowcount) if cursor.rowcount >= 0 else len(rows)

    def insert(self, cursor: Any, sql: str, rows: list[Key], serial: bool) -> list[Key | None]:
        """Returns the rows' keys, or None for one that was not taken. Unless they are `serial`, `sql` returns them."""
        keys: list[Key | None] = []
        for row in rows:
            cursor.execute(sql, row)
            if serial:
                # After an insert that was ignored, `lastrowid` is still that of an earlier row.
                keys.append((cursor.lastrowid,) if cursor.rowcount else None)
            else:
                keys.append(next(map(tuple, cursor.fetchall()), None))
        return keys

    def move_sequence(self, query: Query, sequence: str, numbers: Sequence[int]) -> None:
        """See to it that a sequence gives out none of these numbers, which we have written in its place."""

    def refuses(self, query: Query, column: Column, parameter: Any) -> bool:
        """Whether a column's type refuses a value. It is asked after a refusal that may not have named the column."""
        return False

    def stream(self, connection: Any) -> Any:
        """A cursor that fetches rows as they are asked for."""
        return connection.cursor()

    def fingerprint(self, query: Query, listings: Sequence[Listing]) -> object:
        """Differs once the result of any of these queries does."""
        return None

    def idle_fingerprint(self, *, patient: bool) -> object:
        """Needs no connection, and differs once anything in the database does. None if there is no such thing now."""
        return None

    def failure(self, error: Exception, text: str) -> Error:
        """What an exception of the driver means for the agent.

        Most say nothing sure, and are `Faulted`: the agent finds out, by trying other records, whose fault it is.
        """
        names = {kind.__name__ for kind in type(error).__mro__}
        state = getattr(error, "sqlstate", None) or ""
        if self.asks_for_patience(error):
            return Unreachable(text)
        if "IntegrityError" in names and any(word in text.lower() for word in ("foreign key", "unique", "duplicate")):
            return Premature(text)
        if names & {"IntegrityError", "DataError"} or state.startswith(_ABOUT_VALUES) or self.blames_values(error):
            return Rejected(text)
        return Faulted(text)

    def asks_for_patience(self, error: Exception) -> bool:
        """Whether other writers or a full disk are in the way. That other records land then proves nothing."""
        return False

    def blames_values(self, error: Exception) -> bool:
        """Whether the database says, in a way of its own, that it refuses the values."""
        return False


def kind_of(reflected: Any) -> Kind:
    return next((kind for types, kind in _KINDS if isinstance(reflected["type"], types)), "any")
