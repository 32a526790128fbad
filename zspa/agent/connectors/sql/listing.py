"""Lists every record of a SQL table, page by page."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from typing import Any

from zspa.agent.connectors.base import PAGE_ROWS
from zspa.agent.connectors.sql.catalogue import Catalogue, SqlTable
from zspa.agent.connectors.sql.databases import SQLite
from zspa.agent.connectors.sql.families import Families, order_of
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.spool import spooled
from zspa.agent.connectors.tables import Columns, Key, Row, Selection
from zspa.errors import Unreachable


class SqlListing:
    def __init__(self, session: Session, tables: Catalogue, families: Families) -> None:
        self._session, self._tables, self._families = session, tables, families

    def pages(self, selection: Selection) -> Iterator[list[Row]]:
        table = self._tables[selection.table]
        scans = any(self._tables[children.table].needs_scan(children.on) for children in selection.children)
        # A long read would lock the solution's own writers out of SQLite.
        is_long_read_better = scans and not isinstance(self._session.database, SQLite)
        if is_long_read_better or set(selection.key) != set(table.described.key) or not table.is_pageable:
            return self._in_one_read(table, selection)
        return self._by_key(table, selection)

    def _by_key(self, table: SqlTable, selection: Selection) -> Iterator[list[Row]]:
        key, columns = table.described.key, table.described.columns
        after: Key = ()
        while True:
            with self._session.transaction():
                fetched = self._session.query(
                    table.statements.select(selection.columns, key, bool(after), PAGE_ROWS), after
                )
                page = self._families.attach(selection, table.named(selection.columns, fetched))
            if not page:
                return
            after = tuple(page[-1][column] for column in key)
            if any(type(page[-1][name]) is bytes and columns[name].kind == "text" for name in key):
                # As bytes it would sort after all text, and end the listing early.
                text = f"the key {after!r} of {selection.table} is not UTF-8 text; correct it"
                raise Unreachable(text).hiding(repr(after))
            yield page

    def _in_one_read(self, table: SqlTable, selection: Selection) -> Iterator[list[Row]]:
        """For what may have no index. One transaction, on a connection of its own, reads the children and the table."""
        with self._session.explained(), closing(self._session.connect()) as connection, ExitStack() as stack:
            for statement in self._session.database.begin_reading:
                connection.cursor().execute(statement)
            spools = {}
            # Those with an index too. Looked up later, they might be gone with a record that is still listed.
            for children in selection.children:
                parentage = self._families.parentage(selection, children)
                read, order = parentage.to_read(children.columns), order_of(parentage.table, children)
                rows = chain.from_iterable(self._streamed(connection, parentage.source, read, order))
                spools[children.name] = stack.enter_context(spooled(parentage.with_parents(children.columns, rows)))
            for page in stack.enter_context(closing(self._streamed(connection, table, selection.columns))):
                yield self._families.attach(selection, page, spools)

    def _streamed(
        self, connection: Any, table: SqlTable, columns: Columns, order: Columns = ()
    ) -> Generator[list[Row], None, None]:
        with closing(self._session.database.stream(connection)) as cursor:
            cursor.execute(table.statements.select(columns, order), ())
            while fetched := cursor.fetchmany(PAGE_ROWS):
                yield table.named(columns, fetched)
