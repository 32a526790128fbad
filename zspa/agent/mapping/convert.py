"""Turns a received value into what its column holds, or says why it cannot.

A conversion does what the solution's own cast would. It leaves to the solution what that refuses loudly, such as text
that is too long, and the rounding to a declared scale. It refuses what the solution would change in silence.
"""

import math
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import partial
from typing import Any

from zspa.agent.mapping.spellings import read_moment, read_number, read_time
from zspa.agent.mapping.times import in_utc, is_far_date, moved_to_zone, read_span, spell_span, with_zone
from zspa.agent.model.tables import Column, Kind
from zspa.agent.model.values import BITS, JSON, Exact, parse_document, plain, to_json
from zspa.errors import Invalid

MAX_DIGITS = 1000
"""So that `1e999999999` is not written out."""
SINGLE_DIGITS, DOUBLE_DIGITS = 6, 15
"""The `size` of a column of 32-bit floats, and of 64-bit ones."""

_TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "on", "1"], True)
_TRUTHS |= dict.fromkeys(["false", "f", "no", "n", "off", "0"], False)
_SINGLE = struct.Struct("<f")
_DAY_SECONDS = 86_400
_DAY_FIRST = re.compile(r"\d{4}-\d\d-\d\d[ T]")

Conversion = Callable[[Any], Any]


def misfit(value: Any, wanted: str) -> Invalid:
    return Invalid(f"{str(plain(value))[:80]!r} is not {wanted}")


def to_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Exact):
        is_document = value.type == JSON and not isinstance(value.plain, str)
        return to_text(value.value if is_document else value.plain)
    if isinstance(value, bytes):
        return value.decode()
    if isinstance(value, Decimal) and abs(value.adjusted()) < MAX_DIGITS:
        return f"{value:f}"
    return to_json(value) if isinstance(value, bool | list | dict) else str(value)


def to_decimal(value: Any, mark: str | None = None, most_digits: int = MAX_DIGITS) -> Decimal:
    """`mark` is the decimal mark of text that alone would be ambiguous."""
    if isinstance(value, str):
        number = read_number(value, mark)
    elif isinstance(value, list):
        raise TypeError("a list is no number")
    else:
        number = Decimal(repr(value) if isinstance(value, float) else value)
    if abs(number.adjusted()) >= most_digits:
        raise ValueError
    return number


def to_integer(value: Any) -> int:
    number = to_decimal(value)
    if number != int(number):
        raise ValueError
    _, digits, exponent = number.as_tuple()
    if len(digits) > DOUBLE_DIGITS and int(exponent) > 0 and Decimal(repr(float(number))) == number:
        # It is spelled as a float is, such as 4.611686018427388e18. The float itself has the digits that are left out.
        return int(float(number))
    return int(number)


def bits_as_number(bits: Exact) -> int:
    """PostgreSQL gives bits as text, and MariaDB as bytes."""
    return int.from_bytes(bits.value) if isinstance(bits.value, bytes) else int(bits.value or "0", 2)


def as_single(number: float) -> float:
    """The nearest 32-bit float, with all the digits that it has as a 64-bit one."""
    return float(_SINGLE.unpack(_SINGLE.pack(number))[0])


def shortest_single(number: float) -> float:
    """The nearest 32-bit float, with the fewest digits that tell it from its neighbours."""
    single = as_single(number)
    for digits in range(SINGLE_DIGITS, 10):
        with suppress(OverflowError):
            if as_single(short := float(f"{single:.{digits}g}")) == single:
                return short
    return single


def is_short(number: Decimal) -> bool:
    """Whether any 64-bit float surely holds it. Most numbers are, and this is far cheaper than `is_faithful`."""
    text = str(number)
    return len(text) <= DOUBLE_DIGITS and "E" not in text and number.is_finite()


def is_faithful(near: float, number: Decimal) -> bool:
    """Whether a float is right in every digit that `number` has, as 0.1 is for 0.10000000000000001."""
    if not number.is_finite() or Decimal(repr(near)) == number:
        return True
    digits = len("".join(map(str, number.as_tuple().digits)).rstrip("0"))
    return math.isfinite(near) and Decimal(f"{near:.{digits - 1}e}") == number


def to_float(value: Any, column: Column) -> float:
    number = value if type(value) is Decimal else to_decimal(value)
    if column.size != SINGLE_DIGITS and is_short(number):
        return float(number)
    # What lies beyond a declared scale is for the solution to round, and need not survive.
    is_rounded = column.scale is not None and number.is_finite() and abs(number.adjusted()) < MAX_DIGITS
    kept = Decimal(f"{number:.{column.scale}f}") if is_rounded else number
    near = stored = float(kept)
    if column.size == SINGLE_DIGITS:
        near, stored = shortest_single(near), as_single(near)
    if not (is_faithful(near, kept) or is_faithful(stored, kept)):
        raise Invalid(
            f"{str(number)[:80]} would become {near!r} as a float; "
            "give the column an exact type, or shorten the number in `map`, as with `| round(2)`"
        )
    return float(number) if is_rounded else near


def to_nearest_float(value: Any, column: Column) -> Any:
    if type(value) is not Decimal:
        return value
    with suppress(OverflowError):
        if math.isfinite(near := shortest_single(float(value)) if column.size == SINGLE_DIGITS else float(value)):
            return near
    return value


def to_boolean(value: Any) -> bool:
    if isinstance(value, int | Decimal) and value == int(value):
        return bool(value)
    if value in (b"\0", b"\1"):
        return bool(value[0])
    return _TRUTHS[str(value).strip().lower()]


def to_datetime(value: Any) -> datetime:
    return read_moment(str(value))


def to_date(value: Any) -> date:
    return to_datetime(value).date()


