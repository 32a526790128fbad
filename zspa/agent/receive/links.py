"""Which local row is which record: ids, their aliases, and `link()`."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from zspa.agent.config.flows import Tracked
from zspa.agent.context import Context
from zspa.agent.mapping.expressions import Scope
from zspa.agent.model.change import Change, solution_of
from zspa.agent.model.keys import other_spellings, plain_key
from zspa.agent.model.messages import Declined, Disposition
from zspa.agent.model.record import Entry, Record
from zspa.agent.model.tables import Key
from zspa.agent.model.values import encode, key_text, unpadded
from zspa.agent.model.versions import NEVER
from zspa.agent.publish.announce import own_names
from zspa.bus.patterns import matches

_MOST_WAITS = 100_000
_LONGEST_CYCLE = 50


class Links:
    """One table's records for the length of one ledger entry. Each is loaded once."""

    def __init__(self, context: Context, table: Tracked, entry: Entry) -> None:
        self._context, self._ledger, self._table, self._entry = context, context.ledger, table, entry
        self._loaded: dict[int, Record] = {}
        self._names = entry.names.setdefault(table.number, {})

    def resolve(self, changes: Sequence[Change]) -> list[list[Record]]:
        """For each change, the records that its ids name: none, one, or more that turn out to be one."""
        names = [change.id for change in changes] + [alias for change in changes for alias in change.aliases]
        numbers, successors = self._look_up(names)
        if not numbers and not successors:
            return [[]] * len(changes)
        self._load([*numbers.values(), *(number for number, _ in successors.values())])
        found = []
        for change in changes:
            successor, generation = successors.get(change.id, (0, 0))
            if successor and change.counter > generation and change.action != "delete":
                # The sender forgot, with its ledger, that this key has had an earlier record.
                numbers[change.id] = self._names[change.id] = successor
            found.append(self._distinct(numbers[name] for name in (change.id, *change.aliases) if name in numbers))
        return found

    def named(self, names: Sequence[str], *, latest: bool = False) -> list[Record]:
        """With `latest`, a name stands for whichever record has its key now."""
        numbers, successors = self._look_up(names)
        if latest:
            numbers |= {name: number for name, (number, _) in successors.items()}
        self._load(list(numbers.values()))
        return self._distinct(numbers.values())

    def holders(self, keys: Sequence[str]) -> dict[str, Record]:
        keyed = self._ledger.records.keyed(self._table.number, keys)
        if self._context.connector.is_export:
            # The file may have been saved with `1.0` for the key that we know as `1`, or the reverse.
            unknown = {other: key for key in keys if key not in keyed for other in other_spellings(key)}
            respelled = self._ledger.records.keyed(self._table.number, list(unknown))
            keyed |= {unknown[other]: record for other, record in respelled.items() if record.alive}
        return {key: self._loaded.setdefault(record.number, record) for key, record in keyed.items()}

    def remember(self, record: Record, names: Iterable[str]) -> None:
        for name in names:
            if name not in record.names:
                record.names += (name,)
                self._names[name] = record.number
                if "#" in name:
                    self._add_successor(name, record)

    def _add_successor(self, name: str, record: Record) -> None:
        base, _, generation = name.rpartition("#")
        if generation.isdecimal() and len(generation) < 19:
            self._entry.successors.append((self._table.number, base, record.number, int(generation)))

    def assign_row(self, record: Record, key: str, typed_key: Key, holder: Record | None) -> Record:
        """Give a record the row under `key`, which `holder` had, and return the record that goes on."""
        if holder is record and not record.displaced:
            return record
        if record.typed_key or record.names:
            # What stays behind keeps the old key from ever being taken for a first generation.
            old, record = (
                record,
                msgspec.structs.replace(record, number=self._ledger.records.next_number(), generation=0),
            )
            self.merge_into(record, old)
        record.key, record.typed_key, record.displaced = key, encode(typed_key), False
        return self._displacing(holder, record) if holder else record

    def newcomer(self, key: str, typed_key: Key, holder: Record | None) -> Record:
        """A new record for the row under `key`, which `holder` had."""
        record = Record(self._ledger.records.next_number(), self._table.number, key, encode(typed_key), NEVER, NEVER)
        return self._displacing(holder, record) if holder else record

    def _displacing(self, holder: Record, record: Record) -> Record:
        holder.displaced, record.generation = True, self._ledger.counter.tick()
        self._entry.records[holder.number] = holder
        return record

    def merge_into(self, record: Record, other: Record) -> None:
        ours = own_names(self._context, self._table, other)
        record.names = tuple(dict.fromkeys([*record.names, *other.names, *ours]))
        other.bury()
        other.moved_to, other.names = record.number, ()
        self._entry.records[other.number] = other

    def _look_up(self, names: Sequence[str]) -> tuple[dict[str, int], dict[str, tuple[int, int]]]:
        links = self._ledger.records.links(self._table.number, names)
        numbers = {link.name: link.record for link in links if link.record}
        successors = {link.name: (link.successor, link.generation or 0) for link in links if link.successor}
        return numbers | self._own(names), successors

    def _own(self, names: Sequence[str]) -> dict[str, int]:
        """Our own ids are not stored, as they spell their key."""
        if not self._table.outflows:
            return {}
        starts = tuple(self._context.domains.own_names())
        ours = {name for name in names if name.startswith(starts)}
        records = self._ledger.records.ever_keyed(
            self._table.number, [n.rpartition("/")[2].partition("#")[0] for n in ours]
        )
        pairs = [(name, record) for record in records for name in own_names(self._context, self._table, record)]
        return {name: record.number for name, record in pairs if name in ours}

    def _load(self, numbers: list[int]) -> None:
        while numbers := [number for number in numbers if number not in self._loaded]:
            records = self._ledger.records.numbered(numbers)
            self._loaded |= records
            numbers = [record.moved_to for record in records.values() if record.moved_to]

    def _distinct(self, numbers: Iterable[int]) -> list[Record]:
        """The living first, and of those the oldest."""
        records = {}
        for number in numbers:
            while self._loaded[number].moved_to:
                number = self._loaded[number].moved_to
            records[number] = self._loaded[number]
        return sorted(records.values(), key=lambda record: (not record.alive, record.displaced, record.number))


