"""A CSV file in memory, to search and to edit. Whatever is not edited keeps its text, to the byte."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.csv.files import CsvFile, Stamp
from zspa.agent.connectors.csv.records import Records
from zspa.agent.connectors.tables import Columns, Key, Row


class Draft:
    def __init__(self, file: CsvFile, stamp: Stamp, records: Records) -> None:
        self.file, self.stamp, self.key = file, stamp, records.key
        self._records, self._sheet = records, records.sheet
        self._indexes: dict[Columns, dict[Key, tuple[int, ...]]] = {self.key: {}}
        self._highest = 0
        self._replaced: list[tuple[int, str]] = []
        """The place and the former text of each piece that was edited since the last save."""
        text, end = self._sheet.text, self._sheet.header.end
        self._pieces = [text[:end]]
        """The text up to the last row, in pieces, of which each row is one."""
        for line in records.keyed():
            if line.start > end:
                self._pieces.append(text[end : line.start])
            self._note(len(self._pieces), line.cells)
            self._pieces.append(text[line.start : line.end])
            end = line.end
        if not self._pieces[-1].endswith(("\r", "\n")):
            self._pieces[-1] += self._sheet.newline
        self._footer = text[end:]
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
        places = dict.fromkeys(place for values in wanted for place in self._places(by, values))
        return [self._records.read(self._cells(place), columns) for place in places]

    def add(self, row: Row) -> Key:
        if len(self.key) == 1 and self.key[0] not in row:
            row = row | {self.key[0]: self._highest + 1}
        cells = self._filled([""] * len(self._sheet.headings), row)
        key = self._free_key(cells)
        self._pieces.append("")
        self._put(len(self._pieces) - 1, self._text(cells), cells)
        return key

    def update(self, key: Key, values: Row) -> None:
        for place in self._places(self.key, key):
            before = self._cells(place)
            after = self._filled(list(before), values)
            if self._records.identity(after, self.key) != self._records.identity(before, self.key):
                self._free_key(after)
            self._put(place, self._text(after), after)

    def delete(self, key: Key) -> None:
        for place in self._places(self.key, key):
            self._put(place, "", [])

    def _places(self, by: Columns, values: Key) -> tuple[int, ...]:
        if by not in self._indexes:
            index = defaultdict(list)
            for (place,) in self._indexes[self.key].values():
                index[self._records.identity(self._cells(place), by)].append(place)
            self._indexes[by] = {found: tuple(places) for found, places in index.items()}
        cells = self._filled([""] * len(self._sheet.headings), dict(zip(by, values, strict=True)))
        return self._indexes[by].get(self._records.identity(cells, by), ())

    def _free_key(self, cells: list[str]) -> Key:
        key = self._records.identity(cells, self.key)
        if not any(key):
            raise Rejected(f"{self._sheet.name}: the key {', '.join(self.key)} would be empty; have `map` fill it")
        if key in self._indexes[self.key]:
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

    def _note(self, place: int, cells: Sequence[str]) -> None:
        for columns, index in self._indexes.items():
            values = self._records.identity(cells, columns)
            index[values] = (*index.get(values, ()), place)
        if (number := cells[self._records.position(self.key[0])].strip()).isdecimal() and len(number) < 20:
            self._highest = max(self._highest, int(number))

    def _forget(self, place: int, cells: Sequence[str]) -> None:
        for columns, index in self._indexes.items():
            values = self._records.identity(cells, columns)
            if others := tuple(other for other in index.pop(values) if other != place):
                index[values] = others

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
