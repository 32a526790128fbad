"""A SQLAlchemy URL. A table is a table or a view."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from zspa.agent.connectors.base import Connector, Solution
from zspa.agent.connectors.sql.catalogue import Catalogue
from zspa.agent.connectors.sql.check import SqlExaminer
from zspa.agent.connectors.sql.databases import SQLite
from zspa.agent.connectors.sql.families import Families, Move, without_children
from zspa.agent.connectors.sql.listing import SqlListing
from zspa.agent.connectors.sql.rows import SqlRows
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.triggers import change_log
from zspa.agent.connectors.tables import Changes, Key, Row, Selection, Table
from zspa.errors import ConfigError


class SqlConnector(Connector):
    transactional = True
    exact_listings = True
    takes_children = True

    def __init__(self, solution: Solution) -> None:
        super().__init__(solution)
        self._session = Session(solution)
        self._database = self._session.database
        self._log = change_log(self._session, solution.agent)
        self._tables = Catalogue(self._session)
        self._rows = SqlRows(self._session)
        self._families = Families(self._session, self._tables, self._rows)
        self._listing = SqlListing(self._session, self._tables, self._families)

    def close(self) -> None:
        self._session.close()

    def transaction(self) -> AbstractContextManager[object]:
        return self._session.transaction(writing=True)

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
        table = self._tables[selection.table]
        with self._session.transaction():
            return self._families.attach(selection, self._rows.find(table, selection.columns, columns, wanted))

    def costs_whole_table(self, selection: Selection, match: Sequence[str]) -> bool:
        return any(map(self._tables[selection.table].needs_scan, filter(None, (selection.key, match))))

    def add_rows(self, selection: Selection, rows: Sequence[Row], tokens: Sequence[str]) -> list[Key]:
        keys = self._rows.insert(self._tables[selection.table], selection.key, without_children(selection, rows))
        self._families.write(selection, list(zip(keys, rows, strict=True)), new=True)
        return keys

    def update_rows(self, selection: Selection, updates: Sequence[tuple[Key, Row]]) -> None:
        if moving := selection.children and [key for key, row in updates if _key_after(selection, key, row) != key]:
            moves = self._families.to_move(selection, moving)
            # One at a time, since a key that one gives up may be the next one's new key.
            updates = [(self._update_with_key(selection, key, row, moves), row) for key, row in updates]
        else:
            self._update_parents(selection, updates)
        self._families.write(selection, updates, new=False)

    def delete_rows(self, selection: Selection, keys: Sequence[Key]) -> None:
        self._families.delete(selection, keys)
        self._rows.delete(self._tables[selection.table], selection.key, keys)

    def fingerprint(self, selection: Selection) -> object:
        parts = [(selection.table, selection.columns), *[(c.table, c.on + c.columns) for c in selection.children]]
        if any(self._tables[name].is_view for name, _ in parts):
            # A view may change with the time of day alone.
            return None
        listings = [(self._tables[name].statements.select(columns), len(columns)) for name, columns in parts]
        with self._session.transaction():
            found = self._database.fingerprint(self._session.query, listings)
        return found and (self._session.generation, found)

    def changes(self, selection: Selection, since: str | None) -> Changes:
        if self._log is None:
            return super().changes(selection, since)
        watched = [(selection.table, selection.key, selection.columns)]
        watched += [(children.table, children.on, children.on + children.columns) for children in selection.children]
        sources = [(self._tables[name], key, columns) for name, key, columns in watched]
        if any(table.is_view for table, _, _ in sources):
            raise ConfigError('capture = "triggers" cannot watch a view; remove the setting')
        return self._log.changes(
            selection.table, [(t.schema, t.name, key, columns) for t, key, columns in sources], since
        )

    def forget_changes(self, selection: Selection) -> None:
        if self._log:
            self._log.forget(selection.table)

    def remove_triggers(self) -> list[str]:
        return self._log.remove() if self._log else []

    def _update_parents(self, selection: Selection, updates: Sequence[tuple[Key, Row]]) -> None:
        keys, own = [key for key, _ in updates], without_children(selection, [row for _, row in updates])
        self._rows.update(self._tables[selection.table], selection.key, list(zip(keys, own, strict=True)))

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


def _key_after(selection: Selection, key: Key, update: Row) -> Key:
    return tuple(map(update.get, selection.key, key))
