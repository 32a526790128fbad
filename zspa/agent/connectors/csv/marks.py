"""Decimal marks. Whoever receives `1.234` takes it for a fraction, so only the file's reader can know better."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from zspa.agent.connectors.csv.cells import folded
from zspa.agent.connectors.csv.sheet import Sheet
from zspa.agent.mapping.spellings import number_readings

DOUBTFUL = re.compile(r"\s*-?[1-9]\d{0,2}\.\d{3}\s*")
_HAS_MARK = re.compile(r"\s*[-(]?[\d\s'.,]{0,40}\d[.,]\d+[-)]?\s*")


class DecimalMarks:
    def __init__(self, sheet: Sheet, declared: Mapping[str, str]) -> None:
        self._sheet = sheet
        self._declared = {
            at: mark
            for name, mark in declared.items()
            for at, heading in enumerate(sheet.headings)
            if folded(heading) == folded(name)
        }

    def of(self, position: int) -> str | None:
        """A column's mark. None if its own numbers do not show it, and the rest of the file suggests a comma."""
        if position in self._declared:
            return self._declared[position]
        if shown := self._shown.get(position):
            return next(iter(shown)) if len(shown) == 1 else None
        anywhere = set().union(*self._shown.values())
        return None if "," in anywhere or (not anywhere and self._sheet.separator == ";") else "."

    def doubt(self, column: str) -> str:
        return (
            "a point before three digits may part thousands; if so, set options.decimal = "
            f'{{ "{column}" = "," }}, and to take it as it is, {{ "{column}" = "." }}'
        )

    @cached_property
    def _shown(self) -> dict[int, set[str]]:
        """By column, the marks of the numbers that can be read in one way only."""
        shown: dict[int, set[str]] = defaultdict(set)
        for line in self._sheet.rows():
            for position, cell in enumerate(() if line.flaw else line.cells):
                if _HAS_MARK.fullmatch(cell) and len(readings := number_readings(cell)) == 1:
                    shown[position].update(readings)
        return dict(shown)
