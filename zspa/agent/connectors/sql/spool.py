"""Child rows that were read in one pass, to be looked up by parent. They wait in a temporary file, not in memory."""

import pickle
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from zspa.agent.model.tables import Row
from zspa.agent.model.values import to_json
from zspa.errors import Unreachable

Child = tuple[str, Row]
"""The text of its parent's key, and its columns."""


class Spool:
    def __init__(self, file: sqlite3.Connection, children: Iterable[Child]) -> None:
        self._file = file
        file.execute("CREATE TABLE children (parent TEXT, child BLOB)")
        file.executemany("INSERT INTO children VALUES (?, ?)", ((key, pickle.dumps(row)) for key, row in children))
        file.execute("CREATE INDEX by_parent ON children (parent)")

    def find(self, parents: Sequence[str]) -> list[Child]:
        """Those of one parent keep the order in which they came."""
        sql = "SELECT * FROM children WHERE parent IN (SELECT value FROM json_each(?)) ORDER BY parent, rowid"
        return [(parent, pickle.loads(child)) for parent, child in self._file.execute(sql, [to_json(parents)])]


@contextmanager
def spooled(children: Iterable[Child]) -> Iterator[Spool]:
    # Without a name, the file is private and is gone once it is closed.
    file = sqlite3.connect("")
    try:
        yield Spool(file, children)
    except sqlite3.Error as error:
        raise Unreachable(f"cannot keep child rows in a temporary file: {error}; make room in TMPDIR") from None
    finally:
        file.close()
