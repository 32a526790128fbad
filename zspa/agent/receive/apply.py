"""Writes a batch of messages to the solution in one transaction, and notes the result in the ledger."""

from collections.abc import Sequence

from zspa.agent.config.flows import Inflow
from zspa.agent.connectors.base import Accepted, Faulted, NotTaken, Premature, Rejected, Uncertain
from zspa.agent.context import Context
from zspa.agent.ledger.state import Intent, Probe
from zspa.agent.model.messages import APPLIED, MISFITS, PARTLY_APPLIED, Arrival, Disposition, outcome_of
from zspa.agent.model.record import Entry
from zspa.agent.model.tables import Key, Row
from zspa.agent.model.values import key_texts, same, to_stored
from zspa.agent.publish.edits import Edits
from zspa.agent.receive import intent
from zspa.agent.receive.decide import Decider, Step
from zspa.agent.receive.faults import one_by_one, together
from zspa.agent.receive.identify import UNCERTAIN_ADD, Identifier, Ruling, attempt
from zspa.agent.receive.links import Linker, Links
from zspa.agent.receive.merge import LocalSolution
from zspa.agent.receive.recording import Recorder
from zspa.agent.receive.retries import Retries
from zspa.agent.receive.undone import undone_column
from zspa.errors import ConfigError, Unreachable


def apply(
    context: Context, inflow: Inflow, arrivals: list[Arrival], scope: Linker, ruling: Ruling | None = None
) -> dict[int, Disposition]:
    """The outcome of each message, by position. One that is refused does not stop the others."""
    outcomes: dict[int, Disposition] = {}
    begun: set[int] = set()
    retries = Retries()

    def sift(batch: list[Arrival]) -> dict[int, Disposition]:
        return _sift(context, inflow, batch, scope, ruling)

    while arrivals:
        if inflow.table.is_transactional:
            outcomes |= together(context, inflow, arrivals, sift)
        else:
            outcomes |= one_by_one(context, inflow.table, arrivals, sift)
        begun.update([arrival.position for arrival in arrivals if outcomes[arrival.position] is PARTLY_APPLIED])
        arrivals = retries.after(arrivals, outcomes)
    return outcomes | {position: PARTLY_APPLIED for position in begun if outcomes[position].fate == "waiting"}


def _sift(
    context: Context, inflow: Inflow, arrivals: list[Arrival], scope: Linker, ruling: Ruling | None
) -> dict[int, Disposition]:
    """Halves a batch that the solution refuses, until the messages at fault stand alone."""
    try:
        steps = Batch(context, inflow, scope).apply(arrivals, ruling)
        return {step.arrival.position: step.outcome or APPLIED for step in steps}
    except Rejected as error:
        outcome = Disposition(
            "early" if isinstance(error, Premature) else "dead", "rejected", f"{inflow.table.name}: {error}"
        )
    except Accepted as error:
        # On its next turn its row is looked for, and it is held if there is none. The others need not wait for that.
        outcome = Disposition("early", UNCERTAIN_ADD, f"{inflow.table.name}: {error}")
    except MISFITS as error:
        # Without a transaction, half of the work may be done.
        if not inflow.table.is_transactional:
            raise
        intent.recover(context)
        outcome = outcome_of(error)
    if len(arrivals) == 1:
        return {arrivals[0].position: outcome}
    half = len(arrivals) // 2
    first = _sift(context, inflow, arrivals[:half], scope, ruling)
    return first | _sift(context, inflow, arrivals[half:], scope, ruling)


