"""The records of a sheet."""

import csv
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.csv.cells import read_cell, write_cell
from zspa.agent.connectors.csv.marks import DOUBTFUL, DecimalMarks
from zspa.agent.connectors.csv.options import CsvOptions
from zspa.agent.connectors.csv.sheet import Line, Sheet
from zspa.agent.connectors.tables import Columns, Key, Row
from zspa.agent.convert import to_text
from zspa.errors import Unreachable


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

    def keyed(self) -> Iterator[Line]:
        """The sheet's rows. It raises at one whose key is empty or taken."""
        key = self.key
        lines: dict[Key, int] = {}
        for line in self.sheet.rows():
            values = self.identity(line.cells, key)
            if not any(values):
                raise self.sheet.fault(line, f"the key {', '.join(key)} is empty; fill it in, or remove the row")
            if (first := lines.setdefault(values, line.number)) != line.number:
                spelled = ", ".join(f"{name} = {str(value)[:80]!r}" for name, value in zip(key, values, strict=True))
                problem = f"duplicate key: {spelled} is on line {first} too; remove one of them"
                raise self.sheet.fault(line, problem).hiding(spelled)
            yield line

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
            raise Rejected(f"{self.sheet.name}: {self._marks.doubt(cell, column)}")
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
        return row

    def _without_doubt(self, text: str, column: str) -> str:
        if (mark := self._marks.of(self.position(column))) is None:
            doubt = self._marks.doubt(text, column)
            raise Unreachable(f"{self.sheet.name}: {doubt}").hiding(text, text.replace(".", ""))
        return text if mark == "." else text.replace(".", "")
