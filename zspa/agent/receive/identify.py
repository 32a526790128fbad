"""Finds the record and the row that each message of a batch is about."""

from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from zspa.agent.config.flows import Inflow
from zspa.agent.connectors.base import Rejected
from zspa.agent.context import Context
from zspa.agent.ledger.doubts import Doubt
from zspa.agent.model.change import solution_of
from zspa.agent.model.messages import MISFITS, Arrival, Declined, Disposition, outcome_of
from zspa.agent.model.record import Entry, Record
from zspa.agent.model.tables import Key, Row
from zspa.agent.model.values import encode, jsonable, key_texts, loosely
from zspa.agent.model.versions import counter_of, covers
from zspa.agent.publish.edits import Edits
from zspa.agent.receive.decide import Decider, Step, is_wanted_again
from zspa.agent.receive.links import Links
from zspa.agent.receive.match import identical, is_claimed, match_key, matching
from zspa.agent.receive.unlinked import has_unlinked_rows, is_reused_row
from zspa.errors import Invalid

UNCERTAIN_ADD = "uncertain add"
LATER = "later"
"""The reason to wait where another message of the batch is about the same record, and has its turn first."""

Candidate = tuple[str, Row, Record | None]
"""A row with its key, and the record that has that key."""


class Ruling(msgspec.Struct, frozen=True):
    """A person's word on a held message: add it, or link it to the row with this key."""

    onto: Key | None = None


def attempt(step: Step, work: Callable[[Step], object]) -> None:
    """Do some of a step's work, and make what stops it the step's outcome."""
    try:
        work(step)
    except (Declined, *MISFITS) as error:
        step.outcome, step.action, step.declined = outcome_of(error), None, True


