"""Records that may have a row which the ledger does not know, because an add's result was never noted.

When such a record comes again, its row is looked for, and the record is held if nothing tells whether there is one.
A solution that takes an idempotency key is simply sent the add again, for as long as it surely remembers that key.
"""

from collections.abc import Sequence

import msgspec

from zspa.agent.ledger import Ledger

IDEMPOTENCY_SECONDS = 23 * 3600
"""APIs commonly keep a key for 24 hours. The rest is a margin for clocks and slow requests."""


class Doubt(msgspec.Struct, frozen=True):
    is_accepted: bool
    """The solution has queued the add, so its row may yet appear."""
    may_resend: bool


def before_add(ledger: Ledger, table: int, names: Sequence[str], is_idempotent: bool) -> set[str]:
    """Put these records in doubt. Returns those whose doubt an earlier try has left, and this one cannot lift."""
    earlier = {name for name, doubt in named(ledger, table, names).items() if doubt.may_resend}
    sent = ledger.now() if is_idempotent else None
    ledger.run_many(
        "INSERT INTO doubts (tbl, name, fresh, sent) VALUES (?, ?, 1, ?) "
        "ON CONFLICT DO UPDATE SET fresh = 1, accepted = 0, sent = excluded.sent",
        [(table, name, sent) for name in names if name not in earlier],
    )
    return earlier


def mark_accepted(ledger: Ledger, table: int, names: Sequence[str]) -> None:
    ledger.run_many("UPDATE doubts SET accepted = 1 WHERE tbl = ? AND name = ?", [(table, name) for name in names])


def dismiss(ledger: Ledger, table: int, names: Sequence[str]) -> None:
    ledger.run_many("DELETE FROM doubts WHERE tbl = ? AND name = ?", [(table, name) for name in names])


def named(ledger: Ledger, table: int, names: Sequence[str]) -> dict[str, Doubt]:
    if not ledger.one("SELECT 1 FROM doubts WHERE tbl = ?", table):
        return {}
    sql = "SELECT name, accepted, sent FROM wanted CROSS JOIN doubts ON name = value AND tbl = ?"
    return {
        name: Doubt(
            bool(accepted), not accepted and sent is not None and abs(ledger.now() - sent) < IDEMPOTENCY_SECONDS
        )
        for name, accepted, sent in ledger.among(sql, names, table)
    }
