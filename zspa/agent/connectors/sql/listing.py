"""Lists every record of a SQL table, page by page.

One value can make a whole query fail, as when a view divides by zero, or text is not in the database's encoding. The
table is then listed with care: its keys first, and then their rows, in ever smaller groups where a query fails.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any

from zspa.agent.connectors.base import PAGE_ROWS, Faulted, Rejected, Stale
from zspa.agent.connectors.sql.catalogue import Catalogue, SqlTable, named
from zspa.agent.connectors.sql.databases import SQLite
from zspa.agent.connectors.sql.families import Families, order_of
from zspa.agent.connectors.sql.rows import SqlRows
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.spool import spooled
from zspa.agent.connectors.sql.statements import Statements
from zspa.agent.model.tables import Columns, Key, Row, Selection, Unreadable
from zspa.errors import Error


class SqlListing:
    def __init__(self, session: Session, tables: Catalogue, rows: SqlRows, families: Families) -> None:
        self._session, self._tables, self._rows, self._families = session, tables, rows, families
        self.unreadable = 0
        """Counts the rows that could not be read."""
        self._needing_care: set[str] = set()
        self._unpageable: set[str] = set()

    def pages(self, selection: Selection) -> Iterator[list[Row]]:
        if selection.table in self._needing_care:
            yield from self._with_care(selection)
            return
        try:
            yield from self._pages(selection)
        except (Rejected, Faulted) as error:
            self._try_without_rows(selection)
            self._needing_care.add(selection.table)
            raise Stale(str(error)) from None

    def find(self, selection: Selection, by: Columns, wanted: Sequence[Key]) -> list[Row]:
        with self._session.transaction():
            self._tables.check(selection)
            rows = self._rows.find(self._tables[selection.table], selection.columns, by, wanted)
            return self._families.attach(selection, rows)

    def find_with_care(self, selection: Selection, keys: Sequence[Key]) -> list[Row]:
        """A value that cannot be read is `Unreadable`. Not for use in a transaction, which a failure would end."""
        try:
            return self.find(selection, selection.key, keys)
        except (Rejected, Faulted):
            self._try_without_rows(selection)
        if half := len(keys) // 2:
            return self.find_with_care(selection, keys[:half]) + self.find_with_care(selection, keys[half:])
        return [self._readable_part(selection, row) for row in self.find(_only_key(selection), selection.key, keys)]

    def _readable_part(self, selection: Selection, key: Row) -> Row:
        row, table = dict(key), selection.table
        parts = {name: Selection(table, selection.key, (*key, name)) for name in selection.columns if name not in key}
        parts |= {one.name: Selection(table, selection.key, selection.key, (one,)) for one in selection.children}
        for name, part in parts.items():
            try:
                found = self.find(part, selection.key, [selection.key_of(key)])
                row[name] = found[0][name] if found else Unreadable("the row has just been deleted")
            except (Rejected, Faulted) as error:
                row[name] = Unreadable(self._cause(error))
        self.unreadable += 1
        return row

    def _cause(self, error: Error) -> str:
        """A driver's message may quote the value."""
        kind = error.occasion
        state = getattr(kind, "sqlstate", None) or getattr(kind, "sqlite_errorname", None)
        return f"the database fails with {type(kind).__name__}{f' ({state})' if state else ''}"

    def _try_without_rows(self, selection: Selection) -> None:
        """If even that fails, as for want of a right, it is no row's fault."""
        parts = [
            (selection.table, selection.columns),
            *[(one.table, one.on + one.columns) for one in selection.children],
        ]
        with self._session.explained(about_no_record=True):
            for name, columns in parts:
                self._session.query(self._tables[name].statements.select(columns, limit=0))

    def _with_care(self, selection: Selection) -> Iterator[list[Row]]:
        before = self.unreadable
        for page in self._pages(_only_key(selection)):
            keys = selection.keys_of(page)
            # A row without a key cannot be asked for, and is held anyway.
            keyless = [dict.fromkeys(selection.columns) | row for row in page if None in row.values()]
            yield self.find_with_care(selection, [key for key in keys if None not in key]) + keyless
        if self.unreadable == before:
            self._needing_care.discard(selection.table)

    def _pages(self, selection: Selection) -> Iterator[list[Row]]:
        table = self._tables[selection.table]
        scans = any(self._tables[children.table].needs_scan(children.on) for children in selection.children)
        # A long read would lock the solution's own writers out of SQLite.
        is_long_read_better = scans and not isinstance(self._session.database, SQLite)
        is_pageable = table.is_pageable and selection.table not in self._unpageable
        if is_long_read_better or set(selection.key) != set(table.described.key) or not is_pageable:
            return self._in_one_read(table, selection)
        return self._by_key(table, selection)

    def _by_key(self, table: SqlTable, selection: Selection) -> Iterator[list[Row]]:
        key, columns, statements = table.described.key, table.described.columns, table.statements
        after: Key = ()
        while True:
            with self._session.transaction():
                self._tables.check(selection)
                sql = statements.select(selection.columns, key, bool(after), PAGE_ROWS)
                fetched = self._session.query(sql, after and statements.starting_after(key, after))
                rows = named(selection.columns, statements.read(selection.columns, fetched))
                page = self._families.attach(selection, rows)
            if page:
                yield page
            if len(page) < PAGE_ROWS:
                return
            last = page[-1]
            after = tuple(last[column] for column in key)
            # SQLite allows both in a key. Nothing is greater than a null, and text that is not UTF-8 would go as bytes.
            if None in after or any(type(last[name]) is bytes and columns[name].kind == "text" for name in key):
                self._unpageable.add(selection.table)
                raise Stale(f"{selection.table} cannot be listed in the order of its key")

    def _in_one_read(self, table: SqlTable, selection: Selection) -> Iterator[list[Row]]:
        """For what may have no index. One transaction, on a connection of its own, reads the children and the table."""
        database = self._session.database
        with self._session.explained(), ExitStack() as stack:
            connection = self._session.connect()
            stack.callback(database.disconnect, connection)
            parentages = [self._families.parentage(selection, children) for children in selection.children]
            with self._session.explained(about_no_record=True), closing(connection.cursor()) as cursor:
                database.begin(cursor, writing=False)
                self._tables.check(selection, lambda sql, parameters=(): database.fetch(cursor, sql, parameters))
            spools = {}
            # Those with an index too. Looked up later, they might be gone with a record that is still listed.
            for children, parentage in zip(selection.children, parentages, strict=True):
                read, order = parentage.to_read(children.columns), order_of(parentage.table, children)
                rows = chain.from_iterable(self._streamed(connection, parentage.source, read, order))
                spools[children.name] = stack.enter_context(spooled(parentage.with_parents(children.columns, rows)))
            for page in stack.enter_context(closing(self._streamed(connection, table.statements, selection.columns))):
                yield self._families.attach(selection, page, spools)
            # A pooler throws away a session that is left in a transaction.
            connection.rollback()

    def _streamed(
        self, connection: Any, source: Statements, columns: Columns, order: Columns = ()
    ) -> Generator[list[Row], None, None]:
        with closing(self._session.database.stream(connection)) as cursor:
            cursor.execute(source.select(columns, order), ())
            while fetched := cursor.fetchmany(PAGE_ROWS):
                yield named(columns, source.read(columns, fetched))


def _only_key(selection: Selection) -> Selection:
    return Selection(selection.table, selection.key, selection.key)
