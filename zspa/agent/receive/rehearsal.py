"""Shows that a solution works when no other record is there to show it, by a write that is then rolled back.

The write is of the same sort as those that fail, with values that the solution has taken before. Only one that goes
through proves anything: a refusal may have come before the part that is broken, such as a trigger, had its turn.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress

from zspa.agent.config.flows import Inflow
from zspa.agent.connectors.base import Faulted, Rejected
from zspa.agent.context import Context
from zspa.agent.model.messages import Arrival
from zspa.agent.model.tables import Row
from zspa.agent.model.values import same


class _Rehearsed(Exception):
    """Rolls a transaction back."""


def takes_such_writes(context: Context, inflow: Inflow, arrivals: Sequence[Arrival]) -> bool:
    """Whether the solution takes each sort of write that these messages ask for."""
    rehearsal = _Rehearsal(context, inflow)
    links = context.ledger.records.links(inflow.table.number, [arrival.change.id for arrival in arrivals])
    known = {link.name for link in links}
    sorts = {
        rehearsal.delete if one.is_delete else rehearsal.update if one.change.id in known else rehearsal.add
        for one in arrivals
    }
    return bool(rehearsal.rows) and all(goes_through() for goes_through in sorts)


class _Rehearsal:
    def __init__(self, context: Context, inflow: Inflow) -> None:
        self._connector, self._selection, self._block = context.connector, inflow.table.selection, inflow.block
        keys = [record.key_values() for record in context.ledger.records.newest_with_rows(inflow.table.number, 2)]
        with self._connector.transaction():
            self.rows = self._connector.find(self._selection, self._selection.key, keys)

    def add(self) -> bool:
        block, key = self._block, self._selection.key
        values = self._values(self.rows[0], [*block.map, *block.defaults, *block.children])
        # A key that is kept must be free. Few tables have negative ones, and no sequence is moved by one.
        values |= {name: -abs(values[name]) - 1 for name in key[-1:] if type(values.get(name)) is int}
        return self._goes_through(lambda: self._connector.add_rows(self._selection, [values], ["rehearsal"]))

    def update(self) -> bool:
        """One row gets another's values, since a trigger may pass over an update that changes nothing."""
        block, row = self._block, self.rows[0]
        names = [name for name in (*block.map, *block.children) if name not in (*block.add_only, *self._selection.key)]
        values = self._values(self.rows[-1], names)
        if same(values, self._values(row, names)):
            return False
        update = self._selection.key_of(row), values
        return self._goes_through(lambda: self._connector.update_rows(self._selection, [update]))

    def delete(self) -> bool:
        key = self._selection.key_of(self.rows[0])
        return self._goes_through(lambda: self._connector.delete_rows(self._selection, [key]))

    def _values(self, row: Row, names: Sequence[str]) -> Row:
        values = {name: row[name] for name in names}
        for name, children in self._block.children.items():
            if name in values:
                values[name] = [{column: child[column] for column in children.map} for child in values[name]]
        return values

    def _goes_through(self, write: Callable[[], object]) -> bool:
        try:
            with suppress(_Rehearsed), self._connector.transaction():
                write()
                raise _Rehearsed
        except (Faulted, Rejected):
            return False
        return True
