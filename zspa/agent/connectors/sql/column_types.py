"""How the values of a column pass between the agent and a database's driver."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from zspa.agent.model.tables import Column, Columns, Key
from zspa.agent.model.values import JSON, Exact

Reader = Callable[[Sequence[Any]], Sequence[Any]]
"""Corrects all of a column's values in one call, since most pages need nothing done."""


class ColumnType(msgspec.Struct, frozen=True):
    """What is None here is left to the driver."""

    column: Column
    read: Reader | None = None
    write: Callable[[Any], Any] | None = None
    """Makes a parameter of a value that is not null. That may have been converted, read, or kept in the ledger."""
    select: Callable[[sa.ColumnElement[Any]], sa.ColumnElement[Any]] | None = None
    """What to select in the column's place, where the server would not send its value whole."""
    cast: str = ""
    """The type to give a parameter, where the server cannot infer it."""
    former: Callable[[Any], Any] | None = None
    """Gives a value that was read as a ledger of format 1 has it."""
    sequence: str = ""
    """The sequence from which its default comes."""
    is_sortable: bool = True
    replaces_null: bool = False
    """The database would store something else for a null, without a word."""


Types = Mapping[str, ColumnType]


def each(correct: Callable[[Any], Any]) -> Reader:
    return lambda values: [None if value is None else correct(value) for value in values]


def read_rows(types: Types, columns: Columns, fetched: Sequence[Key]) -> Sequence[Key]:
    readers = [types[name].read if name in types else None for name in columns]
    if not fetched or not any(readers):
        return fetched
    given = list(zip(*fetched, strict=True))
    corrected = [read(values) if read else values for read, values in zip(readers, given, strict=True)]
    if all(new is old for new, old in zip(corrected, given, strict=True)):
        return fetched
    return list(zip(*corrected, strict=True))


def parameter_rows(types: Types, columns: Columns, rows: Sequence[Key]) -> list[Key]:
    writers = [types[name].write if name in types else None for name in columns]
    if not rows or not any(writers):
        return list(rows)
    given = zip(*rows, strict=True)
    written = [each(write)(values) if write else values for write, values in zip(writers, given, strict=True)]
    return list(zip(*written, strict=True))


def json_text(text: Any) -> Any:
    """The value of a JSON column in a database that keeps JSON as text.

    An object, array or string travels as that text, since every JSON column takes such text for a document. The text
    `null` or `12` would be taken for a string.
    """
    is_bare = isinstance(text, str) and text.strip() and not text.lstrip().startswith(("{", "[", '"'))
    return Exact(JSON, text) if is_bare and Exact(JSON, text).plain != text else text


def without_type(value: Any) -> Any:
    """The driver's own value, where a reader has made an `Exact` of it."""
    return value.value if type(value) is Exact else value
