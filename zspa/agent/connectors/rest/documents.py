"""An API's JSON: reading it exactly, and reaching into it by dotted names such as `address.city` or `phones.0`."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, Final

import msgspec

from zspa.agent.connectors.base import Rejected
from zspa.agent.model.tables import Row, Unreadable

MISSING: Final = object()

_decode = msgspec.json.Decoder(float_hook=Decimal).decode
_SURROGATE = re.compile("[\ud800-\udfff]")
_BROKEN_TEXT = Unreadable("the API gives text here that is not valid Unicode")
_SEPARATOR = re.compile(r"([^.@]*)\.(.*)", re.DOTALL)
"""A dot after an `@` is part of an OData annotation's name, as in `owner@odata.bind`."""


class _Flawed(dict[str, Any]):
    """An object that has `Unreadable` somewhere inside. Only these need to be searched for it."""


def parse(content: bytes, charset: str | None) -> Any:
    """Fractions keep their digits. Raises ValueError, LookupError or RecursionError for what is not JSON."""
    try:
        return _decode(content.removeprefix(b"\xef\xbb\xbf"))
    except ValueError:
        # One value must not cost the whole page: an emoji that was cut in half, a stray byte or a NaN.
        text = content.decode(charset or "utf-8", "surrogateescape").removeprefix("\ufeff")
        return _marked(json.loads(text, parse_float=Decimal, parse_constant=Decimal, strict=False))


def _marked(value: Any) -> Any:
    """`value` with `Unreadable` in place of each broken text."""
    if isinstance(value, list):
        return [_marked(inner) for inner in value]
    if isinstance(value, dict):
        marked = {_SURROGATE.sub("\ufffd", name): _marked(inner) for name, inner in value.items()}
        marked |= dict.fromkeys(marked.keys() - value.keys(), _BROKEN_TEXT)
        return _Flawed(marked) if any(map(is_flawed, marked.values())) else marked
    return _BROKEN_TEXT if isinstance(value, str) and _SURROGATE.search(value) else value


def is_flawed(value: Any) -> bool:
    """Whether a parsed value, or any part of it, could not be read."""
    return any(map(is_flawed, value)) if isinstance(value, list) else isinstance(value, Unreadable | _Flawed)


def reach(document: Any, name: str | None) -> Any:
    """The value at `name`, or `MISSING`. Whatever lies below a null is null."""
    if not name or document is None:
        return document
    first, _, rest = name.partition(".")
    if isinstance(document, list) and re.fullmatch(r"-?[0-9]{1,9}", first):
        return reach(document[int(first)], rest) if -len(document) <= int(first) < len(document) else None
    if not isinstance(document, dict):
        return MISSING
    if name in document:
        return document[name]
    return reach(document[first], rest) if first in document else MISSING


def flattened(document: Row, columns: Sequence[str]) -> Row:
    row = {column: value for column in columns if (value := reach(document, column)) is not MISSING}
    if isinstance(document, _Flawed):
        row |= {column: _BROKEN_TEXT for column, value in row.items() if is_flawed(value)}
    return row


def split_name(name: str) -> tuple[str, str]:
    """The field that a column is written in, and its name inside that field, if it is nested."""
    found = _SEPARATOR.fullmatch(name)
    return (found[1], found[2]) if found else (name, "")


def merged(document: Any, values: Row) -> Row:
    """A copy of `document` with each of `values` at its name."""
    result = dict(document) if isinstance(document, dict) else {}
    for name, value in values.items():
        first, rest = split_name(name)
        if rest and name not in result and (isinstance(result.get(first), list) or rest.partition(".")[0].isdigit()):
            raise Rejected(f"{name} is part of a list, which can only be written whole; map {first} itself")
        result |= {name: value} if name in result or not rest else {first: merged(result.get(first), {rest: value})}
    return result


def leaves(document: Row, depth: int = 4) -> Row:
    """Every value by its dotted name. Those nested deeper than `depth` stay objects."""
    found: Row = {}
    for name, value in document.items():
        nested = leaves(value, depth - 1) if depth > 1 and isinstance(value, dict) else {}
        found |= {f"{name}.{inner}": leaf for inner, leaf in nested.items()} or {name: value}
    return found


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """One spelling for `total_count`, `totalCount` and `meta.Total-Count`."""
    return re.sub(r"[^a-z0-9]", "", name.rpartition(".")[2].lower())
