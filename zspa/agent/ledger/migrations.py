"""From each format of the ledger to the next.

A migration spells out the names and shapes of its own two formats, and imports none of today's, which will move on.
"""

import sqlite3
from collections.abc import Callable

import msgspec


def _from_format_1(ledger: sqlite3.Connection) -> None:
    ledger.execute("ALTER TABLE doubts ADD accepted INTEGER")
    ledger.execute("ALTER TABLE doubts ADD sent REAL")
    # Values are spelled better now. Doing that takes the solution, so it is left to `recovery/respelling.py`.
    ledger.execute("INSERT INTO facts SELECT 'respell ' || id, ? FROM tables", (msgspec.msgpack.encode(True),))


MIGRATIONS: dict[int, Callable[[sqlite3.Connection], None]] = {1: _from_format_1}
"""By the format that each starts from."""
