"""From each format of the ledger to the next.

A migration spells out the names and shapes of its own two formats, and imports none of today's, which will move on.
"""

import sqlite3
from collections.abc import Callable

import msgspec


def _from_format_1(ledger: sqlite3.Connection) -> None:
    ledger.execute("ALTER TABLE doubts ADD accepted INTEGER")
    ledger.execute("ALTER TABLE doubts ADD sent REAL")
    ledger.execute("ALTER TABLE names RENAME life TO generation")
    for number, packed in ledger.execute("SELECT id, hold FROM holds WHERE kind = 'reused key'").fetchall():
        table, _, *rest = msgspec.msgpack.decode(packed)
        renamed = msgspec.msgpack.encode([table, "repeated id", *rest])
        ledger.execute("UPDATE holds SET kind = 'repeated id', hold = ? WHERE id = ?", (renamed, number))
    # Values are spelled better now. Doing that takes the solution, so it is left to `recovery/respelling.py`.
    ledger.execute("INSERT INTO facts SELECT 'respell ' || id, ? FROM tables", (msgspec.msgpack.encode(True),))


MIGRATIONS: dict[int, Callable[[sqlite3.Connection], None]] = {1: _from_format_1}
"""By the format that each starts from."""
