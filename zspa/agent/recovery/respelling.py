"""Brings the values in a ledger of format 1 up to date, once for each table.

That format has the drivers' values: a FLOAT with six digits, or JSON's null as SQL's. Compared with the exact value,
each would look like an edit, and overwrite what somebody else has changed since. So wherever the ledger has the former
spelling of what a row holds now, it gets the new spelling in the same version, and nothing is published. Any other
difference is a real edit, which capture finds as usual.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from zspa.agent.config.flows import Tracked
from zspa.agent.context import Context
from zspa.agent.model.record import Entry, Record
from zspa.agent.model.tables import Row, Unreadable
from zspa.agent.model.values import encode, equal, jsonable, key_text, parse_json, to_json, to_stored
from zspa.agent.publish.announce import own_names

Spellings = Mapping[str, Callable[[Any], Any]]


def respell(context: Context, table: Tracked) -> Iterator[int]:
    """Yields after each page. If it is cut short it starts anew, which does no harm."""
    ledger, fact, selection = context.ledger, context.ledger.state.needs_respelling[table.number], table.selection
    if table.is_stopped or not fact.get():
        return
    spellings = context.connector.former_spellings(selection)
    for page in context.connector.pages(selection) if spellings and ledger.records.living(table.number) else ():
        pairs = [(row, former) for row in page if (former := _former(row, spellings))]
        pairs = [(row, former) for row, former in pairs if None not in map(row.get, selection.key)]
        keys = [key_text(selection.key_of(row | former)) for row, former in pairs]
        records, entry = ledger.records.keyed(table.number, keys), Entry()
        for key, (row, former) in zip(keys, pairs, strict=True):
            if (record := records.get(key)) and record.alive:
                _respell(context, table, entry, record, row, former)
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


def _respell(context: Context, table: Tracked, entry: Entry, record: Record, row: Row, former: Row) -> None:
    def updated(stored: bytes) -> bytes:
        values = parse_json(stored)
        for name, old in former.items():
            if name in values and equal(values[name], parse_json(to_json(old))):
                values[name] = jsonable(row[name])
        return encode(values)

    record.seen, record.received = updated(record.seen), updated(record.received)
    key = table.selection.key_of(row)
    if key_text(key) != record.key:
        # Others know the record by an id that spells the former key, so that becomes an alias.
        names = own_names(context, table, record)
        entry.names.setdefault(table.number, {}).update(dict.fromkeys(names, record.number))
        record.names, record.key = (*record.names, *names), key_text(key)
    record.typed_key = to_stored(key)
    entry.records[record.number] = record
