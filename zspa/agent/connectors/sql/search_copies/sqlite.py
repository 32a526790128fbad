"""Copies in SQLite, which temporary triggers keep up to date."""

from zspa.agent.connectors.sql.catalogue import SqlTable
from zspa.agent.connectors.sql.search_copies.base import Copy, SearchCopies


class SQLiteCopies(SearchCopies):
    schema = "temp"

    def _others_writes(self) -> object:
        return self._session.query("PRAGMA data_version")

    def _may_copy(self, table: SqlTable) -> bool:
        # A copy would not inherit collations.
        sql = "SELECT 1 FROM sqlite_master WHERE name = ? COLLATE NOCASE AND sql LIKE '%COLLATE%'"
        return not self._session.query(sql, (table.name,))

    def _make(self, copy: Copy) -> None:
        name, key, original = copy.name, copy.table.described.key, f"main.{self._quoted(copy.table.name)}"
        rows = f"SELECT {self._listed(copy.columns)} FROM {original}"
        is_written = f"({self._listed(key)}) IS ({self._listed(key, 'NEW.')})"
        # It reads the row again, which the solution's own triggers may have changed. A deleted row's key finds nothing.
        follow = f"BEGIN DELETE FROM {name} WHERE {is_written}; INSERT INTO {name} {rows} WHERE {is_written}; END"
        for statement in (
            f"CREATE TEMP TABLE {name} AS {rows}",
            f"CREATE INDEX {name}_key ON {name} ({self._listed(key)})",
            f"CREATE INDEX {name}_by ON {name} ({self._listed(copy.by)})",
            f"CREATE TEMP TRIGGER {name}_insert AFTER INSERT ON {original} {follow}",
            f"CREATE TEMP TRIGGER {name}_update AFTER UPDATE ON {original} {follow}",
        ):
            self._session.query(statement)

    def _drop(self, name: str) -> None:
        for kind, suffix in ("TRIGGER", "_insert"), ("TRIGGER", "_update"), ("TABLE", ""):
            self._session.query(f"DROP {kind} IF EXISTS temp.{name}{suffix}")
