import sqlite3
from contextlib import closing

import pytest

from zspa.sqlite import insert_all


@pytest.mark.parametrize(("count", "width"), [(0, 1), (1, 1), (383, 3), (21, 200), (40, 2000)])
def test_every_row_lands_in_its_order_however_many_and_wide(count, width):
    rows = [tuple(range(start, start + width)) for start in range(count)]
    columns = ", ".join(f'"c({number})"' for number in range(width))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({columns})")
        insert_all(database.cursor(), f"INSERT INTO t ({columns}) VALUES ({', '.join('?' * width)})", rows)
        assert database.execute("SELECT * FROM t ORDER BY rowid").fetchall() == rows


@pytest.mark.parametrize(
    "schema",
    [
        "CREATE TABLE t (id PRIMARY KEY, n CHECK (id != 6))",
        *(f"CREATE TABLE t (id PRIMARY KEY, n UNIQUE ON CONFLICT {way})" for way in ("IGNORE", "REPLACE", "ROLLBACK")),
        "CREATE TABLE t (id, n); CREATE TRIGGER skip BEFORE INSERT ON t WHEN new.n = 2 BEGIN SELECT RAISE(IGNORE); END",
        "CREATE TABLE t (id, n); CREATE TRIGGER count AFTER INSERT ON t BEGIN UPDATE t SET n = n + 1; END",
    ],
    ids=["check", "ignore", "replace", "rollback", "skipping trigger", "counting trigger"],
)
def test_constraints_and_triggers_act_as_on_one_row_at_a_time(schema):
    def outcome(insert):
        with closing(sqlite3.connect(":memory:")) as database:
            database.executescript(schema)
            try:
                insert(database.cursor(), "INSERT INTO t (id, n) VALUES (?, ?)", [(id, id % 5) for id in range(11)])
            except sqlite3.IntegrityError as error:
                return str(error)
            return database.execute("SELECT * FROM t ORDER BY rowid").fetchall()

    assert outcome(insert_all) == outcome(sqlite3.Cursor.executemany)
