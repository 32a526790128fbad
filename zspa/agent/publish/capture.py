"""Finds what changed in a table by comparing its rows with the ledger. It trusts no clock.

Where the solution keeps keys unique, new rows are announced page by page. Elsewhere they wait for the end of the
listing, since a later row may have the same key. Updates and deletes always wait, since only then is it known whether
the listing was whole, and whether it looks like an accident. A bad row is held, and its record stays as it was.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Literal, TypeVar

import msgspec

from zspa.agent.config.flows import Tracked
from zspa.agent.connectors.base import PAGE_ROWS
from zspa.agent.context import Context
from zspa.agent.model.keys import rounded_numbers
from zspa.agent.model.record import Entry, Record
from zspa.agent.model.tables import Column, Key, Row
from zspa.agent.model.values import encode, key_text, parse_json
from zspa.agent.publish.bad_rows import BadRows
from zspa.agent.publish.edits import Edits
from zspa.agent.publish.listed import (
    ROUNDED_KEY,
    Flaw,
    Keyless,
    Listed,
    Merger,
    Spool,
    copies,
    encoded,
    examine,
    is_excluded,
    keyed,
)
from zspa.agent.publish.safeguards import Evidence

Item = TypeVar("Item")
Known = dict[str, tuple[int, bytes | None]]
"""As `Ledger.last_seen` gives it."""

_UNKNOWN = (0, None)


class Decision(msgspec.Struct, frozen=True):
    """A person's word on the records of a table's hold."""

    verdict: Literal["release", "drop"]
    numbers: frozenset[int]
    accepts_rounded_keys: bool = False


class Capture:
    """One look at one table. Its generators yield, after each step, how many rows that step read."""

    def __init__(self, context: Context, table: Tracked, decision: Decision | None = None) -> None:
        self._context, self._table, self._ledger = context, table, context.ledger
        self._decision = decision or Decision("release", frozenset())
        self._living = self._ledger.records.living(table.number)
        self._listed = bytearray(self._ledger.records.last_number + 1)
        """By number, whether the record's row has come."""
        self._known = 0
        """How many of the living records' rows have come."""
        self._evidence = Evidence(context, table, self._living, self._decision.numbers)
        self._bad_rows = BadRows(context, table)
        self._merger = Merger(table, self._bad_rows.add_wrong_key)
        self._everything = False
        self._altered = self._ledger.altered_rows()

    def everywhere(self, *, place_again: bool = False) -> Iterator[int]:
        """With `place_again`, unchanged rows too are held against `where` and `topic_by`."""
        self._everything = place_again or self._bad_rows.before.must_place_again
        yield from self._list_as_it_comes() if self._has_unique_keys() else self._list_through_spool()
        has_gaps = self._known < self._living and not self._table.append_only
        candidates = self._ledger.records.living_numbers(self._table.number) if has_gaps else ()
        vanished = self._unlisted(candidates)
        if self._context.connector.keeps_unlisted and self._table.inflows:
            vanished = self._without_never_listed(vanished)
        vanished = self._surely_gone(vanished)
        self._bad_rows.store()
        yield from self._finish(vanished)

    def at(self, keys: Sequence[Key]) -> Iterator[int]:
        """Look only at the rows with these keys. If one of them is or was bad, the table is listed after all."""
        watched, table, remembered = self._table.watched, self._table.number, self._bad_rows.before
        candidates = self._ledger.records.living_without_row(table)
        found: set[str] = set()
        for page in in_pages(keys):
            asked = self._sound([dict(zip(watched.key, key, strict=True)) for key in page])
            entries = None
            if asked is not None and remembered.has_all_keys:
                entries = self._sound(self._context.connector.find(watched, watched.key, page))
            if asked is None or entries is None or any(one.key in remembered.keys for one in asked + entries):
                yield from Capture(self._context, self._table, self._decision).everywhere()
                return
            # Under a collation that ignores case, two keys find one row.
            fresh = [listed for listed in entries if listed.key not in found]
            found.update(listed.key for listed in fresh)
            self._compare(fresh)
            known = self._ledger.records.last_seen(table, list(map(key_text, page)))
            candidates += [number for number, seen in known.values() if seen]
            yield len(page)
        yield from self._finish(self._unlisted(candidates))

    def _sound(self, rows: list[Row]) -> list[Listed] | None:
        """One entry for each key among `rows`, or None if any of them must be held."""
        entries = self._with_keys(rows)
        if len(entries) < len(rows):
            return None
        merged = self._merger.by_key(entries)
        # Only a listing can tell equal rows from one row that two keys have found.
        return None if any(listed.flaw or listed.count > 1 for listed in merged) else merged

    def _with_keys(self, rows: list[Row]) -> list[Listed]:
        """Those of some found rows that have a key."""
        ready = encoded(rows)
        if entries := ready and keyed(self._table, *ready, range(len(rows))):
            return entries
        examined = [examine(self._table, row, 0) for row in rows]
        return [one for one in examined if isinstance(one, Listed)]

    def _has_unique_keys(self) -> bool:
        """Whether new rows can be announced as they come."""
        own_key, connector = self._table.described.key, self._context.connector
        # A first load that takes long should not keep all its records back, so there a solution's word is taken.
        is_first_load = not (connector.is_export or self._ledger.records.any_in(self._table.number))
        is_trusted = connector.enforces_keys or is_first_load
        return is_trusted and bool(own_key) and set(own_key) <= set(self._table.watched.key)

    def _list_as_it_comes(self) -> Iterator[int]:
        for count, entries in self._pages(ticking=not self._everything):
            self._compare(self._merger.by_key(entries))
            yield count

    def _list_through_spool(self) -> Iterator[int]:
        spool = Spool(self._ledger, self._table, self._merger)
        has_records = self._ledger.records.any_in(self._table.number)
        # Equal rows of an append-only table are counted under their key, so there the keys must be looked up.
        for count, entries in self._pages(ticking=not (self._everything or self._table.append_only)):
            spool.add(entries if self._everything else self._changed(entries))
            yield count
        for entries in spool.pages():
            if has_records and not self._table.has_triggers:
                self._restore_spellings(entries, spool)
            self._flag_rounded_keys(entries)
            self._compare(entries)
            yield 0
        spool.clear()

    def _pages(self, *, ticking: bool) -> Iterator[tuple[int, list[Listed]]]:
        """For each page, its length and its rows that have a key. With `ticking`, most unchanged rows are left out."""
        table, start = self._table, 0
        for page in self._context.connector.pages(table.watched):
            places: Sequence[int] = range(len(page))
            entries = None
            if ready := encoded(page):
                rows, encodings = ready
                if ticking and page:
                    places = self._unexpected(page[0], encodings)
                    rows, encodings = [rows[at] for at in places], [encodings[at] for at in places]
                entries = keyed(table, rows, encodings, [start + at for at in places])
            if entries is None:
                entries = []
                for examined in (examine(table, page[at], start + at) for at in places):
                    if isinstance(examined, Keyless):
                        self._bad_rows.hold_keyless(examined)
                    else:
                        entries.append(examined)
            if page:
                last = examine(table, page[-1], 0)
                self._evidence.last_row = last if isinstance(last, Listed) and not last.flaw else None
            start += len(page)
            yield len(page), entries

    def _unlisted(self, numbers: Iterable[int]) -> Sequence[int]:
        listed = self._listed
        return array("q", (number for number in numbers if number < len(listed) and not listed[number]))

    def _without_never_listed(self, vanished: Sequence[int]) -> list[int]:
        """A row that we added outside the listing's filter, such as a draft, has not left it. It is no delete."""
        fact, watched = self._ledger.state.never_listed[self._table.number], self._table.watched
        last_number, earlier = fact.get()
        never_listed = set()
        for numbers in in_pages([number for number in vanished if number > last_number or number in earlier]):
            records = self._ledger.records.numbered(numbers).values()
            # A record that nobody sent us was found in a listing.
            received = [record for record in records if record.names and not record.displaced]
            departures = self._context.connector.departures(watched, [record.key_values() for record in received])
            never_listed |= {record.number for record in received if departures.get(record.key) != "deleted"}
        if (len(self._listed) - 1, never_listed) != (last_number, earlier):
            fact.set((len(self._listed) - 1, never_listed))
        return [number for number in vanished if number not in never_listed]

    def _has_come(self, number: int) -> bool:
        """A record that was made during this look has a number past the end."""
        return number >= len(self._listed) or bool(self._listed[number])

    def _unexpected(self, first_row: Row, encodings: list[bytes]) -> Sequence[int]:
        """Ticks off the rows that come as they first did, in value and order, and returns the places of the others.

        That spares looking up their keys.
        """
        listed, others = self._listed, []
        first = examine(self._table, first_row, 0)
        if isinstance(first, Keyless):
            return range(len(encodings))
        expected = self._ledger.records.seen_from(self._table.number, first.key, len(encodings), len(listed))
        if not expected:
            return range(len(encodings))
        for place, number in enumerate(map(expected.get, encodings)):
            if number is None or listed[number]:
                others.append(place)
            else:
                listed[number] = 1
        self._known += len(encodings) - len(others)
        return others

    def _changed(self, entries: list[Listed]) -> list[Listed]:
        """Ticks off the rows that are as their records have them, and returns the others."""
        known, others = self._last_seen(entries), []
        for listed in entries:
            number, seen = known.get(listed.key, _UNKNOWN)
            if seen == listed.seen and not (listed.flaw or self._has_come(number)):
                self._listed[number] = 1
                self._known += 1
            else:
                others.append(listed)
        return others

    def _last_seen(self, entries: list[Listed]) -> Known:
        return self._ledger.records.last_seen(self._table.number, [listed.key for listed in entries])

    def _restore_spellings(self, entries: list[Listed], spool: Spool) -> None:
        """Give a row whose key has turned from `1` into `1.0`, or back, the key that its record has.

        A listing that has both spellings shows that they are two keys.
        """
        table, known = self._table, self._last_seen(entries)
        new = {listed.key: listed for listed in entries if known.get(listed.key, _UNKNOWN)[1] is None}
        spellings = spool.former_spellings(list(new)) if new else {}
        records = self._ledger.records.keyed(table.number, [other for others in spellings.values() for other in others])
        # A column that is declared as text keeps what it is given, so there another spelling is another key.
        texts = [name for name in table.watched.key if table.described.columns.get(name, Column()).kind == "text"]
        for key, others in spellings.items():
            free = [records[other] for other in others if other in records]
            free = [one for one in free if not self._has_come(one.number) and (one.alive or key not in known)]
            if not free:
                continue
            listed, record = new[key], max(free, key=lambda one: one.alive)
            former = dict(zip(table.watched.key, parse_json(record.typed_key), strict=True))
            if any(former[name] != listed.row[name] for name in texts):
                continue
            del records[record.key]
            listed.key, listed.row = record.key, listed.row | former
            listed.seen = encode(listed.row)
            if self._evidence.last_row and self._evidence.last_row.key == key:
                self._evidence.last_row = listed

    def _flag_rounded_keys(self, entries: list[Listed]) -> None:
        """A key that has a record already is left alone, as somebody has accepted it."""
        candidates = [listed for listed in entries if "+" in listed.key]
        known = self._last_seen(candidates)
        for listed in () if self._decision.accepts_rounded_keys else candidates:
            rounded = {name: rounded_numbers((listed.row[name],)) for name in self._table.watched.key}
            column = next((name for name, numbers in rounded.items() if numbers), None)
            if column and listed.key not in known:
                cause = "a spreadsheet seems to have rounded a long key; export it again, with that column as text"
                listed.is_excluded = is_excluded(self._table, listed)
                listed.flaw = Flaw(ROUNDED_KEY, column, cause)
                self._bad_rows.add_wrong_key(listed, rounded[column])

    def _compare(self, entries: list[Listed]) -> None:
        """No two of `entries` have the same key."""
        known, listed_records = self._last_seen(entries), self._listed
        new, altered, repeated = [], [], []
        for listed in entries:
            number, last_seen = known.get(listed.key, _UNKNOWN)
            if last_seen is not None and (number >= len(listed_records) or listed_records[number]):
                listed = self._with_earlier_row(listed, number, last_seen)
            elif last_seen is not None:
                listed_records[number] = 1
                self._known += 1
            if listed.flaw:
                self._hold(listed, listed.flaw, None if last_seen is None else number)
                continue
            if last_seen is None:
                new.append(listed)
            elif listed.seen != last_seen or self._everything:
                altered.append((number, listed.seen))
            if listed.count > 1:
                repeated.append(listed)
        if altered:
            self._put_aside(altered)
        # If the table proves to be a new one, its further rows would be published twice.
        if new and not self._evidence.looks_rewritten():
            self._add(new, buried=[key for key, (_, seen) in known.items() if seen is None])
        further = chain.from_iterable(map(copies, repeated))
        while page := list(islice(further, PAGE_ROWS)):
            self._compare(page)

    def _with_earlier_row(self, listed: Listed, number: int, last_seen: bytes) -> Listed:
        """Merge an entry with the row of its record, which has come already."""
        seen = self._altered.pop(number) or last_seen
        return self._merger.merge(Listed(listed.key, parse_json(seen), seen, 0), listed)

    def _hold(self, listed: Listed, flaw: Flaw, number: int | None) -> None:
        """`number` is that of the living record with its key. What `where` leaves out matters only if that was sent."""
        self._bad_rows.now.must_place_again |= self._everything and number is not None
        if not listed.is_excluded or (number is not None and self._ledger.records.numbered([number])[number].topics):
            self._bad_rows.hold(listed, flaw)

    def _add(self, new: list[Listed], buried: list[str]) -> None:
        entry, table = Entry(), self._table
        edits = Edits(self._context, table, entry)
        # One of these may be a row that we added just before a crash.
        edits.announcer.unsure = self._ledger.doubts.any_fresh(table.number)
        previous = self._ledger.records.keyed(table.number, buried)
        for listed, typed_key in zip(new, table.watched.keys_of([listed.row for listed in new]), strict=True):
            record = edits.added(listed.key, typed_key, listed.row, listed.seen, previous.get(listed.key))
            if record.number < len(self._listed):
                self._listed[record.number] = 1
        self._ledger.write(entry)

    def _surely_gone(self, vanished: Sequence[int]) -> Sequence[int]:
        """Hold the deletes of the records that may only have lost their key, and return the others."""
        if not (self._bad_rows and vanished):
            return vanished
        gone = array("q")
        for numbers in in_pages(vanished):
            for number, record in self._ledger.records.numbered(list(numbers)).items():
                if self._bad_rows.may_include(record) and number not in self._decision.numbers:
                    self._bad_rows.hold_delete(record)
                else:
                    gone.append(number)
        return gone

    def _put_aside(self, altered: list[tuple[int, bytes]]) -> None:
        self._altered.add(altered)
        records = self._ledger.records.numbered([number for number, _ in altered])
        for number, seen in altered:
            self._evidence.count_altered(records[number], seen)

    def _finish(self, vanished: Sequence[int]) -> Iterator[int]:
        vanished = () if self._table.append_only else vanished
        held = self._evidence.judge(vanished, self._altered)
        # Deletes go first, so that a receiver frees their unique values.
        for numbers in in_pages([number for number in vanished if number not in held]):
            self._delete(list(self._ledger.records.numbered(numbers).values()))
            yield 0
        for page in self._altered.pages():
            self._update({number: seen for number, seen in page if number not in held})
            yield 0

    def _is_dropped(self, record: Record) -> bool:
        return self._decision.verdict == "drop" and record.number in self._decision.numbers

    def _delete(self, records: list[Record]) -> None:
        entry = Entry()
        edits = Edits(self._context, self._table, entry)
        connector, keys = self._context.connector, [record.key_values() for record in records]
        # A row can slip between the pages of a listing, unless that was read in one piece.
        departures = None if connector.is_export else connector.departures(self._table.watched, keys)
        for record, key in zip(records, keys, strict=True):
            if self._is_dropped(record):
                record.bury()
                record.topics = {}
                entry.records[record.number] = record
            elif record.displaced or departures is None or key_text(key) in departures:
                edits.deleted(record)
        self._ledger.write(entry)

    def _update(self, altered: dict[int, bytes]) -> None:
        entry, table = Entry(), self._table
        edits = Edits(self._context, table, entry)
        for number, record in self._ledger.records.numbered(list(altered)).items():
            seen = altered[number]
            row = parse_json(seen)
            if self._is_dropped(record):
                record.seen = seen
                record.topics = record.topics if table.append_only else {}
                entry.records[number] = record
            elif table.append_only and number in self._decision.numbers:
                edits.added(record.key, table.watched.key_of(row), row, seen, record)
                record.bury()
                record.topics = {}
            else:
                edits.changed(record, row, seen)
        self._ledger.write(entry)


def in_pages(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[start : start + PAGE_ROWS] for start in range(0, len(items), PAGE_ROWS))
