"""What one message does to one record, decided before anything is written."""

from typing import Any

import msgspec

from zspa.agent.config.flows import Inflow
from zspa.agent.config.settings import Action
from zspa.agent.mapping.expressions import ABSENT
from zspa.agent.mapping.map import Target
from zspa.agent.model.messages import APPLIED, PARTLY_APPLIED, Arrival, Declined, Disposition, discard
from zspa.agent.model.record import Record
from zspa.agent.model.tables import Column, Key, Row
from zspa.agent.model.values import same
from zspa.agent.model.versions import NEVER, Version, counter_of, covers, join
from zspa.agent.receive.links import Linker
from zspa.agent.receive.merge import LocalSolution, Merge, lost_delete, merge

REPEATED_ID = "repeated id"
NOTHING_NEW = Disposition("discarded", "nothing new")


class Step(msgspec.Struct, gc=False):
    arrival: Arrival
    record: Record | None = None
    twins: list[tuple[Record, Row | None]] | tuple[()] = ()
    """Further records, with their rows, that the message shows to be this one."""
    row: Row | None = None
    """As the solution has it now."""
    mapped: Row | None = None
    """Every column of the map, if that has been needed."""
    match: Key | None = None
    is_matched: bool = False
    outcome: Disposition | None = None
    declined: bool = False
    """It changes nothing."""
    action: Action | None = None
    values: Row | None = None
    """To write."""
    after: Row | None = None
    """The row as read back."""
    merged: Merge | None = None
    edits: Version = NEVER
    deleted: Version = NEVER
    is_news_to_all: bool = False
    """Its result is something that not even the sender knows."""


def is_wanted_again(inflow: Inflow, record: Record, arrival: Arrival) -> bool:
    """Whether `delete_when` removed this very version, and holds no longer. Any other delete has an edit of its own."""
    is_resync = arrival.change.action == "resync" and not inflow.table.published
    return is_resync and not record.alive and record.deleted == arrival.edits


