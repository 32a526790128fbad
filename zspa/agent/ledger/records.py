"""The ledger's records, the tables that they belong to, and the ids by which other solutions know them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap

import msgspec
from msgspec.structs import replace

from zspa.agent.ledger.database import Database, as_json
from zspa.agent.ledger.facts import Facts
from zspa.agent.model.record import Entry, Record, pack

_PAGE = 1000
_BY_KEY = "FROM wanted CROSS JOIN records ON key = value AND tbl = ?"
_unpack_record = msgspec.msgpack.Decoder(Record).decode


def _records(rows: Iterable[tuple[bytes, bytes]]) -> list[Record]:
    """`seen` has a column of its own, which capture compares without unpacking the rest."""
    return [replace(_unpack_record(state), seen=seen) for seen, state in rows]


class Tables:
    def __init__(self, database: Database) -> None:
        self._database = database

    def number(self, name: str, key: tuple[str, ...]) -> int | None:
        """None if the table has records under another key."""
        database = self._database
        found = database.run("SELECT id, key FROM tables WHERE name = ?", name).fetchone()
        if not found:
            return database.run("INSERT INTO tables VALUES (NULL, ?, ?)", name, pack(key)).lastrowid
        number, stored_key = found
        if stored_key != pack(key):
            if database.one("SELECT 1 FROM records WHERE tbl = ?", number):
                return None
            database.run("UPDATE tables SET key = ? WHERE name = ?", pack(key), name)
        return int(number)

    def key(self, name: str) -> tuple[str, ...]:
        stored = self._database.one("SELECT key FROM tables WHERE name = ?", name)
        return msgspec.msgpack.decode(stored, type=tuple[str, ...]) if stored else ()

    def names(self) -> dict[int, str]:
        return dict(self._database.run("SELECT id, name FROM tables"))


class Link(msgspec.Struct, frozen=True, gc=False):
    """What one of another solution's ids stands for."""

    name: str
    record: int | None
    successor: int | None
    """The record that has since taken over this id's key at that solution."""
    generation: int | None
    """The successor's."""


class Records:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._living = Facts[int, int](database, "living", int, int)
        self.last_number = self._newest()

    def next_number(self) -> int:
        self.last_number += 1
        return self.last_number

    def numbered(self, numbers: Sequence[int]) -> dict[int, Record]:
        rows = self._database.among("SELECT seen, state FROM wanted CROSS JOIN records ON id = value", numbers)
        return {record.number: record for record in _records(rows)}

    def keyed(self, table: int, keys: Sequence[str]) -> dict[str, Record]:
        """The records, dead or alive, that these keys belong to now."""
        rows = self._database.among(f"SELECT seen, state {_BY_KEY} AND NOT displaced", keys, table)
        return {record.key: record for record in _records(rows)}

    def ever_keyed(self, table: int, keys: Sequence[str]) -> list[Record]:
        return _records(self._database.among(f"SELECT seen, state {_BY_KEY}", [*dict.fromkeys(keys)], table))

    def last_seen(self, table: int, keys: Sequence[str]) -> dict[str, tuple[int, bytes | None]]:
        """For the records that these keys belong to now, the number and, of the living, the published values."""
        rows = self._database.among(f"SELECT key, id, iif(alive, seen, NULL) {_BY_KEY} AND NOT displaced", keys, table)
        return {key: (number, seen) for key, number, seen in rows}

    def seen_from(self, table: int, key: str, count: int, below: int) -> dict[bytes, int]:
        """By their published values, the numbers of up to `count` living records from the one with `key` on."""
        if not (first := self.last_seen(table, [key]).get(key)):
            return {}
        sql = "SELECT seen, id FROM records WHERE id >= ? AND id < ? AND +tbl = ? AND alive AND NOT displaced LIMIT ?"
        return dict(self._database.run(sql, first[0], min(first[0] + 2 * count, below), table, count))

    def pages(self, table: int) -> Iterator[list[Record]]:
        after = 0
        sql = f"SELECT seen, state FROM records WHERE id > ? AND +tbl = ? ORDER BY id LIMIT {_PAGE}"
        while page := _records(self._database.run(sql, after, table)):
            after = page[-1].number
            yield page

    def living(self, table: int) -> int:
        return self._living[table].get()

    def any_in(self, table: int) -> bool:
        """Dead or alive."""
        return bool(self._database.one("SELECT 1 FROM records WHERE tbl = ?", table))

    def newest_with_rows(self, table: int, most: int) -> list[Record]:
        sql = "SELECT seen, state FROM records WHERE +tbl = ? AND alive AND NOT displaced ORDER BY id DESC LIMIT ?"
        return _records(self._database.run(sql, table, most))

    def living_numbers(self, table: int) -> Iterator[int]:
        return (number for (number,) in self._database.run("SELECT id FROM records WHERE +tbl = ? AND alive", table))

    def living_without_row(self, table: int) -> list[int]:
        sql = "SELECT id FROM records INDEXED BY records_without_row WHERE tbl = ? AND displaced AND alive"
        return [number for (number,) in self._database.run(sql, table)]

    def links(self, table: int, names: Sequence[str]) -> list[Link]:
        sql = "SELECT name, record, successor, generation FROM wanted CROSS JOIN names ON name = value AND tbl = ?"
        return list(starmap(Link, self._database.among(sql, names, table)))

    def write(self, entry: Entry) -> None:
        database = self._database
        self._write_records(entry.records)
        for table, names in entry.names.items():
            # With OR FAIL, SQLite keeps no copy of the pages for undoing this one statement.
            database.run(
                "INSERT OR FAIL INTO names (tbl, name, record) SELECT ?, key, value FROM json_each(?) WHERE true "
                "ON CONFLICT DO UPDATE SET record = excluded.record",
                table,
                as_json(names),
            )
        database.run_many(
            "INSERT INTO names (tbl, name, successor, generation) VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE "
            "SET successor = excluded.successor, generation = excluded.generation "
            "WHERE excluded.generation > coalesce(generation, 0)",
            entry.successors,
        )

    def _write_records(self, numbered: dict[int, Record]) -> None:
        if not (records := list(numbered.values())):
            return
        # An entry is about one table.
        table, newest = records[0].table, self._newest()
        known = [number for number in numbered if number <= newest]
        lived = len(self._database.among("SELECT 1 FROM wanted CROSS JOIN records ON id = value AND alive", known))
        self._living[table].set(self.living(table) - lived + sum([record.alive for record in records]))
        # Python's sqlite3 binds a bytearray without first looking for an adapter, and an int rather than a bool.
        rows = [
            (r.number, r.key, +r.displaced, +r.alive, bytearray(r.seen), bytearray(pack(replace(r, seen=b""))))
            for r in records
        ]
        self._database.insert_all(f"REPLACE INTO records VALUES (?, {table}, ?, ?, ?, ?, ?)", rows)
        self.last_number = max(self.last_number, *numbered)

    def _newest(self) -> int:
        return int(self._database.one("SELECT coalesce(max(id), 0) FROM records"))
