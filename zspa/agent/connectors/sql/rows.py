"""Finds and writes the rows of one SQL table at a time. Every statement names only the chosen columns."""

from collections.abc import Iterable, Sequence
from itertools import chain, groupby, starmap

from zspa.agent.connectors.sql.among import selects_among
from zspa.agent.connectors.sql.catalogue import SqlTable
from zspa.agent.connectors.sql.search_copies import search_copies
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.statements import Join
from zspa.agent.connectors.tables import Columns, Key, Row


class SqlRows:
    def __init__(self, session: Session) -> None:
        self._session, self._database = session, session.database
        self._copies = search_copies(session)

    def find(self, table: SqlTable, columns: Columns, by: Columns, wanted: Sequence[Key]) -> list[Row]:
        return table.named(columns, self.fetch(table, columns, by, wanted, (), None))

    def fetch(
        self, table: SqlTable, columns: Columns, by: Columns, wanted: Sequence[Key], order: Columns, join: Join | None
    ) -> list[Key]:
        """Rows with the same values in `by` come in `order`, which is the table's key if it has one.

        With a `join` on `by`, it is their parents' keys that are `wanted`.
        """
        key, asked = table.described.key, join.holders if join else by
        # Each statement would then read all parents, so there must be few, and a copy of the children is no gain.
        scans_parents = bool(join and join.scans_parents)
        with self._session.transaction():
            if table.needs_scan(by) and not scans_parents and (copy := self._copies.copy_for(table, by, len(wanted))):
                keys = self._fetched(selects_among(copy.joined(join) if join else copy, key, asked, wanted, order))
                # SQLite lets most primary keys be null.
                if None not in chain(*keys):
                    by, asked, wanted = key, key, list(dict.fromkeys(keys))
            source = table.statements.joined(join) if join else table.statements
            scanning = scans_parents or table.needs_scan(by)
            return self._fetched(selects_among(source, columns, asked, wanted, order, scanning=scanning))

    def insert(self, table: SqlTable, key: Columns, rows: Sequence[Row]) -> list[Key]:
        """Returns what the rows have in `key`, if that names any columns."""
        # Nobody reads these rows back, so only the database can tell whether a trigger has changed their keys.
        if is_for_copy := not key and self._copies.needs_keys(table):
            key = table.described.key
        with self._copies.following(table, key, len(rows)) as keys:
            for columns, group in groupby(rows, tuple):
                alike = list(group)
                parameters = table.parameters(columns, alike)
                given = [[row.get(column) for row in alike] for column in key]
                if is_for_copy or any(None in part for part in given):
                    keys += self._insert_for_keys(table, columns, key, parameters)
                else:
                    self._insert_as_given(table, columns, parameters)
                    keys += zip(*given, strict=True)
        return keys

    def update(self, table: SqlTable, by: Columns, updates: Sequence[tuple[Key, Row]]) -> None:
        updates = [update for update in updates if update[1]]
        with self._copies.following(table, by, len(updates)) as keys_now:
            for columns, group in groupby(updates, lambda update: tuple(update[1])):
                keys, rows = zip(*group, strict=True)
                parameters = [row + key for row, key in zip(table.parameters(columns, rows), keys, strict=True)]
                self._session.run_many(table.statements.update(columns, by), parameters)
            keys_now += [tuple(map(row.get, by, key)) for key, row in updates]

    def delete(self, table: SqlTable, by: Columns, wanted: Sequence[Key]) -> None:
        with self._copies.following(table, by, 0):
            self._session.run_many(table.statements.delete(by), list(wanted))

    def _insert_as_given(self, table: SqlTable, columns: Columns, parameters: list[Key]) -> None:
        with self._session.transaction(writing=True) as cursor:
            self._database.insert_all(cursor, table.statements.insert(columns), self._database.bound(parameters))

    def _insert_for_keys(self, table: SqlTable, columns: Columns, key: Columns, parameters: list[Key]) -> list[Key]:
        serial = self._database.serial_keys and table.described.reuses_keys and key == table.described.key
        sql = table.statements.insert(columns, () if serial else key)
        with self._session.transaction(writing=True) as cursor:
            return self._database.insert(cursor, sql, self._database.bound(parameters), serial)

    def _fetched(self, selects: Iterable[tuple[str, Key]]) -> list[Key]:
        return list(chain.from_iterable(starmap(self._session.query, selects)))
