"""Holds the rows that cannot be published, so that they stop no others.

Every listing works these holds out anew, so one lifts itself once its rows are corrected. A table has one hold for each
kind of flaw and column, however many rows have it.

A row whose key is missing, damaged or another row's may belong to a record that now seems to be gone. That record's
delete is held as well, if the row has the record's other values or what is left of the key fits it.
"""

from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from zlib import crc32

import msgspec

from zspa.agent.connectors.tables import Columns, Row
from zspa.agent.context import Context
from zspa.agent.flows import Tracked
from zspa.agent.keys import MOST_CLUES, DamagedKeys
from zspa.agent.ledger import Ledger, pack
from zspa.agent.listed import DUPLICATE_KEY, NO_KEY, ROUNDED_KEY, UNREADABLE, Flaw, Keyless, Listed
from zspa.agent.record import Entry, Hold, Record
from zspa.agent.values import decode_spelled, encode

DOUBTFUL_DELETE = "doubtful delete"
ROW_KINDS = (NO_KEY, DUPLICATE_KEY, UNREADABLE, ROUNDED_KEY)
"""The content of such a hold is its first few keys."""
KEYS_SHOWN = 10
_CAUSES_SHOWN = 3
_MOST_KEYS = 1000


class Standing(msgspec.Struct):
    """What the last listing of a table found wrong."""

    keys: set[str] = set()
    """Of the rows that are held, and of the records whose deletes are."""
    has_all_keys: bool = True
    wrong_keys: int = 0
    """How many rows had a key that was missing, damaged or shared."""
    checksum: int = 0
    """Of those rows, in any order."""
    must_place_again: bool = False
    """Some rows were held when `where` or `topic_by` changed, and have not been tried against it."""
    dismissed: set[bytes] = set()
    """The holds that a person has dropped. They stay out of sight for as long as they stay the same."""

    @staticmethod
    def of(ledger: Ledger, table: int) -> "Standing":
        return ledger.fact(f"bad rows {table}", Standing, Standing())

    def store(self, ledger: Ledger, table: int) -> None:
        ledger.note(f"bad rows {table}", None if self == Standing() else self)

    def add_key(self, key: str) -> None:
        if len(self.keys) < _MOST_KEYS:
            self.keys.add(key)
        else:
            self.has_all_keys = False


def dismiss(ledger: Ledger, hold: Hold) -> None:
    standing = Standing.of(ledger, hold.table)
    standing.dismissed.add(_identity(hold))
    standing.store(ledger, hold.table)


def _identity(hold: Hold) -> bytes:
    """Without the description, whose line number changes when other rows do."""
    return pack([hold.kind, hold.name, hold.count, hold.content])


class _Tally(msgspec.Struct):
    """The rows that have one kind of flaw in one column."""

    position: int
    count: int = 0
    keys: list[str] = []
    causes: list[str] = []


