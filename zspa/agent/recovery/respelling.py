"""Follows a change in how a table's values are spelled, so that it is not taken for an edit of every row.

Such an edit would overwrite what somebody else has changed since, and a key in a new spelling would make a twin. So
wherever the ledger has the former spelling of what a row holds now, it gets the new spelling in the same version, and
nothing is published. Any other difference is a real edit, which capture finds as usual.

There are two causes. A ledger of format 1 has the drivers' values, such as a FLOAT with six digits, or JSON's null as
SQL's. And a column may get another type, so that a date becomes a midnight, or the key 1 becomes 1.00.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from zspa.agent.config.flows import Tracked
from zspa.agent.context import Context
from zspa.agent.mapping.convert import converter, to_text
from zspa.agent.model.record import Entry, Record
from zspa.agent.model.tables import Column, Key, Row, Unreadable
from zspa.agent.model.values import decode, encode, equal, jsonable, key_text, parse_json, same, to_json, to_stored
from zspa.agent.publish.announce import own_names
from zspa.errors import Invalid

Spellings = Mapping[str, Callable[[Any], Any]]


def respell(context: Context, table: Tracked) -> Iterator[int]:
    """Yields after each page. If it is cut short it starts anew, which does no harm."""
    if not table.is_stopped:
        yield from _after_upgrade(context, table)
        yield from _after_change_of_type(context, table)


def _after_upgrade(context: Context, table: Tracked) -> Iterator[int]:
    ledger, fact, selection = context.ledger, context.ledger.state.needs_respelling[table.number], table.selection
    if not fact.get():
        return
    spellings = context.connector.former_spellings(selection)
    for page in context.connector.pages(selection) if spellings and ledger.records.living(table.number) else ():
        pairs = [(row, former) for row in page if (former := _former(row, spellings))]
        pairs = [(row, former) for row, former in pairs if None not in map(row.get, selection.key)]
        keys = [key_text(selection.key_of(row | former)) for row, former in pairs]
        records, entry = ledger.records.keyed(table.number, keys), Entry()
        for key, (row, former) in zip(keys, pairs, strict=True):
            if (record := records.get(key)) and record.alive:
                _respell(context, table, entry, record, row, partial(_is_former, former))
        if entry.records:
            ledger.write(entry)
        yield 0
    fact.clear()


def _former(row: Row, spellings: Spellings) -> Row:
    """The former spellings that differ from today's."""
    former = {}
    for name, spell in spellings.items():
        value = row.get(name)
        if value is None or isinstance(value, Unreadable):
            continue
        old = spell(value)
        # The former format did not set a user's object apart from a marker.
        if (old is not value or isinstance(value, dict | list)) and to_json(old).encode() != to_stored(value):
            former[name] = old
    return former


def _is_former(former: Row, name: str, stored: Any) -> bool:
    return name in former and equal(stored, parse_json(to_json(former[name])))


def _after_change_of_type(context: Context, table: Tracked) -> Iterator[int]:
    ledger, selection, own = context.ledger, table.selection, table.described.columns
    # A child's column goes by the name "CHILDREN/COLUMN".
    columns = {name: own[name] for name in selection.columns if name in own}
    for children in selection.children:
        theirs = table.child_tables[children.name].columns
        columns |= {f"{children.name}/{name}": theirs[name] for name in children.columns if name in theirs}
    fact = ledger.state.column_types[table.number]
    before, now = fact.get(), {name: column.declared for name, column in columns.items()}
    if before == now:
        return
    changed = {name: columns[name] for name, declared in now.items() if before.get(name, declared) != declared}
    key_casts = [converter(changed[name]) if name in changed else _as_it_is for name in selection.key]
    casts: dict[str, Callable[[Any], Any]] = {name: partial(_lossless_cast, column) for name, column in changed.items()}
    for children in selection.children:
        of_children = {name: casts[path] for name in children.columns if (path := f"{children.name}/{name}") in casts}
        if of_children:
            casts[children.name] = partial(_cast_children, of_children)
    casts |= {name: cast for name, cast in zip(selection.key, key_casts, strict=True) if name in changed}
    for page in ledger.records.pages(table.number) if casts else ():
        entry, records = Entry(), {}
        for record in page:
            if record.alive and not record.displaced:
                with suppress(Invalid):
                    key = tuple(cast(part) for cast, part in zip(key_casts, record.key_values(), strict=True))
                    records[_by_value(key)] = record, key
        for row in context.connector.find(selection, selection.key, [key for _, key in records.values()]):
            if found := records.get(_by_value(selection.key_of(row))):
                _respell(context, table, entry, found[0], row, partial(_is_cast, casts, row))
        ledger.write(entry)
        yield 0
    fact.set(now)


def _as_it_is(value: Any) -> Any:
    return value


def _lossless_cast(column: Column, value: Any) -> Any:
    """Raises `Invalid` where the new type makes another value of it, as of "007" or a time of day. That is an edit."""
    cast = converter(column)(value)
    if not (column.kind == "datetime" or same(cast, value) or to_text(cast) == to_text(value)):
        raise Invalid("the change of type has changed the value")
    return cast


def _cast_children(casts: Spellings, children: list[Row]) -> list[Row]:
    return [{name: casts.get(name, _as_it_is)(value) for name, value in child.items()} for child in children]


def _by_value(key: Key) -> str:
    """The same for 1 and 1.00, and for a date and its text."""
    parts = decode(to_stored(key))
    return key_text(tuple(Fraction(part) if isinstance(part, int | Decimal) else part for part in parts))


def _is_cast(casts: Spellings, row: Row, name: str, stored: Any) -> bool:
    """Whether the row has what the change of type would make of the ledger's value."""
    with suppress(Invalid):
        return name in casts and same(casts[name](decode(encode(stored))), row[name])
    return False


def _respell(
    context: Context, table: Tracked, entry: Entry, record: Record, row: Row, is_former: Callable[[str, Any], bool]
) -> None:
    """`is_former` takes a field's name and its value in the ledger, and says whether that is the row's, respelled."""

    def updated(stored: bytes) -> bytes:
        values = parse_json(stored)
        return encode({name: jsonable(row[name]) if is_former(name, old) else old for name, old in values.items()})

    record.seen, record.received = updated(record.seen), updated(record.received)
    key = table.selection.key_of(row)
    if key_text(key) != record.key:
        # Others know the record by an id that spells the former key, so that becomes an alias.
        names = own_names(context, table, record)
        entry.names.setdefault(table.number, {}).update(dict.fromkeys(names, record.number))
        record.names, record.key = (*record.names, *names), key_text(key)
    record.typed_key = to_stored(key)
    entry.records[record.number] = record
