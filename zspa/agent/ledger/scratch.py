"""Temporary tables beside the ledger, in which one listing keeps what would not fit in memory."""

from collections.abc import Callable, Iterator, Sequence

from zspa.agent.ledger.database import Database

_PAGE = 1000


class AlteredRows:
    """By their records' numbers, the rows that differ from the ledger, until the listing has ended. It starts empty."""

    def __init__(self, database: Database) -> None:
        self._database = database
        database.run("CREATE TEMP TABLE IF NOT EXISTS altered (id INTEGER PRIMARY KEY, seen BLOB)")
        database.run("DELETE FROM altered")

    def add(self, rows: Sequence[tuple[int, bytes]]) -> None:
        self._database.run_many("INSERT INTO altered VALUES (?, ?)", rows)

    def pop(self, number: int) -> bytes | None:
        found = self._database.run("DELETE FROM altered WHERE id = ? RETURNING seen", number).fetchall()
        return found[0][0] if found else None

    def numbers(self) -> Iterator[int]:
        return (number for (number,) in self._database.run("SELECT id FROM altered"))

    def pages(self) -> Iterator[list[tuple[int, bytes]]]:
        return _pages(self._database, "SELECT id, seen FROM altered")


class WaitingRows:
    """Packed rows by their keys, in the order in which those first came. It starts empty."""

    def __init__(self, database: Database) -> None:
        self._database = database
        database.run("CREATE TEMP TABLE IF NOT EXISTS waiting (id INTEGER PRIMARY KEY, key TEXT UNIQUE, row BLOB)")
        self.clear()

    def clear(self) -> None:
        self._database.run("DELETE FROM waiting")

    def put(self, rows: Sequence[tuple[str, bytes]]) -> None:
        sql = "INSERT INTO waiting VALUES (NULL, ?, ?) ON CONFLICT DO UPDATE SET row = excluded.row"
        self._database.run_many(sql, rows)

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        sql = "SELECT waiting.key, row FROM wanted CROSS JOIN waiting ON waiting.key = value"
        return dict(self._database.among(sql, keys))

    def pages(self) -> Iterator[list[bytes]]:
        return ([row for _, row in page] for page in _pages(self._database, "SELECT id, row FROM waiting"))


class KeySpellings:
    """Those of a table's keys in the ledger that are not plain, such as `1.0`, by their plain spelling."""

    def __init__(self, database: Database, table: int, plain_key: Callable[[str], str]) -> None:
        self._database = database
        database.run("CREATE TEMP TABLE IF NOT EXISTS spellings (plain TEXT, key TEXT, PRIMARY KEY (plain, key))")
        database.run("DELETE FROM spellings")
        # Only a key with a zero after a point or comma, or with an exponent, can have a plainer spelling.
        sql = "SELECT key FROM records WHERE tbl = ? AND (key GLOB '*[.C]0*' OR key GLOB '*[eE]+*')"
        cursor = database.run(sql, table)
        while page := cursor.fetchmany(_PAGE):
            pairs = [(plain, key) for (key,) in page if (plain := plain_key(key)) != key]
            database.run_many("INSERT OR IGNORE INTO spellings VALUES (?, ?)", pairs)

    def of(self, plain_keys: Sequence[str]) -> list[tuple[str, str]]:
        """Pairs of a plain spelling and a key."""
        sql = "SELECT plain, spellings.key FROM wanted CROSS JOIN spellings ON plain = value"
        return self._database.among(sql, plain_keys)


def _pages(database: Database, select: str) -> Iterator[list[tuple[int, bytes]]]:
    after = 0
    while page := database.run(f"{select} WHERE id > ? LIMIT {_PAGE}", after).fetchall():
        after = page[-1][0]
        yield page
