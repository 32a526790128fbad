"""Keeps the ledger and a transactional solution in step across a crash between their two commits.

The whole ledger entry is stored as an intent before the solution commits. On recovery the solution's rows show whether
it did. Their values are compared too, since SQLite hands a rolled-back key to the next row.
"""

from zspa.agent.config.flows import Tracked
from zspa.agent.context import Context
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.ledger.state import Intent, Probe
from zspa.agent.model.record import Entry
from zspa.agent.model.tables import Row
from zspa.agent.model.values import decode, same

MOST_PROBES = 25


def declare(ledger: Ledger, intent: Intent) -> None:
    with ledger.transaction():
        ledger.state.intent.set(intent)
        # The entry has versions from this counter, which must not be given out again after a crash.
        ledger.state.counter.set(ledger.counter.value)


def withdraw(ledger: Ledger) -> None:
    ledger.state.intent.clear()


def fulfil(ledger: Ledger, entry: Entry) -> None:
    with ledger.transaction():
        withdraw(ledger)
        ledger.write(entry)


def recover(context: Context) -> None:
    """Settle an intent that is left over. Nothing may be captured or applied before this has returned."""
    ledger = context.ledger
    if (intent := ledger.state.intent.get()) is None:
        return
    table = context.numbered(intent.table)
    evidence = sum(_evidence(context, table, probe) for probe in intent.probes) if table and not table.is_stopped else 0
    if evidence > 0:
        fulfil(ledger, intent.entry)
        return
    with ledger.transaction():
        withdraw(ledger)
        if evidence == 0:
            ledger.doubts.before_add(intent.table, intent.added)


def _evidence(context: Context, table: Tracked, probe: Probe) -> int:
    """1 if the write happened, -1 if it did not, and 0 if the row has changed again or does not tell."""
    rows = context.connector.find(table.selection, table.selection.key, [tuple(decode(probe.key))])
    now, before, after = rows[0] if rows else None, decode(probe.before), decode(probe.after)
    if before and after:
        written = [column for column in after if before.get(column) != after[column]]
        before, after = ({column: row.get(column) for column in written} for row in (before, after))
    return _agrees(now, after) - _agrees(now, before)


def _agrees(now: Row | None, then: Row | None) -> bool:
    if now is None or then is None:
        return now is then
    return all(same(now[column], value) for column, value in then.items() if column in now)
