"""Finds and writes the rows of one SQL table at a time. Every statement names only the chosen columns.

A database may skip a write without an error: row security hides the row, or a trigger or rule swallows it. So each
write checks how many rows it has touched and, where that leaves a doubt, reads the rows again.
"""

from collections.abc import Sequence
from decimal import Decimal
from itertools import chain, groupby, starmap

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.sql.among import selects_among
from zspa.agent.connectors.sql.catalogue import SqlTable, named
from zspa.agent.connectors.sql.search_copies import search_copies
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.statements import Join, Statements
from zspa.agent.mapping.narrowing import is_as_written
from zspa.agent.model.tables import Columns, Key, Row
from zspa.agent.model.values import key_text, same


class SqlRows:
    def __init__(self, session: Session) -> None:
        self._session, self._database = session, session.database
        self._copies = search_copies(session)

    def find(self, table: SqlTable, columns: Columns, by: Columns, wanted: Sequence[Key]) -> list[Row]:
        return named(columns, self.fetch(table, columns, by, wanted, (), None))

    def fetch(
        self, table: SqlTable, columns: Columns, by: Columns, wanted: Sequence[Key], order: Columns, join: Join | None
    ) -> Sequence[Key]:
        """Rows with the same values in `by` come in `order`, which is the table's key if it has one.

        With a `join` on `by`, it is their parents' keys that are `wanted`.
        """
        key, asked = table.described.key, join.holders if join else by
        # Each statement would then read all parents, so there must be few, and a copy of the children is no gain.
        scans_parents = bool(join and join.scans_parents)
        with self._session.transaction():
            if table.needs_scan(by) and not scans_parents and (copy := self._copies.copy_for(table, by, len(wanted))):
                keys = self._select(copy.joined(join) if join else copy, key, asked, wanted, order, scanning=False)
                # SQLite lets most primary keys be null.
                if None not in chain(*keys):
                    by, asked, wanted = key, key, list(dict.fromkeys(keys))
            source = table.statements.joined(join) if join else table.statements
            return self._select(source, columns, asked, wanted, order, scans_parents or table.needs_scan(by))

    def insert(self, table: SqlTable, key: Columns, rows: Sequence[Row], parent_key: Columns = ()) -> list[Key]:
        """Returns what the rows have in `key`, if that names any columns. Child rows have a `parent_key` instead."""
        counted_by = key or parent_key
        # Nobody reads these rows back, so only the database can tell whether a trigger has changed their keys.
        if is_for_copy := not key and self._copies.needs_keys(table):
            key = table.described.key
        with self._copies.following(table, key, len(rows)) as keys:
            for columns, group in groupby(rows, tuple):
                alike = list(group)
                given = [[row.get(column) for row in alike] for column in key]
                self._refuse_replaced_nulls(table, columns, alike)
                if is_for_copy or any(None in part for part in given) or (key and self._may_get_other_key(table)):
                    keys += self._insert_for_keys(table, columns, key, alike)
                else:
                    self._insert_as_given(table, columns, counted_by, alike)
                    keys += zip(*given, strict=True)
                self._move_sequences(table, columns, alike)
        return keys

    def update(self, table: SqlTable, by: Columns, updates: Sequence[tuple[Key, Row]], *, is_key: bool) -> None:
        """If `by` is not a key, any number of rows may have each value."""
        updates = [update for update in updates if update[1]]
        with self._copies.following(table, by, len(updates)) as keys_now:
            for columns, group in groupby(updates, lambda update: tuple(update[1])):
                keys, rows = zip(*group, strict=True)
                self._refuse_replaced_nulls(table, columns, rows)
                before = None if table.counts_rows else [self.find(table, columns, by, [key]) for key in keys]
                values = [(*row.values(), *key) for row, key in zip(rows, keys, strict=True)]
                parameters = table.statements.parameters(columns + by, values)
                counts = self._session.write_each(table.statements.update(columns, by), parameters)
                for at, count in enumerate(counts if is_key else ()):
                    _refuse_several(by, len(before[at]) if before else count)
                    if not count:
                        self._confirm_update(table, by, keys[at], rows[at], before[at] if before else None)
                self._move_sequences(table, columns, rows)
            keys_now += [tuple(map(row.get, by, key)) for key, row in updates]

    def delete(self, table: SqlTable, by: Columns, wanted: Sequence[Key], *, is_key: bool) -> None:
        with self._copies.following(table, by, 0):
            counts = self._session.write_each(table.statements.delete(by), table.statements.parameters(by, wanted))
            if is_key:
                _refuse_several(by, max(counts, default=0))
        is_sure = is_key and table.counts_rows
        doubtful = [key for key, count in zip(wanted, counts, strict=True) if not (count and is_sure)]
        if doubtful and self.find(table, by, by, doubtful):
            raise _ignored("delete")

    def _may_get_other_key(self, table: SqlTable) -> bool:
        """Whether a trigger may renumber a new row, and the database can say so."""
        can_tell = table.counts_rows and self._session.engine.dialect.insert_returning
        return table.described.has_triggers and self._database.triggers_change_keys and can_tell

    def _refuse_replaced_nulls(self, table: SqlTable, columns: Columns, rows: Sequence[Row]) -> None:
        for column in columns:
            if table.statements.types[column].replaces_null and any(row[column] is None for row in rows):
                raise Rejected(f"{column}: it takes no null, and would store the present time instead")

    def _insert_as_given(self, table: SqlTable, columns: Columns, counted_by: Columns, rows: list[Row]) -> None:
        statements = table.statements
        wanted = [] if table.counts_rows else [tuple(row[column] for column in counted_by) for row in rows]
        wanted = list({key_text(key): key for key in wanted}.values())
        parameters = statements.parameters(columns, list(map(tuple, map(dict.values, rows))))
        with self._session.transaction(writing=True) as cursor:
            before = len(self.find(table, counted_by, counted_by, wanted)) if wanted else 0
            runs = self._database.runs(cursor, parameters)
            added = sum(self._database.insert_all(cursor, statements.insert(columns), run) for run in runs)
            if wanted:
                added = len(self.find(table, counted_by, counted_by, wanted)) - before
        if added < len(rows):
            raise _ignored("insert")

    def _insert_for_keys(self, table: SqlTable, columns: Columns, key: Columns, rows: list[Row]) -> Sequence[Key]:
        statements = table.statements
        is_serial = self._database.serial_keys and table.described.reuses_keys and key == table.described.key
        is_serial = is_serial and not self._may_get_other_key(table)
        # A cursor may not tell a number that we gave, such as a negative one, as we gave it.
        is_given = [is_serial and row.get(key[0]) is not None for row in rows]
        sql = statements.insert(columns, () if is_serial else key)
        parameters = statements.parameters(columns, list(map(tuple, map(dict.values, rows))))
        with self._session.transaction(writing=True) as cursor:
            runs = self._database.runs(cursor, parameters)
            keys = [found for run in runs for found in self._database.insert(cursor, sql, run, is_serial) if found]
        if len(keys) < len(rows):
            raise _ignored("insert")
        pairs = zip(rows, statements.read(key, keys), is_given, strict=True)
        return [(row[key[0]],) if given else found for row, found, given in pairs]

    def _confirm_update(self, table: SqlTable, by: Columns, key: Key, values: Row, before: list[Row] | None) -> None:
        """It has touched no row. That is right if nothing was to change, or a trigger has written in its place."""
        after = self.find(table, tuple(values), by, [tuple(map(values.get, by, key))])
        columns = table.described.columns
        is_as_wanted = any(
            all(is_as_written(columns[name], values[name], row[name]) for name in values) for row in after
        )
        if not (is_as_wanted or (before and after and not same(before, after))):
            raise _ignored("update")

    def _move_sequences(self, table: SqlTable, columns: Columns, rows: Sequence[Row]) -> None:
        """Or the solution's own next insert would get a number that is taken."""
        for column in columns:
            if sequence := table.statements.types[column].sequence:
                numbers = [int(row[column]) for row in rows if isinstance(row[column], int | Decimal)]
                if numbers:
                    self._database.move_sequence(self._session.query, sequence, numbers)

    def _select(
        self, source: Statements, columns: Columns, by: Columns, wanted: Sequence[Key], order: Columns, scanning: bool
    ) -> Sequence[Key]:
        selects = selects_among(source, columns, by, wanted, order, scanning=scanning)
        return source.read(columns, list(chain.from_iterable(starmap(self._session.query, selects))))


def _refuse_several(key: Columns, count: int) -> None:
    if count > 1:
        raise Rejected(f"{count} rows have this record's {', '.join(key)}; leave one, or choose another `key`")


def _ignored(statement: str) -> Rejected:
    return Rejected(f"the {statement} had no effect; row security, a trigger or a rule has kept it from the row")
