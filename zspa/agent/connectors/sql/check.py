"""Tries an agent's rights in a SQL database. The server judges each statement under EXPLAIN, which runs none."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from zspa.agent.connectors.base import Connector, Rejected
from zspa.agent.connectors.check import SOLUTION, Examiner, Use
from zspa.agent.connectors.sql.catalogue import Catalogue
from zspa.agent.connectors.sql.databases import Database, MariaDB, PostgreSQL, SQLite
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.statements import Statements
from zspa.agent.model.tables import Columns
from zspa.errors import Unreachable
from zspa.kinds.findings import Finding

_DENIED = r"permission denied|^\((1044|1142|1143),"
_UNWRITABLE = r"(?i)\bview\b|generated|non-DEFAULT|updated to DEFAULT|^\((1288|1348|1471),"
_VIEW_IS_HIDDEN = "(1345,"
"""MariaDB has allowed the statement, but will not show its plan."""
_CLOSED_SEQUENCES = """
SELECT s.oid::regclass::text FROM pg_attrdef d
JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.adrelid, d.adnum)
JOIN pg_depend p ON p.classid = 'pg_attrdef'::regclass AND p.objid = d.oid
JOIN pg_class s ON s.oid = p.refobjid
WHERE d.adrelid = %s::regclass AND a.attname <> ALL (%s)
AND CASE WHEN s.relkind = 'S' THEN NOT has_sequence_privilege(s.oid, 'USAGE, UPDATE') END
"""
_TRIGGER_RIGHTS = """
SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = %s::regclass AND tgname ^@ 'zspa_'),
has_table_privilege(%s, 'TRIGGER'), has_schema_privilege(current_schema(), 'CREATE'), current_schema()
"""


class SqlExaminer(Examiner):
    causes = (
        (
            r'authentication failed|no password supplied|pg_hba|role ".*" (does not exist|is not permitted)'
            r"|^\((1045|1130|1698),",
            "not-admitted",
            "correct the user and password in `solution`, or have the database's administrator let that user in",
        ),
        (r'database ".*" does not exist|^\(1049,', "configuration", "correct the database's name in `solution`"),
        (r"certificate", "wrong-key", "check the server's certificate, and the authority that `solution` names"),
        (_DENIED, "no-right", "check the name, and have the database's administrator grant the right"),
        (r"unable to open database|readonly database", "no-right", "let this user use the file and its folder"),
        (r"database is locked", "in-use", "close the program that keeps it locked"),
        (r"malformed", "damaged", "restore the database from a backup"),
    )

    def __init__(self, connector: Connector, session: Session, tables: Catalogue) -> None:
        super().__init__(connector)
        self._session, self._database, self._tables = session, session.database, tables
        self._tries_writing = type(self._database) is not Database

    def examine(self, use: Use) -> Iterator[Finding]:
        table = self._tables[use.read.table]
        with self._connected():
            yield from self._statements(use, table.statements, table.path)
            if isinstance(self._database, PostgreSQL):
                yield from self._postgresql(use, table.path)
        if isinstance(self._database, SQLite) and (use.actions or use.triggers):
            yield from self._file(self._database)

    def hides(self, table: str, column: str) -> bool:
        if not isinstance(self._database, MariaDB):
            return False
        with self._connected(), suppress(Unreachable):
            return self._is_denied(self._tables[table].statements.select((column,), limit=0), 0)
        return False

    def passed(self, use: Use) -> str:
        return f"may {', '.join(['read', *use.actions])}" if self._tries_writing else super().passed(use)

    def has_triggers(self) -> bool:
        return isinstance(self._database, SQLite | PostgreSQL)

    def _statements(self, use: Use, sql: Statements, table: str) -> Iterator[Finding]:
        key = use.read.key
        unread = self._refused(use.read.columns, lambda columns: (sql.select(columns, limit=0), 0))
        missing, refusals = {"SELECT": unread}, dict[str, Columns]()
        if self._tries_writing:
            # Without the right to read the key, naming it would make every update and delete look forbidden.
            def nowhere(statement: str) -> str:
                return f"EXPLAIN {statement.rpartition(' WHERE ')[0]} WHERE 1 = 0"

            try:
                missing["INSERT"] = self._refused(use.added, lambda some: (f"EXPLAIN {sql.insert(some)}", len(some)))
                missing["UPDATE"] = self._refused(use.updated, lambda some: (nowhere(sql.update(some, key)), len(some)))
                if use.deletes and self._is_denied(nowhere(sql.delete(key)), 0):
                    refusals["DELETE"] = ()
            except _Unwritable as error:
                yield Finding("no-right", use.subject, str(error), "receive into a table and columns that take writes")
        refusals = {right: columns for right, columns in missing.items() if columns} | refusals
        if refusals:
            listed = ", ".join(
                f"{right} ({', '.join(map(self._session.quoted, columns))})" if columns else right
                for right, columns in refusals.items()
            )
            yield self._grant(use, f"{listed} ON {table}")

    def _refused(self, columns: Columns, statement: Callable[[Columns], tuple[str, int]]) -> Columns:
        """`statement` gives the SQL for some columns, and the number of its parameters."""
        if not columns or not self._is_denied(*statement(columns)):
            return ()
        return tuple(column for column in columns if self._is_denied(*statement((column,))))

    def _is_denied(self, sql: str, parameters: int) -> bool:
        try:
            self._query(sql, *[None] * parameters)
        except (Unreachable, Rejected) as error:
            if re.search(_DENIED, text := str(error)):
                return True
            if text.startswith(_VIEW_IS_HIDDEN):
                return False
            if sql.startswith("EXPLAIN") and re.search(_UNWRITABLE, text):
                raise _Unwritable(text) from None
            # A rejection is about the nulls that stand in for values.
            if isinstance(error, Unreachable):
                raise
        return False

    def _postgresql(self, use: Use, table: str) -> Iterator[Finding]:
        """What EXPLAIN does not look at."""
        if (use.actions or use.triggers) and self._query("SHOW transaction_read_only")[0][0] == "on":
            advice = "name the primary server in `solution`, and a user who may write"
            yield Finding("no-right", use.subject, "the database is read-only for this user", advice)
        for (sequence,) in self._query(_CLOSED_SEQUENCES, table, list(use.added)) if use.added else ():
            yield self._grant(use, f"USAGE ON SEQUENCE {sequence}")
        types = self._tables[use.read.table].statements.types
        for sequence in filter(None, (types[column].sequence for column in use.added)):
            # The agent writes this column itself, and so must move the sequence past its values.
            sql = "SELECT has_sequence_privilege(%s::oid, 'USAGE, UPDATE'), %s::oid::regclass::text"
            [(may_move, name)] = self._query(sql, sequence, sequence)
            if not may_move:
                yield self._grant(use, f"SELECT, UPDATE ON SEQUENCE {name}")
        if use.triggers:
            installed, may_trigger, may_create, schema = self._query(_TRIGGER_RIGHTS, table, table)[0]
            if not (installed or may_trigger):
                yield self._grant(use, f"TRIGGER ON {table}")
            if not (installed or may_create):
                yield self._grant(use, f"CREATE ON SCHEMA {self._session.quoted(schema or 'public')}")

    def _file(self, database: SQLite) -> Iterator[Finding]:
        if sa.make_url(self._connector.solution.url).query.get("mode") == "ro":
            yield Finding("no-right", SOLUTION, "it opens the file read-only", "take mode=ro out of it")
        # SQLite keeps its journal beside the file.
        file = database.path.resolve()
        for path in file, file.parent:
            if not os.access(path, os.W_OK):
                yield Finding("no-right", SOLUTION, f"this user may not write to {path}", "change its owner or mode")

    def _grant(self, use: Use, rights: str) -> Finding:
        user = self._query("SELECT current_user")[0][0]
        parts = user.rsplit("@", 1) if isinstance(self._database, MariaDB) else [user]
        grantee = "@".join(map(self._session.quoted, parts))
        advice = f"have the database's administrator run: GRANT {rights} TO {grantee};"
        return Finding("no-right", use.subject, f"the user {parts[0]} lacks {rights}", advice)

    @contextmanager
    def _connected(self) -> Iterator[None]:
        """On a connection that never commits."""
        self._connection = self._session.connect()
        try:
            yield
        finally:
            self._database.disconnect(self._connection)

    def _query(self, sql: str, *parameters: object) -> list[Any]:
        with self._session.explained(), closing(self._connection.cursor()) as cursor:
            try:
                self._database.begin(cursor, writing=False)
                return self._database.fetch(cursor, sql, parameters)
            finally:
                self._connection.rollback()


class _Unwritable(Exception):
    """No grant would help."""
