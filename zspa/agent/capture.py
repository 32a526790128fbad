"""Finds what changed in a table by comparing its rows with the ledger. It trusts no clock.

New rows are announced page by page. Updates and deletes wait for the end of the listing, since only then is it known
whether the listing was whole, and whether it looks like an accident.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, TypeVar

import msgspec

from zspa.agent.accidents import Evidence
from zspa.agent.connectors.base import PAGE_ROWS
from zspa.agent.connectors.tables import Key, Row
from zspa.agent.context import Context
from zspa.agent.edits import Edits
from zspa.agent.flows import Tracked
from zspa.agent.record import Entry, Record
from zspa.agent.values import decode_spelled, encode, key_text, key_texts, spelled_rows
from zspa.errors import Error

Item = TypeVar("Item")


class Decision(msgspec.Struct, frozen=True):
    """A person's word on the records of a table's hold."""

    verdict: Literal["release", "drop"]
    numbers: frozenset[int]


class Capture:
    """One look at one table. Its generators yield, after each step, how many rows that step read."""

    def __init__(self, context: Context, table: Tracked, decision: Decision | None = None) -> None:
        self._context, self._table, self._ledger = context, table, context.ledger
        self._decision = decision or Decision("release", frozenset())
        self._living = self._ledger.living(table.number)
        self._listed = bytearray(self._ledger.last_number + 1)
        self._known = 0
        self._evidence = Evidence(context, table, self._living, self._decision.numbers)
        self._everything = False
        self._ledger.run("CREATE TEMP TABLE IF NOT EXISTS altered (id INTEGER PRIMARY KEY, seen BLOB)")
        self._ledger.run("DELETE FROM altered")

    def everywhere(self, *, place_again: bool = False) -> Iterator[int]:
        """With `place_again`, unchanged rows too are held against `where` and `topic_by`."""
        self._everything = place_again
        for page in self._context.connector.pages(self._table.watched):
            rows = spelled_rows(page)
            self._compare(rows if place_again else self._unexpected(rows))
            if page:
                self._evidence.last_row = page[-1]
            yield len(page)
        sql = "SELECT id FROM records WHERE +tbl = ? AND alive"
        has_gaps = self._known < self._living and not self._table.append_only
        candidates = self._ledger.run(sql, self._table.number) if has_gaps else ()
        yield from self._finish(self._unlisted(number for (number,) in candidates))

    def at(self, keys: Sequence[Key]) -> Iterator[int]:
        watched, table = self._table.watched, self._table.number
        sql = "SELECT id FROM records INDEXED BY records_without_row WHERE tbl = ? AND displaced AND alive"
        candidates = [number for (number,) in self._ledger.run(sql, table)]
        found: set[str] = set()
        for page in in_pages(keys):
            rows = self._context.connector.find(watched, watched.key, page)
            # Under a collation that ignores case, two keys find one row.
            fresh = {key: row for key, row in zip(key_texts(watched.key, rows), rows, strict=True) if key not in found}
            found.update(fresh)
            self._compare(spelled_rows(list(fresh.values())))
            known = self._ledger.last_seen(table, list(map(key_text, page)))
            candidates += [number for number, seen in known.values() if seen]
            yield len(page)
        yield from self._finish(self._unlisted(candidates))

    def _unlisted(self, numbers: Iterable[int]) -> Sequence[int]:
        listed = self._listed
        return array("q", (number for number in numbers if number < len(listed) and not listed[number]))

    def _unexpected(self, rows: list[Row]) -> list[Row]:
        """Ticks off the rows that come as they first did, in value and order. That spares looking up their keys."""
        listed, others = self._listed, []
        expected = rows and self._ledger.seen_from(self._table.number, self._keys(rows[:1])[0], len(rows), len(listed))
        if not expected:
            return rows
        for row, number in zip(rows, map(expected.get, map(encode, rows)), strict=True):
            if number is None or listed[number]:
                others.append(row)
            else:
                listed[number] = 1
        self._known += len(rows) - len(others)
        return others

    def _compare(self, rows: list[Row]) -> None:
        keys = self._keys(rows)
        known, listed = self._ledger.last_seen(self._table.number, keys), self._listed
        new, altered = [], []
        for key, row, seen in zip(keys, rows, map(encode, rows), strict=True):
            number, last_seen = known.get(key, (0, None))
            if last_seen is None:
                new.append((key, row, seen))
                continue
            if number >= len(listed) or listed[number]:
                raise self._duplicate(key)
            listed[number] = 1
            if seen != last_seen or self._everything:
                altered.append((number, seen))
        self._known += len(rows) - len(new)
        if altered:
            self._put_aside(altered)
        # If the table proves to be a new one, its further rows would be published twice.
        if new and not self._evidence.looks_rewritten():
            self._add(new, buried=[key for key, (_, seen) in known.items() if seen is None])

    def _keys(self, rows: list[Row]) -> list[str]:
        try:
            keys = key_texts(self._table.watched.key, rows)
        except KeyError as error:
            raise Error(f"a row of {self._table.name} has no value for its key {error}; give it one") from None
        if len(set(keys)) < len(keys):
            raise self._duplicate(next(key for key in keys if keys.count(key) > 1))
        return keys

    def _duplicate(self, key: str) -> Error:
        names = ", ".join(self._table.watched.key)
        return Error(
            f"two rows of {self._table.name} have the key {names} = {key}; remove one, or choose another `key`"
        ).hiding(key)

    def _add(self, new: list[tuple[str, Row, bytes]], buried: list[str]) -> None:
        entry, table = Entry(), self._table
        edits = Edits(self._context, table, entry)
        # One of these may be a row that we added just before a crash.
        edits.announcer.unsure = bool(self._ledger.one("SELECT 1 FROM doubts WHERE tbl = ? AND fresh", table.number))
        previous = self._ledger.keyed(table.number, buried)
        for (key, row, seen), typed_key in zip(new, table.watched.keys_of([row for _, row, _ in new]), strict=True):
            record = edits.added(key, typed_key, row, seen, previous.get(key))
            if record.number < len(self._listed):
                self._listed[record.number] = 1
        self._ledger.write(entry)

    def _put_aside(self, altered: list[tuple[int, bytes]]) -> None:
        self._ledger.run_many("INSERT INTO altered VALUES (?, ?)", altered)
        records = self._ledger.numbered([number for number, _ in altered])
        for number, seen in altered:
            self._evidence.note_altered(records[number], seen)

    def _finish(self, vanished: Sequence[int]) -> Iterator[int]:
        vanished = () if self._table.append_only else vanished
        held = self._evidence.judge(vanished)
        # Deletes go first, so that a receiver frees their unique values.
        for numbers in in_pages([number for number in vanished if number not in held]):
            self._delete(list(self._ledger.numbered(numbers).values()))
            yield 0
        after = 0
        while page := self._ledger.run(f"SELECT * FROM altered WHERE id > ? LIMIT {PAGE_ROWS}", after).fetchall():
            after = page[-1][0]
            self._update({number: seen for number, seen in page if number not in held})
            yield 0

    def _is_dropped(self, record: Record) -> bool:
        return self._decision.verdict == "drop" and record.number in self._decision.numbers

    def _delete(self, records: list[Record]) -> None:
        entry, watched = Entry(), self._table.watched
        edits = Edits(self._context, self._table, entry)
        # A row can slip between the pages of a listing.
        rows = self._context.connector.find(watched, watched.key, [record.key_values() for record in records])
        present = set(key_texts(watched.key, rows))
        for record in records:
            if self._is_dropped(record):
                record.bury()
                record.topics = {}
                entry.records[record.number] = record
            elif record.displaced or record.key not in present:
                edits.deleted(record)
        self._ledger.write(entry)

    def _update(self, altered: dict[int, bytes]) -> None:
        entry, table = Entry(), self._table
        edits = Edits(self._context, table, entry)
        for number, record in self._ledger.numbered(list(altered)).items():
            seen = altered[number]
            row = decode_spelled(seen)
            if self._is_dropped(record):
                record.seen = seen
                record.topics = record.topics if table.append_only else {}
                entry.records[number] = record
            elif table.append_only and number in self._decision.numbers:
                edits.added(record.key, table.watched.key_of(row), row, seen, record)
                record.bury()
                record.topics = {}
            else:
                edits.changed(record, row, seen)
        self._ledger.write(entry)


def in_pages(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[start : start + PAGE_ROWS] for start in range(0, len(items), PAGE_ROWS))
