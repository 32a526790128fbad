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

from zspa.agent.config.flows import Tracked
from zspa.agent.context import Context
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.ledger.state import BadRowState
from zspa.agent.model.keys import MOST_CLUES, DamagedKeys
from zspa.agent.model.record import Hold, Record, pack
from zspa.agent.model.tables import Columns, Row
from zspa.agent.model.values import encode, parse_json
from zspa.agent.publish.listed import DUPLICATE_KEY, NO_KEY, ROUNDED_KEY, UNREADABLE, Flaw, Keyless, Listed

DOUBTFUL_DELETE = "doubtful delete"
ROW_KINDS = (NO_KEY, DUPLICATE_KEY, UNREADABLE, ROUNDED_KEY)
"""The content of such a hold is its first few keys."""
KEYS_SHOWN = 10
_CAUSES_SHOWN = 3


def dismiss(ledger: Ledger, hold: Hold) -> None:
    remembered = ledger.state.bad_rows[hold.table].get()
    remembered.dismissed.add(_identity(hold))
    ledger.state.bad_rows[hold.table].set(remembered)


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
        self.before = self._ledger.state.bad_rows[table.number].get()
        self.now = BadRowState()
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

    def add_wrong_key(self, listed: Listed, rounded: Sequence[Decimal] = ()) -> None:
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
            row = parse_json(seen)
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
        row = parse_json(record.seen)
        return any(_hash(row, columns) in self._clues for columns in self._clue_columns)

    @cached_property
    def _doubtful_before(self) -> set[int]:
        holds = self._ledger.holds.of_kinds(self._table.number, [DOUBTFUL_DELETE])
        return msgspec.msgpack.decode(holds[0].content, type=set[int]) if holds else set()

    def hold_delete(self, record: Record) -> None:
        self._doubtful.append(record.number)
        self.now.add_key(record.key)

    def store(self) -> None:
        """Replace the holds of the last listing. One that is still there keeps its id and its time."""
        number, holds = self._table.number, self._holds()
        self.now.dismissed = self.before.dismissed.intersection(map(_identity, holds))
        holds = [hold for hold in holds if _identity(hold) not in self.now.dismissed]
        with self._ledger.transaction():
            self._ledger.holds.replace(number, [*ROW_KINDS, DOUBTFUL_DELETE], holds)
            if self.now != self.before:
                self._ledger.state.bad_rows[number].set(self.now)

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
