"""What all uses of SQLite share: the least version, and a fast way to insert."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from itertools import chain
from typing import Any

from zspa.errors import Error

LEAST_SQLITE = (3, 35)
"""The first with RETURNING, and with ON CONFLICT DO UPDATE that names no columns.

Python brings SQLite along, so no package's version can ask for it.
"""
_MOST_ROWS = 128
_MOST_VALUES = 2000


def require_sqlite() -> str:
    """The version of this Python's SQLite. Raises if that will not do."""
    found = sqlite3.sqlite_version
    remedy = "use a Python with a newer one, as that of Debian 12, Ubuntu 22.04, python.org or conda-forge"
    if sqlite3.sqlite_version_info < LEAST_SQLITE:
        least = ".".join(map(str, LEAST_SQLITE))
        raise Error(f"this Python has SQLite {found}, and zspa needs {least} or later; {remedy}")
    # Before 3.38, these were left out of a build unless it asked for them.
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute("SELECT * FROM json_each('[]')")
        except sqlite3.OperationalError:
            raise Error(f"this Python's SQLite {found} lacks the JSON functions, which zspa needs; {remedy}") from None
    return found


def insert_all(cursor: sqlite3.Cursor, sql: str, rows: Sequence[Sequence[Any]]) -> int:
    """Put many rows in each statement, which takes half the time of `executemany`. Returns how many SQLite took.

    `sql` is for one row, and ends with its list of values.
    """
    another, start, taken = f",{sql[sql.rindex('(') :]}", 0, 0
    while left := len(rows) - start:
        fitting = min(left, _MOST_ROWS, 1 + _MOST_VALUES // len(rows[0]))
        # Powers of two, since each length stays in memory as a prepared statement.
        count = 1 << fitting.bit_length() - 1
        cursor.execute(sql + another * (count - 1), list(chain.from_iterable(rows[start : start + count])))
        start += count
        taken += cursor.rowcount
    return taken