def to_time(value: Any) -> time:
    return read_time(str(value))


def to_bytes(value: Any) -> bytes:
    return value if isinstance(value, bytes) else to_text(value).encode()


def spells_document(text: str) -> bool:
    """Most solutions keep JSON as text. Text that only spells a number or a truth may well be meant as text."""
    return text.lstrip().startswith(("{", "[", '"')) and parse_document(text, otherwise=None) is not None


def to_document(value: Any) -> Any:
    return parse_document(value, value) if isinstance(value, str) and spells_document(value) else value


def _is_far(value: Any, column: Column) -> bool:
    return column.far_dates and isinstance(value, str) and is_far_date(value, checks_days=not column.as_text)


def _fit_datetime(value: Any, column: Column) -> datetime | str:
    if not _is_far(value, column):
        moment = to_datetime(value)
        if moment.tzinfo is None and not (column.zoned and column.zone):
            return moment
        if moment.tzinfo is None:
            moment = with_zone(moment, column.zone or UTC)
        try:
            if not column.zoned:
                return moment.astimezone(column.zone or UTC).replace(tzinfo=None)
            return moment.astimezone(UTC) if column.zone else moment
        except OverflowError:
            # The last hours of 9999, which often stand for "never", belong to the next year in another zone.
            if not column.far_dates:
                raise
            value = moment.isoformat()
    return in_utc(value) if column.zoned else moved_to_zone(value, column.zone or UTC)


def _fit_date(value: Any, column: Column) -> date | str:
    if not column.zone and not _is_far(value, column):
        return to_date(value)
    moment = _fit_datetime(value, column)
    return moment.date() if isinstance(moment, datetime) else moment


def _fit_time(value: Any, column: Column) -> time | str:
    text = str(value)
    if (seconds := read_span(text)) is not None:
        text = spell_span(seconds)
        if column.far_dates and not 0 <= seconds < _DAY_SECONDS:
            return text
    elif column.far_dates and column.zoned and text.startswith("24:00:00"):
        return text
    clock = _time_of_moment(text, column) if _DAY_FIRST.match(text) else to_time(text)
    return clock.replace(tzinfo=None) if column.zone and not column.zoned else clock


def _time_of_moment(text: str, column: Column) -> time:
    moment = to_datetime(text)
    if moment.tzinfo and column.zone:
        moment = moment.astimezone(timezone(moment.astimezone(column.zone).utcoffset() or timedelta()))
    return moment.timetz()


_WANTED: dict[Kind, str] = {
    "text": "text",
    "integer": "a whole number",
    "decimal": "a number",
    "float": "a number that a float can hold",
    "boolean": "true or false",
    "date": "a date",
    "time": "a time of day",
    "datetime": "a date and time",
    "bytes": "bytes",
}
_FITTING: dict[Kind, type] = {"text": str, "integer": int, "decimal": Decimal, "boolean": bool, "bytes": bytes}
_NUMERIC = ("integer", "decimal", "float", "boolean")


def fitting_type(column: Column) -> type | None:
    """The type of values that need no converting."""
    return None if column.convert else _FITTING.get(column.kind)


def converter(column: Column) -> Conversion:
    """A function that fits values to `column`, and raises `Invalid` for one that does not fit."""
    if column.convert:
        return column.convert
    conversion, fitting, kind = _conversion(column), fitting_type(column), column.kind
    takes_blanks = kind in ("any", "json", "text", "bytes")

    def convert(value: Any) -> Any:
        if type(value) is fitting or value is None:
            return value
        try:
            if type(value) is Exact:
                if value.type in column.exact_types:
                    return value
                if (value := _unwrapped(value, kind)) is None:
                    return None
            if column.as_text and _stays_as_spelled(value, column):
                return value
            if isinstance(value, str) and not takes_blanks and not value.strip():
                return None
            return conversion(value)
        except Invalid:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError):
            raise misfit(value, _WANTED.get(kind, "fit for this column")) from None

    return convert


def _conversion(column: Column) -> Conversion:
    conversions: dict[Kind, Conversion] = {
        "text": to_text,
        "integer": to_integer,
        "decimal": partial(to_decimal, most_digits=max(MAX_DIGITS, column.size or 0)),
        "float": partial(to_float, column=column),
        "boolean": to_boolean,
        "date": partial(_fit_date, column=column),
        "time": partial(_fit_time, column=column),
        "datetime": partial(_fit_datetime, column=column),
        "bytes": to_bytes,
        "json": lambda value: to_document(plain(value)),
    }
    return conversions.get(column.kind, plain)


def _unwrapped(value: Exact, kind: Kind) -> Any:
    """What a column of another type makes of it."""
    if value.type == BITS and (kind in _NUMERIC or (kind == "text" and isinstance(value.value, bytes))):
        return bits_as_number(value)
    if value.type == JSON and kind in ("text", "bytes"):
        return to_text(value)
    return value if kind == "json" else value.plain


def is_iso_8601(text: str) -> bool:
    # This runs for every date in SQLite, where `suppress` would cost more than the parsing.
    for parse in (datetime.fromisoformat, time.fromisoformat):
        try:
            parse(text)
        except ValueError:
            continue
        return "-" in text or ":" in text
    return False


def _stays_as_spelled(value: Any, column: Column) -> bool:
    """ISO 8601 text, or a number, which is how some programs keep a moment in such a column."""
    if not isinstance(value, str):
        return isinstance(value, int | float | Decimal)
    if not column.zoned:
        with suppress(ValueError):
            if datetime.fromisoformat(value).tzinfo:
                return False
    return is_iso_8601(value)


# For a database's own conversions to build on.
fit_text = converter(Column("text"))
fit_integer = converter(Column("integer"))
fit_boolean = converter(Column("boolean"))
