"""Turns the rows that a connector gives into one entry for each key, which capture can compare with the ledger.

A row that has no key, or a value that cannot travel, becomes an entry with a `Flaw`. Rows that share a key become one
entry that counts them. A row that `where` leaves out gives way to any other row with its key.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import msgspec

from zspa.agent.config.flows import Tracked
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.ledger.scratch import KeySpellings
from zspa.agent.model.keys import plain_key
from zspa.agent.model.record import pack
from zspa.agent.model.tables import Row, Unreadable
from zspa.agent.model.values import (
    decode,
    encode,
    is_deeper_than,
    jsonable,
    jsonable_rows,
    key_text,
    key_texts,
    parse_json,
    to_stored,
)

NO_KEY, DUPLICATE_KEY, UNREADABLE, ROUNDED_KEY = "no key", "duplicate key", "unreadable", "rounded key"

MAX_DEPTH = 400
"""Of lists and objects in one value. Just below Python's own limit, a row could be encoded here and fail later on."""
_CANNOT_ENCODE = (ValueError, TypeError, ArithmeticError, RecursionError, msgspec.EncodeError)
_ENCODED_UNREADABLE = encode(Unreadable("?")).partition(b"?")[0]
"""How the JSON of an `Unreadable` starts. Searching a page for this is far cheaper than looking at every value."""


class Flaw(msgspec.Struct, frozen=True, array_like=True):
    kind: str
    column: str
    cause: str
    """It quotes no value."""


class Listed(msgspec.Struct, array_like=True, gc=False):
    """The rows of a listing that have one key."""

    key: str
    row: Row
    """As `jsonable` returns it, and without the values that cannot be read."""
    seen: bytes
    """The encoding of `row`."""
    position: int
    """Of the row in the listing."""
    count: int = 1
    flaw: Flaw | None = None
    is_excluded: bool | None = None
    """Whether `where` leaves it out, once that has been worked out."""


class Keyless(msgspec.Struct):
    """A row whose key is missing or cannot be read."""

    row: Row
    position: int
    flaw: Flaw
    is_excluded: bool
    text: str
    """See `Unreadable.text`."""


def encoded(page: list[Row]) -> tuple[list[Row], list[bytes]] | None:
    """The rows as `jsonable` returns them, and their encodings. None if some row may have an unreadable value."""
    try:
        rows = jsonable_rows(page)
        encodings = list(map(encode, rows))
    except _CANNOT_ENCODE:
        return None
    together = b"".join(encodings)
    if _ENCODED_UNREADABLE in together:
        return None
    if _brackets(together) - len(rows) > MAX_DEPTH:
        candidates = [row for row, seen in zip(page, encodings, strict=True) if _brackets(seen) > MAX_DEPTH]
        if any(is_deeper_than(value, MAX_DEPTH) for row in candidates for value in row.values()):
            return None
    return rows, encodings


def _brackets(encoding: bytes) -> int:
    return encoding.count(b"[") + encoding.count(b"{")


def examine(table: Tracked, raw: Row, position: int) -> Listed | Keyless:
    """One row, value by value."""
    key = table.watched.key
    row: Row = {}
    unreadable: dict[str, Unreadable] = {}
    flaws: list[Flaw] = []
    for column, value in raw.items():
        if found := _unreadable_in(value, column):
            path, unreadable[column] = found
            flaws.append(Flaw(UNREADABLE, path, unreadable[column].cause))
        else:
            row[column] = jsonable(value)
    seen = encode(row)
    lacking = [column for column in key if row.get(column) is None]
    if not (lacking or flaws):
        return Listed(key_text(table.watched.key_of(row)), row, seen, position)
    is_excluded = table.excludes(decode(seen) | unreadable)
    if not lacking:
        return Listed(key_text(table.watched.key_of(row)), row, seen, position, 1, flaws[0], is_excluded)
    if damaged := next((column for column in lacking if column in unreadable), None):
        value = unreadable[damaged]
        return Keyless(row, position, Flaw(UNREADABLE, damaged, value.cause), is_excluded, value.text)
    flaw = Flaw(NO_KEY, lacking[0], "it is part of the key, and empty; fill it in, or leave the row out with `where`")
    return Keyless(row, position, flaw, is_excluded, "")


