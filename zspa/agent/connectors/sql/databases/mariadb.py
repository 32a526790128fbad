"""What is particular to MariaDB and MySQL."""

import re
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import chain, groupby
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa
from msgspec.structs import replace

from zspa.agent.connectors.sql.column_types import ColumnType
from zspa.agent.connectors.sql.databases import mariadb_values
from zspa.agent.connectors.sql.databases.base import LOCK_SECONDS, Database, Listing, Query, Traits
from zspa.agent.mapping.times import WEEKLY_MOMENTS, zone_of_server
from zspa.agent.model.tables import ForeignKey, Key
from zspa.errors import ConfigError

INDEXED_CHARACTERS = 100

_MODES_ON = {"STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO"}
"""Without them a value that does not fit is cut short, and the key 0 becomes the next number."""
_MODES_OFF = {"EMPTY_STRING_IS_NULL"}
_MOST_EAST = timedelta(hours=13)
_MIXED_COLLATIONS = (1267, 1270, 1271)
_SIXTY = " UNION ALL ".join(f"SELECT {number} AS n" for number in range(60))
_OFFSETS = f"""
SELECT timestampdiff(SECOND, '1970-01-01', from_unixtime(moment)) - moment FROM (
    SELECT {WEEKLY_MOMENTS.start} + {WEEKLY_MOMENTS.step} * (60 * high.n + low.n) AS moment
    FROM ({_SIXTY}) AS high, ({_SIXTY}) AS low
) AS moments WHERE moment < {WEEKLY_MOMENTS.stop} ORDER BY moment
"""
_FACTS = {
    "name": "column_name",
    "data_type": "data_type",
    "declared": "column_type",
    "nullable": "is_nullable = 'YES'",
    "default": "column_default",
    "extra": "extra",
    "length": "character_maximum_length",
    "precision": "numeric_precision",
    "scale": "numeric_scale",
    "fraction": "datetime_precision",
}
_WITHOUT_ROLLBACK = """
SELECT table_name FROM information_schema.tables JOIN information_schema.engines USING (engine)
WHERE table_schema = coalesce(%s, database()) AND transactions <> 'YES'
"""
_TRIGGERS = """
SELECT action_statement FROM information_schema.triggers
WHERE event_object_schema = coalesce(%s, database()) AND event_object_table = %s
"""


