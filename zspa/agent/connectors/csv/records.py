"""The records of a sheet."""

import csv
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.csv.cells import BROKEN_BYTE, read_cell, write_cell
from zspa.agent.connectors.csv.marks import DOUBTFUL, DecimalMarks
from zspa.agent.connectors.csv.options import CsvOptions
from zspa.agent.connectors.csv.sheet import Line, Sheet
from zspa.agent.mapping.convert import to_text
from zspa.agent.model.tables import Columns, Key, Row, Unreadable


class Records:
    """Turns a sheet's cells into values, and values into cells that it would read back."""

    def __init__(self, sheet: Sheet, key: Columns, options: CsvOptions) -> None:
        self.sheet, self.key = sheet, key
        self._marks = DecimalMarks(sheet, options.decimal)
        self._positions: dict[str, int] = {}

    def position(self, column: str) -> int:
        if column not in self._positions:
            self._positions[column] = self.sheet.position(column)
        return self._positions[column]

    def row(self, line: Line, columns: Columns) -> Row:
        """A line's values, of which some or all may be `Unreadable`."""
        if line.flaw:
            return dict.fromkeys(columns, Unreadable(line.flaw, self.raw_text(line)))
        return self.read(line.cells, columns)

    def raw_text(self, line: Line) -> str:
        return BROKEN_BYTE.sub(" ", " ".join(str(read_cell(cell) or "") for cell in line.cells))

    def read(self, cells: Sequence[str], columns: Columns) -> Row:
        return self._values(cells, columns, trimmed=self.key)

    def identity(self, cells: Sequence[str], columns: Columns) -> Key:
        """What tells rows apart. Spaces around a value do not: exports pad, and a spreadsheet drops their quotes."""
        return tuple(self._values(cells, columns, trimmed=columns).values())

    def cell(self, column: str, value: Any) -> str:
        position = self.position(column)
        if isinstance(value, float | Decimal) and self._marks.of(position) != ".":
            value = to_text(value).replace(".", ",")
        cell = write_cell(value)
        if DOUBTFUL.fullmatch(cell) and self._marks.of(position) != ".":
            raise Rejected(f"{self.sheet.name}, {cell!r} in the column {column!r}: {self._marks.doubt(column)}")
        if len(cell) > csv.field_size_limit():
            raise Rejected(f"{self.sheet.name}: {column} is longer than a cell's {csv.field_size_limit():,} characters")
        return cell

    def _values(self, cells: Sequence[str], columns: Columns, trimmed: Columns) -> Row:
        row: Row = {}
        for column in columns:
            cell = cells[self.position(column)]
            row[column] = value = read_cell(cell.strip() if column in trimmed else cell)
            if type(value) is str and "." in value and DOUBTFUL.fullmatch(value):
                row[column] = self._without_doubt(value, column)
            elif not cell.isascii() and BROKEN_BYTE.search(cell):
                row[column] = Unreadable("the text is not valid UTF-8; type it in again", BROKEN_BYTE.sub(" ", cell))
        return row

    def _without_doubt(self, text: str, column: str) -> str | Unreadable:
        if (mark := self._marks.of(self.position(column))) is None:
            return Unreadable(self._marks.doubt(column), text)
        return text if mark == "." else text.replace(".", "")
