"""An agent's own database: last seen values, versions, links between ids, the outbox, and what awaits a person."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from zspa.agent.inserts import insert_all
from zspa.agent.record import Entry, Record
from zspa.agent.versions import Counter
from zspa.errors import Damaged
from zspa.formats import Format
from zspa.identity.restoration import Restoration

Fact = TypeVar("Fact")
Default = TypeVar("Default")

LEDGER_FILE = "ledger.sqlite"
JOURNAL_BYTES = 200_000_000
JOURNAL_ROWS = 200_000
_PAGE = 1000
# Pages keep their default size, since keys that come in no order have a page of each index written for each record.
_SETUP = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 4000;
PRAGMA cache_size = -16000;
PRAGMA journal_size_limit = 20000000;
"""
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value BLOB NOT NULL);
CREATE TABLE tables (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, key BLOB);
CREATE TABLE records (
    id INTEGER PRIMARY KEY, tbl INTEGER, key TEXT, displaced INTEGER, alive INTEGER, seen BLOB, state BLOB);
CREATE INDEX records_by_key ON records (tbl, key);
CREATE INDEX records_without_row ON records (tbl) WHERE displaced AND alive;
CREATE TABLE names (
    tbl INTEGER, name TEXT, record INTEGER, successor INTEGER, life INTEGER, PRIMARY KEY (tbl, name)) WITHOUT ROWID;
CREATE TABLE doubts (
    tbl INTEGER, name TEXT, fresh INTEGER, accepted INTEGER, sent REAL, PRIMARY KEY (tbl, name)) WITHOUT ROWID;
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT, domain TEXT, topic TEXT, count INTEGER, time REAL, parcel BLOB);
CREATE INDEX outbox_by_topic ON outbox (domain, topic, id, count, time);
CREATE TABLE conflicts (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, open INTEGER, clash BLOB UNIQUE, conflict BLOB);
CREATE TABLE holds (
    id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, tbl INTEGER, name TEXT, kind TEXT, count INTEGER, hold BLOB,
    UNIQUE (tbl, name, kind));
CREATE TABLE journal (
    id INTEGER PRIMARY KEY, reach INTEGER, time REAL, tbl INTEGER, event TEXT, detail TEXT, keys TEXT);
