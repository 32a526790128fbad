"""The values that lost a merge, and a person's choice between them and the winners."""

from zspa.agent.context import Context
from zspa.agent.engine import Engine
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.model.record import Conflict, Entry, Record
from zspa.agent.model.values import decode, plain, to_stored
from zspa.agent.operations.reports import MOST_LISTED, ConflictReport, moment
from zspa.errors import NotFound


def _record(ledger: Ledger, number: int) -> Record:
    record = ledger.records.numbered([number])[number]
    return _record(ledger, record.moved_to) if record.moved_to else record


def open_ones(ledger: Ledger) -> list[ConflictReport]:
    tables = ledger.tables.names()
    return [
        ConflictReport(
            number,
            moment(time),
            tables[one.table],
            _record(ledger, one.record).key,
            one.column or None,
            plain(decode(one.kept.encode())),
            one.kept_by,
            plain(decode(one.lost.encode())),
            one.lost_by,
        )
        for number, (time, one) in ledger.conflicts.open_ones(MOST_LISTED).items()
    ]


def resolve(engine: Engine, numbers: list[int] | None, use_loser: bool) -> int:
    """A loser is written as a person's edit would be, so capture takes it to the other solutions."""
    conflicts = engine.ledger.conflicts.open_ones()
    if unknown := [number for number in numbers or () if number not in conflicts]:
        raise NotFound(f"no open conflict has the id {unknown[0]}; see `zspa-node conflicts list`")
    chosen = list(conflicts) if numbers is None else list(dict.fromkeys(numbers))
    for number in chosen:
        if use_loser:
            with engine.at_work() as context:
                _write_loser(context, conflicts[number][1])
        engine.ledger.conflicts.close(number)
    return len(chosen)


def _write_loser(context: Context, conflict: Conflict) -> None:
    table, record, connector = (
        context.numbered(conflict.table),
        _record(context.ledger, conflict.record),
        context.connector,
    )
    if not table or not record.alive or record.displaced:
        raise NotFound(f"the row {record.key} is gone; resolve its conflict with --keep winner")
    lost = {conflict.column: decode(conflict.lost.encode())}
    with connector.transaction():
        connector.check_columns(table.selection)
        if not conflict.column:
            connector.delete_rows(table.selection, [record.key_values()])
        elif values := table.fitted(lost):
            connector.update_rows(table.selection, [(record.key_values(), values)])
    table.fingerprint = None
    if conflict.column and conflict.column not in table.published:
        # Or `drift` would take the person's choice for drift.
        record.received = to_stored(decode(record.received) | lost)
        context.ledger.write(Entry(records={record.number: record}))
