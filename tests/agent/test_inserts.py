import sqlite3
from contextlib import closing

import pytest

from zspa.agent.inserts import insert_all


@pytest.mark.parametrize(("count", "width"), [(0, 1), (1, 1), (383, 3), (21, 200), (40, 2000)])
def test_every_row_lands_in_its_order_however_many_and_wide(count, width):
    rows = [tuple(range(start, start + width)) for start in range(count)]
    columns = ", ".join(f'"c({number})"' for number in range(width))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({columns})")
        insert_all(database.cursor(), f"INSERT INTO t ({columns}) VALUES ({', '.join('?' * width)})", rows)
        assert database.execute("SELECT * FROM t ORDER BY rowid").fetchall() == rows
