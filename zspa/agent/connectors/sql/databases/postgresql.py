"""What is particular to PostgreSQL."""

from collections.abc import Callable, Sequence
from typing import Any

import sqlalchemy as sa

from zspa.agent.connectors.base import Premature, Rejected
from zspa.agent.connectors.sql.databases.base import LOCK_SECONDS, Database, Query
from zspa.agent.connectors.tables import ForeignKey, Key
from zspa.agent.convert import to_document
from zspa.agent.values import to_json
from zspa.errors import Error

_MOST_PREPARED_VALUES = 8
_NAME = "concat_ws('.', CASE WHEN NOT pg_table_is_visible(c.oid) THEN n.nspname END, c.relname)"
_NAMES = f"""
SELECT {_NAME} FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND NOT n.nspname ^@ 'pg_'
AND n.nspname <> 'information_schema' AND has_schema_privilege(n.oid, 'USAGE') AND NOT c.relname ^@ 'zspa_'
"""
_COLUMNS_OF = """ARRAY(
    SELECT attname::text FROM unnest({0}) WITH ORDINALITY AS part (number, place)
    JOIN pg_attribute ON attrelid = {1} AND attnum = number ORDER BY place
)"""
_FOREIGN_KEYS = f"""
SELECT DISTINCT {_COLUMNS_OF.format("conkey", "conrelid")}, {_NAME}, {_COLUMNS_OF.format("confkey", "confrelid")}
FROM pg_constraint JOIN pg_class c ON c.oid = coalesce(pg_partition_root(confrelid), confrelid)
JOIN pg_namespace n ON n.oid = c.relnamespace, to_regclass(concat_ws('.', quote_ident(%s), quote_ident(%s))) AS own
WHERE contype = 'f' AND (conrelid = own OR conrelid IN (SELECT relid FROM pg_partition_tree(own))) ORDER BY 1, 2
"""


class PostgreSQL(Database):
    driver = "psycopg"
    extra = "zspa[postgresql]"
    setup = (
        "SET TIME ZONE 'UTC'",
        "SET IntervalStyle = 'iso_8601'",
        f"SET lock_timeout = '{LOCK_SECONDS}s'",
        # With the default, meant for spinning disks, it scans 200,000 rows rather than look up a page of keys.
        "SET random_page_cost = 1.1",
        # An edit made while we write the same row then fails our transaction, instead of passing for our own.
        "SET default_transaction_isolation = 'repeatable read'",
    )
    # Given alternatives that share a part, such as one shop, it may look up only that and try them on every row.
    prefers_row_lists = True

    def __init__(self) -> None:
        self._checksums: dict[object, tuple[object, object]] = {}

    def prepare(self, connection: Any) -> None:
        from zspa.agent.connectors.sql.databases.postgresql_values import keep_exact

        super().prepare(connection)
        keep_exact(connection.driver_connection)

    def names(self, connection: sa.Connection) -> list[str]:
        """Those outside the search path have their schema in front. A partition's rows are listed with its table."""
        return list(connection.exec_driver_sql(_NAMES).scalars())

    def foreign_keys(self, connection: sa.Connection, schema: str | None, table: str) -> list[ForeignKey]:
        found = connection.exec_driver_sql(_FOREIGN_KEYS, (schema, table))
        return [ForeignKey(tuple(own), parent, tuple(theirs)) for own, parent, theirs in found]

    def bound_value(self, value: Any) -> Any:
        return value if isinstance(value, list) else super().bound_value(value)

    def can_compare(self, cursor: Any, union: str) -> bool:
        cursor.execute("SAVEPOINT zspa_trial")
        try:
            self.fetch(cursor, union, ())
        except Exception as error:
            # A mix of types, or of collations.
            if getattr(error, "sqlstate", None) not in ("42804", "42846", "42P21"):
                raise
            cursor.execute("ROLLBACK TO zspa_trial")
            is_comparable = False
        else:
            is_comparable = True
        cursor.execute("RELEASE zspa_trial")
        return is_comparable

    def row_list(self, columns: Sequence[sa.ColumnElement[Any]], rows: sa.ColumnClause[Any]) -> sa.Tuple:
        # A plain list is tried row by row. The first row, all null, gives the others the columns' types.
        typed = [sa.select(column).where(sa.false()).correlate(None).scalar_subquery() for column in columns]
        return sa.tuple_(sa.func.VALUES(*typed), rows)

    def fetch(self, cursor: Any, sql: str, parameters: Key) -> list[Any]:
        # A prepared search for many values keeps the plan of a table that was small then, and scans it as it grows.
        cursor.execute(sql, parameters, prepare=None if len(parameters) <= _MOST_PREPARED_VALUES else False)
        return list(cursor.fetchall()) if cursor.description else []

    def insert(self, cursor: Any, sql: str, rows: list[Key], serial: bool) -> list[Key]:
        # Pipelined: one round trip for all.
        cursor.executemany(sql, rows, returning=True)
        return [tuple(result.fetchone()) for result in cursor.results()]

    def reader(self, reflected: Any) -> Callable[[Any], Any] | None:
        return _unmistakable if isinstance(reflected["type"], sa.JSON) else None

    def stream(self, connection: Any) -> Any:
        return connection.cursor("zspa_listing")

    def fingerprint(self, query: Query, listings: Sequence[tuple[str, int]]) -> object:
        # While the snapshot stays the same nothing has committed, and no table need be read.
        snapshot, name = query("SELECT txid_current_snapshot()::text"), tuple(listings)
        if self._checksums.get(name, (None,))[0] != snapshot:
            checksum = "SELECT count(*), sum(hashtextextended(zspa_row::text, 0)) FROM ({}) AS zspa_row"
            self._checksums[name] = snapshot, [query(checksum.format(sql)) for sql, _ in listings]
        return self._checksums[name][1]

    def failure(self, error: Exception, text: str) -> Error:
        state = getattr(error, "sqlstate", None) or ""
        # Raised by a trigger, a view's check option, a generated column, a wrong type, or a value past a limit.
        if state.startswith(("P0", "44", "428", "54")) or "violates row-level security" in text:
            return Rejected(text)
        return Premature(text) if state in ("23503", "23505") else super().failure(error, text)


def _unmistakable(document: Any) -> Any:
    """A JSON string that itself spells JSON is quoted once more, since a receiver's JSON column reads such text."""
    return document if to_document(document) is document else to_json(document)
