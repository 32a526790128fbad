"""Inserts into SQLite with many rows to a statement, which takes half the time of `executemany`."""

import sqlite3
from collections.abc import Sequence
from itertools import chain
from typing import Any

_MOST_ROWS = 128
_MOST_VALUES = 2000


def insert_all(cursor: sqlite3.Cursor, sql: str, rows: Sequence[Sequence[Any]]) -> int:
    """`sql` is for one row, and ends with its list of values. Returns how many rows SQLite took."""
    another, start, taken = f",{sql[sql.rindex('(') :]}", 0, 0
    while left := len(rows) - start:
        fitting = min(left, _MOST_ROWS, 1 + _MOST_VALUES // len(rows[0]))
        # Powers of two, since each length stays in memory as a prepared statement.
        count = 1 << fitting.bit_length() - 1
        cursor.execute(sql + another * (count - 1), list(chain.from_iterable(rows[start : start + count])))
        start += count
        taken += cursor.rowcount
    return taken
