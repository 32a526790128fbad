"""Field values as JSON, in the ledger and in messages.

Numbers keep their digits, dates and times are ISO 8601 text, and bytes are `{"$bytes": BASE64}`. A value that JSON
alone does not tell whole is an `Exact`. The ledger stores that as `{"$exact": TYPE, "value": VALUE}`, and a message
has the plain value, with the rest in `$change` (see `change.py`). A user's own object that looks like one of these
markers is stored inside an `$exact` marker, so it is never taken for one.
"""

import base64
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import compress
from typing import Any

import msgspec

from zspa.agent.model.tables import Key, Row

BYTES_MARKER, EXACT_MARKER = "$bytes", "$exact"
JSON, BITS, OBJECT = "json", "bits", "object"
"""Types of `Exact`. An `OBJECT` exists only in stored form, and holds the members of a user's object as pairs."""

_DEEPEST_DOCUMENT = 200
_MOST_DIGITS = 4000
"""Python reads no whole number of more than 4,300 digits, so a longer one is stored as text."""
_PLAIN = frozenset({str, int, bool, type(None)})
_FRACTIONS = frozenset({float, Decimal})
_NESTED = (dict, list, tuple)
_RESERVED = re.compile("[%,/#\n\0]")
"""In ids, in the journal, and for SQLite's JSON functions."""


def _own_text(value: object) -> str:
    """For a type that JSON lacks, such as an IP address."""
    if type(value).__str__ is object.__str__ and type(value).__repr__ is object.__repr__:
        raise TypeError(f"a {type(value).__name__} has no text of its own")
    return str(value)


encode = msgspec.json.Encoder(decimal_format="number", enc_hook=_own_text).encode
"""For values that have been through `jsonable`."""
parse_json = msgspec.json.Decoder(float_hook=Decimal).decode
"""Reads JSON and leaves markers as they are, so the values stay fit for `encode`."""


class Exact(msgspec.Struct, frozen=True, rename={"type": EXACT_MARKER}):
    """A value that only a column of its own type takes as it is. Everything else uses `plain`.

    For example, `Exact("json", "null")` is JSON's null and not SQL's, and `Exact("bits", "101")` is five and not a
    hundred and one.
    """

    type: str
    value: Any

    @property
    def plain(self) -> Any:
        if self.type == JSON:
            return parse_document(self.value, otherwise=self.value)
        return dict(self.value) if self.type == OBJECT else self.value


_NEEDS_A_LOOK = frozenset({bytes, bytearray, memoryview, list, tuple, dict, Exact})


def parse_document(text: str, otherwise: Any) -> Any:
    """The JSON value that `text` spells, unless it is malformed or more than Python can read."""
    try:
        document = parse_json(text)
    except (msgspec.DecodeError, ValueError, ArithmeticError, RecursionError):
        return otherwise
    may_be_deep = text.count("[") + text.count("{") > _DEEPEST_DOCUMENT
    return otherwise if may_be_deep and is_deeper_than(document, _DEEPEST_DOCUMENT) else document


def is_deeper_than(value: Any, levels: int) -> bool:
    """Whether lists and objects are nested in `value` past so many levels."""
    level = [value]
    for _ in range(levels + 1):
        nested = [one.values() if isinstance(one, dict) else one for one in level if isinstance(one, _NESTED)]
        if not nested:
            return False
        # By identity, or a value that contains itself twice would double at each level.
        level = list({id(inner): inner for one in nested for inner in one}.values())
    return True


def plain(value: Any) -> Any:
    """`value` without any `Exact` in it, as expressions, people and solutions without types see it."""
    if type(value) is Exact:
        return value.plain
    if type(value) is dict:
        return {name: plain(inner) for name, inner in value.items()}
    return [plain(inner) for inner in value] if type(value) is list else value


def jsonable(value: Any, *, escaped: bool = True) -> Any:
    """`value` with a spelling for what JSON lacks: bytes, and numbers that are not finite.

    Unless it is `escaped`, it is for other programs, which get an `Exact` as its plain value.
    """
    if type(value) in _PLAIN:
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(Decimal(value))
    if isinstance(value, Decimal):
        is_too_long = value.adjusted() >= _MOST_DIGITS and value.as_tuple().exponent == 0
        return value if value.is_finite() and not is_too_long else str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return {BYTES_MARKER: base64.b64encode(value).decode()}
    if isinstance(value, dict):
        members = {name: jsonable(inner, escaped=escaped) for name, inner in value.items()}
        looks_like_marker = EXACT_MARKER in value or (BYTES_MARKER in value and len(value) == 1)
        return Exact(OBJECT, list(members.items())) if escaped and looks_like_marker else members
    if isinstance(value, list | tuple):
        return [jsonable(inner, escaped=escaped) for inner in value]
    if isinstance(value, Exact):
        return Exact(value.type, jsonable(value.value)) if escaped else jsonable(value.plain, escaped=False)
    return value