class MariaDB(Database):
    driver = "pymysql"
    extra = "zspa[mariadb]"
    serial_keys = True
    seeks_by_rows = False

    def __init__(self, time_zone: str | None) -> None:
        super().__init__(time_zone)
        self._zones: dict[tuple[str, str], tzinfo] = {}
        self._zone_name: str | None = None
        """What the server calls `zone`. None if it does not know that one."""
        self._in_use: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        """The `time_zone` of each connection."""

    def engine(self, url: sa.URL, base: Path) -> sa.Engine:
        engine = super().engine(url, base)
        if engine.driver == self.driver and "read_timeout" not in url.query:
            sa.event.listen(engine, "do_connect", _greeted_in_time)
        return engine

    def prepare(self, connection: Any) -> None:
        cursor = connection.cursor()
        [(modes, own_zone, system_zone)] = self.fetch(cursor, "SELECT @@sql_mode, @@time_zone, @@system_time_zone", ())
        modes = ",".join({*modes.split(","), *_MODES_ON} - {"", *_MODES_OFF})
        timeouts = f"innodb_lock_wait_timeout = {LOCK_SECONDS}, lock_wait_timeout = {LOCK_SECONDS}"
        cursor.execute(f"SET sql_mode = %s, {timeouts}, sql_auto_is_null = 0, sql_select_limit = {2**64 - 1}", (modes,))
        # A record and its children are then read as of one moment, whatever the server's default.
        cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        self._in_use[cursor.connection] = own_zone
        self._learn_zone(cursor, own_zone, system_zone)
        self._use_zone(cursor, exact=False)
        cursor.connection.encoders[datetime] = lambda moment, _: mariadb_values.moment_literal(moment, self.zone or UTC)
        connection.commit()

    def _learn_zone(self, cursor: Any, own_zone: str, system_zone: str) -> None:
        if self.chosen_zone:
            # The server knows zones by name only if its administrator has loaded their tables.
            [(converted,)] = self.fetch(cursor, "SELECT convert_tz(now(), '+00:00', %s)", (self.chosen_zone.key,))
            self._zone_name = self.chosen_zone.key if converted else None
            if not converted and (datetime.now(self.chosen_zone).utcoffset() or timedelta()) > _MOST_EAST:
                fix = "load its zone tables with mariadb-tzinfo-to-sql"
                raise ConfigError(f"time_zone: MariaDB takes no offset past +13:00; {fix}")
            return
        if (own_zone, system_zone) not in self._zones:
            name = system_zone if own_zone == "SYSTEM" else own_zone
            zone = zone_of_server(name, lambda: [offset for (offset,) in self.fetch(cursor, _OFFSETS, ())])
            self._zones[own_zone, system_zone] = zone
        self.zone, self._zone_name = self._zones[own_zone, system_zone], own_zone

    def _use_zone(self, cursor: Any, *, exact: bool) -> None:
        """With `exact`, the session is at the zone's present offset: `now()` is the same, and no hour is repeated."""
        name = None if exact else self._zone_name
        if name is None:
            offset = f"{datetime.now(self.zone):%z}"
            name = f"{offset[:3]}:{offset[3:5]}"
        if self._in_use[cursor.connection] != name:
            cursor.execute("SET time_zone = %s", (name,))
            self._in_use[cursor.connection] = name

    def runs(self, cursor: Any, rows: list[Key]) -> Iterator[list[Key]]:
        """A TIMESTAMP passes through the session's local time, so one in a repeated hour needs a fixed offset."""
        rows = self.bound(rows)
        has_moments = datetime in map(type, chain.from_iterable(rows))
        runs = groupby(rows, lambda row: any(map(self._is_in_repeated_hour, row))) if has_moments else [(False, rows)]
        for is_ambiguous, run in runs:
            self._use_zone(cursor, exact=is_ambiguous)
            yield list(run)

    def _is_in_repeated_hour(self, value: Any) -> bool:
        if not (isinstance(value, datetime) and value.tzinfo and 1970 <= value.year < 9999):
            return False
        local = value.astimezone(self.zone)
        return local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()

    def begin(self, cursor: Any, *, writing: bool) -> None:
        if writing:
            # Its reads then lock their rows, so nobody's edit slips between our reading and writing.
            cursor.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")

    def shape(self, query: Query, schema: str | None, table: str) -> object:
        facts = "column_name, column_type, is_nullable, extra, column_default"
        columns = query(f"SELECT {facts} FROM {about('columns')} ORDER BY ordinal_position", (schema, table))
        engine = query(f"SELECT engine FROM {about('tables')}", (schema, table))
        return columns, engine, query(_TRIGGERS, (schema, table))

    def traits(self, connection: sa.Connection, schema: str | None, table: str) -> Traits:
        """MyISAM, Aria and others have no rollback. That also counts for a view on, or a trigger into, such a table."""
        view = connection.exec_driver_sql(f"SELECT view_definition FROM {about('views')}", (schema, table)).first()
        lasting = connection.exec_driver_sql(_WITHOUT_ROLLBACK, (schema,)).scalars().all()
        triggers = connection.exec_driver_sql(_TRIGGERS, (schema, table)).scalars().all()
        # A definition that this user may not see is empty. That, or a procedure that it calls, may name any table.
        is_affected = table in lasting or any(
            not definition or re.search(rf"(?<!\w)({re.escape(name)}|(?i:CALL))(?!\w)", definition)
            for definition in (*(view or ()), *triggers)
            for name in lasting
        )
        return Traits(is_view=view is not None, transactional=not is_affected, has_triggers=bool(triggers))

    # SQLAlchemy learns the next four from SHOW CREATE TABLE, which a user with column grants may not run.
    def reflect(self, connection: sa.Connection, schema: str | None, table: str) -> list[Any]:
        sql = f"SELECT {', '.join(_FACTS.values())} FROM {about('columns')} ORDER BY ordinal_position"
        columns = [dict(zip(_FACTS, row, strict=True)) for row in connection.exec_driver_sql(sql, (schema, table))]
        checks: Sequence[str] = ()
        if getattr(connection.dialect, "is_mariadb", False):
            # Its JSON is LONGTEXT with a check.
            sql = f"SELECT check_clause FROM {about('check_constraints').replace('table_schema', 'constraint_schema')}"
            checks = [check.replace('"', "`") for check in connection.exec_driver_sql(sql, (schema, table)).scalars()]
        for column in columns:
            column["computed"] = bool(re.search("(VIRTUAL|STORED) GENERATED", column["extra"]))
            column["autoincrement"] = "auto_increment" in column["extra"]
            column["is_json"] = f"json_valid(`{column['name']}`)" in checks
        return columns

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

    def column_type(self, reflected: Any) -> ColumnType:
        found = mariadb_values.column_type(reflected, self.zone or UTC)
        sequence = re.fullmatch(r"nextval\((.+)\)", reflected["default"] or "")
        return replace(found, sequence=sequence[1]) if sequence else found

    def move_sequence(self, query: Query, sequence: str, numbers: Sequence[int]) -> None:
        # It never moves a sequence back.
        query(f"SELECT setval({sequence.replace('%', '%%')}, {max(numbers):d})")

    def sorts_as_it_compares(self, reflected: Any) -> bool:
        # These sort by their members' positions, and compare as text.
        return reflected["data_type"] not in ("enum", "set")

    def can_compare(self, cursor: Any, union: str) -> bool:
        try:
            self.fetch(cursor, union, ())
        except Exception as error:
            # A mix of collations, or of types.
            if _number(error) in (*_MIXED_COLLATIONS, 4078):
                return False
            raise
        return True

    def is_long(self, reflected: Any) -> bool:
        return bool((reflected["length"] or 0) > INDEXED_CHARACTERS)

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

    def stream(self, connection: Any) -> Any:
        from pymysql.cursors import SSCursor  # type: ignore[import-untyped]

        return connection.cursor(SSCursor)

    def fingerprint(self, query: Query, listings: Sequence[Listing]) -> object:
        return [query(_checksum(listing.sql, listing.width)) for listing in listings]

    def asks_for_patience(self, error: Exception) -> bool:
        # A lock that was waited for too long, a deadlock, a full disk and a full table. Triggers signal any number.
        return _number(error) in (1205, 1213, 1021, 1114) and getattr(error, "sqlstate", None) in ("HY000", "40001")

    def blames_values(self, error: Exception) -> bool:
        # A trigger's signal; a column without a default; a value that is cut short, is for a generated column or is
        # too large to send; text that the column's character set lacks.
        return _number(error) in (1644, 1364, 1265, 1906, 1153, 3819, *_MIXED_COLLATIONS)


def _number(error: Exception) -> object:
    return error.args[0] if error.args else None


def _greeted_in_time(dialect: Any, record: object, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """PyMySQL's `connect_timeout` ends before the server's greeting, and its `read_timeout` would cut long queries."""
    connection = dialect.connect(*arguments, **keywords, read_timeout=keywords["connect_timeout"])
    connection._read_timeout = None
    return connection


def about(view: str) -> str:
    """The rows of a view of MariaDB's catalogue that are about one table. Takes its schema, or null, and name."""
    return f"information_schema.{view} WHERE table_schema = coalesce(%s, database()) AND table_name = %s"


def _checksum(sql: str, width: int) -> str:
    names = [f"c{position}" for position in range(width)]
    row = ", ".join(f"coalesce(md5({name}), '')" for name in names)
    digest = f"cast(conv(left(md5(concat_ws(',', {row})), 15), 16, 10) AS UNSIGNED)"
    return f"WITH listing ({', '.join(names)}) AS ({sql}) SELECT count(*), sum({digest}) FROM listing"
