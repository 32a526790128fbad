"""Gives versions to what people and programs did in the solution, and announces it."""

from zspa.agent.config.flows import Tracked
from zspa.agent.context import Context
from zspa.agent.model.record import Entry, Record
from zspa.agent.model.tables import Key, Row
from zspa.agent.model.values import decode, encode, equal, parse_json
from zspa.agent.model.versions import NEVER, Version, join
from zspa.agent.publish.announce import Announcer


def differences(before: bytes, after: bytes) -> tuple[list[str], list[str]]:
    """The columns that changed, and those that were not there before."""
    old, new = parse_json(before), parse_json(after)
    changed = [name for name in new if name in old and not equal(old[name], new[name])]
    return changed, [name for name in new if name not in old]


class Edits:
    """For one published table, into one ledger entry. Rows have been through `jsonable`; `seen` is their encoding."""

    def __init__(self, context: Context, table: Tracked, entry: Entry) -> None:
        self.announcer = Announcer(context, table, entry)
        self._ledger, self._table, self._entry = context.ledger, table, entry
        self._two_way = table.is_two_way
        self.edit = self.announcer.new_edit()

    def added(self, key: str, typed_key: Key, row: Row, seen: bytes, previous: Record | None) -> Record:
        """A row that no living record has. `previous` had its key."""
        table, edit = self._table, self.edit
        if previous and not (previous.alive or previous.moved_to or table.described.reuses_keys):
            record = previous
            record.version = record.edits = join(join(record.edits, record.deleted), edit)
            record.alive, record.seen, record.fields, record.topics = True, seen, {}, {}
        else:
            record = Record(self._ledger.records.next_number(), table.number, key, encode(typed_key), edit, edit, seen)
            if previous:
                previous.displaced, record.generation = True, edit[0][0]
                self._entry.records[previous.number] = previous
        if self._two_way and None in row.values():
            # A blank is no opinion: where two solutions had the record already, the one with a value wins.
            record.fields = {column: NEVER for column, value in row.items() if value is None}
        self._keep(record, "add")
        self.announcer.row(record, row)
        return record

    def changed(self, record: Record, row: Row, seen: bytes) -> None:
        edited, new = differences(record.seen, seen)
        exported = self._table.exported.intersection(edited + new)
        renamed = self._renamed(record, seen, new) if new else {}
        for column in exported:
            if column in renamed:
                # As an edit, its old value would beat what a peer has changed in the meantime.
                record.fields[column] = record.fields.pop(renamed[column], record.version)
            else:
                blank = self._two_way and column in new and row[column] is None
                record.fields[column] = NEVER if blank else self._after(record.version_of(column))
        if exported.difference(renamed):
            record.edits = self._after(record.edits)
        record.seen = seen
        self._keep(record, f"update of {', '.join(edited + new)}" if edited or new else "")
        self.announcer.row(record, row, changed=exported)

    def deleted(self, record: Record) -> None:
        record.deleted = self._after(join(record.deleted, record.edits))
        record.bury()
        self._keep(record, "delete")
        self.announcer.delete(record)

    def _renamed(self, record: Record, seen: bytes, new: list[str]) -> dict[str, str]:
        """The former names of the new columns that have the value of one which the table has lost."""
        values, columns, renamed = decode(seen), self._table.described.columns, {}
        lost = {name: value for name, value in decode(record.seen).items() if not (name in values or name in columns)}
        for column in new:
            if former := next((name for name, value in lost.items() if value == values[column]), None):
                renamed[column] = former
                del lost[former]
        return renamed

    def _after(self, version: Version) -> Version:
        return join(version, self.edit)

    def _keep(self, record: Record, what: str) -> None:
        self._entry.records[record.number] = record
        if what:
            self._entry.log(self._table.number, "captured", what, record.key)