def jsonable_rows(rows: list[Row]) -> list[Row]:
    """`jsonable` for each row. It looks at all values at once, as most need nothing done."""
    values = [value for row in rows for value in row.values() if type(value) not in _PLAIN]
    kinds = list(map(type, values))
    fractions = compress(values, map(_FRACTIONS.__contains__, kinds))
    if _NEEDS_A_LOOK.isdisjoint(kinds) and all(map(math.isfinite, fractions)):
        return rows
    return [jsonable(row) for row in rows]


def to_json(value: Any) -> str:
    """Plain JSON, for a solution or a person."""
    return encode(jsonable(value, escaped=False)).decode()


def to_stored(value: Any) -> bytes:
    """As the ledger keeps it."""
    return encode(jsonable(value))


def decode(stored: bytes) -> Any:
    """The inverse of `to_stored`, but dates and times stay text, and every fraction is a Decimal."""
    value = parse_json(stored)
    return _without_markers(value) if b'"$' in stored else value


def _without_markers(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_markers(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {EXACT_MARKER, "value"}:
        inner = _without_markers(value["value"])
        return dict(inner) if value[EXACT_MARKER] == OBJECT else Exact(value[EXACT_MARKER], inner)
    if (content := marked_bytes(value)) is not None:
        return content
    return {name: _without_markers(inner) for name, inner in value.items()}


def marked_bytes(members: dict[str, Any]) -> bytes | None:
    """The bytes that an object stands for, if it is their marker."""
    if len(members) == 1 and isinstance(text := members.get(BYTES_MARKER), str):
        with suppress(ValueError):
            return base64.b64decode(text, validate=True)
    return None


def same(one: Any, other: Any) -> bool:
    """Whether two values are equal once they have travelled."""
    if type(one) in _PLAIN and type(other) in _PLAIN:
        return bool(one == other)
    return equal(one, other) or equal(decode(to_stored(one)), decode(to_stored(other)))


def equal(one: Any, other: Any) -> bool:
    """Like `==`, except that inside a document `true` is not 1. Some solutions keep a column's truths as numbers."""
    return bool(one == other) and (not isinstance(one, list | dict) or _has_truths_alike(one, other))


def _has_truths_alike(one: Any, other: Any) -> bool:
    """For two values that Python holds equal."""
    if isinstance(one, dict):
        return all(_has_truths_alike(inner, other[name]) for name, inner in one.items())
    if isinstance(one, list):
        return all(map(_has_truths_alike, one, other))
    return isinstance(one, bool) == isinstance(other, bool)


def unpadded(key: Key) -> Key:
    """Without the spaces with which an export or a CHAR column fills text up."""
    return tuple([part.strip() or part if isinstance(part, str) else part for part in key])


def key_text(key: Key) -> str:
    """A key as ids and people spell it: `42`, or `north,42`. The number 42 and the text "42" are one key."""
    return ",".join(map(_part_text, key))


def key_texts(columns: Iterable[Any], rows: Sequence[Row] | Sequence[Key]) -> list[str]:
    """`key_text` for each row. Raises KeyError with the column's name if a row has no value there."""
    parts = []
    for column in columns:
        values = [row[column] for row in rows]
        if None in values:
            raise KeyError(column)
        parts.append([f"{value}" if type(value) is int else _part_text(value) for value in values])
    return parts[0] if len(parts) == 1 else list(map(",".join, zip(*parts, strict=True)))


def _part_text(part: Any) -> str:
    if type(part) is Exact:
        part = part.plain
    text = part if isinstance(part, str) else to_json(part).strip('"')
    return _RESERVED.sub(lambda found: f"%{ord(found[0]):02X}", text)


def loosely(values: Key) -> str:
    """The same for most values that some solution might hold equal."""
    text = key_text(tuple(map(_loose, plain(list(values))))).casefold()
    if text.isascii():
        return text
    return "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))


def _loose(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, datetime) and value.tzinfo:
        return value.timestamp()
    return f"{Decimal(str(+value)).normalize():f}" if isinstance(value, int | float | Decimal) else value
