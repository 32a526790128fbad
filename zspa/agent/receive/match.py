"""Looks for the row that an unknown record has in the solution already."""

from collections import Counter
from collections.abc import Sequence

from zspa.agent.config.flows import Tracked
from zspa.agent.context import Context
from zspa.agent.model.change import Change, solution_of
from zspa.agent.model.record import Record
from zspa.agent.model.tables import Key, Row
from zspa.agent.model.values import loosely, same, unpadded


def match_key(columns: Sequence[str], values: Row) -> Key | None:
    """Null and empty never match."""
    key = tuple([values.get(column) for column in columns])
    return None if not key or None in key or "" in key else key


def matching(context: Context, table: Tracked, columns: tuple[str, ...], wanted: Sequence[Key]) -> list[list[Row]]:
    """For each of `wanted`, the rows that have those values in `columns`, or else have them without their padding."""
    found = _equal(context, table, columns, wanted)
    if again := {
        at: bare for at, values in enumerate(wanted) if not found[at] and (bare := unpadded(values)) != values
    }:
        for at, rows in zip(again, _equal(context, table, columns, list(again.values())), strict=True):
            found[at] = rows
    return found


def _equal(context: Context, table: Tracked, columns: tuple[str, ...], wanted: Sequence[Key]) -> list[list[Row]]:
    """As the solution judges equality."""
    alike: dict[str, list[tuple[Key, Row]]] = {}
    for row in (rows := context.connector.find(table.selection, columns, wanted)):
        values = tuple([row.get(column) for column in columns])
        alike.setdefault(loosely(values), []).append((values, row))
    found, texts = [], list(map(loosely, wanted))
    askers = Counter(texts)
    if not alike.keys() <= askers.keys():
        # It holds values equal that we would not, as some collations do with "ø" and "o". Halving finds out which.
        if not (half := len(wanted) // 2):
            return [rows]
        return _equal(context, table, columns, wanted[:half]) + _equal(context, table, columns, wanted[half:])
    for values, text in zip(wanted, texts, strict=True):
        candidates = alike.get(text, [])
        if askers[text] > 1 and not all(own == values for own, _ in candidates):
            # Only the solution knows whether it minds case, accents and padding, and so whose these rows are.
            found.append(context.connector.find(table.selection, columns, [values]))
        else:
            found.append([row for _, row in candidates])
    return found


def identical(context: Context, table: Tracked, wanted: Sequence[Row]) -> list[list[Row]]:
    """For each of `wanted`, the rows that equal it in every column."""
    searches: dict[str, list[int]] = {}
    variety = {column: len({str(values.get(column)) for values in wanted}) for column in table.selection.columns}
    for position, values in enumerate(wanted):
        usable = [name for name, value in values.items() if value is not None and not isinstance(value, list | dict)]
        if usable := [name for name in usable if name in variety]:
            searches.setdefault(max(usable, key=variety.__getitem__), []).append(position)
    found: list[list[Row]] = [[] for _ in wanted]
    for column, positions in searches.items():
        candidates = matching(context, table, (column,), [(wanted[position][column],) for position in positions])
        for position, rows in zip(positions, candidates, strict=True):
            values = wanted[position]
            found[position] = [row for row in rows if all(same(row.get(name), values[name]) for name in values)]
    return found


def is_claimed(record: Record | None, change: Change) -> bool:
    """Whether the record's row stands for one of the sender's records already."""
    if record is None or not record.alive or solution_of(change.id) in record.disowned_by:
        return False
    # Not one of a database that the sender has since replaced.
    prefix = change.id.partition("/")[0] + "/"
    return any(name.startswith(prefix) for name in record.names)
