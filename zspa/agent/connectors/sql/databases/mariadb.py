"""What is particular to MariaDB and MySQL."""

from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.sql.databases.base import LOCK_SECONDS, Database, Query
from zspa.agent.connectors.tables import ForeignKey
from zspa.errors import Error

INDEXED_CHARACTERS = 100


class MariaDB(Database):
    driver = "pymysql"
    extra = "zspa[mariadb]"
    setup = (
        "SET time_zone = '+00:00', sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')",
        f"SET innodb_lock_wait_timeout = {LOCK_SECONDS}, lock_wait_timeout = {LOCK_SECONDS}",
        # A record and its children are then read as of one moment, whatever the server's default.
        "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ",
    )
    # Its reads then lock their rows, so nobody's edit slips between our reading and writing.
    begin_writing = ("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE",)
    serial_keys = True

    def engine(self, url: sa.URL, base: Path) -> sa.Engine:
        engine = super().engine(url, base)
        if engine.driver == self.driver and "read_timeout" not in url.query:
            sa.event.listen(engine, "do_connect", _greeted_in_time)
        return engine

    # SQLAlchemy learns all four from SHOW CREATE TABLE, which a user with column grants may not run.
    def reflect(self, connection: sa.Connection, schema: str | None, table: str) -> list[Any]:
        from sqlalchemy.dialects.mysql.base import ischema_names

        facts = "column_name, data_type, is_nullable, column_default, extra, character_maximum_length"
        return [
            {
                "name": name,
                "type": ischema_names.get(kind, sa.types.NullType)(),
                "nullable": nullable == "YES",
                "default": default,
                "computed": "GENERATED" in extra,
                "autoincrement": "auto_increment" in extra,
                "length": length or 0,
            }
            for name, kind, nullable, default, extra, length in connection.exec_driver_sql(
                f"SELECT {facts} FROM {about('columns')} ORDER BY ordinal_position", (schema, table)
            )
        ]

    def key(self, connection: sa.Connection, schema: str | None, table: str) -> tuple[str, ...]:
        sql = f"SELECT column_name FROM {about('statistics')} AND index_name = 'PRIMARY' ORDER BY seq_in_index"
        return tuple(connection.exec_driver_sql(sql, (schema, table)).scalars())

    def indexed(self, connection: sa.Connection, schema: str | None, table: str) -> list[str]:
        sql = f"SELECT column_name FROM {about('statistics')} AND seq_in_index = 1"
        return list(connection.exec_driver_sql(sql, (schema, table)).scalars())

    def foreign_keys(self, connection: sa.Connection, schema: str | None, table: str) -> list[ForeignKey]:
        referred = "concat_ws('.', nullif(referenced_table_schema, database()), referenced_table_name)"
        sql = (
            f"SELECT constraint_name, {referred}, column_name, referenced_column_name FROM {about('key_column_usage')} "
            "AND referenced_table_name IS NOT NULL ORDER BY constraint_name, ordinal_position"
        )
        keys = []
        for (_, parent), pairs in groupby(connection.exec_driver_sql(sql, (schema, table)), lambda row: row[:2]):
            own, theirs = zip(*[pair[2:] for pair in pairs], strict=True)
            keys.append(ForeignKey(own, parent, theirs))
        return keys

    def sorts_as_it_compares(self, reflected: Any) -> bool:
        # These sort by their members' positions, and compare as text.
        return type(reflected["type"]).__name__ not in ("ENUM", "SET")

    def can_compare(self, cursor: Any, union: str) -> bool:
        try:
            self.fetch(cursor, union, ())
        except Exception as error:
            # A mix of collations, or of types.
            if error.args[:1] in ((1267,), (1271,), (4078,)):
                return False
            raise
        return True

    def is_long(self, reflected: Any) -> bool:
        return bool(reflected["length"] > INDEXED_CHARACTERS)

    def for_join(self, table: sa.TableClause, long: Collection[str]) -> list[sa.FromClause]:
        parts = [sa.select(table)]
        if cut := [column for column in table.c if column.name in long]:
            # Cutting changes only the type of the values that are short anyway, to one that an index takes.
            # A value is cut to that width to be looked up, so it leaves room for longer spellings, such as ss for ß.
            most: sa.ColumnElement[int] = sa.literal_column(str(INDEXED_CHARACTERS))
            is_short = sa.and_(*[sa.func.char_length(column) <= most for column in cut])
            short = [sa.func.left(one, most + most).label(one.name) if one.name in long else one for one in table.c]
            parts = [sa.select(*short).where(is_short), sa.select(table).where(~is_short)]
        # A subquery with a limit gets a temporary index. MariaDB's hash join loses rows where collations differ.
        return [part.suffix_with(f"LIMIT {2**62}").subquery() for part in parts]

    def reader(self, reflected: Any) -> Callable[[Any], Any] | None:
        if isinstance(reflected["type"], sa.Time):
            return _time_of_day
        if isinstance(reflected["type"], sa.TIMESTAMP):
            return lambda moment: moment.replace(tzinfo=UTC) if isinstance(moment, datetime) else moment
        return None

    def stream(self, connection: Any) -> Any:
        from pymysql.cursors import SSCursor  # type: ignore[import-untyped]

        return connection.cursor(SSCursor)

    def fingerprint(self, query: Query, listings: Sequence[tuple[str, int]]) -> object:
        return [query(_mariadb_checksum(sql, width)) for sql, width in listings]

    def failure(self, error: Exception, text: str) -> Error:
        # A check constraint, a trigger's signal, a column without a default, and values that do not fit.
        refused = error.args and error.args[0] in (4025, 3819, 1644, 1364, 1292, 1265, 1366, 1906, 1153)
        return Rejected(text) if refused else super().failure(error, text)


def _greeted_in_time(dialect: Any, record: object, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """PyMySQL's `connect_timeout` ends before the server's greeting, and its `read_timeout` would cut long queries."""
    connection = dialect.connect(*arguments, **keywords, read_timeout=keywords["connect_timeout"])
    connection._read_timeout = None
    return connection


def about(view: str) -> str:
    """The rows of a view of MariaDB's catalogue that are about one table. Takes its schema, or null, and name."""
    return f"information_schema.{view} WHERE table_schema = coalesce(%s, database()) AND table_name = %s"


def _time_of_day(span: timedelta) -> object:
    return (datetime.min + span).time() if timedelta() <= span < timedelta(days=1) else span


def _mariadb_checksum(sql: str, width: int) -> str:
    names = [f"c{position}" for position in range(width)]
    row = ", ".join(f"coalesce(md5({name}), '')" for name in names)
    digest = f"cast(conv(left(md5(concat_ws(',', {row})), 15), 16, 10) AS UNSIGNED)"
    return f"WITH listing ({', '.join(names)}) AS ({sql}) SELECT count(*), sum({digest}) FROM listing"
