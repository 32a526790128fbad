"""SQL for one table, built with SQLAlchemy Core and compiled once.

The connector runs the text on the driver's own cursor. Going through Core for each row costs ten times the insert.
Parameters are positional, in the order in which each method names their columns.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from zspa.agent.connectors.sql.column_types import Types, parameter_rows, read_rows
from zspa.agent.connectors.sql.session import Session
from zspa.agent.model.tables import Columns, Key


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
    def __init__(
        self,
        session: Session,
        schema: str | None,
        name: str,
        types: Types,
        modifier: str = "",
        join: Join | None = None,
    ) -> None:
        """A `modifier` follows the words INSERT and UPDATE."""
        self._session, self._dialect, self._database = session, session.engine.dialect, session.database
        self.types = types
        self._join = join
        self._schema = schema
        self._name = name
        self._modifiers = [modifier] if modifier else []
        self._remembered = lru_cache(maxsize=256)(lambda build, *arguments: self._text(build(*arguments)))
        self.joined = lru_cache(maxsize=16)(self._joined)

    def _joined(self, join: Join) -> "Statements":
        """Statements that only select."""
        holders = {holder: join.parent.types[key] for holder, key in zip(join.holders, join.key, strict=True)}
        return Statements(self._session, self._schema, self._name, {**self.types, **holders}, join=join)

    @cached_property
    def untyped(self) -> "Statements":
        """Statements that select the columns themselves, for use inside the server."""
        types = {name: replace(one, select=None) for name, one in self.types.items()}
        return Statements(self._session, self._schema, self._name, types)

    def read(self, columns: Columns, fetched: Sequence[Key]) -> Sequence[Key]:
        """The values in what a select of `columns` has returned."""
        return read_rows(self.types, columns, fetched)

    def parameters(self, columns: Columns, rows: Sequence[Key]) -> list[Key]:
        return parameter_rows(self.types, columns, rows)

    def touch(self) -> str:
        """Reads nothing, but keeps others from altering the table until the transaction ends."""
        return self._remembered(self._touch)

    def select(self, columns: Columns, order: Columns = (), after: bool = False, limit: int | None = None) -> str:
        """With `after`, it takes the parameters that `starting_after` gives."""
        return self._remembered(self._select, columns, order, after, limit)

    def starting_after(self, order: Columns, values: Key) -> Key:
        [bound] = self.parameters(order, [values])
        if self._database.seeks_by_rows:
            return bound
        return tuple(chain.from_iterable(bound[:length] for length in range(1, len(order) + 1)))

    def select_among(self, columns: Columns, by: Columns, count: int, order: Columns, scanning: bool) -> str:
        """Takes `count` values of `by`. With `scanning`, no index serves these."""
        return self._remembered(self._select_among, columns, by, count, order, scanning)

    def insert(self, columns: Columns, returning: Columns = ()) -> str:
        return self._remembered(self._insert, columns, returning)

    def update(self, columns: Columns, by: Columns) -> str:
        return self._remembered(self._update, columns, by)

    def delete(self, by: Columns) -> str:
        return self._remembered(self._delete, by)

    def _touch(self) -> Any:
        return sa.select(sa.literal_column("1")).select_from(self._table()).where(sa.text("1 = 0"))

    def _select(self, columns: Columns, order: Columns, after: bool, limit: int | None) -> Any:
        table = self._source(*columns, *order)
        query = sa.select(*self._selected(table, columns)).order_by(*[table.c[name] for name in order])
        if after:
            query = query.where(self._beyond(table, order))
        return query if limit is None else query.suffix_with(f"LIMIT {limit}")

    def _beyond(self, table: sa.FromClause, order: Columns) -> sa.ColumnElement[bool]:
        if self._database.seeks_by_rows:
            return sa.tuple_(*table.c[order]) > sa.tuple_(*map(self._blank, order))
        # The same, written out: a > ? OR a = ? AND b > ?, and so on.
        alternatives = []
        for position, name in enumerate(order):
            equal = [table.c[earlier] == self._blank(earlier) for earlier in order[:position]]
            alternatives.append(sa.and_(*equal, table.c[name] > self._blank(name)))
        return sa.or_(*alternatives)

    def _select_among(self, columns: Columns, by: Columns, count: int, order: Columns, scanning: bool) -> Any:
        table = self._source(*columns, *by, *order)
        wanted: sa.ColumnElement[Any]
        if len(by) == 1:
            wanted = table.c[by[0]].in_([self._blank(by[0]) for _ in range(count)])
        elif scanning or self._database.prefers_row_lists:
            compared = [table.c[name] for name in by]
            rows = ", ".join([f"({', '.join(self._blank(name).name for name in by)})"] * count)
            wanted = sa.tuple_(*compared).op("IN")(self._database.row_list(compared, sa.literal_column(rows)))
        else:
            # SQLite uses no index for `(a, b) IN (VALUES ...)`.
            wanted = sa.or_(*[self._equal(table, by) for _ in range(count)])
        return sa.select(*self._selected(table, columns)).where(wanted).order_by(*[table.c[name] for name in order])

    def _insert(self, columns: Columns, returning: Columns) -> Any:
        table = self._table(*columns, *returning)
        insert = sa.insert(table).prefix_with(*self._modifiers).values({name: self._blank(name) for name in columns})
        return insert.returning(*self._selected(table, returning)) if returning else insert

    def _update(self, columns: Columns, by: Columns) -> Any:
        table = self._table(*columns, *by)
        update = sa.update(table).prefix_with(*self._modifiers).where(self._equal(table, by))
        return update.values({name: self._blank(name) for name in columns})

    def _delete(self, by: Columns) -> Any:
        table = self._table(*by)
        return sa.delete(table).where(self._equal(table, by))

    def _equal(self, table: sa.FromClause, columns: Columns) -> sa.ColumnElement[bool]:
        return sa.and_(*[table.c[name] == self._blank(name) for name in columns])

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

    def _selected(self, table: sa.FromClause, columns: Columns) -> list[sa.ColumnElement[Any]]:
        selects = [self.types[name].select if name in self.types else None for name in columns]
        return [select(one) if select else one for select, one in zip(selects, table.c[columns], strict=True)]

    def _blank(self, column: str) -> sa.ColumnClause[Any]:
        cast = self.types[column].cast if column in self.types else ""
        return sa.literal_column(f"CAST({_BLANK} AS {cast})" if cast else _BLANK)

    def _text(self, statement: sa.ClauseElement) -> str:
        text = str(statement.compile(dialect=self._dialect))
        if isinstance(statement, sa.Insert) and self._database.before_values and _BLANK in text:
            # Names may hold any text, so it is found from the first parameter backwards.
            at = text.rindex(" VALUES (", 0, text.index(_BLANK))
            text = f"{text[:at]} {self._database.before_values}{text[at:]}"
        return text.replace(_BLANK, "?" if self._dialect.paramstyle == "qmark" else "%s")


_BLANK = "\0"
