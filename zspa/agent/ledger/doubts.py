"""Records that may have a row which the ledger does not know, because an add's result was never noted.

When such a record comes again, its row is looked for, and the record is held if nothing tells whether there is one.
A solution that takes an idempotency key is simply sent the add again, for as long as it surely remembers that key.
"""

from collections.abc import Sequence

import msgspec

from zspa.agent.ledger.database import Database

IDEMPOTENCY_SECONDS = 23 * 3600
"""APIs commonly keep a key for 24 hours. The rest is a margin for clocks and slow requests."""


class Doubt(msgspec.Struct, frozen=True):
    is_accepted: bool
    """The solution has queued the add, so its row may yet appear."""
    may_resend: bool


class Doubts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def named(self, table: int, names: Sequence[str]) -> dict[str, Doubt]:
        if not self._database.one("SELECT 1 FROM doubts WHERE tbl = ?", table):
            return {}
        sql = "SELECT name, accepted, sent FROM wanted CROSS JOIN doubts ON name = value AND tbl = ?"
        doubts = {}
        for name, accepted, sent in self._database.among(sql, names, table):
            is_remembered = sent is not None and abs(self._database.now() - sent) < IDEMPOTENCY_SECONDS
            doubts[name] = Doubt(is_accepted=bool(accepted), may_resend=is_remembered and not accepted)
        return doubts

    def any_fresh(self, table: int) -> bool:
        """Whether a row that capture finds new may be one that we added just before a crash."""
        return bool(self._database.one("SELECT 1 FROM doubts WHERE tbl = ? AND fresh", table))

    def before_add(self, table: int, names: Sequence[str], *, is_idempotent: bool = False) -> set[str]:
        """Put these records in doubt. Returns those whose doubt an earlier try has left, and this one cannot lift."""
        earlier = {name for name, doubt in self.named(table, names).items() if doubt.may_resend}
        sent = self._database.now() if is_idempotent else None
        self._database.run_many(
            "INSERT INTO doubts (tbl, name, fresh, sent) VALUES (?, ?, 1, ?) "
            "ON CONFLICT DO UPDATE SET fresh = 1, accepted = 0, sent = excluded.sent",
            [(table, name, sent) for name in names if name not in earlier],
        )
        return earlier

    def mark_accepted(self, table: int, names: Sequence[str]) -> None:
        sql = "UPDATE doubts SET accepted = 1 WHERE tbl = ? AND name = ?"
        self._database.run_many(sql, [(table, name) for name in names])

    def mark_held(self, tables_and_names: Sequence[tuple[int, str]]) -> None:
        """These stay in doubt until a person rules, but new rows are no longer taken for theirs."""
        sql = "INSERT INTO doubts (tbl, name, fresh) VALUES (?, ?, 0) ON CONFLICT DO UPDATE SET fresh = 0"
        self._database.run_many(sql, tables_and_names)

    def mark_dead(self, table: int, name: str) -> None:
        """If it is in doubt, a replay still looks for its row, but new rows are no longer taken for that one."""
        self._database.run("UPDATE doubts SET fresh = 0 WHERE tbl = ? AND name = ?", table, name)

    def dismiss(self, tables_and_names: Sequence[tuple[int, str]]) -> None:
        self._database.run_many("DELETE FROM doubts WHERE tbl = ? AND name = ?", tables_and_names)
