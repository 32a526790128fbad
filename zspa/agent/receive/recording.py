"""Records in the ledger what a batch of messages did, and passes it on to those who cannot know of it."""

from collections import defaultdict
from collections.abc import Collection, Set

from zspa.agent.config.flows import Inflow
from zspa.agent.context import Context
from zspa.agent.mapping.narrowing import Rounding
from zspa.agent.model.record import Entry, Record
from zspa.agent.model.tables import Key, Row
from zspa.agent.model.values import encode, jsonable_rows, key_texts, parse_json
from zspa.agent.model.versions import NEVER, counter_of
from zspa.agent.publish.announce import Announcer
from zspa.agent.receive.decide import Step
from zspa.agent.receive.links import Links
from zspa.agent.receive.merge import Merge

_NOBODY: Set[str] = frozenset()


class Recorder:
    def __init__(
        self, context: Context, inflow: Inflow, entry: Entry, links: Links, announcer: Announcer | None
    ) -> None:
        self._ledger, self._table, self._targets = context.ledger, inflow.table, inflow.map.targets
        self._entry, self._links, self._announcer = entry, links, announcer
        self._private = [column for column in self._targets if column not in self._table.published]
        selection = self._table.selection
        self._is_all_private = not selection.children and set(self._private) == set(selection.columns)
        self._constant = [column for column, target in self._targets.items() if target.reads == ()]
        self._rounding = Rounding(self._table.described, self._table.child_tables)
        self._applied: dict[tuple[str, str], list[str]] = defaultdict(list)

    def record_steps(self, steps: list[Step], doubted: Collection[str]) -> None:
        with_rows = [step for step in steps if step.after or step.row]
        rows = jsonable_rows([step.after or step.row or {} for step in with_rows])
        keys = key_texts(self._table.selection.key, rows)
        moved = [
            key
            for step, key in zip(with_rows, keys, strict=True)
            if not step.row or (step.record and step.record.key != key)
        ]
        holders = self._links.holders(moved)
        # Those without a row go first, since a new row may have taken over the key of one.
        for step in steps:
            if not (step.after or step.row):
                self._record_step(step, "", (), {}, None)
        typed_keys = self._table.selection.keys_of(rows)
        for step, key, typed_key, row in zip(with_rows, keys, typed_keys, rows, strict=True):
            self._record_step(step, key, typed_key, row, holders.get(key))
        for (action, sender), done in self._applied.items():
            self._entry.events[self._table.number, "applied", f"{action} from {sender}"] = done
        if doubted:
            done = [step.arrival.change.id for step in steps if not step.declined]
            self._entry.settled += [(self._table.number, name) for name in done if name in doubted]

    def _record_step(self, step: Step, key: str, typed_key: Key, row: Row, holder: Record | None) -> None:
        record = step.record
        if step.declined:
            if record and (step.is_matched or step.arrival.is_delete):
                self._identify(step, record)
            return
        was_alive = record is not None and record.alive
        if record is None and step.after:
            record = self._links.newcomer(key, typed_key, holder)
        elif record is None:
            record = Record.without_row(self._ledger.records.next_number(), self._table.number)
        elif step.after and (step.row is None or key != record.key):
            record = self._links.assign_row(record, key, typed_key, holder)
        is_delete_news = step.deleted != record.deleted
        informed = self._informed(step, record) if self._announcer else _NOBODY
        for twin, _ in step.twins:
            self._links.merge_into(record, twin)
        record.edits, record.deleted = step.edits, step.deleted
        self._identify(step, record)
        if step.merged:
            self._take_versions(step.merged, record)
        if step.action == "add" and not was_alive:
            self._start(step, record)
        if step.action == "delete":
            record.bury()
        elif row:
            self._remember(step, record, row)
        if step.values and (rounded := self._rounding.columns_in(step.values, step.after or {})):
            self._entry.log(self._table.number, "rounded", ", ".join(rounded), record.key)
        if step.action or step.is_matched:
            self._applied[step.action or "link", step.arrival.sender].append(record.key)
        if self._announcer and (record.alive or was_alive or is_delete_news):
            self._pass_on(self._announcer, step, record, informed, is_delete_news)

    def _take_versions(self, merged: Merge, record: Record) -> None:
        record.fields = record.fields | merged.versions
        for conflict in merged.conflicts:
            conflict.record = record.number
            self._entry.conflicts.append(conflict)
            self._entry.log(self._table.number, "conflict", conflict.column or "a delete lost", record.key)

    def _identify(self, step: Step, record: Record) -> None:
        arrival = step.arrival
        if not (arrival.is_keyless and step.match):
            self._links.remember(record, (arrival.change.id, *arrival.change.aliases))
        if record.disowned_by or arrival.is_delete:
            others = tuple([sender for sender in record.disowned_by if sender != arrival.sender])
            record.disowned_by = others + (arrival.sender,) * (arrival.is_delete and step.action != "delete")
        self._entry.records[record.number] = record

    def _start(self, step: Step, record: Record) -> None:
        """The versions of a new row."""
        change, mapped = step.arrival.change, step.mapped or {}
        record.alive, record.version, record.topics, record.fields = True, change.version, {}, {}
        for column in mapped if change.fields else self._constant:
            if (version := self._targets[column].version(change)) != change.version:
                record.fields[column] = version
        for column in self._table.published:
            if column not in mapped:
                record.fields[column] = NEVER

    def _remember(self, step: Step, record: Record, row: Row) -> None:
        if self._announcer and step.after:
            record.seen = encode({column: row[column] for column in self._table.published if column in row})
        if step.action == "add":
            written = step.values or {}
            if not (self._is_all_private and len(written) == len(row) == len(self._private)):
                row = {name: row.get(name) for name in self._private if name in written}
            record.received = encode(row)
        elif step.merged and (taken := [column for column in self._private if column in step.merged.versions]):
            record.received = encode(parse_json(record.received) | {column: row.get(column) for column in taken})

    def _informed(self, step: Step, record: Record) -> Set[str]:
        """Who has the change already: its sender and, if it has one author, that."""
        if step.is_news_to_all or step.twins or step.deleted != step.arrival.change.deleted:
            return _NOBODY
        if step.deleted and step.action != "delete":
            # The author may have seen the delete since, and tombstones forget.
            return {step.arrival.message.sender}
        pairs = [(step.edits, record.edits), (step.deleted, record.deleted)]
        pairs += (
            [(new, record.version_of(column)) for column, new in step.merged.versions.items()] if step.merged else []
        )
        authors = {writer for new, old in pairs for counter, writer in new if counter > counter_of(old, writer)}
        return {step.arrival.message.sender} | (authors if len(authors) == 1 else set())

    def _pass_on(self, announcer: Announcer, step: Step, record: Record, informed: Set[str], whole: bool) -> None:
        """A record that outlives a delete is told `whole`, since those who followed the delete know nothing of it."""
        via = step.arrival.message.sender if informed else ""
        if not record.alive:
            announcer.delete(record, via, informed)
        elif whole or step.action or step.is_news_to_all or step.twins or (step.merged and step.merged.versions):
            partial = (
                step.merged.versions.keys() if step.merged and informed and not whole and step.action != "add" else None
            )
            announcer.row(record, parse_json(record.seen), changed=partial, via=via, informed=informed)
