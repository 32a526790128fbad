"""Copies in MariaDB. They hold while no connection but ours has written a row, anywhere in the server."""

from contextlib import suppress

from zspa.agent.connectors.sql.catalogue import SqlTable
from zspa.agent.connectors.sql.databases.mariadb import INDEXED_CHARACTERS, about
from zspa.agent.connectors.sql.search_copies.base import Copy
from zspa.agent.connectors.sql.search_copies.server import ServerCopies
from zspa.errors import Unreachable

_ROWS = ("HANDLER_WRITE", "HANDLER_UPDATE")
_TABLES = ("COM_ALTER_TABLE", "COM_RENAME_TABLE", "COM_FLUSH")
# A row is counted before it waits for a lock, so the start and end of a wait must show too.
_WAITS = ("INNODB_ROW_LOCK_WAITS", "INNODB_ROW_LOCK_CURRENT_WAITS")
# MySQL counts otherwise, and cascades are not counted at all. A log of statements would take the copy to the replicas,
# which stop at the next statement once a restart has lost it.
_IS_ALLOWED = f"""
SELECT 1 FROM {about("tables")} AND engine = 'InnoDB' AND version() LIKE '%%MariaDB%%'
AND (NOT @@log_bin OR @@binlog_format = 'ROW') AND NOT EXISTS (
    SELECT 1 FROM information_schema.referential_constraints
    WHERE constraint_schema = coalesce(%s, database()) AND table_name = %s
    AND (update_rule IN ('CASCADE', 'SET NULL') OR delete_rule = 'SET NULL')
)
"""


class MariaDBCopies(ServerCopies):
    def _others_writes(self) -> object:
        counts = self._session.query(f"SHOW GLOBAL STATUS WHERE variable_name IN {_ROWS + _TABLES + _WAITS}")
        rows = sum(int(count) for name, count in counts if name.upper() in _ROWS)
        return rows - self._own_count(*_ROWS), [count for name, count in counts if name.upper() not in _ROWS]

    def _is_allowed(self, table: SqlTable) -> bool:
        # Only a read that locks waits for rows that were counted but are not committed.
        if self._session.is_writing and self._session.query(_IS_ALLOWED, (table.schema, table.name) * 2):
            # A statement that is denied leaves the transaction as it was.
            with suppress(Unreachable):
                self._session.query("CREATE OR REPLACE TEMPORARY TABLE zspa_search_trial (id INT) ENGINE = InnoDB")
                return True
        return False

    def _make(self, copy: Copy) -> None:
        table = copy.table
        by = ", ".join(self._quoted(column) + f"({INDEXED_CHARACTERS})" * (column in table.long) for column in copy.by)
        # An index that is added afterwards would commit the transaction.
        self._run(
            f"CREATE TEMPORARY TABLE {copy.name} (PRIMARY KEY ({self._listed(table.described.key)}), KEY ({by})) "
            f"ENGINE = InnoDB {table.statements.untyped.select(copy.columns)}"
        )

    def _drop(self, name: str) -> None:
        self._session.query(f"DROP TEMPORARY TABLE IF EXISTS {name}")

    def _tally(self, copy: Copy) -> int:
        return self._own_count("EXECUTED_TRIGGERS")

    def _own_count(self, *names: str) -> int:
        blanks = ", ".join(["%s"] * len(names))
        counts = self._session.query(f"SHOW SESSION STATUS WHERE variable_name IN ({blanks})", names)
        return sum(int(count) for _, count in counts)

    def _is_explained(self, copy: Copy, table: SqlTable, count: int, counted: int) -> bool:
        # No trigger may write to the table whose statement fired it.
        may_be_alias = table.described.is_view or table.name.casefold() == copy.table.name.casefold()
        return copy.is_of(table) or not (counted or may_be_alias)

    def _upsert(self, copy: Copy, rows: str) -> str:
        return f"REPLACE INTO {copy.name} ({self._listed(copy.columns)}) {rows}"
