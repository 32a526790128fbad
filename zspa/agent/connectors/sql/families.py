"""The rows of other SQL tables that belong to a record, and travel with it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.sql.catalogue import Catalogue, SqlTable, named
from zspa.agent.connectors.sql.differences import differences
from zspa.agent.connectors.sql.parentage import Parentage
from zspa.agent.connectors.sql.rows import SqlRows
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.spool import Child, Spool
from zspa.agent.model.tables import Children, Columns, Key, Row, Selection
from zspa.agent.model.values import key_text, to_json

Addresses = tuple[Columns, list[Key]]
"""Columns, and values of these, that select some children and no other rows."""
Move = list[tuple[Parentage, Addresses]]
"""All children of one parent."""


class Families:
    def __init__(self, session: Session, tables: Catalogue, rows: SqlRows) -> None:
        self._session, self._tables, self._rows = session, tables, rows
        self._parentages: dict[object, tuple[tuple[SqlTable, SqlTable], Parentage]] = {}

    def parentage(self, selection: Selection, children: Children) -> Parentage:
        name = selection.table, selection.key, children.table, children.on
        parent, table = tables = self._tables[selection.table], self._tables[children.table]
        # A table that has been described anew may have other types.
        if name not in self._parentages or self._parentages[name][0] != tables:
            self._parentages[name] = tables, Parentage(self._session, parent, selection.key, table, children.on)
        return self._parentages[name][1]

    def attach(self, selection: Selection, records: list[Row], spools: Mapping[str, Spool] = {}) -> list[Row]:
        """Children that have been read already are in `spools`, under their name."""
        for children in selection.children:
            parentage, keys = self.parentage(selection, children), selection.keys_of(records)
            order = order_of(parentage.table, children)
            if spool := spools.get(children.name):
                families = _grouped(keys, spool.find(list(map(key_text, keys))))
            else:
                families = self._find(parentage, children.columns, keys, order)
            for record, family in zip(records, families, strict=True):
                record[children.name] = family if order else sorted(family, key=to_json)
        return records

    def write(self, selection: Selection, parents: Sequence[tuple[Key, Row]], *, new: bool) -> None:
        for children in selection.children:
            given = [(key, row[children.name]) for key, row in parents if children.name in row]
            if not new:
                given = self._make_room(self.parentage(selection, children), given)
            rows = [child | dict(zip(children.on, key, strict=True)) for key, family in given for child in family]
            self._rows.insert(self._tables[children.table], (), rows, children.on)

    def delete(self, selection: Selection, parents: Sequence[Key]) -> None:
        for children in selection.children:
            self._delete_all(self.parentage(selection, children), parents)

    def to_move(self, selection: Selection, parents: Sequence[Key]) -> Iterator[Move]:
        """What `move` takes for each parent. Take it right before the key changes, while the database can tell."""
        parentages = [self.parentage(selection, children) for children in selection.children]
        found = [(parentage, self._identified(parentage, parents)) for parentage in parentages]
        for place in range(len(parents)):
            yield [(parentage, self._addresses(parentage, families[place])) for parentage, families in found]

    def move(self, families: Move, parent: Key) -> None:
        """A foreign key may have done so already."""
        for parentage, (by, found) in families:
            values = dict(zip(parentage.on, parent, strict=True))
            self._rows.update(parentage.table, by, [(address, values) for address in found], is_key=False)

    def _find(self, parentage: Parentage, columns: Columns, parents: Sequence[Key], order: Columns) -> list[list[Row]]:
        """The children of each of `parents`."""
        read, wanted = parentage.to_read(columns), parentage.to_ask_for(parents)
        fetched = self._rows.fetch(parentage.table, read, parentage.on, wanted, order, parentage.join)
        return _grouped(parents, parentage.with_parents(columns, named(read, fetched)))

    def _identified(self, parentage: Parentage, parents: Sequence[Key]) -> list[list[Row]]:
        return self._find(parentage, parentage.table.described.key + parentage.on, parents, ())

    def _addresses(self, parentage: Parentage, rows: list[Row]) -> Addresses:
        table, key = parentage.table, parentage.table.described.key
        if _have_keys(rows, key):
            return key, [tuple(row[column] for column in key) for row in rows]
        if addresses := self._by_spelling(parentage, rows):
            return addresses
        raise Rejected(
            f"{table.path} holds the keys of several parents equal in {', '.join(parentage.on)}; "
            "give it a primary key, or the collation of their key"
        )

    def _by_spelling(self, parentage: Parentage, rows: list[Row]) -> Addresses | None:
        """None if what they have in `on` would not select just them."""
        on, spellings = parentage.on, _distinct(rows, parentage.on)
        selected = _distinct(self._rows.find(parentage.table, on, on, list(spellings.values())), on)
        return (on, list(spellings.values())) if selected.keys() == spellings.keys() else None

    def _delete_all(self, parentage: Parentage, parents: Sequence[Key]) -> None:
        rows = list(chain.from_iterable(self._identified(parentage, parents)))
        # Siblings that refer to each other must go in one statement. Without an index, each would scan.
        together = None if parentage.table.needs_scan(parentage.on) else self._by_spelling(parentage, rows)
        by, found = together or self._addresses(parentage, rows)
        self._rows.delete(parentage.table, by, found, is_key=by == parentage.table.described.key)

    def _make_room(self, parentage: Parentage, given: list[tuple[Key, list[Row]]]) -> list[tuple[Key, list[Row]]]:
        """Delete the children that changed or went, and return those to add. The others keep their rows."""
        parents, key = [parent for parent, _ in given], parentage.table.described.key
        written = tuple(column for _, family in given for child in family for column in child)
        families = self._find(parentage, tuple(dict.fromkeys(key + written)), parents, key) if key else []
        if not _have_keys(chain.from_iterable(families), key):
            self._delete_all(parentage, parents)
            return given
        gone, missing = [], []
        for (parent, family), present in zip(given, families, strict=True):
            unwanted, lacking = differences(present, family)
            gone += [tuple(row[column] for column in key) for row in unwanted]
            missing.append((parent, lacking))
        self._rows.delete(parentage.table, key, gone, is_key=True)
        return missing


def order_of(table: SqlTable, children: Children) -> Columns:
    """Empty if the database cannot be asked for one: PostgreSQL does not sort JSON or points."""
    is_sortable = all(table.statements.types[column].is_sortable for column in children.columns)
    return table.described.key or (children.columns if is_sortable else ())


def without_children(selection: Selection, rows: Sequence[Row]) -> Sequence[Row]:
    names = {children.name for children in selection.children}
    return [{column: value for column, value in row.items() if column not in names} for row in rows] if names else rows


def _grouped(parents: Sequence[Key], found: Iterable[Child]) -> list[list[Row]]:
    families: dict[str, list[Row]] = defaultdict(list)
    for parent, child in found:
        families[parent].append(child)
    return [families[key_text(parent)] for parent in parents]


def _distinct(rows: Iterable[Row], columns: Columns) -> dict[str, Key]:
    return {to_json(values): values for values in (tuple(row[column] for column in columns) for row in rows)}


def _have_keys(rows: Iterable[Row], key: Columns) -> bool:
    """SQLite lets most primary keys be null."""
    return bool(key) and all(row[column] is not None for row in rows for column in key)