class Batch:
    def __init__(self, context: Context, inflow: Inflow, scope: Linker) -> None:
        self._context, self._connector, self._ledger = context, context.connector, context.ledger
        self._table, self._selection, self._entry = inflow.table, inflow.table.selection, Entry()
        table, entry = self._table, self._entry
        scope.forget()
        links = self._links = Links(context, table, entry)
        edits = Edits(context, table, entry) if table.outflows else None
        state, us = self._ledger.state, LocalSolution("")
        if edits:
            relearned, backed_up = state.relearned.get(), state.backed_up_at.get()
            us = LocalSolution(context.writer(table), relearned, backed_up, edits.edit, state.is_correcting.get())
        self._decider = Decider(inflow, scope, us)
        self._identifier = Identifier(context, inflow, entry, links, edits, self._decider)
        self._recorder = Recorder(context, inflow, entry, links, edits.announcer if edits else None)

    def decide(self, arrivals: Sequence[Arrival], ruling: Ruling | None = None) -> list[Step]:
        """Changes nothing."""
        steps = self._identifier.identify(arrivals, ruling)
        for step in steps:
            if not step.declined:
                attempt(step, self._decider.decide)
        return steps

    def apply(self, arrivals: Sequence[Arrival], ruling: Ruling | None) -> list[Step]:
        try:
            with self._connector.transaction():
                self._connector.check_columns(self._selection)
                steps = self.decide(arrivals, ruling)
                writes = [step for step in steps if step.action]
                self._write(steps)
                self._recorder.record_steps(steps, self._identifier.doubted)
                if writes and self._table.is_transactional:
                    intent.declare(self._ledger, self._intent(writes))
        except Rejected:
            intent.withdraw(self._ledger)
            raise
        intent.fulfil(self._ledger, self._entry)
        if writes:
            self._context.writes += 1
            # The solution's own triggers and cascades may have changed any table.
            for table in self._context.tables:
                table.fingerprint = None
        return steps

    def _write(self, steps: list[Step]) -> None:
        selection = self._selection
        gone = [step.row for step in steps if step.action == "delete" and step.row]
        gone += [row for step in steps if step.twins and not step.declined for _, row in step.twins if row]
        if gone:
            self._connector.delete_rows(selection, [selection.key_of(row) for row in gone])
        updates = [
            (step, step.row, step.values) for step in steps if step.action == "update" and step.row and step.values
        ]
        if updates:
            self._connector.update_rows(selection, [(selection.key_of(row), values) for _, row, values in updates])
        adds = [step for step in steps if step.action == "add"]
        keys = [selection.key_of(row | values) for _, row, values in updates] + (self._add(adds) if adds else [])
        if any(None in key for key in keys):
            raise Rejected(f"the row would have no key; have `map` fill {', '.join(selection.key)}")
        if keys:
            self._read_back([step for step, _, _ in updates] + adds, keys)
        if self._table.described.has_triggers:
            # What is published again may be what a trigger has tidied before, in any way.
            for step, row, values in (one for one in updates if one[0].arrival.change.action != "resync"):
                if column := undone_column(self._table.described, row, values, step.after or {}):
                    raise Rejected(f"{column}: the update had no effect; a trigger has put the old value back")
        if not (self._table.is_transactional or self._table.described.recycles_keys):
            for step in adds:
                self._refuse_row_of_another(step)

    def _refuse_row_of_another(self, step: Step) -> None:
        """Some APIs answer an add with a record that they have already, such as the one with that email address."""
        after = step.after or {}
        [key] = key_texts(self._selection.key, [after])
        holder = self._links.holders([key]).get(key)
        if holder is None or holder is step.record or not holder.alive:
            return
        if not all(same(after.get(column, value), value) for column, value in (step.values or {}).items()):
            self._ledger.doubts.dismiss([(self._table.number, step.arrival.change.id)])
            raise Rejected(f"the solution added nothing, and answered with another record's row ({key})")

    def _bring_back(self, step: Step) -> Key | None:
        """A record that was deleted by leaving the listing still has its row, so that is written, and none added."""
        record, selection = step.record, self._selection
        if record is None or record.alive or record.displaced:
            return None
        key = record.key_values()
        if not self._connector.find(selection, selection.key, [key]):
            return None
        self._connector.update_rows(selection, [(key, step.values or {})])
        return key

    def _add(self, steps: list[Step]) -> list[Key]:
        # Such a connector has no transactions, so its records come one at a time.
        if self._connector.keeps_unlisted and (key := self._bring_back(steps[0])):
            return [key]
        connector, names = self._connector, [step.arrival.change.id for step in steps]
        doubts, table, is_transactional = self._ledger.doubts, self._table.number, self._table.is_transactional
        # Until the add is noted, a crash would leave a row that the ledger does not know.
        earlier = (
            set() if is_transactional else doubts.before_add(table, names, is_idempotent=connector.idempotent_adds)
        )
        self._entry.settled += [] if is_transactional else [(table, name) for name in names]
        # A record that is added again, after a delete, is another add.
        tokens = [f"{n}@{step.record.number}" if step.record else n for n, step in zip(names, steps, strict=True)]
        try:
            return connector.add_rows(self._selection, [step.values or {} for step in steps], tokens)
        except Accepted:
            doubts.mark_accepted(table, names)
            raise
        except (Rejected, Unreachable, ConfigError) as error:
            if is_transactional:
                raise
            if isinstance(error, NotTaken) or not isinstance(error, Uncertain):
                doubts.dismiss([(table, name) for name in names if name not in earlier])
            elif isinstance(error, Faulted) and not (connector.idempotent_adds or all(step.match for step in steps)):
                # It will be held, so it blocks nothing. Going on would only put the adds behind it in doubt too.
                raise Uncertain(str(error)) from None
            raise

    def _read_back(self, steps: list[Step], keys: list[Key]) -> None:
        """Whatever the solution made of our values is noted as theirs, so that its trimming or rounding is no edit."""
        selection, is_isolated = self._selection, self._table.is_transactional
        try:
            rows = self._connector.find(selection, selection.key, keys)
        except (Rejected, Unreachable):
            if is_isolated:
                raise
            rows = []
        found = dict(zip(key_texts(selection.key, rows), rows, strict=True))
        if is_isolated and len(found) < len(rows):
            raise Rejected(f"another row has its {', '.join(selection.key)}; add `match`, or choose another `key`")
        for step, key, text in zip(steps, keys, key_texts(range(len(selection.key)), keys), strict=True):
            step.after = found.get(text) or self._row_under_other_spelling(
                step, dict(zip(selection.key, key, strict=True))
            )
            if step.row and not is_isolated:
                # Another column that differs now is somebody's edit, which capture must still find.
                step.after = step.row | {
                    column: step.after[column] for column in step.values or () if column in step.after
                }

    def _row_under_other_spelling(self, step: Step, key: Row) -> Row:
        """A written row that did not come back under its key as we spelled that."""
        if not self._table.is_transactional:
            return (step.row or {}) | (step.values or {}) | key
        if len(rows := self._connector.find(self._selection, tuple(key), [tuple(key.values())])) == 1:
            return rows[0]
        raise Rejected("the written row cannot be found by its key")

    def _intent(self, writes: list[Step]) -> Intent:
        probes = [
            Probe(*map(to_stored, (self._selection.key_of(row), step.row, step.after)))
            for step in writes[:: 1 + len(writes) // intent.MOST_PROBES]
            if (row := step.after or step.row)
        ]
        added = [step.arrival.change.id for step in writes if step.action == "add"]
        return Intent(self._table.number, self._entry, probes, added)