class Identifier:
    def __init__(
        self, context: Context, inflow: Inflow, entry: Entry, links: Links, edits: Edits | None, decider: Decider
    ) -> None:
        self._context, self._inflow, self._table, self._entry = context, inflow, inflow.table, entry
        self._links, self._edits, self._decider = links, edits, decider
        self._writer = context.writer(inflow.table) if edits else ""
        self._taken: set[object] = set()
        self.doubted: dict[str, Doubt] = {}

    def identify(self, arrivals: Sequence[Arrival], ruling: Ruling | None) -> list[Step]:
        """A step for each. Local edits to the rows concerned are captured first, so that none is overwritten unseen."""
        steps, taken = [Step(arrival) for arrival in arrivals], self._taken
        resolved = [[]] * len(steps) if ruling else self._links.resolve([arrival.change for arrival in arrivals])
        known, unknown = [], []
        for step, records in zip(steps, resolved, strict=True):
            change = step.arrival.change
            marks: list[object] = [change.id, *change.aliases]
            for record in records:
                marks.append(record.number)
            if not taken.isdisjoint(marks):
                step.outcome, step.declined = _later(next(mark for mark in marks if mark in taken)), True
                continue
            if records:
                step.record, step.twins = records[0], [(twin, None) for twin in records[1:]]
                known.append(step)
            else:
                unknown.append(step)
            taken.update(marks)
        self.doubted = self._context.ledger.doubts.named(self._table.number, [one.change.id for one in arrivals])
        self._read_rows_and_capture_edits(known)
        if ruling:
            self._follow(steps[0], ruling)
        else:
            self._look_for_rows(unknown, [step for step in known if _revives(self._inflow, step)])
            for step in steps:
                if step.arrival.change.id in self.doubted and not step.declined:
                    attempt(step, self._hold_if_accepted)
        return steps

    def _hold_if_accepted(self, step: Step) -> None:
        """That no row matches yet does not show that the solution has dropped the add."""
        name = step.arrival.change.id
        if not step.row and self.doubted[name].is_accepted:
            text = f"{self._table.name} has accepted {name}, but shows no row for it yet"
            raise Declined(Disposition("held", UNCERTAIN_ADD, text))

    def _read_rows_and_capture_edits(self, steps: list[Step]) -> None:
        selection = self._table.selection
        records = [record for step in steps for record in (step.record, *(twin for twin, _ in step.twins)) if record]
        with_rows = {record.key: record for record in records if record.alive and not record.displaced}
        found = (
            self._context.connector.find(selection, selection.key, [r.key_values() for r in with_rows.values()])
            if with_rows
            else []
        )
        rows = {}
        for key, row in zip(self._keys_of(found), found, strict=True):
            if key in with_rows:
                rows[with_rows[key].number] = row
                self._capture_local_edit(key, row, with_rows[key])
        for step in steps:
            pairs = [(one, rows.get(one.number)) for one in (step.record, *(twin for twin, _ in step.twins)) if one]
            (step.record, step.row), *step.twins = sorted(pairs, key=lambda pair: pair[1] is None)
            if self._table.described.recycles_keys and not self._edits:
                attempt(step, self._refuse_reused_row)
            if self._table.described.hides_rows and not self._edits:
                attempt(step, self._refuse_hidden_row)

    def _refuse_hidden_row(self, step: Step) -> None:
        """Deleting it would only seem to work, and adding it again might make a twin."""
        record, arrival = step.record, step.arrival
        if step.row or not record or not record.alive or record.displaced:
            return
        text = f"row {record.key} of {self._table.name} has been deleted, or row security hides it"
        if arrival.is_delete and "delete" in self._inflow.block.allow and not self._may_go_with_parent():
            raise Declined(Disposition("dead", "rejected", text))
        if not arrival.is_delete and "add" in self._inflow.block.allow and not covers(record.edits, arrival.edits):
            raise Declined(Disposition("held", UNCERTAIN_ADD, text))

    def _may_go_with_parent(self) -> bool:
        """Whether one of our own deletes may have cascaded to this table."""
        parents = {foreign_key.table for foreign_key in self._table.described.foreign_keys}
        return any(block.table in parents and "delete" in block.allow for block in self._context.settings.receive)

    def _keys_of(self, rows: list[Row]) -> list[str]:
        """Raises `Rejected` where they do not tell the rows apart, since a write would then hit the wrong one."""
        key = self._table.selection.key
        try:
            texts = key_texts(key, rows)
        except KeyError as error:
            raise Rejected(f"its row has no value for the key {error}; give it one") from None
        # Under a collation that ignores case, two keys can find the same row.
        first: dict[str, Row] = {}
        if len(set(texts)) < len(texts) and any(
            first.setdefault(t, row) != row for t, row in zip(texts, rows, strict=True)
        ):
            raise Rejected(f"several rows have its {', '.join(key)}; leave one, or choose another `key`")
        return texts

    def _refuse_reused_row(self, step: Step) -> None:
        record, row = step.record, step.row
        if record and row and is_reused_row(self._table, record, row):
            text = f"row {record.key} of {self._table.name} has none of the values of {step.arrival.change.id} any more"
            raise Declined(
                Disposition("dead", "ambiguous", text)
                if step.arrival.is_delete
                else Disposition("held", UNCERTAIN_ADD, text)
            )

    def _capture_local_edit(self, key: str, row: Row, holder: Record | None) -> Record:
        """The row's record, up to date with it."""
        table, typed_key = self._table, jsonable(self._table.selection.key_of(row))
        if self._edits:
            published = jsonable({column: row[column] for column in table.published if column in row})
            if not (holder and holder.alive):
                return self._edits.added(key, typed_key, published, encode(published), holder)
            if (seen := encode(published)) != holder.seen and not table.append_only:
                self._edits.changed(holder, published, seen)
        if holder and holder.alive:
            return holder
        return self._new_record_for(key, row, holder)

    def _new_record_for(self, key: str, row: Row, holder: Record | None) -> Record:
        return self._links.newcomer(key, jsonable(self._table.selection.key_of(row)), holder)

    def _look_for_rows(self, steps: list[Step], revived: list[Step]) -> None:
        """A record that an edit brings back may have been entered anew in the meantime."""
        columns = self._inflow.block.match
        matchable: list[Step] = []
        others: list[Step] = []
        for step in steps + revived if columns else ():
            attempt(step, self._map_match)
            if not step.declined and (step.match or not step.record):
                (matchable if step.match else others).append(step)
        if matchable:
            found = matching(self._context, self._table, tuple(columns), [step.match or () for step in matchable])
            self._with_holders(matchable, found, self._link_match)
        self._settle_doubts(others if columns else steps)

    def _map_match(self, step: Step) -> None:
        columns = self._inflow.block.match
        if step.arrival.is_delete and not step.arrival.is_foreign:
            return
        step.match = match_key(columns, self._decider.mapped_only(step, columns))
        if step.match:
            self._take(("match", loosely(step.match)))

    def _take(self, mark: object) -> None:
        if mark in self._taken:
            raise Declined(_later(mark))
        self._taken.add(mark)

    def _with_holders(self, steps: list[Step], found: list[list[Row]], link: Callable[..., None]) -> None:
        key = self._table.selection.key
        holders = self._links.holders([text for rows in found for text in self._keys_of(rows)])
        for step, rows in zip(steps, found, strict=True):
            candidates = [(text, row, holders.get(text)) for text, row in zip(key_texts(key, rows), rows, strict=True)]
            attempt(step, partial(link, candidates=candidates))

    def _link_match(self, step: Step, candidates: list[Candidate]) -> None:
        if not candidates:
            return
        arrival, on = step.arrival, ", ".join(self._inflow.block.match)
        if len(candidates) > 1:
            keys = ", ".join(key for key, _, _ in candidates[:5])
            text = f"{len(candidates)} rows of {self._table.name} match on {on} (keys {keys}); leave one, then replay"
            raise Declined(Disposition("dead", "ambiguous", text))
        key, _, holder = candidates[0]
        if holder and holder.number in self._taken and not _is_about(step, holder):
            raise Declined(_later(holder.number))
        if not (arrival.is_keyless or step.record) and is_claimed(holder, arrival.change):
            text = f"row {key} of {self._table.name} matches on {on}, but is another record of {arrival.sender}"
            raise Declined(Disposition("early", "ambiguous", text))
        self._link(step, candidates[0])

    def _link(self, step: Step, candidate: Candidate) -> None:
        key, row, holder = candidate
        if not (holder and _is_about(step, holder)):
            self._take(holder.number if holder else ("row", key))
        former = [(step.record, None), *step.twins] if step.record else []
        # Left as one record with the row's former owner, it would go with a late delete of that.
        find = self._new_record_for if holder and is_reused_row(self._table, holder, row) else self._capture_local_edit
        step.record, step.row, step.is_matched = find(key, row, holder), row, True
        step.twins = [(twin, its_row) for twin, its_row in former if twin is not step.record]
        self._taken.add(step.record.number)
        # Other sites may still hold these as two records, so publish the merge.
        step.is_news_to_all = bool(self._edits)

    def _settle_doubts(self, steps: list[Step]) -> None:
        """For records that we, or their sender, may have had and forgotten."""
        forgot = self._context.ledger.state.forgot_links[self._table.number].get()
        doubtful = [step for step in steps if self._is_doubted(step) or (forgot and not step.arrival.is_keyless)]
        if self._edits and not forgot:
            doubtful += [step for step in steps if self._has_come_round(step) and not self._is_doubted(step)]
        doubtful = [step for step in doubtful if not step.arrival.is_delete]
        for step in doubtful:
            attempt(step, self._decider.mapped)
        if doubtful := [step for step in doubtful if not step.declined]:
            found = identical(self._context, self._table, [step.mapped or {} for step in doubtful])
            backed_up = self._context.ledger.state.backed_up_at.get()
            self._with_holders(doubtful, found, partial(self._link_identical, backed_up=backed_up))
            if forgot and not self._table.published:
                self._drop_groundless_holds([step for step in doubtful if not self._is_doubted(step)])

    def _is_doubted(self, step: Step) -> bool:
        doubt = self.doubted.get(step.arrival.change.id)
        return step.arrival.change.unsure or (doubt is not None and not doubt.may_resend)

    def _has_come_round(self, step: Step) -> bool:
        """It has our edit but has lost our id between domains. Taken for new each time, it would circle for ever."""
        writer, aliases = self._writer, step.arrival.change.aliases
        return bool(counter_of(step.arrival.edits, writer)) and writer not in map(solution_of, aliases)

    def _drop_groundless_holds(self, steps: list[Step]) -> None:
        """Once every row is linked again, nothing is forgotten any more."""
        held = [step for step in steps if step.outcome and step.outcome.reason == UNCERTAIN_ADD]
        linked = {step.record.key for step in steps if step.record}
        if held and not has_unlinked_rows(self._context, self._table, linked):
            self._context.ledger.state.forgot_links[self._table.number].clear_with(self._entry)
            for step in held:
                step.outcome, step.declined = None, False

    def _link_identical(self, step: Step, candidates: list[Candidate], backed_up: int) -> None:
        """An add from before a backup was on its way then, and may have landed since."""
        change = step.arrival.change
        free = [
            (key, row, holder)
            for key, row, holder in candidates
            if not is_claimed(holder, change) or (holder and is_reused_row(self._table, holder, row))
        ]
        if len(free) == 1:
            self._link(step, free[0])
        elif free or change.action != "add" or self._is_doubted(step) or change.counter <= backed_up:
            text = f"{change.id} may have a row in {self._table.name} already, but nothing tells which"
            raise Declined(Disposition("held", UNCERTAIN_ADD, text))

    def _follow(self, step: Step, ruling: Ruling) -> None:
        self.doubted[step.arrival.change.id] = Doubt(is_accepted=False, may_resend=False)
        if ruling.onto:
            selection = self._table.selection
            if not (rows := self._context.connector.find(selection, selection.key, [ruling.onto])):
                raise Invalid(f"{self._table.name} has no row with that key")
            self._with_holders([step], [rows], lambda step, candidates: self._link(step, candidates[0]))


def _later(mark: object) -> Disposition:
    return Disposition("waiting", LATER, behind=mark)


def _is_about(step: Step, record: Record) -> bool:
    """A row that was entered anew may have the very key that its record had before it was deleted."""
    return record is step.record or any(record is twin for twin, _ in step.twins)


def _revives(inflow: Inflow, step: Step) -> bool:
    record, arrival = step.record, step.arrival
    if not record or record.alive or arrival.is_delete:
        return False
    return not covers(record.deleted, arrival.edits) or is_wanted_again(inflow, record, arrival)
