"""Keeps the ledger and a transactional solution in step across a crash between their two commits.

The whole ledger entry is stored as an intent before the solution commits. On recovery the solution's rows show whether
it did. Their values are compared too, since SQLite hands a rolled-back key to the next row.
"""

import msgspec

from zspa.agent.connectors.tables import Row
from zspa.agent.context import Context
from zspa.agent.flows import Tracked
from zspa.agent.ledger import Ledger
from zspa.agent.record import Entry
from zspa.agent.values import decode, same

MOST_PROBES = 25
_FACT = "intent"


class Probe(msgspec.Struct, array_like=True):
    """One write, as the JSON of its key and of the row, or null, before and after."""

    key: bytes
    before: bytes
    after: bytes


class Intent(msgspec.Struct):
    table: int
    entry: Entry
    probes: list[Probe]
    added: list[str]
    """The ids of the records that get a row."""


def declare(ledger: Ledger, intent: Intent) -> None:
    ledger.write(Entry(facts={_FACT: intent}))


def withdraw(ledger: Ledger) -> None:
    ledger.note(_FACT, None)


def fulfil(ledger: Ledger, entry: Entry) -> None:
    with ledger.transaction():
        withdraw(ledger)
        ledger.write(entry)


def recover(context: Context) -> None:
    """Settle an intent that is left over. Nothing may be captured or applied before this has returned."""
    ledger = context.ledger
    if (intent := ledger.fact(_FACT, Intent, None)) is None:
        return
    table = context.numbered(intent.table)
    evidence = sum(_evidence(context, table, probe) for probe in intent.probes) if table and not table.is_stopped else 0
    if evidence > 0:
        fulfil(ledger, intent.entry)
        return
    with ledger.transaction():
        withdraw(ledger)
        if evidence == 0:
            ledger.run_many(
                "REPLACE INTO doubts (tbl, name, fresh) VALUES (?, ?, 1)",
                [(intent.table, name) for name in intent.added],
            )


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
