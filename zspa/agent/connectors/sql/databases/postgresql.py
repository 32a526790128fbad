"""What is particular to PostgreSQL."""

import logging
from collections.abc import Sequence
from datetime import UTC
from functools import cache
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.sql.column_types import ColumnType
from zspa.agent.connectors.sql.databases.base import LOCK_SECONDS, Database, Listing, Query, Traits
from zspa.agent.mapping.times import WEEKLY_MOMENTS, zone_of_server
from zspa.agent.model.tables import Column, ForeignKey, Key

log = logging.getLogger(__name__)

# Each transaction sets these for itself, since behind a pooler such as PgBouncer the session is shared with others.
_SETTINGS = {
    "lock_timeout": f"{LOCK_SECONDS}s",
    # With the default, meant for spinning disks, it scans 200,000 rows rather than look up a page of keys.
    "random_page_cost": "1.1",
    # How values are spelled. The order of day and month stays the database's, for its own triggers.
    "DateStyle": "ISO",
    "IntervalStyle": "iso_8601",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "array_nulls": "on",
    "xmloption": "content",
}
_MOST_PREPARED_VALUES = 8
_USES_BEFORE_PREPARING = 5
_MOST_NUMBERS_TAKEN = 1_000_000
"""From a sequence that we may use, but not set."""
_ABOUT_THE_SERVER = ("08", "40", "53", "55", "57", "58")
"""Classes of SQLSTATE. A trigger that raises one of these may mean an outage."""
_TABLE = "to_regclass(concat_ws('.', quote_ident(%s), quote_ident(%s)))"
"""Takes the schema, or null, and the name."""
_OFFSETS = f"""
SELECT extract(timezone FROM to_timestamp(moment))
FROM generate_series({WEEKLY_MOMENTS.start}::bigint, {WEEKLY_MOMENTS.stop - 1}, {WEEKLY_MOMENTS.step}) AS moment
"""
_HAS_TRIGGERS = """EXISTS (
    SELECT FROM pg_trigger WHERE NOT tgisinternal AND NOT tgname ^@ 'zspa_'
    AND (tgrelid = own OR tgrelid IN (SELECT relid FROM pg_partition_tree(own)))
)"""
# Unless some policy lets this user read every row, and none restricts that.
_HIDES_ROWS = """row_security_active(own) AND NOT coalesce((
    SELECT bool_or(polpermissive AND pg_get_expr(polqual, polrelid) = 'true') AND bool_and(polpermissive)
    FROM pg_policy WHERE polrelid = own AND polcmd IN ('r', '*')
    AND (0 = ANY (polroles) OR EXISTS (SELECT FROM unnest(polroles) AS id WHERE pg_has_role(nullif(id, 0), 'USAGE')))
), false)"""
# A table that ALTER TABLE has rewritten looks empty to an older snapshot. Its file shows that, whatever the snapshot.
_SHAPE = f"""
SELECT ARRAY(SELECT (attname, atttypid, atttypmod, attnotnull, atthasdef, attidentity)::text FROM pg_attribute
    WHERE attrelid = own AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
pg_relation_filenode(own), ARRAY(SELECT pg_relation_filenode(relid) FROM pg_partition_tree(own)),
{_HAS_TRIGGERS}, {_HIDES_ROWS}
FROM {_TABLE} AS own
"""
_TRAITS = f"""
SELECT relkind IN ('v', 'm'), NOT (relhasrules OR relhassubclass AND relkind = 'r'), {_HAS_TRIGGERS},
{_HIDES_ROWS} FROM {_TABLE} AS own JOIN pg_class ON oid = own
"""
_SOURCES_OF_VIEW = """
SELECT DISTINCT refobjid FROM pg_rewrite
JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = oid AND refclassid = 'pg_class'::regclass
WHERE ev_class = %s::oid AND rulename = '_RETURN' AND refobjid <> ev_class
"""
_COLUMNS = """
SELECT attname, atttypid, atttypmod, format_type(atttypid, atttypmod), NOT attnotnull, atthasdef OR attidentity <> '',
attgenerated <> '', coalesce((
    SELECT s.oid::text FROM pg_attrdef d
    JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = d.oid
    JOIN pg_class s ON refclassid = 'pg_class'::regclass AND s.oid = refobjid AND s.relkind = 'S'
    WHERE (adrelid, adnum) = (attrelid, attnum) AND pg_get_expr(adbin, adrelid) ~ '^nextval\\([^()]*\\)$'
), (
    SELECT objid::text FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'i'
    AND (refclassid, refobjid, refobjsubid) = (classid, attrelid, attnum) AND attidentity <> ''
), '')
FROM pg_attribute WHERE attrelid = %s::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_TYPE = """
SELECT CASE WHEN typnamespace = 'pg_catalog'::regnamespace THEN typname::text ELSE '' END, oid::regtype::text,
typcategory, typbasetype, typtypmod, CASE WHEN typinput = 'array_in'::regproc THEN typelem END, typdelim
FROM pg_type WHERE oid = %s::oid
"""
_SEQUENCE = """
SELECT seqstart, seqincrement, seqmin, seqmax, seqrelid::regclass::text,
has_sequence_privilege(seqrelid, 'UPDATE'), has_sequence_privilege(seqrelid, 'USAGE'),
CASE WHEN has_sequence_privilege(seqrelid, 'SELECT, USAGE') THEN pg_sequence_last_value(seqrelid) END
FROM pg_sequence WHERE seqrelid = %s::oid
"""
# A standby's snapshot lists no running transactions, a foreign table changes with no commit here, and a policy may
# show other rows as time passes.
_SNAPSHOT = """
WITH RECURSIVE parts (id) AS (
    SELECT to_regclass(unnest(%s::text[]))::oid UNION SELECT inhrelid FROM pg_inherits JOIN parts ON inhparent = id
)
SELECT txid_current_snapshot()::text WHERE NOT pg_is_in_recovery()
AND NOT EXISTS (SELECT FROM parts JOIN pg_class ON oid = id WHERE relkind = 'f' OR row_security_active(oid))
"""
_NAME = "concat_ws('.', CASE WHEN NOT pg_table_is_visible(c.oid) THEN n.nspname END, c.relname)"
_NAMES = f"""
SELECT {_NAME} FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
AND NOT n.nspname ^@ 'pg_'
AND n.nspname <> 'information_schema' AND has_schema_privilege(n.oid, 'USAGE') AND NOT c.relname ^@ 'zspa_'
"""
_COLUMNS_OF = """ARRAY(
    SELECT attname::text FROM unnest({0}) WITH ORDINALITY AS part (number, place)
    JOIN pg_attribute ON attrelid = {1} AND attnum = number ORDER BY place
)"""
_FOREIGN_KEYS = f"""
SELECT DISTINCT {_COLUMNS_OF.format("conkey", "conrelid")}, {_NAME}, {_COLUMNS_OF.format("confkey", "confrelid")}
FROM pg_constraint JOIN pg_class c ON c.oid = coalesce(pg_partition_root(confrelid), confrelid)
JOIN pg_namespace n ON n.oid = c.relnamespace, {_TABLE} AS own
WHERE contype = 'f' AND (conrelid = own OR conrelid IN (SELECT relid FROM pg_partition_tree(own))) ORDER BY 1, 2
"""


class PostgreSQL(Database):
    driver = "psycopg"
    extra = "zspa[postgresql]"
    # Given alternatives that share a part, such as one shop, it may look up only that and try them on every row.
    prefers_row_lists = True
    before_values = "OVERRIDING SYSTEM VALUE"

    def __init__(self, time_zone: str | None) -> None:
        super().__init__(time_zone)
        self._checksums: dict[object, tuple[object, object]] = {}
        self._unmovable: set[str] = set()
        settings = _SETTINGS | ({"TimeZone": time_zone} if time_zone else {})
        # An edit made while we write the same row then fails our transaction, instead of passing for our own.
        self._begin = "BEGIN ISOLATION LEVEL REPEATABLE READ" + "".join(
            f"; SET LOCAL {name} = '{value}'" for name, value in settings.items()
        )
        logging.getLogger("psycopg").addFilter(_is_news)

    def connect_arguments(self, url: sa.URL) -> dict[str, Any]:
        encoding = url.query.get("client_encoding", "utf8")
        # We begin each transaction ourselves. One that the driver left open would occupy a pooler's session.
        own = {"client_encoding": encoding, "prepare_threshold": None, "autocommit": True}
        return super().connect_arguments(url) | own

    def prepare(self, connection: Any) -> None:
        from zspa.agent.connectors.sql.databases.postgresql_values import register_loaders

        driver = connection.driver_connection
        register_loaders(driver)
        [(process, zone)] = driver.execute("SELECT pg_backend_pid(), current_setting('TimeZone')")
        # A pooler makes up the process id that it greets us with. Prepared statements would stay behind for others.
        self.is_pooled = process != driver.info.backend_pid
        driver.prepare_threshold = None if self.is_pooled else _USES_BEFORE_PREPARING
        if not self.chosen_zone:
            self.zone = zone_of_server(zone, lambda: [offset for (offset,) in driver.execute(_OFFSETS)])
        self._checksums.clear()

    def begin(self, cursor: Any, *, writing: bool) -> None:
        cursor.execute(self._begin, prepare=False)

    def shape(self, query: Query, schema: str | None, table: str) -> object:
        return query(_SHAPE, (schema, table))

    def traits(self, connection: sa.Connection, schema: str | None, table: str) -> Traits:
        is_view, counts_rows, has_triggers, hides_rows = connection.exec_driver_sql(_TRAITS, (schema, table)).one()
        return Traits(is_view, counts_rows=counts_rows, has_triggers=has_triggers, hides_rows=hides_rows)

    def reflect(self, connection: sa.Connection, schema: str | None, table: str) -> list[Any]:
        from zspa.agent.connectors.sql.databases.postgresql_values import ServerType

        @cache
        def described(oid: int, modifier: int) -> ServerType:
            name, spelled, category, base, base_modifier, element, delimiter = connection.exec_driver_sql(
                _TYPE, (oid,)
            ).one()
            if base:
                return described(base, base_modifier)._replace(is_domain=True)
            if name == "money":
                modifier = connection.exec_driver_sql("SELECT scale(0::money::numeric)").scalar_one()
            return ServerType(
                oid, name, spelled, category, modifier, element and described(element, modifier), delimiter
            )

        oid = connection.exec_driver_sql(f"SELECT {_TABLE}::oid", (schema, table)).scalar_one()
        columns, sequences = connection.exec_driver_sql(_COLUMNS, (oid,)).all(), _sequences_behind(connection, oid)
        return [
            {
                "name": name,
                "type": described(oid, modifier),
                "declared": declared,
                "nullable": nullable,
                "default": has_default or None,
                "computed": is_computed,
                "autoincrement": bool(sequence),
                "sequence": sequence or sequences.get(name, ""),
            }
            for name, oid, modifier, declared, nullable, has_default, is_computed, sequence in columns
        ]

    def column_type(self, reflected: Any) -> ColumnType:
        from zspa.agent.connectors.sql.databases.postgresql_values import column_type

        return replace(column_type(reflected["type"], self.zone or UTC), sequence=reflected["sequence"])

    def names(self, connection: sa.Connection) -> list[str]:
        """Those outside the search path have their schema in front. A parent stands for its partitions and heirs."""
        return list(connection.exec_driver_sql(_NAMES).scalars())

    def foreign_keys(self, connection: sa.Connection, schema: str | None, table: str) -> list[ForeignKey]:
        found = connection.exec_driver_sql(_FOREIGN_KEYS, (schema, table))
        return [ForeignKey(tuple(own), parent, tuple(theirs)) for own, parent, theirs in found]

    def bound_value(self, value: Any) -> Any:
        return value if isinstance(value, list) else super().bound_value(value)

    def sorts_as_it_compares(self, reflected: Any) -> bool:
        # It has no operator `>`.
        return not reflected["type"].is_hstore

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

    def write_each(self, cursor: Any, sql: str, rows: list[Key]) -> list[int]:
        # Pipelined: one round trip for all.
        cursor.executemany(sql, rows, returning=True)
        return [result.rowcount for result in cursor.results()]

    def insert(self, cursor: Any, sql: str, rows: list[Key], serial: bool) -> list[Key | None]:
        cursor.executemany(sql, rows, returning=True)
        return [result.fetchone() for result in cursor.results()]

    def move_sequence(self, query: Query, sequence: str, numbers: Sequence[int]) -> None:
        """`sequence` is its oid, since naming it takes a right on its schema."""
        [(start, step, lowest, highest, name, may_set, may_take, last)] = query(_SEQUENCE, (sequence,))
        # A sequence never reaches a number outside its range, and one that gives odd numbers must go on doing so.
        steps = max([(number - start) // step for number in numbers if lowest <= number <= highest], default=-1)
        if steps < 0 or (last is not None and (last - start) // step >= steps):
            return
        if may_set or may_take:
            # Only taking a number shows where a sequence stands that has been restarted, or that others are using.
            [(taken,)] = query("SELECT nextval(%s::oid)", (sequence,))
            if (lacking := steps - (taken - start) // step) <= 0:
                return
            if may_set:
                query("SELECT setval(%s::oid, %s::bigint)", (sequence, start + steps * step))
                return
            if lacking <= _MOST_NUMBERS_TAKEN:
                query("SELECT max(nextval(%s::oid)) FROM generate_series(1, %s::int)", (sequence, lacking))
                return
        if sequence not in self._unmovable:
            self._unmovable.add(sequence)
            log.warning("this user may not move the sequence %s past received keys; see `zspa-node check`", name)

    def refuses(self, query: Query, column: Column, parameter: Any) -> bool:
        # Unlike a cast, this does not cut text short.
        declared = column.declared.replace("%", "%%")
        try:
            query(f"SELECT FROM json_to_record(json_build_object('v', %s::text)) AS one (v {declared})", (parameter,))
        except Rejected:
            return True
        return False

    def stream(self, connection: Any) -> Any:
        return connection.cursor("zspa_listing")

    def fingerprint(self, query: Query, listings: Sequence[Listing]) -> object:
        # While the snapshot stays the same nothing has committed, and no table need be read.
        snapshot, name = query(_SNAPSHOT, ([listing.path for listing in listings],)), tuple(listings)
        if not snapshot or self._checksums.get(name, (None,))[0] != snapshot:
            checksum = "SELECT count(*), sum(hashtextextended(zspa_row::text, 0)) FROM ({}) AS zspa_row"
            self._checksums[name] = snapshot, [query(checksum.format(listing.sql)) for listing in listings]
        return self._checksums[name][1]

    def asks_for_patience(self, error: Exception) -> bool:
        # A lock that was waited for too long, a deadlock, somebody's edit of the same row, and a full disk.
        state = getattr(error, "sqlstate", None)
        return state in ("55P03", "40P01", "40001", "53100") and not _is_raised_by_trigger(error)

    def blames_values(self, error: Exception) -> bool:
        # A failed assertion, a generated column, a wrong type, a value past a limit, or a row security policy.
        state = getattr(error, "sqlstate", None) or ""
        is_against_policy = _origin(error) == "ExecWithCheckOptions"
        is_refused_by_trigger = _is_raised_by_trigger(error) and not state.startswith(_ABOUT_THE_SERVER)
        return state.startswith(("P0", "428", "54")) or is_against_policy or is_refused_by_trigger


def _sequences_behind(connection: sa.Connection, view: int) -> dict[str, str]:
    """What is written through a view on one table lands in that table's columns, most often under the same names."""
    sources = connection.exec_driver_sql(_SOURCES_OF_VIEW, (view,)).scalars().all()
    if len(sources) != 1:
        return {}
    columns = connection.exec_driver_sql(_COLUMNS, (sources[0],))
    own = {name: sequence for name, *_, sequence in columns if sequence}
    return own or _sequences_behind(connection, sources[0])


def _origin(error: Exception) -> str | None:
    """The server's function that reported it. Unlike the message, this is the same in every language."""
    return getattr(getattr(error, "diag", None), "source_function", None)


def _is_raised_by_trigger(error: Exception) -> bool:
    """RAISE can give any code."""
    return _origin(error) == "exec_stmt_raise"


def _is_news(record: logging.LogRecord) -> bool:
    """When one row of a batch is refused, psycopg also warns that the rest were not run. We report the refusal."""
    return not str(record.msg).startswith("error ignored terminating")