def _unreadable_in(value: Any, column: str) -> tuple[str, Unreadable] | None:
    """The column, or `children.column`, that cannot travel, and why."""
    if isinstance(value, Unreadable):
        return column, value
    children = [child for child in value if isinstance(child, dict)] if isinstance(value, list) else []
    for child in children:
        for name, inner in child.items():
            if isinstance(inner, Unreadable):
                return f"{column}.{name}", inner
    if is_deeper_than(value, MAX_DEPTH):
        return column, Unreadable(f"the value is nested too deeply, past {MAX_DEPTH} levels")
    try:
        to_stored(value)
    except UnicodeError:
        return column, Unreadable("the text is not valid Unicode")
    except _CANNOT_ENCODE as error:
        return column, Unreadable(f"the value cannot be written as JSON ({type(error).__name__})")
    return None


def keyed(table: Tracked, rows: list[Row], encodings: list[bytes], positions: Sequence[int]) -> list[Listed] | None:
    """Rows as `encoded` gave them, all at once. None if one of them has no key."""
    try:
        keys = key_texts(table.watched.key, rows)
    except KeyError:
        return None
    return list(map(Listed, keys, rows, encodings, positions))


def is_excluded(table: Tracked, listed: Listed) -> bool:
    if listed.is_excluded is None:
        listed.is_excluded = table.excludes(decode(listed.seen))
    return listed.is_excluded


class Merger:
    """Makes one entry of the rows that share a key. It shows `on_clash` each one that must be held for that."""

    def __init__(self, table: Tracked, on_clash: Callable[[Listed], None]) -> None:
        self._table, self._on_clash = table, on_clash
        cause = "several rows have the same key; leave one of them, or choose a `key` that tells them apart"
        self._duplicate = Flaw(DUPLICATE_KEY, ", ".join(table.watched.key), cause)

    def by_key(self, entries: list[Listed]) -> list[Listed]:
        if len({listed.key for listed in entries}) == len(entries):
            return entries
        merged: dict[str, Listed] = {}
        for listed in entries:
            earlier = merged.get(listed.key)
            merged[listed.key] = self.merge(earlier, listed) if earlier else listed
        return list(merged.values())

    def merge(self, first: Listed, second: Listed) -> Listed:
        if is_excluded(self._table, second):
            return first
        if is_excluded(self._table, first):
            return second
        are_copies = self._table.append_only and first.seen == second.seen and not (first.flaw or second.flaw)
        for listed in first, second:
            if not are_copies and listed.flaw != self._duplicate:
                self._on_clash(listed)
        flaw = None if are_copies else self._duplicate
        return Listed(first.key, first.row, first.seen, second.position, first.count + second.count, flaw, False)


def copies(listed: Listed) -> Iterator[Listed]:
    """The second and further of some equal rows in an append-only table.

    Each gets its number as one more part of its key, which no real key of the table has. Equal rows cannot be told
    apart, so their order does not matter.
    """
    for number in range(2, listed.count + 1):
        yield Listed(f"{listed.key},{number}", listed.row, listed.seen, listed.position)


class Spool:
    """Entries that wait on disk for the end of a listing, since a later row may have the same key."""

    def __init__(self, ledger: Ledger, table: Tracked, merger: Merger) -> None:
        self._ledger, self._table, self._merger = ledger, table, merger
        self._waiting = ledger.waiting_rows()
        self._decode = msgspec.msgpack.Decoder(Listed).decode

    def clear(self) -> None:
        self._waiting.clear()

    def add(self, entries: list[Listed]) -> None:
        earlier = self._loaded(self._waiting.get(list({listed.key for listed in entries})).values())
        merged = self._merger.by_key(earlier + entries)
        self._waiting.put([(listed.key, pack(msgspec.structs.replace(listed, row={}))) for listed in merged])

    def pages(self) -> Iterator[list[Listed]]:
        """In the order of the listing."""
        return map(self._loaded, self._waiting.pages())

    def former_spellings(self, keys: list[str]) -> dict[str, list[str]]:
        """For each of `keys`, other spellings under which the ledger may know it, and which no waiting row has."""
        plain = {key: plain_key(key) for key in keys}
        spellings = {one: [one] for one in plain.values()}
        for one, spelling in self._spellings.of(list(spellings)):
            spellings[one].append(spelling)
        others = {key: [other for other in spellings[one] if other != key] for key, one in plain.items()}
        waiting = self._waiting.get([key for some in others.values() for key in some])
        return {key: [other for other in some if other not in waiting] for key, some in others.items() if some}

    @cached_property
    def _spellings(self) -> KeySpellings:
        return self._ledger.key_spellings(self._table.number)

    def _loaded(self, stored: Iterable[bytes]) -> list[Listed]:
        entries = list(map(self._decode, stored))
        for listed in entries:
            listed.row = parse_json(listed.seen)
        return entries
