"""Copies in PostgreSQL. They hold while no transaction but ours has written, anywhere in the server."""

from zspa.agent.connectors.sql.catalogue import SqlTable
from zspa.agent.connectors.sql.search_copies.base import Copy
from zspa.agent.connectors.sql.search_copies.server import ServerCopies

# Each part of a partitioned table has counts of its own, and a deferred trigger runs after we have counted.
_IS_ALLOWED = """
SELECT has_database_privilege(current_database(), 'TEMPORARY') AND NOT current_setting('transaction_read_only')::bool
AND current_setting('track_counts')::bool AND relkind = 'r' AND NOT relhassubclass AND NOT relrowsecurity
AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgdeferrable AND NOT tgisinternal)
FROM pg_class WHERE oid = %s::regclass
"""
_ROWS_WRITTEN = """
SELECT pg_stat_get_xact_tuples_inserted(id) + pg_stat_get_xact_tuples_updated(id) FROM to_regclass(%s) AS id
"""


class PostgreSQLCopies(ServerCopies):
    schema = "pg_temp"
    _claimed = _last_claimed = 0

    def _others_writes(self) -> object:
        """Counts the transactions that have ended. Only those that write have a number."""
        # Behind a pooler that we cannot recognise the process changes, and each has temporary tables of its own.
        [(process, snapshot)] = self._session.query("SELECT pg_backend_pid(), txid_current_snapshot()::text")
        _, end, running = snapshot.split(":")
        ours = self._claimed - (self._last_claimed >= int(end))
        return process, int(end) - len(running.split(",") if running else ()) - ours

    def _claim_transaction(self) -> None:
        [(number,)] = self._session.query("SELECT txid_current()")
        self._claimed, self._last_claimed = self._claimed + (number != self._last_claimed), number

    def _is_allowed(self, table: SqlTable) -> bool:
        # Behind a pooler, other clients would come upon the copy.
        return not self._session.database.is_pooled and bool(self._session.query(_IS_ALLOWED, (table.path,))[0][0])

    def _make(self, copy: Copy) -> None:
        self._claim_transaction()
        self._run(f"CREATE TEMPORARY TABLE {copy.name} AS {copy.table.statements.select(copy.columns)}")
        self._run(f"CREATE UNIQUE INDEX ON pg_temp.{copy.name} ({self._listed(copy.table.described.key)})")
        self._run(f"CREATE INDEX ON pg_temp.{copy.name} ({self._listed(copy.by)})")
        self._run(f"ANALYZE pg_temp.{copy.name}")

    def _drop(self, name: str) -> None:
        self._session.query(f"DROP TABLE IF EXISTS pg_temp.{name}")

    def _tally(self, copy: Copy) -> int:
        return int(self._session.query(_ROWS_WRITTEN, (copy.table.path,))[0][0])

    def _is_explained(self, copy: Copy, table: SqlTable, count: int, counted: int) -> bool:
        return counted == (count if copy.is_of(table) else 0)

    def _upsert(self, copy: Copy, rows: str) -> str:
        return (
            f"INSERT INTO pg_temp.{copy.name} {rows} ON CONFLICT ({self._listed(copy.table.described.key)}) "
            f"DO UPDATE SET ({self._listed(copy.by)}) = ROW({self._listed(copy.by, 'excluded.')})"
        )
