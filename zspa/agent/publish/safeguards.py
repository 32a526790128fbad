"""Tells edits from accidents, such as an emptied table or a file that was cut off. Those are held for a person."""

from array import array
from collections.abc import Sequence

from zspa.agent.config.flows import Tracked
from zspa.agent.context import Context
from zspa.agent.ledger.scratch import AlteredRows
from zspa.agent.model.keys import plain_key
from zspa.agent.model.record import Hold, Record, pack
from zspa.agent.model.values import decode, key_text, parse_json
from zspa.agent.publish.listed import Listed
from zspa.errors import Invalid

DELETES, REPLACED, REUSED, CUT_OFF = "mass delete", "replaced table", "reused keys", "cut-off listing"
TABLE_HOLD = "/"
"""The name of the one hold that a whole table can have."""
_FEW_DELETES = 10
_FEW_ROWS = 4


def is_mass_delete(gone: int, living: int, share: float | None, exact: bool) -> bool:
    """A file or an API may give a short listing without an error, so less is enough to suspect it."""
    share = (0.25 if exact else 0.1) if share is None else share
    if share >= 1 or not gone:
        return False
    if gone == living:
        return living > _FEW_ROWS or not exact
    return gone >= share * living and gone > (_FEW_DELETES if exact else 1)


def _is_respelled(old: object, new: object) -> bool:
    return isinstance(old, str) and isinstance(new, str) and plain_key(key_text((old,))) == plain_key(key_text((new,)))


class Evidence:
    """What one look at a table has seen of an accident. Records that a person has `decided` on count for nothing."""

    def __init__(self, context: Context, table: Tracked, living: int, decided: frozenset[int]) -> None:
        self._context, self._table, self._ledger = context, table, context.ledger
        self._living, self._decided = living, decided
        self._fields = table.exported.difference(table.watched.key)
        self._altered = 0
        self._rewritten = 0
        self._leaving = array("q")
        self.last_row: Listed | None = None
        """Of the listing, unless that row is a bad one."""

    def count_altered(self, record: Record, seen: bytes) -> None:
        fields = self._fields
        edited = self._count_edits(record.seen, seen)
        self._altered += bool(edited)
        self._rewritten += edited > 1 and edited * 2 > len(fields) and record.number not in self._decided
        if (edited and record.topics) if self._table.append_only else self._leaves(record, seen):
            self._leaving.append(record.number)

    def _count_edits(self, before: bytes, after: bytes) -> int:
        """How many published fields have another value. An export that turns `3` into `3.0` has replaced nothing."""
        if before == after:
            return 0
        old, new = parse_json(before), parse_json(after)
        edited = [name for name in self._fields if name in old and name in new and old[name] != new[name]]
        return sum(not _is_respelled(old[name], new[name]) for name in edited)

    def looks_rewritten(self) -> bool:
        """Whether its keys seem to stand for other records now. Some tables do change like that, all the time."""
        share = self._context.settings.hold_deletes
        is_most = self._rewritten > max(_FEW_DELETES, self._living // 2) and (share is None or share < 1)
        return is_most and not self._ledger.state.often_rewritten[self._table.number].get()

    def judge(self, vanished: Sequence[int], altered: AlteredRows) -> set[int]:
        """Set or lift the table's hold, and return the records whose changes must wait."""
        hold, held = self._hold(vanished, altered)
        # It is worked out anew at each look, so it lifts itself when the rows come back.
        self._ledger.holds.replace(self._table.number, (DELETES, REPLACED, REUSED, CUT_OFF), [hold] if hold else [])
        return held

    def _leaves(self, record: Record, seen: bytes) -> bool:
        placed = [one for one in self._table.outflows if one.where and one.name in record.topics]
        try:
            return any(one.topic_for(decode(seen)) is None for one in placed)
        except Invalid:
            return False

    def _hold(self, vanished: Sequence[int], altered: AlteredRows) -> tuple[Hold | None, set[int]]:
        table, decided = self._table, self._decided
        held = {number for numbers in (vanished, self._leaving) for number in numbers if number not in decided}
        count, connector = len(held), self._context.connector
        cut = self._signs_of_a_cut(held) - decided if connector.may_be_cut_off(table.watched) else set()
        is_mass = is_mass_delete(count, self._living, self._context.settings.hold_deletes, connector.exact_listings)
        if table.append_only and held:
            kind, what = REUSED, f"{count} keys of the append-only table {table.name} now have other values"
        elif cut:
            count = len(held := held | cut)
            kind, what = CUT_OFF, f"{table.name} ends in mid-line, and {count} of its rows vanished or got shorter"
        elif not is_mass and self.looks_rewritten():
            count = self._rewritten
            kind, what = REPLACED, f"{count} of {self._living} rows of {table.name} changed in most of their fields"
        elif not is_mass:
            return None, set()
        elif vanished and self._altered * 2 > self._living - len(vanished):
            kind, what = REPLACED, f"{count} of {self._living} rows of {table.name} vanished, and most others changed"
        else:
            kind, what = DELETES, f"{count} of {self._living} rows of {table.name} vanished or left `where` at once"
        if kind == REPLACED:
            held.update(altered.numbers())
        return Hold(table.number, kind, TABLE_HOLD, what, pack(sorted(held)), count), held

    def _signs_of_a_cut(self, vanished: set[int]) -> set[int]:
        """The records that a cut inside the last listed row would explain: it lost an end, or later ones are gone."""
        row, keys = (self.last_row.row, [self.last_row.key]) if self.last_row else ({}, [])
        signs = set(vanished) if len(vanished) > 1 else set()
        for last, seen in self._ledger.records.last_seen(self._table.number, keys).values():
            if seen is None:
                continue
            signs.update(number for number in vanished if number > last)
            edits = [(old, row.get(column)) for column, old in decode(seen).items() if old != row.get(column)]
            if edits and all(str(old or "").startswith(str(new or "")) for old, new in edits):
                signs.add(last)
        return signs
