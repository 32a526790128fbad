"""SQL for one table, built with SQLAlchemy Core and compiled once.

The connector runs the text on the driver's own cursor. Going through Core for each row costs ten times the insert.
Parameters are positional, in the order in which each method names their columns.
"""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.tables import Columns


class Join(NamedTuple):
    """Gives each row, in the further columns `holders`, the key of a parent that the database holds equal to `on`."""

    parent: "Statements"
    key: Columns
    on: Columns
    scans_parents: bool
    scans_children: bool
    long: frozenset[str]
    """The parent's columns that may be too long for an index."""

    @property
    def holders(self) -> Columns:
        return tuple(f"zspa_parent_{position}" for position in range(len(self.key)))


class Statements:
    def __init__(self, session: Session, schema: str | None, name: str, join: Join | None = None) -> None:
        self._dialect, self._database = session.engine.dialect, session.database
        self._join = join
        self._schema = schema
        self._name = name
        self._remembered = lru_cache(maxsize=256)(lambda build, *arguments: self._text(build(*arguments)))
        self.joined = lru_cache(maxsize=16)(partial(Statements, session, schema, name))
        """Takes a `Join`, and gives statements that only select."""

    def select(self, columns: Columns, order: Columns = (), after: bool = False, limit: int | None = None) -> str:
        """With `after`, it takes the values of `order` beyond which to start."""
        return self._remembered(self._select, columns, order, after, limit)

    def select_among(self, columns: Columns, by: Columns, count: int, order: Columns, scanning: bool) -> str:
        """Takes `count` values of `by`. With `scanning`, no index serves these."""
        return self._remembered(self._select_among, columns, by, count, order, scanning)

    def insert(self, columns: Columns, returning: Columns = ()) -> str:
        return self._remembered(self._insert, columns, returning)

    def update(self, columns: Columns, by: Columns) -> str:
        return self._remembered(self._update, columns, by)

    def delete(self, by: Columns) -> str:
        return self._remembered(self._delete, by)

    def _select(self, columns: Columns, order: Columns, after: bool, limit: int | None) -> Any:
        table = self._source(*columns, *order)
        query = sa.select(*table.c[columns]).order_by(*[table.c[name] for name in order])
        if after:
            query = query.where(sa.tuple_(*table.c[order]) > sa.tuple_(*[self._blank() for _ in order]))
        return query if limit is None else query.suffix_with(f"LIMIT {limit}")

    def _select_among(self, columns: Columns, by: Columns, count: int, order: Columns, scanning: bool) -> Any:
        table = self._source(*columns, *by, *order)
        wanted: sa.ColumnElement[Any]
        if len(by) == 1:
            wanted = table.c[by[0]].in_([self._blank() for _ in range(count)])
        elif scanning or self._database.prefers_row_lists:
            compared = [table.c[name] for name in by]
            rows = ", ".join([f"({', '.join(_BLANK * len(by))})"] * count)
            wanted = sa.tuple_(*compared).op("IN")(self._database.row_list(compared, sa.literal_column(rows)))
        else:
            # SQLite uses no index for `(a, b) IN (VALUES ...)`.
            wanted = sa.or_(*[self._equal(table, by) for _ in range(count)])
        return sa.select(*table.c[columns]).where(wanted).order_by(*[table.c[name] for name in order])

    def _insert(self, columns: Columns, returning: Columns) -> Any:
        table = self._table(*columns, *returning)
        insert = sa.insert(table).values({name: self._blank() for name in columns})
        return insert.returning(*table.c[returning]) if returning else insert

    def _update(self, columns: Columns, by: Columns) -> Any:
        table = self._table(*columns, *by)
        return sa.update(table).values({name: self._blank() for name in columns}).where(self._equal(table, by))

    def _delete(self, by: Columns) -> Any:
        table = self._table(*by)
        return sa.delete(table).where(self._equal(table, by))

    def _equal(self, table: sa.FromClause, columns: Columns) -> sa.ColumnElement[bool]:
        return sa.and_(*[table.c[name] == self._blank() for name in columns])

    def _source(self, *columns: str) -> sa.FromClause:
        if not (join := self._join):
            return self._table(*columns)
        own = [name for name in dict.fromkeys(columns) if name not in join.holders]
        parents, child = join.parent._table(*join.key), self._table(*own, *join.on).alias("child")
        lacks_index, selects = join.scans_parents and join.scans_children, []
        for part in self._database.for_join(parents, join.long) if lacks_index else [parents]:
            parent = part.alias("parent")
            # SQLite takes the collation of the left side, and for a foreign key that of the parent.
            is_theirs = sa.and_(*[parent.c[key] == child.c[on] for key, on in zip(join.key, join.on, strict=True)])
            keys = [parent.c[key].label(holder) for key, holder in zip(join.key, join.holders, strict=True)]
            selects.append(sa.select(*keys, *[child.c[name] for name in own]).join_from(parent, child, is_theirs))
        return sa.union_all(*selects).subquery("family")

    def _table(self, *columns: str) -> sa.TableClause:
        # Always quoted: no dialect's list of reserved words is whole.
        named: list[sa.ColumnClause[Any]] = [sa.column(sa.quoted_name(name, True)) for name in dict.fromkeys(columns)]
        return sa.table(sa.quoted_name(self._name, True), *named, schema=self._schema)

    def _blank(self) -> sa.ColumnElement[Any]:
        return sa.column(_BLANK, is_literal=True)

    def _text(self, statement: sa.ClauseElement) -> str:
        text = str(statement.compile(dialect=self._dialect))
        return text.replace(_BLANK, "?" if self._dialect.paramstyle == "qmark" else "%s")


_BLANK = "\0"
