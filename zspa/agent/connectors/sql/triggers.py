"""`capture = "triggers"`: a table in the solution where triggers note the keys that were touched.

The log only says where to look. Its last row that the agent dealt with stays as a mark. If that is gone, the ledger
or the database was restored; if a trigger is gone, the table was rebuilt. Either way the agent looks everywhere.
"""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from zspa.agent.connectors.sql.databases import PostgreSQL, SQLite
from zspa.agent.connectors.sql.session import Session
from zspa.agent.model.tables import Changes, Columns, Key
from zspa.errors import Unreachable
from zspa.formats import Format


class Source(NamedTuple):
    """A table that is watched."""

    schema: str | None
    name: str
    key: Columns
    """Its columns that hold the record's key."""
    key_types: tuple[str, ...]
    """Once these differ, the log and its triggers are made anew."""


MOST_KEYS = 200_000
"""With more changes waiting, listing the table is cheaper."""


def digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=4).hexdigest()


class ChangeLog(ABC):
    blank = "?"

    def __init__(self, session: Session, agent: str) -> None:
        self._session = session
        self._prefix = f"zspa_{digest(agent)}_"
        self._quote = session.engine.dialect.identifier_preparer.quote_identifier
        self._read: dict[str, tuple[str, list[Key]]] = {}

    def changes(self, table: str, sources: Sequence[Source], since: str | None) -> Changes:
        with self._session.transaction():
            log = f"{self._prefix}{digest(table)}_{digest(list(map(tuple, sources)))}_v{Format.TRIGGER_LOG.version}"
            triggers = self._triggers(log, sources)
            whole = {log, *triggers} <= {name for _, name in self._ours()}
            # A table that is renamed takes its triggers along, and another may have got its name.
            whole = whole and all(self._is_on(f"{log}_{at}_", source) for at, source in enumerate(sources))
            rows = self._session.query(f"SELECT * FROM {log} ORDER BY 1 LIMIT {MOST_KEYS}") if whole else []
        news = [row for row in rows if row[1] is None]
        if (
            since not in [row[1] for row in rows if row[1]]
            or len(rows) == MOST_KEYS
            or any(None in r[2:] for r in news)
        ):
            return Changes(None, self._start(table, log, sources, whole))
        if not news:
            return Changes([], str(since))
        self._read[table] = log, [row[:1] for row in rows]
        return Changes(list(dict.fromkeys(tuple(row[2:]) for row in news)), self._mark(log))

    def forget(self, table: str) -> None:
        if read := self._read.pop(table, None):
            # Row by row: a transaction that commits late leaves a lower number than those that we have read.
            self._session.write_each(f"DELETE FROM {read[0]} WHERE number = {self.blank}", read[1])

    def remove(self, prefix: str = "") -> list[str]:
        with self._session.transaction(writing=True):
            found = [(kind, name) for kind, name in self._ours() if name.startswith(self._prefix + prefix)]
            for kind, name in sorted(found, key=lambda one: one[0] == "table"):
                if statement := self._drop(kind, name):
                    self._session.query(statement)
        return [f"{kind} {name}" for kind, name in found]

    def _ours(self) -> list[tuple[str, str]]:
        """The kind and name of what this agent has installed. A log's name ends in its format."""
        ours = [(kind, name) for kind, name in self._installed() if name.startswith(self._prefix)]
        for _, name in ours:
            if version := re.search(r"_v(\d+)$", name):
                Format.TRIGGER_LOG.check(int(version[1]), f"the table {name}")
        return ours

    def _start(self, table: str, log: str, sources: Sequence[Source], installed: bool) -> str:
        self._read.pop(table, None)
        try:
            with self._session.transaction(writing=True):
                if not installed:
                    self.remove(digest(table))
                    for statement in [*self._log_table(log, sources[0]), *self._triggers(log, sources).values()]:
                        self._session.query(statement)
                self._session.query(f"DELETE FROM {log}")
                return self._mark(log)
        except Unreachable as error:
            raise Unreachable(f'capture = "triggers" cannot set up its log for {table}: {error}') from None

    def _mark(self, log: str) -> str:
        mark = os.urandom(8).hex()
        self._session.write_each(f"INSERT INTO {log} (mark) VALUES ({self.blank})", [(mark,)])
        return mark

    def _table(self, source: Source) -> str:
        return ".".join(self._quote(part) for part in (source.schema, source.name) if part)

    def _list(self, row: str, columns: Sequence[str]) -> str:
        return ", ".join(f"{row}{self._quote(column)}" for column in columns)

    def _log_row(self, log: str, row: str, key: Sequence[str], is_child: bool) -> str:
        """A child without a parent is no part of any record. A record's own null key is noted, and causes a listing."""
        slots = ", ".join(f"key{position}" for position in range(len(key)))
        known = " AND ".join(f"{row}.{self._quote(column)} IS NOT NULL" for column in key) if is_child else "1 = 1"
        return f"INSERT INTO {log} ({slots}) SELECT {self._list(f'{row}.', key)} WHERE {known};"

    @abstractmethod
    def _installed(self) -> list[tuple[str, str]]:
        """The kind and name of everything whose name starts with `zspa_`."""

    @abstractmethod
    def _is_on(self, prefix: str, source: Source) -> bool:
        """Whether the table has a trigger whose name starts with `prefix`."""

    @abstractmethod
    def _log_table(self, log: str, source: Source) -> list[str]: ...

    @abstractmethod
    def _triggers(self, log: str, sources: Sequence[Source]) -> dict[str, str]:
        """The statements that make them, by name."""

    def _drop(self, kind: str, name: str) -> str | None:
        return f"DROP {kind} {name}"


