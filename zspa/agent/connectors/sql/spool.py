"""Rows that were read in one pass, to be looked up by name. They wait in a temporary file, not in memory."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from zspa.agent.connectors.tables import Row
from zspa.agent.values import to_json
from zspa.errors import Unreachable


class Spool:
    def __init__(self, file: sqlite3.Connection, named_rows: Iterable[tuple[str, Row]]) -> None:
        self._file = file
        file.execute("CREATE TABLE rows (name TEXT, row BLOB)")
        file.executemany("INSERT INTO rows VALUES (?, ?)", ((name, pickle.dumps(row)) for name, row in named_rows))
        file.execute("CREATE INDEX by_name ON rows (name)")

    def find(self, names: Sequence[str]) -> list[tuple[str, Row]]:
        """Rows of one name keep the order in which they came."""
        sql = "SELECT name, row FROM rows WHERE name IN (SELECT value FROM json_each(?)) ORDER BY name, rowid"
        return [(name, pickle.loads(row)) for name, row in self._file.execute(sql, [to_json(names)])]


@contextmanager
def spooled(named_rows: Iterable[tuple[str, Row]]) -> Iterator[Spool]:
    # Without a name, the file is private and is gone once it is closed.
    file = sqlite3.connect("")
    try:
        yield Spool(file, named_rows)
    except sqlite3.Error as error:
        raise Unreachable(f"cannot keep child rows in a temporary file: {error}; make room in TMPDIR") from None
    finally:
        file.close()