CREATE INDEX journal_by_reach ON journal (reach);
PRAGMA user_version = {Format.LEDGER.version};
COMMIT;
"""
_MIGRATIONS = {
    # Values are spelled better since format 2. That takes the solution, so `respelling.py` does it. X'C3' is True.
    1: """
    ALTER TABLE doubts ADD accepted INTEGER;
    ALTER TABLE doubts ADD sent REAL;
    INSERT INTO facts SELECT 'respell ' || id, X'C3' FROM tables;
    """,
}
"""By the format that each starts from, the statements that lead to the next."""
_BY_KEY = "FROM wanted CROSS JOIN records ON key = value AND tbl = ?"

pack = msgspec.msgpack.Encoder().encode
_unpack_record = msgspec.msgpack.Decoder(Record).decode


def _as_json(values: object) -> str:
    """One parameter in place of thousands."""
    return msgspec.json.encode(values).decode()


def _records(rows: Iterable[tuple[bytes, bytes]]) -> list[Record]:
    """`seen` has a column of its own, which capture compares without unpacking the rest."""
    return [replace(_unpack_record(state), seen=seen) for seen, state in rows]


def _facts(database: sqlite3.Connection, word: str, kind: type[Fact]) -> dict[str, Fact]:
    rows = database.execute("SELECT name, value FROM facts WHERE name > ? AND name < ?", (f"{word} ", f"{word}!"))
    return {name: msgspec.msgpack.decode(value, type=kind) for name, value in rows}


def peek_at_facts(path: Path, word: str, kind: type[Fact]) -> dict[str, Fact]:
    """As `Ledger.facts`, for somebody other than its agent. There are none if the ledger cannot be read."""
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as database:
            return _facts(database, word, kind)
    except (sqlite3.Error, msgspec.DecodeError):
        return {}


class Ledger:
    def __init__(self, path: Path | str, now: Callable[[], float]) -> None:
        self.now = now
        try:
            self._database = sqlite3.connect(path, isolation_level=None, cached_statements=400)
            found = self.one("PRAGMA user_version")
            Format.LEDGER.check(found, path)
            self._database.executescript(_SETUP if found else _SETUP + _SCHEMA)
            for version in range(found, Format.LEDGER.version) if found else ():
                self._database.executescript(
                    f"BEGIN; {_MIGRATIONS[version]} PRAGMA user_version = {version + 1}; COMMIT"
                )
            self.counter = Counter(self.fact("counter", int, 0), now)
            self.last_number: int = self.one("SELECT coalesce(max(id), 0) FROM records")
            if restoration := Restoration.of(Path(path)):
                self._note_restored(restoration)
                Restoration.settle(Path(path))
        except sqlite3.DatabaseError as error:
            raise Damaged(
                f"the ledger {path} cannot be opened ({error}); restore a backup, or move it away to catch up anew"
            ) from None

    def _note_restored(self, restoration: Restoration) -> None:
        """A domain that was restored with it has the same counts, and so would not show that."""
        with self.transaction():
            self.note("restored", True)
            self.note("sure until", self.counter.value)
            self.note("backed up", max(self.counter.value, int(restoration.backed_up * 1000)))
            for number in self.table_names():
                self.note(f"relearning {number}", True)

    def close(self) -> None:
        self._database.close()

    def run(self, sql: str, *parameters: Any) -> sqlite3.Cursor:
        return self._database.execute(sql, parameters)

    def run_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            with self.transaction():
                self._database.executemany(sql, rows)

    def one(self, sql: str, *parameters: Any) -> Any:
        row = self.run(sql, *parameters).fetchone()
        return row and row[0]

    def among(self, sql: str, values: Sequence[str | int], *parameters: Any) -> list[Any]:
        """The rows of a query that joins `wanted`, a table with a `value` for each of `values`, repeats too."""
        query = f"WITH wanted AS (SELECT value FROM json_each(?)) {sql}"
        return self.run(query, _as_json(values), *parameters).fetchall() if values else []

    @contextmanager
    def transaction(self, *, keep: bool = True) -> Iterator[None]:
        """One inside another is part of it. Without `keep` it is a rehearsal."""
        if self._database.in_transaction:
            yield
            return
        self.run("BEGIN")
        try:
            yield
            if keep:
                self._database.commit()
        finally:
            self._database.rollback()

    def fact(self, name: str, kind: type[Fact], default: Default) -> Fact | Default:
        value = self.one("SELECT value FROM facts WHERE name = ?", name)
        return default if value is None else msgspec.msgpack.decode(value, type=kind)

    def note(self, name: str, value: object) -> None:
        """Remember a fact, or with None forget it."""
        if value is None:
            self.run("DELETE FROM facts WHERE name = ?", name)
        else:
            self.run("REPLACE INTO facts VALUES (?, ?)", name, pack(value))

    def facts(self, word: str, kind: type[Fact]) -> dict[str, Fact]:
        """Those whose names begin with `word` and a space."""
        return _facts(self._database, word, kind)

    def table_number(self, name: str, key: tuple[str, ...]) -> int | None:
        """None if the table has records under another key."""
        found = self.run("SELECT id, key FROM tables WHERE name = ?", name).fetchone()
        if found and found[1] != pack(key):
            if self.one("SELECT 1 FROM records WHERE tbl = ?", found[0]):
                return None
            self.run("UPDATE tables SET key = ? WHERE name = ?", pack(key), name)
        return found[0] if found else self.run("INSERT INTO tables VALUES (NULL, ?, ?)", name, pack(key)).lastrowid

    def table_key(self, name: str) -> tuple[str, ...]:
        stored = self.one("SELECT key FROM tables WHERE name = ?", name)
        return msgspec.msgpack.decode(stored, type=tuple[str, ...]) if stored else ()

    def table_names(self) -> dict[int, str]:
        return dict(self.run("SELECT id, name FROM tables"))

    def forget_tables(self) -> None:
        """The solution was replaced. What waits in the outbox is still true of the old one."""
        for table in "tables", "records", "names", "doubts", "conflicts", "holds", "journal":
            self.run(f"DELETE FROM {table}")

    def next_number(self) -> int:
        self.last_number += 1
        return self.last_number

    def numbered(self, numbers: Sequence[int]) -> dict[int, Record]:
        rows = self.among("SELECT seen, state FROM wanted CROSS JOIN records ON id = value", numbers)
        return {record.number: record for record in _records(rows)}

    def keyed(self, table: int, keys: Sequence[str]) -> dict[str, Record]:
        """The records, dead or alive, that these keys belong to now."""
        rows = self.among(f"SELECT seen, state {_BY_KEY} AND NOT displaced", keys, table)
        return {record.key: record for record in _records(rows)}

    def ever_keyed(self, table: int, keys: Sequence[str]) -> list[Record]:
        return _records(self.among(f"SELECT seen, state {_BY_KEY}", [*dict.fromkeys(keys)], table))

    def last_seen(self, table: int, keys: Sequence[str]) -> dict[str, tuple[int, bytes | None]]:
        """For the records that these keys belong to now, the number and, of the living, the published values."""
        rows = self.among(f"SELECT key, id, iif(alive, seen, NULL) {_BY_KEY} AND NOT displaced", keys, table)
        return {key: (number, seen) for key, number, seen in rows}

    def seen_from(self, table: int, key: str, count: int, below: int) -> dict[bytes, int]:
        """By their published values, the numbers of up to `count` living records from the one with `key` on."""
        if not (first := self.last_seen(table, [key]).get(key)):
            return {}
        sql = "SELECT seen, id FROM records WHERE id >= ? AND id < ? AND +tbl = ? AND alive AND NOT displaced LIMIT ?"
        return dict(self.run(sql, first[0], min(first[0] + 2 * count, below), table, count))

    def pages(self, table: int) -> Iterator[list[Record]]:
        after = 0
        sql = f"SELECT seen, state FROM records WHERE id > ? AND +tbl = ? ORDER BY id LIMIT {_PAGE}"
        while page := _records(self.run(sql, after, table)):
            after = page[-1].number
            yield page

    def living(self, table: int) -> int:
        return self.fact(f"living {table}", int, 0)

    def write(self, entry: Entry) -> None:
        now = self.now()
        with self.transaction():
            self._write_records(entry.records)
            for table, names in entry.names.items():
                # With OR FAIL, SQLite keeps no copy of the pages for undoing this one statement.
                self.run(
                    "INSERT OR FAIL INTO names (tbl, name, record) SELECT ?, key, value FROM json_each(?) WHERE true "
                    "ON CONFLICT DO UPDATE SET record = excluded.record",
                    table,
                    _as_json(names),
                )
            self.run_many(
                "INSERT INTO names (tbl, name, successor, life) VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
                "SET successor = excluded.successor, life = excluded.life WHERE excluded.life > coalesce(life, 0)",
                entry.successors,
            )
            self.run_many("DELETE FROM doubts WHERE tbl = ? AND name = ?", entry.settled)
            self.run_many("DELETE FROM holds WHERE tbl = ? AND name = ?", entry.settled)
            self.run_many(
                "INSERT INTO doubts (tbl, name, fresh) VALUES (?, ?, 0) ON CONFLICT DO UPDATE SET fresh = 0",
                entry.doubts,
            )
            self.run_many(
                "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?)",
                [(one.route.domain, one.route.topic, len(one.messages), now, pack(one)) for one in entry.parcels],
            )
            self.run_many(
                "INSERT OR IGNORE INTO conflicts VALUES (NULL, ?, 1, ?, ?)",
                [(now, pack([one.record, one.column, one.version]), pack(one)) for one in entry.conflicts],
            )
            self.run_many(
                "INSERT INTO holds VALUES (NULL, ?, ?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET count = excluded.count, hold = excluded.hold",
                [(now, hold.table, hold.name, hold.kind, hold.count, pack(hold)) for hold in entry.holds],
            )
            if entry.events:
                self._write_events(entry.events, now)
            for name, value in (entry.facts | {"counter": self.counter.value}).items():
                self.note(name, value)

    def _write_records(self, numbered: dict[int, Record]) -> None:
        if not (records := list(numbered.values())):
            return
        # An entry is about one table.
        table, newest = records[0].table, self.one("SELECT coalesce(max(id), 0) FROM records")
        known = [number for number in numbered if number <= newest]
        lived = len(self.among("SELECT 1 FROM wanted CROSS JOIN records ON id = value AND alive", known))
        self.note(f"living {table}", self.living(table) - lived + sum([record.alive for record in records]))
        # Python's sqlite3 binds a bytearray without first looking for an adapter, and an int rather than a bool.
        rows = [
            (r.number, r.key, +r.displaced, +r.alive, bytearray(r.seen), bytearray(pack(replace(r, seen=b""))))
            for r in records
        ]
        insert_all(self._database.cursor(), f"REPLACE INTO records VALUES (?, {table}, ?, ?, ?, ?, ?)", rows)
        self.last_number = max(self.last_number, *numbered)

    def _write_events(self, events: dict[tuple[int, str, str], list[str]], now: float) -> None:
        """One row for all keys with the same story. `reach` adds up their sizes, to drop the oldest cheaply."""
        reach = self.one("SELECT coalesce(max(reach), 0) FROM journal")
        tally, rows = self.fact("tally", dict[str, tuple[int, float]], {}), []
        for (table, event, detail), keys in events.items():
            text, name = "\n".join(["", *keys, ""]), f"{table} {event}"
            reach += max(len(text), JOURNAL_BYTES // JOURNAL_ROWS)
            rows.append((reach, now, table, event, detail, text))
            tally[name] = tally.get(name, (0, 0))[0] + len(keys), now
        self.run_many("INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows)
        self.run("DELETE FROM journal WHERE reach < ?", reach - JOURNAL_BYTES)
        self.note("tally", tally)
