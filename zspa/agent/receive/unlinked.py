"""Rows that the ledger cannot account for. Only such a row can be the twin of a record that it has forgotten."""

from collections.abc import Set

from zspa.agent.config.flows import Tracked
from zspa.agent.context import Context
from zspa.agent.model.record import Record
from zspa.agent.model.tables import Row
from zspa.agent.model.values import key_texts, same


def is_reused_row(table: Tracked, record: Record, row: Row) -> bool:
    """If nothing of what we wrote is left, our row may have been deleted and its key given to another."""
    if table.outflows or not table.described.recycles_keys:
        return False
    key = table.selection.key
    written = {name: value for name, value in record.values().items() if value is not None and name not in key}
    return len(written) > 1 and not any(same(value, row.get(name)) for name, value in written.items())


def has_unlinked_rows(context: Context, table: Tracked, being_linked: Set[str]) -> bool:
    """For a table that is only received into, where every record stands for a message."""
    for rows in context.connector.pages(table.selection):
        try:
            keys = key_texts(table.selection.key, rows)
        except KeyError:
            # No record accounts for a row without a key.
            return True
        records = context.ledger.records.keyed(table.number, keys)
        for key, row in zip(keys, rows, strict=True):
            record = records.get(key)
            if key not in being_linked and (not (record and record.alive) or is_reused_row(table, record, row)):
                return True
    return False