class Decider:
    """The decisions of one receive block. They change steps, and no record."""

    def __init__(self, inflow: Inflow, scope: Linker, us: LocalSolution) -> None:
        self._inflow, self._scope, self._us = inflow, scope, us

    def mapped(self, step: Step) -> Row:
        if step.mapped is None:
            step.mapped = self._inflow.map.row(step.arrival.body, self._scope_of(step))
        return step.mapped

    def mapped_only(self, step: Step, columns: list[str]) -> Row:
        targets = [self._inflow.map.targets[column] for column in columns]
        return self._inflow.map.row(step.arrival.body, self._scope_of(step), targets)

    def decide(self, step: Step) -> None:
        """Raises `Declined`, or `Invalid` if the message cannot be mapped."""
        arrival, record = step.arrival, step.record
        step.edits, step.deleted, step.outcome = arrival.edits, arrival.change.deleted, APPLIED
        if record is None:
            if arrival.is_delete:
                step.outcome = Disposition("discarded", "unknown record", "it is a delete of a record that never came")
            else:
                self._add(step, self._first_values(step))
            return
        for known in record, *(twin for twin, _ in step.twins):
            step.edits = join(known.edits, step.edits)
            if not is_wanted_again(self._inflow, known, arrival):
                step.deleted = join(known.deleted, step.deleted)
        if arrival.is_foreign and arrival.is_delete:
            # Such a producer has seen none of our edits, so its delete covers all that came before it.
            step.deleted = join(step.deleted, tuple(one for one in step.edits if one[0] < arrival.change.counter))
        if any(row for _, row in step.twins) and "delete" not in self._inflow.block.allow:
            keys = " and ".join([record.key, *(twin.key for twin, _ in step.twins)])
            raise Declined(
                Disposition("dead", "ambiguous", f"the rows {keys} turn out to be one record; delete all but one")
            )
        if self._meets_uncaptured_delete(step, record):
            step.deleted = join(join(step.deleted, record.edits), self._us.edit)
        if step.deleted and covers(step.deleted, step.edits):
            self._delete(step, record)
        elif arrival.is_delete:
            self._outlive(step, record)
        elif step.row is None:
            self._add_again(step, record)
        else:
            self._update(step, record, step.row)

    def _meets_uncaptured_delete(self, step: Step, record: Record) -> bool:
        """An edit is about to bring the row back, so capture will never see that it was gone."""
        is_edit = step.edits != record.edits and not step.arrival.is_delete
        return bool(self._us.edit) and not self._inflow.table.append_only and record.alive and not step.row and is_edit

    def _first_values(self, step: Step) -> Row:
        """Of records that refer to each other, one is added without its links. They follow when the message returns."""
        try:
            return self.mapped(step)
        except Declined as declined:
            if declined.outcome.fate != "waiting" or not self._scope.is_in_cycle():
                raise
        values: Row = {}
        for column in self._inflow.map.targets:
            try:
                values |= self.mapped_only(step, [column])
            except Declined:
                if self._inflow.table.described.columns.get(column, Column()).required:
                    raise
        step.mapped, step.outcome = values, PARTLY_APPLIED
        return values

    def _scope_of(self, step: Step) -> Linker:
        self._scope.origin, self._scope.record_id = step.arrival.message.sender, step.arrival.change.id
        self._scope.time_zone = step.arrival.change.time_zone
        return self._scope

    def _permit(self, step: Step, action: Action) -> None:
        if action not in self._inflow.block.allow:
            raise discard(f"{action} not allowed")
        rule = self._inflow.rules.get(action)
        if rule and action != "delete" and not rule.holds(step.arrival.body, self._scope_of(step)):
            raise discard(f"{action}-when is false", rule.source)

    def _add(self, step: Step, values: Row) -> None:
        self._permit(step, "add")
        if not values:
            fields = ", ".join(step.arrival.body)[:500] or "none"
            raise Declined(
                Disposition("dead", "cannot be mapped", f"`map` reads none of the message's fields: {fields}")
            )
        if defaults := self._inflow.defaults:
            values = values | {column: value for column, value in defaults.items() if values.get(column) is None}
        step.action, step.values = "add", values

    def _delete(self, step: Step, record: Record) -> None:
        if not record.alive:
            step.outcome = NOTHING_NEW
            return
        self._permit(step, "delete")
        step.action = "delete"

    def _outlive(self, step: Step, record: Record) -> None:
        """An edit that the delete had not seen beats it."""
        step.outcome = NOTHING_NEW
        if record.alive and step.deleted != record.deleted:
            self._permit(step, "delete")
            step.is_news_to_all, step.outcome = True, APPLIED
            if self._inflow.table.published and not counter_of(step.arrival.change.deleted[:1], self._us.name):
                step.merged = Merge(conflicts=[lost_delete(record, step.edits, step.deleted)])

    def _add_again(self, step: Step, record: Record) -> None:
        if not record.alive:
            self._add(step, self.mapped(step))
            if self._inflow.table.published and not (step.arrival.is_foreign or covers(step.edits, record.deleted)):
                step.merged = Merge(conflicts=[lost_delete(record, step.edits, record.deleted)])
            return
        # Somebody deleted the row. Where the table is published, capture tells of that unless an edit beats it.
        wanted = step.arrival.change.action == "resync" and not self._inflow.table.published
        if step.edits == record.edits and not wanted:
            step.outcome = NOTHING_NEW
            return
        remembered = self._inflow.map.fitted(record.values())
        step.merged = self._merge(step, record, remembered)
        if self._meets_uncaptured_delete(step, record):
            step.merged.conflicts.append(lost_delete(record, step.edits, step.deleted))
        self._add(step, self.mapped(step) | remembered | step.merged.values)

    def _update(self, step: Step, record: Record, row: Row) -> None:
        change = step.arrival.change
        merged = self._merge(step, record, row)
        if values := {column: value for column, value in merged.values.items() if not same(value, row.get(column))}:
            if (
                change.final
                and change.action != "update"
                and change.id in record.names
                and not covers(record.edits, change.version)
            ):
                text = f"{change.id} is append-only and came again with other values; its sender may have been replaced"
                raise Declined(Disposition("held", REPEATED_ID, text))
            self._permit(step, "update")
            step.action, step.values = "update", values
        step.merged = merged
        step.is_news_to_all |= merged.overruled
        if not (merged.versions or merged.conflicts or step.is_news_to_all or change.id not in record.names):
            step.outcome = NOTHING_NEW

    def _merge(self, step: Step, record: Record, row: Row) -> Merge:
        def value_of(target: Target) -> Any:
            mapped = self.mapped_only(step, [target.column]) if step.mapped is None else step.mapped
            return mapped.get(target.column, ABSENT)

        inherited = self._from_twins(step, record)
        if inherited.versions:
            record = msgspec.structs.replace(record, fields=record.fields | inherited.versions)
        merged = merge(self._inflow, record, row | inherited.values, step.arrival.change, value_of, self._us)
        merged.values, merged.versions = inherited.values | merged.values, inherited.versions | merged.versions
        return merged

    def _from_twins(self, step: Step, record: Record) -> Merge:
        """The later edits among those made to the rows that are about to go."""
        inherited = Merge()
        for twin, row in step.twins:
            for column in self._inflow.map.targets.keys() & (row or {}).keys() - set(self._inflow.table.selection.key):
                if row and twin.version_of(column) > inherited.versions.get(column, record.version_of(column)):
                    inherited.values[column], inherited.versions[column] = row[column], twin.version_of(column)
        return inherited
