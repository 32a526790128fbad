"""One record's history."""

from zspa.agent.change import record_id
from zspa.agent.engine import Engine
from zspa.agent.reports import Event, moment
from zspa.agent.senders import Sender
from zspa.agent.values import key_text

_MOST_EVENTS = 200


def history(engine: Engine, kind: str, key: str) -> list[Event]:
    """`kind` is an object or table of ours with our key, or a sender's object with its key."""
    ledger, tables = engine.ledger, engine.ledger.table_names()
    ours = {kind} | {block.table_name for block in engine.settings.publish if block.object == kind}
    # A comma may part a key's columns, or be part of one.
    keys = list({key_text((key,)), key_text(tuple(key.split(",")))})
    senders = ledger.fact("senders", list[Sender], [])
    names = {record_id(one.local_name, one.database, kind, text) for one in senders for text in keys}
    records = [record for number, name in tables.items() if name in ours for record in ledger.ever_keyed(number, keys)]
    sql = "SELECT record, successor FROM wanted CROSS JOIN names ON name = value AND tbl = ?"
    linked = [number for table in tables for row in ledger.among(sql, list(names), table) for number in row if number]
    while linked:
        records += (found := list(ledger.numbered(linked).values()))
        linked = [record.moved_to for record in found if record.moved_to]
    marks = {(0, name) for name in names.union(*(record.names for record in records))}
    marks |= {(record.table, record.key) for record in records}
    events = []
    for table, mark in marks:
        label = f"{tables[table]} {mark}" if table else mark
        sql = "SELECT id, time, event, detail FROM journal WHERE tbl = ? AND instr(keys, ?) ORDER BY id DESC LIMIT ?"
        rows = ledger.run(sql, table, f"\n{mark}\n", _MOST_EVENTS)
        events += [(order, Event(moment(time), event, label, detail)) for order, time, event, detail in rows]
    queued = [
        Event(
            moment(ledger.now()), "queued", f"{tables[parcel.table]} {mark}", f"in the outbox for {parcel.route.topic}"
        )
        for parcel in engine.outbox.parcels()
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
