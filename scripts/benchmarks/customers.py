"""The job of the agents' rows: a table of customers, from one SQLite file to another."""

import csv
import os
import random
import sqlite3
import uuid
from contextlib import closing

_FIELDS = {
    "name": ("TEXT", "'Customer ' || n"),
    "email": ("TEXT", "'customer' || n || '@example.com'"),
    "city": ("TEXT", "'City ' || (n % 500)"),
    "balance": ("FLOAT", "n % 9973 / 4.0"),
}
"""The type of each, and its value in row `n`."""


class Customers:
    def __init__(self, folder, rows, columns=5):
        self.source, self.target, self.rows = folder / "source.db", folder / "target.db", rows
        kinds = list(_FIELDS.values())
        fields = _FIELDS | {f"field{at}": kinds[at % len(kinds)] for at in range(len(kinds) + 1, columns)}
        self.fields = list(fields)
        declared = ", ".join(f"{name} {kind}" for name, (kind, _) in fields.items())
        self.create_table = f"CREATE TABLE customers (id INTEGER PRIMARY KEY, {declared})"
        self._random = random.Random(5)
        _run(
            self.source,
            f"""PRAGMA journal_mode = WAL; {self.create_table};
            WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers LIMIT {rows})
            INSERT INTO customers SELECT n, {", ".join(value for _, value in fields.values())} FROM numbers""",
        )

    def make_target(self):
        _run(self.target, f"PRAGMA journal_mode = WAL; {self.create_table}")

    def export_with_guids(self, path):
        """Write a CSV file whose ids are in no order, and have the target take such ids."""
        _run(self.target, f"DROP TABLE customers; {self.create_table.replace('INTEGER', 'TEXT')}")
        with closing(sqlite3.connect(self.source)) as source, path.open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", *self.fields])
            for _, *values in source.execute("SELECT * FROM customers"):
                writer.writerow([uuid.UUID(bytes=self._random.randbytes(16), version=4), *values])
        # Or the agent would wait for it to settle.
        os.utime(path, (0, 0))

    def alter(self, script):
        """Run statements on `source.customers` and `target.customers`."""
        _run(":memory:", f"ATTACH '{self.source}' AS source; ATTACH '{self.target}' AS target; {script}")

    def some_keys(self, count):
        return self._random.sample(range(1, self.rows + 1), min(count, self.rows))

    def change(self, count):
        keys = ", ".join(map(str, self.some_keys(count)))
        _run(self.source, f"UPDATE customers SET city = 'Moved', balance = balance + 1 WHERE id IN ({keys})")

    def verify(self):
        """A figure counts only if the target has just what the source has. Each may number its rows as it likes."""
        with closing(sqlite3.connect(self.target)) as database:
            database.execute("ATTACH ? AS source", [str(self.source)])
            source, target = (f"SELECT {', '.join(self.fields)} FROM {side}.customers" for side in ("source", "main"))
            differing = database.execute(f"{source} EXCEPT {target} LIMIT 1").fetchone()
            counts = [database.execute(f"SELECT count(*) FROM ({side})").fetchone()[0] for side in (source, target)]
        if differing or counts != [self.rows] * 2:
            raise RuntimeError(f"the two have {counts} rows of {self.rows}, and the target lacks {differing}")


def _run(file, script):
    with closing(sqlite3.connect(file)) as database:
        database.executescript(script)
