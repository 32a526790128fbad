"""A CSV file in memory, to search and to edit. Whatever is not edited keeps its text, to the byte.

A bad row stays as it is, and only what concerns that row is refused.
"""

from collections.abc import Iterable, Sequence

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.csv.files import CsvFile, Stamp
from zspa.agent.connectors.csv.records import Records
from zspa.agent.model.keys import DamagedKeys, plain_key, rounded_numbers
from zspa.agent.model.tables import Columns, Key, Row, Unreadable
from zspa.agent.model.values import key_text

Index = dict[str, list[int]]
"""The places of the rows, by the `_plain` form of their values in some columns."""


class Draft:
    def __init__(self, file: CsvFile, stamp: Stamp, records: Records) -> None:
        self.file, self.stamp, self.key = file, stamp, records.key
        self._records, self._sheet = records, records.sheet
        self._indexes: dict[Columns, Index] = {self.key: {}}
        self._damaged = DamagedKeys()
        self._highest = 0
        self._replaced: list[tuple[int, str]] = []
        """The place and the former text of each piece that was edited since the last save."""
        text, end = self._sheet.text, self._sheet.header.end
        self._pieces = [text[:end]]
        """The text up to the last row, in pieces, of which each row is one."""
        for line in self._sheet.rows():
            if line.start > end:
                self._pieces.append(text[end : line.start])
            if line.flaw:
                self._damaged.add_text(records.raw_text(line))
            else:
                self._note_damage(self._note(len(self._pieces), line.cells))
            self._pieces.append(text[line.start : line.end])
            end = line.end
        if not self._pieces[-1].endswith(("\r", "\n")):
            self._pieces[-1] += self._sheet.newline
        self._footer = text[end:]
        self._highest = max(self._highest, self._damaged.highest_number())
        self._saved = len(self._pieces), self._highest
        self._is_ours = False
        """Whether we saved the file. Another's may lack the last line end, or there may be none yet."""

    @property
    def edited(self) -> bool:
        return bool(self._replaced)

    @property
    def is_bare(self) -> bool:
        """It is only a header, which may have been made up for fewer columns than the first row will have."""
        return len(self._pieces) == 1

    def save(self) -> None:
        length = self._saved[0]
        adding = self._is_ours and not self._footer and min(self._replaced)[0] >= length
        text = "".join(self._pieces[length if adding else 0 :]) + self._footer
        self.stamp, self._is_ours = self.file.save(text, self.stamp, adding=adding), True
        self._replaced, self._saved = [], (len(self._pieces), self._highest)

    def roll_back(self) -> None:
        """Undo what is not saved. Reading the file again for each refused record would cost far more."""
        for place, text in self._replaced[::-1]:
            self._put(place, text, self._sheet.cells_of(text) if text else [])
        length, self._highest = self._saved
        del self._pieces[length:]
        self._replaced.clear()

    def find(self, columns: Columns, by: Columns, wanted: Iterable[Key]) -> list[Row]:
        """A row that is asked for by its key has that as it was asked for, whether the file has `1` or `1.0`."""
        rows: dict[int, Row] = {}
        for values in wanted:
            asked = self._as_read(by, values)
            for place in self._places(by, asked):
                row = self._sound_row(place, columns)
                rows.setdefault(place, row | dict(zip(by, asked, strict=True)) if by == self.key else row)
        return list(rows.values())

    def add(self, row: Row) -> Key:
        is_key_ours = len(self.key) == 1 and self.key[0] not in row
        if is_key_ours:
            row = row | {self.key[0]: self._highest + 1}
        cells = self._filled([""] * len(self._sheet.headings), row)
        key = self._free_key(cells)
        if not is_key_ours:
            self._require_undamaged(self.key, key)
        self._pieces.append("")
        self._put(len(self._pieces) - 1, self._text(cells), cells)
        return key

    def update(self, key: Key, values: Row) -> None:
        for place in self._places(self.key, self._as_read(self.key, key)):
            before = self._cells(place)
            after = self._filled(list(before), values)
            if _plain(self._records.identity(after, self.key)) != _plain(self._records.identity(before, self.key)):
                self._free_key(after)
            self._put(place, self._text(after), after)

    def delete(self, key: Key) -> None:
        for place in self._places(self.key, self._as_read(self.key, key)):
            self._put(place, "", [])

    def _as_read(self, columns: Columns, values: Key) -> Key:
        """What reading would give for these values, once they were written."""
        cells = self._filled([""] * len(self._sheet.headings), dict(zip(columns, values, strict=True)))
        return self._records.identity(cells, columns)

    def _places(self, by: Columns, values: Key) -> list[int]:
        """Of the rows that have `values`, or failing that have them with whole numbers spelled in another way."""
        if by not in self._indexes:
            index = self._indexes[by] = {}
            for place in sorted(place for places in self._indexes[self.key].values() for place in places):
                index.setdefault(_plain(self._records.identity(self._cells(place), by)), []).append(place)
        places = self._indexes[by].get(_plain(values), [])
        if len(places) > 1:
            places = [place for place in places if self._records.identity(self._cells(place), by) == values] or places
        if len(places) > 1 and by == self.key:
            raise Rejected(f"{self._sheet.name} has {len(places)} rows with this {', '.join(by)}; leave one of them")
        if not places:
            self._require_undamaged(by, values)
        return list(places)

    def _require_undamaged(self, columns: Columns, values: Key) -> None:
        """Taking a damaged row for a missing one would add its record a second time."""
        if self._damaged.may_include(key_text(values)):
            raise Rejected(
                f"{self._sheet.name} has a damaged row, which may be the one with this {', '.join(columns)}; "
                "correct the rows that have too few or too many cells, or a rounded key"
            )

    def _sound_row(self, place: int, columns: Columns) -> Row:
        row = self._records.read(self._cells(place), columns)
        for column, value in row.items():
            if isinstance(value, Unreadable):
                raise Rejected(f"{self._sheet.name}, column {column!r}: {value.cause}")
        key = tuple(row[column] for column in self.key)
        if None in key:
            raise Rejected(f"{self._sheet.name}: the row that matches has no {', '.join(self.key)}; fill that in")
        # This refuses a row that shares its key.
        self._places(self.key, key)
        return row

    def _free_key(self, cells: list[str]) -> Key:
        key = self._records.identity(cells, self.key)
        if not any(key):
            raise Rejected(f"{self._sheet.name}: the key {', '.join(self.key)} would be empty; have `map` fill it")
        if _plain(key) in self._indexes[self.key]:
            raise Rejected(f"{self._sheet.name} has a row with this {', '.join(self.key)}; link to it with `match`")
        return key

    def _put(self, place: int, text: str, cells: Sequence[str]) -> None:
        """A row that is deleted has no text."""
        if self._pieces[place]:
            self._forget(place, self._cells(place))
        self._replaced.append((place, self._pieces[place]))
        self._pieces[place] = text
        if text:
            self._note(place, cells)

    def _note(self, place: int, cells: Sequence[str]) -> Key:
        """Index a row, and return its key."""
        key = self._records.identity(cells, self.key)
        for columns, index in self._indexes.items():
            values = key if columns == self.key else self._records.identity(cells, columns)
            index.setdefault(_plain(values), []).append(place)
        if (number := _plain(key[:1])).isdecimal() and len(number) < 20:
            self._highest = max(self._highest, int(number))
        return key

    def _note_damage(self, key: Key) -> None:
        self._damaged.add_rounded(rounded_numbers(key))
        for part in key:
            if isinstance(part, Unreadable):
                self._damaged.add_text(part.text)

    def _forget(self, place: int, cells: Sequence[str]) -> None:
        for columns, index in self._indexes.items():
            values = _plain(self._records.identity(cells, columns))
            index[values].remove(place)
            if not index[values]:
                del index[values]

    def _filled(self, cells: list[str], values: Row) -> list[str]:
        for column, value in values.items():
            cells[self._records.position(column)] = self._records.cell(column, value)
        return cells

    def _text(self, cells: Sequence[str]) -> str:
        if not self._sheet.would_read(cells):
            raise Rejected(f"{self._sheet.name}: the row would be read as a header or as totals; start it with an id")
        self.file.require_fit(text := self._sheet.text_of(cells))
        return text

    def _cells(self, place: int) -> list[str]:
        return self._sheet.cells_of(self._pieces[place])


def _plain(values: Key) -> str:
    """The same for `1` and `1.0`. An empty cell is not the text "null"."""
    return plain_key(key_text(tuple("" if value is None else value for value in values)))
