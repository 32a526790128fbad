"""One record's history."""

from zspa.agent.engine import Engine
from zspa.agent.model.change import record_id
from zspa.agent.model.values import key_text
from zspa.agent.operations.reports import Event, moment

_MOST_EVENTS = 200


def history(engine: Engine, kind: str, key: str) -> list[Event]:
    """`kind` is an object or table of ours with our key, or a sender's object with its key."""
    ledger, tables = engine.ledger, engine.ledger.tables.names()
    ours = {kind} | {block.table_name for block in engine.settings.publish if block.object == kind}
    # A comma may part a key's columns, or be part of one.
    keys = list({key_text((key,)), key_text(tuple(key.split(",")))})
    senders = ledger.state.senders.get()
    names = {record_id(one.local_name, one.database, kind, text) for one in senders for text in keys}
    records = [
        record for number, name in tables.items() if name in ours for record in ledger.records.ever_keyed(number, keys)
    ]
    links = [link for table in tables for link in ledger.records.links(table, list(names))]
    linked = [number for link in links for number in (link.record, link.successor) if number]
    while linked:
        records += (found := list(ledger.records.numbered(linked).values()))
        linked = [record.moved_to for record in found if record.moved_to]
    marks = {(0, name) for name in names.union(*(record.names for record in records))}
    marks |= {(record.table, record.key) for record in records}
    events = []
    for table, mark in marks:
        label = f"{tables[table]} {mark}" if table else mark
        for entry in ledger.journal.about(table, mark, _MOST_EVENTS):
            events.append((entry.order, Event(moment(entry.time), entry.event, label, entry.detail)))
    queued = [
        Event(
            moment(ledger.now()), "queued", f"{tables[parcel.table]} {mark}", f"in the outbox for {parcel.route.topic}"
        )
        for parcel in engine.ledger.outbox.parcels()
        for table, mark in marks
        if table == parcel.table and mark in parcel.keys
    ]
    return _without_repeats([event for _, event in sorted(events, key=lambda pair: pair[0])]) + queued


def _without_repeats(events: list[Event]) -> list[Event]:
    """A message that waits is tried again and again."""
    pairs = zip(events, [None, *events], strict=False)
    return [
        one for one, last in pairs if not (last and one.event == last.event == "waiting" and one.detail == last.detail)
    ]
