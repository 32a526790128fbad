"""SQLite's types. A column takes a value of any type, and turns text into a number where its affinity says so."""

import math
import re
from collections.abc import Callable, Sequence
from datetime import tzinfo
from decimal import Decimal
from functools import partial
from typing import Any

from msgspec.structs import replace

from zspa.agent.connectors.sql.column_types import ColumnType, json_text, without_type
from zspa.agent.mapping.convert import DOUBLE_DIGITS, converter, is_faithful, is_iso_8601, is_short, to_text
from zspa.agent.model.tables import Column, Kind
from zspa.agent.model.values import JSON, Exact
from zspa.errors import Invalid

INFINITY = "sqlite infinity"
"""The type of `Exact` for an endless number, whose spelling could be taken for text."""

_INTEGERS = range(-(2**63), 2**63)
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,9})?\s*", re.ASCII)
_TEMPORAL = ("date", "time", "datetime")
_NULL = type(None)
_USUAL_TYPES: dict[Kind, frozenset[type]] = {
    "text": frozenset({str, _NULL}),
    "integer": frozenset({int, _NULL}),
    "float": frozenset({float, _NULL}),
    "decimal": frozenset({int, float, _NULL}),
    "any": frozenset({int, float, str, bytes, _NULL}),
}


class BrokenText(bytes):
    """Text that is not UTF-8. It travels as bytes, which a text column refuses."""


def text_or_bytes(stored: bytes) -> str | bytes:
    try:
        return stored.decode()
    except UnicodeDecodeError:
        return BrokenText(stored)


def column_type(kind: Kind, declared: str, zone: tzinfo | None) -> ColumnType:
    """`kind` is SQLAlchemy's reading of the `declared` type."""
    declared, is_json = declared.upper(), kind == "json"
    # SQLAlchemy also calls a type that it does not know, such as STRING or UUID, NUMERIC.
    if kind in ("bytes", "json") or (kind == "decimal" and not declared.startswith(("NUM", "DEC", "MONEY"))):
        kind = "any"
    column = Column(kind, exact_types=(f"sqlite {kind}", INFINITY))
    if kind in _TEMPORAL:
        column = replace(column, zoned=zone is None, zone=zone, as_text=True, far_dates=True)
    elif kind in ("integer", "float"):
        column = replace(column, size=19 if kind == "integer" else DOUBLE_DIGITS)
    if kind not in ("text", "integer", "boolean"):
        has_affinity = declared not in ("", "ANY") and "BLOB" not in declared
        column = replace(column, convert=partial(_convert, converter(column), kind, has_affinity, is_json))
    return ColumnType(column, read=partial(_read, kind, is_json), former=without_type)


def _read(kind: Kind, is_json: bool, values: Sequence[Any]) -> Sequence[Any]:
    types = set(map(type, values))
    is_finite = float not in types or not (math.inf in values or -math.inf in values)
    if not is_json and is_finite and types <= _USUAL_TYPES.get(kind, {_NULL}):
        return values
    if kind in _TEMPORAL and types <= {str, _NULL} and all(map(is_iso_8601, set(values) - {None})):
        return values
    if is_json:
        values = list(map(json_text, values))
    return [value if value is None else _marked_if_unusual(kind, value) for value in values]


def _marked_if_unusual(kind: Kind, value: Any) -> Any:
    """Such as the text "n/a" in an INTEGER column. From elsewhere that is refused, but a like column takes it."""
    if type(value) is BrokenText:
        return bytes(value)
    if type(value) is float and math.isinf(value):
        return Exact(INFINITY, str(Decimal(value)))
    if kind in _TEMPORAL:
        is_usual = is_iso_8601(value) if type(value) is str else type(value) is not bytes
    elif kind == "boolean":
        is_usual = value in (0, 1)
    else:
        is_usual = type(value) is Exact or type(value) in _USUAL_TYPES[kind]
    return value if is_usual else Exact(f"sqlite {kind}", value)


def _convert(usual: Callable[[Any], Any], kind: Kind, has_affinity: bool, is_json: bool, value: Any) -> Any:
    if type(value) is Decimal and kind in ("decimal", "float", "any") and is_short(value):
        return float(value)
    if kind == "any" and isinstance(value, Exact) and value.type == JSON:
        value = json_text(value.value) if is_json else to_text(value)
    else:
        value = usual(value)
    if type(value) is float and math.isnan(value):
        raise Invalid("NaN would become NULL, as SQLite has no NaN")
    if type(value) is Decimal or (type(value) is int and value not in _INTEGERS):
        return _as_stored(Decimal(value), has_affinity)
    if has_affinity and isinstance(text := without_type(value), str) and _NUMBER.fullmatch(text):
        # SQLite will store it as a number, which must not lose digits.
        _as_stored(Decimal(text), has_affinity)
        if re.match(r"\s*0\d", text):
            raise Invalid(f"{text[:80]!r} would be stored as a number, without its zeros; make the column TEXT")
    return value


def _as_stored(number: Decimal, has_affinity: bool) -> int | float | str:
    if number.is_nan():
        return "NaN"
    near = float(number)
    is_whole = abs(near) < 2**64 and number == int(number) and int(number) in _INTEGERS
    # Without an affinity, SQLite keeps 1.0 apart from 1.
    if is_faithful(near, number) and not (is_whole and has_affinity):
        return near
    if is_whole:
        return int(number)
    if has_affinity:
        raise Invalid(
            f"{str(number)[:80]} would become {near!r}, as SQLite keeps it as a float; "
            "make the column TEXT, or shorten the number in `map`, as with `| round(2)`"
        )
    return to_text(number)


def parameter(value: Exact) -> Any:
    return float(value.value) if value.type == INFINITY else value.value