class BadRows:
    """Collects the bad rows of one listing, in memory that does not grow with their number."""

    def __init__(self, context: Context, table: Tracked) -> None:
        self._context, self._ledger, self._table = context, context.ledger, table
        self.before = Standing.of(self._ledger, table.number)
        self.now = Standing()
        self._damaged_keys = DamagedKeys()
        self._tallies: dict[tuple[str, str], _Tally] = {}
        self._clue_columns: set[Columns] = set()
        """Each choice of columns by whose values a row with a wrong key can be recognised."""
        self._clues: set[int] = set()
        """The hashes of those values."""
        self._doubtful: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._tallies)

    def hold(self, listed: Listed, flaw: Flaw) -> None:
        self.now.add_key(listed.key)
        tally = self._count(flaw, listed.position, listed.count)
        if len(tally.keys) < KEYS_SHOWN:
            tally.keys.append(listed.key)

    def hold_keyless(self, keyless: Keyless) -> None:
        if keyless.is_excluded:
            return
        self._count(keyless.flaw, keyless.position, 1)
        if keyless.flaw.kind == UNREADABLE:
            self.now.has_all_keys = False
        seen = encode(keyless.row)
        self._sum_up(seen + keyless.text.encode(), 1)
        if keyless.text:
            self._damaged_keys.add_text(keyless.text)
        else:
            self._add_clue(seen, ignored=[name for name in self._table.watched.key if keyless.row.get(name) is None])

    def note_wrong_key(self, listed: Listed, rounded: Sequence[Decimal] = ()) -> None:
        """For a row that shares its key, or has these `rounded` numbers in it."""
        self._sum_up(listed.seen, listed.count)
        self._damaged_keys.add_rounded(rounded)
        self._add_clue(listed.seen, ignored=self._table.watched.key)

    def _sum_up(self, content: bytes, rows: int) -> None:
        self.now.wrong_keys += rows
        self.now.checksum += crc32(content) * rows

    def _add_clue(self, seen: bytes, ignored: Sequence[str]) -> None:
        """Children are no clue, since they are found by the key."""
        if len(self._clues) <= MOST_CLUES:
            row = decode_spelled(seen)
            columns = tuple(name for name in self._table.watched.columns if name in row and name not in ignored)
            self._clue_columns.add(columns)
            self._clues.add(_hash(row, columns))

    def _count(self, flaw: Flaw, position: int, rows: int) -> _Tally:
        tally = self._tallies.setdefault((flaw.kind, flaw.column), _Tally(position))
        tally.count += rows
        if flaw.cause not in tally.causes and len(tally.causes) < _CAUSES_SHOWN:
            tally.causes.append(flaw.cause)
        return tally

    def may_include(self, record: Record) -> bool:
        """Whether a record that seems to be gone may be one of the rows with a wrong key."""
        before, now = self.before, self.now
        if record.displaced or not now.wrong_keys:
            return False
        if now.wrong_keys >= before.wrong_keys and record.number in self._doubtful_before:
            # Its row may have been edited since, beyond recognition.
            return True
        if now.checksum == before.checksum:
            # These very rows were there while the record still had its own.
            return False
        if self._damaged_keys.may_include(record.key) or len(self._clues) > MOST_CLUES:
            return True
        row = decode_spelled(record.seen)
        return any(_hash(row, columns) in self._clues for columns in self._clue_columns)

    @cached_property
    def _doubtful_before(self) -> set[int]:
        sql = "SELECT hold FROM holds WHERE tbl = ? AND kind = ?"
        if stored := self._ledger.one(sql, self._table.number, DOUBTFUL_DELETE):
            return msgspec.msgpack.decode(msgspec.msgpack.decode(stored, type=Hold).content, type=set[int])
        return set()

    def hold_delete(self, record: Record) -> None:
        self._doubtful.append(record.number)
        self.now.add_key(record.key)

    def store(self) -> None:
        """Replace the holds of the last listing. One that is still there keeps its id and its time."""
        number, holds = self._table.number, self._holds()
        self.now.dismissed = self.before.dismissed.intersection(map(_identity, holds))
        holds = [hold for hold in holds if _identity(hold) not in self.now.dismissed]
        sql = "SELECT name, kind, hold FROM wanted CROSS JOIN holds ON kind = value AND tbl = ?"
        rows = self._ledger.among(sql, [*ROW_KINDS, DOUBTFUL_DELETE], number)
        stored = {(name, kind): hold for name, kind, hold in rows}
        wanted = {(hold.name, hold.kind): pack(hold) for hold in holds}
        if wanted == stored and self.now == self.before:
            return
        with self._ledger.transaction():
            for name, kind in stored.keys() - wanted.keys():
                self._ledger.run("DELETE FROM holds WHERE tbl = ? AND name = ? AND kind = ?", number, name, kind)
            self._ledger.write(Entry(holds=holds))
            self.now.store(self._ledger, number)

    def _holds(self) -> list[Hold]:
        """Their names start with a slash, as no key or id does."""
        table, holds = self._table, []
        for (kind, column), tally in self._tallies.items():
            place = self._context.connector.locate(table.watched, tally.position)
            description = f"{table.name}, {f'{place}, ' if place else ''}column {column}: {'. '.join(tally.causes)}"
            holds.append(Hold(table.number, kind, f"/column {column}", description, pack(tally.keys), tally.count))
        if count := len(self._doubtful):
            description = f"{count} records of {table.name} seem to be gone, but may be held rows with a wrong key"
            holds.append(Hold(table.number, DOUBTFUL_DELETE, "/deletes", description, pack(self._doubtful), count))
        return holds


def _hash(row: Row, columns: Columns) -> int:
    return hash(encode([row.get(column) for column in columns]))
