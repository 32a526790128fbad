"""Turns a received value into what its column holds, or says why it cannot."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any

import msgspec

from zspa.agent.connectors.tables import Column, Kind
from zspa.agent.spellings import read_moment, read_number, read_time
from zspa.agent.values import decode_spelled, to_json
from zspa.errors import Invalid

MAX_DIGITS = 1000
_ENDLESS = ("infinity", "-infinity")
"""Dates in PostgreSQL."""
_TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1"], True) | dict.fromkeys(["false", "f", "no", "n", "0"], False)


def to_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Decimal) and abs(value.adjusted()) < MAX_DIGITS:
        return f"{value:f}"
    return to_json(value) if isinstance(value, bool | list | dict) else str(value)


def to_decimal(value: Any, mark: str | None = None) -> Decimal:
    """`mark` is the decimal mark of text that alone would be ambiguous."""
    if isinstance(value, str):
        number = read_number(value, mark)
    else:
        number = Decimal(repr(value) if isinstance(value, float) else value)
    if abs(number.adjusted()) >= MAX_DIGITS:
        raise ValueError
    return number


def to_integer(value: Any) -> int:
    number = to_decimal(value)
    if number != int(number):
        raise ValueError
    return int(number)


def to_float(value: Any) -> float:
    return float(value if type(value) is Decimal else to_decimal(value))


def to_boolean(value: Any) -> bool:
    return _TRUTHS[str(value).strip().lower()]


def to_datetime(value: Any) -> datetime:
    return read_moment(str(value))


def to_date(value: Any) -> date:
    return to_datetime(value).date()


def to_time(value: Any) -> time:
    return read_time(str(value))


def to_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else to_text(value).encode()


def to_document(value: Any) -> Any:
    """Most solutions keep JSON as text. Text that only spells a number or a truth may well be meant as text."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with suppress(msgspec.DecodeError, ArithmeticError, RecursionError):
            return decode_spelled(value)
    return value


_CONVERSIONS: dict[Kind, tuple[type, Callable[[Any], Any], str]] = {
    "text": (str, to_text, "text"),
    "integer": (int, to_integer, "a whole number"),
    "decimal": (Decimal, to_decimal, "a number"),
    "float": (float, to_float, "a number"),
    "boolean": (bool, to_boolean, "true or false"),
    "date": (date, to_date, "a date"),
    "time": (time, to_time, "a time of day"),
    "datetime": (type(None), to_datetime, "a date and time"),
    "bytes": (bytes, to_bytes, "bytes"),
}


def fitting_type(column: Column) -> type | None:
    return _CONVERSIONS[column.kind][0] if column.kind in _CONVERSIONS else None


def converter(column: Column) -> Callable[[Any], Any]:
    """A function that fits values to `column`, and raises `Invalid` for one that does not fit."""
    if column.kind not in _CONVERSIONS:
        return to_document if column.kind == "json" else lambda value: value
    fitting, conversion, wanted = _CONVERSIONS[column.kind]

    def convert(value: Any) -> Any:
        if type(value) is fitting or value is None:
            return value
        if column.as_text and _stays_as_spelled(value):
            return value
        if isinstance(value, str):
            if column.kind in ("date", "datetime") and value in _ENDLESS:
                return value
            if not value.strip() and column.kind != "bytes":
                return None
        try:
            result = conversion(value)
        except Invalid:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError):
            raise Invalid(f"{str(value)[:80]!r} is not {wanted}") from None
        if isinstance(result, datetime) and result.tzinfo and not column.zoned:
            return result.astimezone(UTC).replace(tzinfo=None)
        return result

    return convert


def _stays_as_spelled(value: Any) -> bool:
    """ISO 8601 text, or a number, which is how some programs keep a moment in such a column."""
    if isinstance(value, str):
        for parse in (datetime.fromisoformat, time.fromisoformat):
            with suppress(ValueError):
                return parse(value) is not None and ("-" in value or ":" in value)
    return isinstance(value, int | float | Decimal)