class SQLiteLog(ChangeLog):
    def _installed(self) -> list[tuple[str, str]]:
        return self._session.query("SELECT type, name FROM sqlite_master WHERE name GLOB 'zspa_*'")

    def _is_on(self, prefix: str, source: Source) -> bool:
        sql = "SELECT 1 FROM sqlite_master WHERE name GLOB ? AND tbl_name = ? COLLATE NOCASE"
        return bool(self._session.query(sql, (f"{prefix}*", source.name)))

    def _log_table(self, log: str, source: Source) -> list[str]:
        slots = ", ".join(f"key{position}" for position in range(len(source.key)))
        return [f"CREATE TABLE {log} (number INTEGER PRIMARY KEY, mark TEXT, {slots})"]

    def _triggers(self, log: str, sources: Sequence[Source]) -> dict[str, str]:
        triggers = {}
        for position, source in enumerate(sources):
            old, new = (self._log_row(log, row, source.key, position > 0) for row in ("OLD", "NEW"))
            for event, logging in ("insert", new), ("update", old + new), ("delete", old):
                name = f"{log}_{position}_{event}"
                triggers[name] = f"CREATE TRIGGER {name} AFTER {event} ON {self._table(source)} BEGIN {logging} END"
        return triggers


class PostgreSQLLog(ChangeLog):
    blank = "%s"

    def _installed(self) -> list[tuple[str, str]]:
        return self._session.query(
            "SELECT 'table', relname::text FROM pg_class WHERE relkind = 'r' AND relname LIKE 'zspa%%'"
            " UNION SELECT 'function', proname::text FROM pg_proc WHERE proname LIKE 'zspa%%'"
            " UNION SELECT 'trigger', tgname::text FROM pg_trigger WHERE tgenabled <> 'D' AND tgname ^@ 'zspa_'"
        )

    def _is_on(self, prefix: str, source: Source) -> bool:
        sql = (
            "SELECT 1 FROM pg_trigger WHERE tgname ^@ %s "
            "AND tgrelid = to_regclass(concat_ws('.', quote_ident(%s), quote_ident(%s)))"
        )
        return bool(self._session.query(sql, (prefix, source.schema, source.name)))

    def _log_table(self, log: str, source: Source) -> list[str]:
        slots = ", ".join(f"{self._quote(column)} AS key{position}" for position, column in enumerate(source.key))
        return [
            f"CREATE TABLE {log} AS SELECT 0::bigint AS number, ''::text AS mark, {slots} "
            f"FROM {self._table(source)} WITH NO DATA",
            f"ALTER TABLE {log} ADD PRIMARY KEY (number)",
            f"ALTER TABLE {log} ALTER number ADD GENERATED ALWAYS AS IDENTITY",
        ]

    def _triggers(self, log: str, sources: Sequence[Source]) -> dict[str, str]:
        triggers = {}
        for position, source in enumerate(sources):
            name, table = f"{log}_{position}", self._table(source)
            # It runs with our rights, so that the solution's own users need none on the log.
            triggers[name] = (
                f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
                f"SET search_path FROM CURRENT AS $zspa$ DECLARE fitted {log}; BEGIN "
                f"IF TG_OP = 'TRUNCATE' THEN INSERT INTO {log} DEFAULT VALUES; RETURN NULL; END IF; "
                f"IF TG_OP <> 'INSERT' THEN {self._log_row(log, 'OLD', source.key, position > 0)} END IF; "
                f"IF TG_OP <> 'DELETE' THEN {self._log_row(log, 'NEW', source.key, position > 0)} END IF; "
                "RETURN NULL; END $zspa$"
            )
            for suffix, events, each in ("row", "INSERT OR UPDATE OR DELETE", "ROW"), ("all", "TRUNCATE", "STATEMENT"):
                triggers[f"{name}_{suffix}"] = (
                    f"CREATE TRIGGER {name}_{suffix} AFTER {events} ON {table} "
                    f"FOR EACH {each} EXECUTE FUNCTION {name}()"
                )
        return triggers

    def _log_row(self, log: str, row: str, key: Sequence[str], is_child: bool) -> str:
        """What does not fit the log must not fail the solution's own write. It names no parent, or the shape is new."""
        slots = [f"key{position}" for position in range(len(key))]
        fit = "".join(f"fitted.{slot} := {row}.{self._quote(name)}; " for slot, name in zip(slots, key, strict=True))
        # The insert stays outside the block, where it would use up a transaction id for each row.
        insert = super()._log_row(log, "fitted", slots, is_child)
        return f"BEGIN {fit}EXCEPTION WHEN OTHERS THEN fitted.key0 := NULL; END; {insert}"

    def _start(self, table: str, log: str, sources: Sequence[Source], installed: bool) -> str:
        with self._session.transaction(writing=True):
            # The function keeps this path. Temporary tables come last, or anybody's could stand in for the log.
            path = "array_to_string(ARRAY(SELECT quote_ident(unnest(current_schemas(false)))) || 'pg_temp'::text, ',')"
            self._session.query(f"SELECT set_config('search_path', {path}, true)")
            return super()._start(table, log, sources, installed)

    def _drop(self, kind: str, name: str) -> str | None:
        # Only a table's owner may drop a trigger, but they go with their function.
        return None if kind == "trigger" else f"DROP {kind} {name} CASCADE"


def change_log(session: Session, agent: str) -> ChangeLog | None:
    if isinstance(session.database, SQLite):
        return SQLiteLog(session, agent)
    return PostgreSQLLog(session, agent) if isinstance(session.database, PostgreSQL) else None
