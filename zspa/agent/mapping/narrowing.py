"""Columns that hold less than they are given: which values the solution rounds, and which types are narrower."""

import re
from collections.abc import Mapping
from datetime import datetime, time
from decimal import Decimal
from typing import Any

from zspa.agent.mapping.convert import MAX_DIGITS
from zspa.agent.model.tables import Column, Row, Table
from zspa.agent.model.values import same

_NUMBERS = ("integer", "decimal", "float")
_TIMES = ("time", "datetime")
_MICROSECONDS = 6
_FRACTION_OF_SECONDS = re.compile(r"\d\.(\d*[1-9])")


class Rounding:
    """Of one table and its children."""

    def __init__(self, table: Table, children: Mapping[str, Table]) -> None:
        self._scales = {
            name: column.scale
            for name, column in table.columns.items()
            if column.scale is not None and not (column.kind in _TIMES and column.scale >= _MICROSECONDS)
        }
        self._children = {name: Rounding(child, {}) for name, child in children.items()}

    def columns_in(self, values: Row, stored: Row) -> list[str]:
        """Those whose values have more digits than their declared scale. `stored` is the row as it was read back."""
        rounded = [
            name
            for name, scale in self._scales.items()
            if _exceeds(value := values.get(name), scale) or _is_cut_interval(value, stored.get(name, value))
        ]
        for name, rounding in self._children.items():
            columns = [column for child in values.get(name, ()) for column in rounding.columns_in(child, {})]
            rounded += [f"{name}.{column}" for column in dict.fromkeys(columns)]
        return rounded


def is_as_written(column: Column, written: Any, stored: Any) -> bool:
    """Whether `stored` is `written`, but for the rounding to the column's scale."""
    if same(written, stored):
        return True
    if column.scale is None or type(written) is not type(stored) or not _exceeds(written, column.scale):
        return False
    if isinstance(written, datetime):
        return bool(abs((written - stored).total_seconds()) <= 10.0**-column.scale)
    return isinstance(written, Decimal | float) and bool(abs(written - stored) <= Decimal(1).scaleb(-column.scale))


def _exceeds(value: Any, scale: int) -> bool:
    if isinstance(value, Decimal | float):
        _, digits, exponent = (value if isinstance(value, Decimal) else Decimal(repr(value))).as_tuple()
        return isinstance(exponent, int) and exponent < -scale and any(digits[exponent + scale :])
    if isinstance(value, datetime | time):
        return bool(value.microsecond % 10 ** (_MICROSECONDS - scale))
    if isinstance(value, str):
        # An interval, or a time that Python has no value for.
        return ("S" in value or ":" in value) and any(len(part) > scale for part in _FRACTION_OF_SECONDS.findall(value))
    return isinstance(value, list) and any(_exceeds(element, scale) for element in value)


def _is_cut_interval(written: Any, stored: Any) -> bool:
    """A column such as `interval day` drops whole fields. PostgreSQL spells equal intervals alike."""
    return isinstance(written, str) and written.startswith("P") and written != stored


def what_is_lost(source: Column, target: Column) -> str | None:
    """What becomes of the source's values that the target cannot hold, or None if it holds them all."""
    if (source.declared, source.size, source.scale) == (target.declared, target.size, target.scale):
        return None
    if source.kind in _NUMBERS and target.kind in _NUMBERS:
        return _lost_of_numbers(source, target)
    if source.kind == "datetime" and target.kind == "date" and not target.as_text:
        return "the time of day is dropped"
    if source.kind in _TIMES and target.kind in _TIMES and target.scale is not None:
        has_more = (_MICROSECONDS if source.scale is None else source.scale) > target.scale
        return "fractions of a second are rounded" if has_more else None
    if source.kind == target.kind and _is_smaller(source.size, target.size):
        return "longer values become dead letters"
    return None


def _lost_of_numbers(source: Column, target: Column) -> str | None:
    scale = 0 if source.kind == "integer" else source.scale
    losses = []
    if target.scale is not None and _is_smaller(scale, target.scale):
        losses.append("further decimals are rounded")
    if target.kind == "integer" and scale != 0:
        losses.append("fractions become dead letters")
    if target.kind == "float":
        is_bounded = source.kind != "float" and source.size is not None and scale is not None
        digits = source.size if source.kind == "float" else (source.size or 0) + (scale or 0) if is_bounded else None
        if _is_smaller(digits, target.size):
            losses.append(f"numbers of more than {target.size} digits may become dead letters")
    elif _lacks_range(source, target):
        losses.append("larger numbers become dead letters")
    if target.unsigned and not source.unsigned:
        losses.append("negative numbers become dead letters")
    return ", and ".join(losses) or None


def _lacks_range(source: Column, target: Column) -> bool:
    if target.size is None or target.size > MAX_DIGITS:
        return False
    # An integer type does not reach the end of its last digit, and a signed one goes only half as far.
    is_fuller = target.kind == "integer" and (source.kind != "integer" or (source.unsigned and not target.unsigned))
    return source.kind == "float" or _is_smaller(source.size, target.size) or (source.size == target.size and is_fuller)


def _is_smaller(source: int | None, target: int | None) -> bool:
    """None has no limit."""
    return target is not None and (source is None or source > target)
