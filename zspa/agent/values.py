"""Field values as JSON, in messages and in the ledger.

Numbers keep their digits, dates and times are ISO 8601 text, and bytes are `{"$bytes": BASE64}`.
"""

import base64
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import compress
from typing import Any

import msgspec

from zspa.agent.connectors.tables import Key, Row

_BYTES = "$bytes"
_PLAIN = frozenset({str, int, bool, type(None)})
_FRACTIONS = frozenset({float, Decimal})
_NESTED_OR_BINARY = frozenset({bytes, bytearray, memoryview, list, tuple, dict})
_RESERVED = re.compile("[%,/#\n\0]")
"""In ids, in the journal, and for SQLite's JSON functions."""

encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode
"""For values that have been through `spelled`."""
decode_spelled = msgspec.json.Decoder(float_hook=Decimal).decode
"""Like `decode`, but the values stay fit for `encode`."""


def spelled(value: Any) -> Any:
    """`value` with a spelling for what JSON lacks: bytes, and numbers that are not finite."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, float | Decimal):
        is_finite = value.is_finite() if isinstance(value, Decimal) else math.isfinite(value)
        return value if is_finite else str(Decimal(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return {_BYTES: base64.b64encode(value).decode()}
    if isinstance(value, dict):
        return {name: spelled(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [spelled(inner) for inner in value]
    return value


def spelled_rows(rows: list[Row]) -> list[Row]:
    """`spelled` for each row. It looks at all values at once, as most need nothing done."""
    values = [value for row in rows for value in row.values() if type(value) not in _PLAIN]
    kinds = list(map(type, values))
    fractions = compress(values, map(_FRACTIONS.__contains__, kinds))
    if _NESTED_OR_BINARY.isdisjoint(kinds) and all(map(math.isfinite, fractions)):
        return rows
    return [spelled(row) for row in rows]


def to_json(value: Any) -> str:
    return encode(spelled(value)).decode()


def decode(text: bytes) -> Any:
    """The inverse of encoding, but dates and times stay text, and every fraction is a Decimal."""
    value = decode_spelled(text)
    return _with_bytes(value) if text.find(b'"$bytes"') >= 0 else value


def _with_bytes(value: Any) -> Any:
    if isinstance(value, list):
        return [_with_bytes(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    if len(value) == 1 and isinstance(value.get(_BYTES), str):
        return base64.b64decode(value[_BYTES], validate=True)
    return {name: _with_bytes(inner) for name, inner in value.items()}


def same(one: Any, other: Any) -> bool:
    """Whether two values are equal once they have travelled."""
    if type(one) in _PLAIN and type(other) in _PLAIN:
        return bool(one == other)
    return bool(one == other or decode(encode(spelled(one))) == decode(encode(spelled(other))))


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
    text = part if isinstance(part, str) else to_json(part).strip('"')
    return _RESERVED.sub(lambda found: f"%{ord(found[0]):02X}", text)


def loosely(values: Key) -> str:
    """The same for most values that some solution might hold equal."""
    text = key_text(tuple(map(_plain, values))).casefold()
    if text.isascii():
        return text
    return "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, datetime) and value.tzinfo:
        return value.timestamp()
    return f"{Decimal(str(+value)).normalize():f}" if isinstance(value, int | float | Decimal) else value