class Linker(Scope):
    """`link()`, for the messages of one batch."""

    record_id = ""
    """Of the message at hand."""

    def __init__(self, context: Context) -> None:
        super().__init__(context.settings.lookups)
        self._context = context
        self.missing: set[str] = set()
        self._found: dict[str, Record | None] = {}
        self._waits: dict[str, str] = {}

    def forget(self) -> None:
        self._found.clear()
        if len(self._waits) > _MOST_WAITS:
            self._waits.clear()

    def is_in_cycle(self) -> bool:
        """Whether the record at hand waits for one that, however indirectly, waits for it."""
        start = name = waiter(self.record_id)
        for _ in range(_LONGEST_CYCLE):
            if (name := self._waits.get(name, "")) in ("", start):
                return name == start
        return False

    def link(self, kind: str, *key: Any) -> Any:
        if None in key or "" in key:
            return None
        name, record = self._look_up(kind, key_text(key))
        if record is None:
            # A CSV file's keys lose their padding, but the columns that refer to them keep it. And 1.0 refers to 1.
            bare = key_text(unpadded(key))
            others = (self._look_up(kind, spelling)[1] for spelling in (bare, *other_spellings(bare)))
            record = next(filter(None, others), None)
        if record is None or not record.alive:
            self.missing.add(name)
            if record is None:
                self._waits[waiter(self.record_id)] = waiter(name)
                text = f"it refers to {name}, which has not arrived"
                raise Declined(Disposition("waiting", "link unknown", text, waiter(name)))
            raise Declined(Disposition("early", "link deleted", f"it refers to {name}, which has been deleted"))
        values = record.key_values()
        return values[0] if len(values) == 1 else list(values)

    def _look_up(self, kind: str, key: str) -> tuple[str, Record | None]:
        name = f"{self.record_id.partition('/')[0]}/{kind}/{key}"
        if name not in self._found:
            self._found[name] = linked_record(self._context, name)
        return name, self._found[name]


def waiter(name: str) -> str:
    """The same in each generation of a record, and however a reference to it is padded or spelled."""
    start, slash, key = name.partition("#")[0].replace(" ", "").rpartition("/")
    return start + slash + plain_key(key)


def linked_record(context: Context, name: str) -> Record | None:
    """The record that has a sender's key now, in whichever table. Those that receive that object come first."""
    subject = f"{name.split('/')[1]}.{solution_of(name).partition('@')[0]}"
    blocks = {t: [one for one in t.inflows if matches(one.block.subject, subject)] for t in context.tables}
    awaited: set[str] = set()
    for table in sorted(blocks, key=lambda table: not blocks[table]):
        # While a customer's row is missing, the key of its row among the addresses would be another customer's.
        if blocks[table] and not table.outflows and awaited.issuperset(one.block.topic for one in blocks[table]):
            continue
        if records := Links(context, table, Entry()).named([name], latest=True):
            return records[0]
        awaited.update(one.block.topic for one in blocks[table] if one.adds_all)
    return None
