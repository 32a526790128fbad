"""Where the solution no longer has what was received. An edit to a published column is a change, and no drift."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress

from zspa.agent.config.flows import Tracked
from zspa.agent.connectors.base import Rejected
from zspa.agent.context import Context
from zspa.agent.engine import Engine
from zspa.agent.model.record import Entry, Record
from zspa.agent.model.tables import Key, Row
from zspa.agent.model.values import decode, jsonable, key_text, key_texts, plain, same, to_stored
from zspa.agent.operations.reports import Difference, Drift
from zspa.agent.receive.links import Links
from zspa.agent.recovery.respelling import respell

MOST_SHOWN = 1000


def find(engine: Engine, repair: bool, drift: Drift) -> Iterator[int]:
    """Fills `drift`, and yields after each page, so that the agent can answer others meanwhile."""
    with engine.at_work() if repair else nullcontext(engine.open()) as context:
        for table in context.tables:
            yield from respell(context, table)
            for page in context.ledger.records.pages(table.number) if table.inflows else ():
                if records := [record for record in page if record.alive and record.received != b"{}"]:
                    _compare(context, table, records, drift, repair)
                yield len(records)
    del drift.differences[MOST_SHOWN:], drift.failures[MOST_SHOWN:]


def _compare(context: Context, table: Tracked, records: list[Record], drift: Drift, repair: bool) -> None:
    selection = table.selection
    found = context.connector.find(selection, selection.key, [record.key_values() for record in records])
    rows = dict(zip(key_texts(selection.key, found), found, strict=True))
    blocks = [inflow.block for inflow in table.inflows]
    kept_up = {column for block in blocks for column in (*block.map, *block.children) if column not in block.add_only}
    compared = kept_up.difference(table.published)
    for record in records:
        received, row = decode(record.received), None if record.displaced else rows.get(record.key)
        if row is None:
            differences = [] if table.published else [Difference(table.name, record.key, None, plain(received), None)]
        else:
            differences = [
                Difference(table.name, record.key, column, plain(value), plain(decode(to_stored(row[column]))))
                for column, value in received.items()
                if column in row and column in compared and not same(row[column], value)
            ]
        drift.compared += 1
        drift.drifted += bool(differences)
        if len(drift.differences) < MOST_SHOWN:
            drift.differences += differences
        if repair and differences:
            try:
                _repair(
                    context, table, record, row, {one.field: received[one.field] for one in differences if one.field}
                )
                drift.repaired += 1
            except Rejected as error:
                drift.failures.append(f"{table.name} {record.key}: {error}")


def _repair(context: Context, table: Tracked, record: Record, row: Row | None, values: Row) -> None:
    entry = Entry()
    entry.log(table.number, "repaired", ", ".join(values) or "the missing row", record.key)
    if row is not None:
        with context.connector.transaction():
            context.connector.check_columns(table.selection)
            context.connector.update_rows(table.selection, [(record.key_values(), table.fitted(values))])
    elif (text := key_text(key := _add_again(context, table, record))) != record.key or record.displaced:
        links = Links(context, table, entry)
        record = links.assign_row(record, text, jsonable(key), links.holders([text]).get(text))
        entry.records[record.number] = record
    context.ledger.write(entry)


def _add_again(context: Context, table: Tracked, record: Record) -> Key:
    """Under its old key if the solution allows that, so that what referred to it does so again."""
    values = {name: value for inflow in table.inflows for name, value in inflow.defaults.items()}
    values |= table.fitted(decode(record.received))

    def add(row: Row) -> Key:
        with context.connector.transaction():
            context.connector.check_columns(table.selection)
            return context.connector.add_rows(table.selection, [row], [f"repair@{record.number}"])[0]

    if not record.displaced:
        with suppress(Rejected):
            return add(dict(zip(table.selection.key, record.key_values(), strict=True)) | values)
    return add(values)
