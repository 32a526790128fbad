"""A SQLAlchemy URL. A table is a table or a view."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from zspa.agent.connectors.base import Connector, Faulted, Premature, Rejected, Solution
from zspa.agent.connectors.sql.catalogue import Catalogue
from zspa.agent.connectors.sql.check import SqlExaminer
from zspa.agent.connectors.sql.databases import SQLite
from zspa.agent.connectors.sql.databases.base import Listing
from zspa.agent.connectors.sql.families import Families, Move, without_children
from zspa.agent.connectors.sql.listing import SqlListing
from zspa.agent.connectors.sql.rows import SqlRows
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.triggers import Source, change_log, digest
from zspa.agent.model.tables import Changes, Key, Row, Selection, Table
from zspa.errors import ConfigError, Unreachable


class SqlConnector(Connector):
    transactional = True
    exact_listings = True
    takes_children = True
    declares_types = True

    def __init__(self, solution: Solution) -> None:
        super().__init__(solution)
        self._session = Session(solution)
        self._database = self._session.database
        self._log = change_log(self._session, solution.agent)
        self._tables = Catalogue(self._session)
        self._rows = SqlRows(self._session)
        self._families = Families(self._session, self._tables, self._rows)
        self._listing = SqlListing(self._session, self._tables, self._rows, self._families)
        self._lone_record: tuple[Selection, Row] | None = None
        """The values with which the open transaction last wrote or searched, if they were those of one record."""
        self._quiet: dict[str, object] = {}
        """For each table with triggers, the database's idle fingerprint when its log was last found empty."""

    def close(self) -> None:
        self._session.close()

    def rest(self) -> None:
        self._session.rest()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._lone_record = None
        try:
            with self._session.transaction(writing=True):
                yield
        except Premature:
            raise
        except Rejected as error:
            if self._lone_record and (column := self._refusing_column(*self._lone_record)):
                raise Rejected(f"{column}: {error}") from None
            raise

    def check_columns(self, selection: Selection) -> None:
        with self._session.transaction():
            self._tables.check(selection)

    def folders(self) -> list[Path]:
        # SQLite keeps its journal beside the file.
        return [self._database.path.resolve().parent] if isinstance(self._database, SQLite) else []

    def examiner(self) -> SqlExaminer:
        return SqlExaminer(self, self._session, self._tables)

    def tables(self) -> list[str]:
        return self._tables.names()

    def describe(self, table: str) -> Table | None:
        return found.described if (found := self._tables.reflect(table)) else None

    def pages(self, selection: Selection) -> Iterator[list[Row]]:
        return self._listing.pages(selection)

    def find(self, selection: Selection, columns: tuple[str, ...], wanted: Sequence[Key]) -> list[Row]:
        if columns == selection.key and not self._session.is_in_transaction:
            return self._listing.find_with_care(selection, wanted)
        try:
            return self._listing.find(selection, columns, wanted)
        except Rejected as error:
            raise Rejected(f"searching by {', '.join(columns)}: {error}") from None

    def costs_whole_table(self, selection: Selection, match: Sequence[str]) -> bool:
        return any(map(self._tables[selection.table].needs_scan, filter(None, (selection.key, match))))

    def add_rows(self, selection: Selection, rows: Sequence[Row], tokens: Sequence[str]) -> list[Key]:
        table = self._tables[selection.table]
        self._lone_record = (selection, rows[0]) if len(rows) == 1 else None
        keys = self._rows.insert(table, selection.key, without_children(selection, rows))
        try:
            self._families.write(selection, list(zip(keys, rows, strict=True)), new=True)
        except Rejected:
            # A rollback would leave some of the record behind, to be doubled when it is tried again.
            if not all(self._tables[name].described.transactional for name in selection.tables):
                self.delete_rows(selection, keys)
            raise
        return keys

    def update_rows(self, selection: Selection, updates: Sequence[tuple[Key, Row]]) -> None:
        self._lone_record = (selection, updates[0][1]) if len(updates) == 1 else None
        if moving := selection.children and [key for key, row in updates if _key_after(selection, key, row) != key]:
            moves = self._families.to_move(selection, moving)
            # One at a time, since a key that one gives up may be the next one's new key.
            updates = [(self._update_with_key(selection, key, row, moves), row) for key, row in updates]
        else:
            self._update_parents(selection, updates)
        self._families.write(selection, updates, new=False)

    def delete_rows(self, selection: Selection, keys: Sequence[Key]) -> None:
        self._families.delete(selection, keys)
        self._rows.delete(self._tables[selection.table], selection.key, keys, is_key=True)

    def fingerprint(self, selection: Selection) -> object:
        parts = [(selection.table, selection.columns), *[(c.table, c.on + c.columns) for c in selection.children]]
        tables = [(self._tables[name], columns) for name, columns in parts]
        if any(table.described.is_view for table, _ in tables):
            # A view may change with the time of day alone.
            return None
        # What could not be read may be readable the next time, though nothing has changed.
        if not self._database.stays_connected and not self._session.is_connected:
            found = self._database.idle_fingerprint(patient=True)
            return found and (self._listing.unreadable, found)
        listings = [Listing(table.statements.select(columns), len(columns), table.path) for table, columns in tables]
        try:
            with self._session.transaction():
                found = self._database.fingerprint(self._session.query, listings)
        except (Rejected, Faulted):
            # The listing will find out whether a row is at fault.
            return None
        return found and (self._listing.unreadable, self._session.generation, found)

    def former_spellings(self, selection: Selection) -> dict[str, Callable[[Any], Any]]:
        spellings = self._former_spellings(selection.table, selection.columns)
        for children in selection.children:
            if own := self._former_spellings(children.table, children.columns):
                spellings[children.name] = partial(_former_children, own)
        return spellings

    def changes(self, selection: Selection, since: str | None) -> Changes:
        if self._log is None:
            return super().changes(selection, since)
        tables = [self._tables[name] for name in selection.tables]
        if any(table.described.is_view for table in tables):
            raise ConfigError('capture = "triggers" cannot watch a view; remove the setting')
        idle = None if self._session.is_connected else self._database.idle_fingerprint(patient=False)
        if idle and since and self._quiet.get(selection.table) == (idle, since):
            return Changes([], since)
        self.check_columns(selection)
        sources = [
            Source(table.schema, table.name, key, tuple(table.described.columns[name].declared for name in key))
            for table, key in zip(tables, [selection.key, *(one.on for one in selection.children)], strict=True)
        ]
        # ALTER TABLE can change values, and fires no trigger. So a mark holds only while the tables keep their shapes.
        shapes = digest([table.shape for table in tables])
        mark, _, earlier_shapes = (since or "").partition(" ")
        found = self._log.changes(selection.table, sources, mark if earlier_shapes == shapes else None)
        self._quiet[selection.table] = (idle, since) if found.keys == [] else None
        return Changes(found.keys, f"{found.mark} {shapes}")

    def forget_changes(self, selection: Selection) -> None:
        if self._log:
            self._log.forget(selection.table)

    def remove_triggers(self) -> list[str]:
        return self._log.remove() if self._log else []

    def _former_spellings(self, table: str, columns: Sequence[str]) -> dict[str, Callable[[Any], Any]]:
        types = self._tables[table].statements.types
        return {column: former for column in columns if (former := types[column].former)}

    def _refusing_column(self, selection: Selection, record: Row) -> str | None:
        """PostgreSQL says that a value is too long or malformed, but not which. So each is tried on its type."""
        rows = [("", selection.table, without_children(selection, [record])[0])]
        rows += [(f"{one.name}.", one.table, child) for one in selection.children for child in record.get(one.name, ())]
        with suppress(Unreachable):
            for prefix, name, row in rows:
                table = self._tables[name]
                [parameters] = table.statements.parameters(tuple(row), [tuple(row.values())])
                for column, parameter in zip(row, parameters, strict=True):
                    if self._database.refuses(self._session.query, table.described.columns[column], parameter):
                        return prefix + column
        return None

    def _update_parents(self, selection: Selection, updates: Sequence[tuple[Key, Row]]) -> None:
        keys, own = [key for key, _ in updates], without_children(selection, [row for _, row in updates])
        self._rows.update(self._tables[selection.table], selection.key, list(zip(keys, own, strict=True)), is_key=True)

    def _update_with_key(self, selection: Selection, key: Key, row: Row, moves: Iterator[Move]) -> Key:
        after = _key_after(selection, key, row)
        families = next(moves) if after != key else []
        self._update_parents(selection, [(key, row)])
        if families:
            # The database may have padded or rounded it.
            for stored in self._rows.find(self._tables[selection.table], selection.key, selection.key, [after])[:1]:
                after = selection.key_of(stored)
            self._families.move(families, after)
        return after


def _former_children(spellings: dict[str, Callable[[Any], Any]], children: list[Row]) -> list[Row]:
    return [
        {
            name: spellings[name](value) if name in spellings and value is not None else value
            for name, value in row.items()
        }
        for row in children
    ]


def _key_after(selection: Selection, key: Key, update: Row) -> Key:
    return tuple(map(update.get, selection.key, key))
