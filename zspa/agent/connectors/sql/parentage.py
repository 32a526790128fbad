"""Whose child a row is. Only the database knows whether it minds case, accents, padding and types, so it joins them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from zspa.agent.connectors.sql.catalogue import SqlTable
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.spool import Child
from zspa.agent.connectors.sql.statements import Join
from zspa.agent.mapping.convert import converter
from zspa.agent.model.tables import Columns, Key, Row
from zspa.agent.model.values import key_text
from zspa.errors import Invalid


class Parentage:
    """Whole numbers need no join. Columns that the database refuses to compare get none, and must be spelled alike."""

    def __init__(self, session: Session, parent: SqlTable, key: Columns, table: SqlTable, on: Columns) -> None:
        self.table, self.on = table, on
        self.join: Join | None = None
        self.source, self._holders = table.statements, on
        """What to read children from, and its columns that hold their parent's key."""
        self._converters = []
        columns = [table.described.columns[name] for name in on]
        if all(column.kind == "integer" for column in (*columns, *[parent.described.columns[name] for name in key])):
            return
        both = (f"{one.statements.untyped.select(names)} WHERE 1 = 0" for one, names in ((parent, key), (table, on)))
        with session.transaction() as cursor:
            # Unlike a join, a union shows a clash of collations even while the tables are empty.
            is_comparable = session.database.can_compare(cursor, " UNION ".join(both))
        if not is_comparable:
            self._converters = list(map(converter, columns))
            return
        self.join = Join(parent.statements, key, on, parent.needs_scan(key), table.needs_scan(on), parent.long)
        self._holders = self.join.holders
        self.source = table.statements.joined(self.join)

    def to_ask_for(self, parents: Sequence[Key]) -> list[Key]:
        """Each only once, or its children could come twice."""
        wanted = []
        for key in parents if self._converters else ():
            # A key that `on` cannot hold has no children.
            with suppress(Invalid):
                wanted.append(tuple(convert(part) for convert, part in zip(self._converters, key, strict=True)))
        return list({key_text(key): key for key in (wanted if self._converters else parents)}.values())

    def to_read(self, columns: Columns) -> Columns:
        """What `with_parents` needs for children that are to have `columns`."""
        return tuple(dict.fromkeys(self._holders + columns))

    def with_parents(self, columns: Columns, rows: Iterable[Row]) -> Iterator[Child]:
        """Those that name a parent."""
        for row in rows:
            if None not in (parent := tuple([row[column] for column in self._holders])):
                yield key_text(parent), {column: row[column] for column in columns}
