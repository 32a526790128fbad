"""The rows of other SQL tables that belong to a record, and travel with it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from zspa.agent.connectors.base import Rejected
from zspa.agent.connectors.sql.catalogue import Catalogue, SqlTable
from zspa.agent.connectors.sql.differences import differences
from zspa.agent.connectors.sql.parentage import Parentage
from zspa.agent.connectors.sql.rows import SqlRows
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.spool import Child, Spool
from zspa.agent.connectors.tables import Children, Columns, Key, Row, Selection
from zspa.agent.values import key_text, to_json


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
            self._rows.insert(self._tables[children.table], (), rows)

    def delete(self, selection: Selection, parents: Sequence[Key]) -> None:
        for children in selection.children:
            self._delete_all(self.parentage(selection, children), parents)

    def to_move(self, selection: Selection, parent: Key) -> list[tuple[Parentage, Columns, list[Key]]]:
        """What `move` takes once this parent has another key. Only now can the database tell whose they are."""
        parentages = [self.parentage(selection, children) for children in selection.children]
        return [(parentage, *self._addresses(parentage, [parent])) for parentage in parentages]

    def move(self, families: Sequence[tuple[Parentage, Columns, list[Key]]], parent: Key) -> None:
        """A foreign key may have done so already."""
        for parentage, by, found in families:
            values = dict(zip(parentage.on, parent, strict=True))
            self._rows.update(parentage.table, by, [(address, values) for address in found])

    def _find(self, parentage: Parentage, columns: Columns, parents: Sequence[Key], order: Columns) -> list[list[Row]]:
        """The children of each of `parents`."""
        read, wanted = parentage.to_read(columns), parentage.to_ask_for(parents)
        fetched = self._rows.fetch(parentage.table, read, parentage.on, wanted, order, parentage.join)
        return _grouped(parents, parentage.with_parents(columns, parentage.source.named(read, fetched)))

    def _addresses(self, parentage: Parentage, parents: Sequence[Key]) -> tuple[Columns, list[Key]]:
        """Columns, and values of these, that select the children of `parents` and no other rows."""
        table, on, key = parentage.table, parentage.on, parentage.table.described.key
        rows = list(chain.from_iterable(self._find(parentage, key + on, parents, ())))
        if _have_keys(rows, key):
            return key, [tuple(row[column] for column in key) for row in rows]
        spellings = _distinct(rows, on)
        if _distinct(self._rows.find(table, on, on, list(spellings.values())), on).keys() - spellings.keys():
            raise Rejected(
                f"{table.path} holds the keys of several parents equal in {', '.join(on)}; "
                "give it a primary key, or the collation of their key"
            )
        return on, list(spellings.values())

    def _delete_all(self, parentage: Parentage, parents: Sequence[Key]) -> None:
        self._rows.delete(parentage.table, *self._addresses(parentage, parents))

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
        self._rows.delete(parentage.table, key, gone)
        return missing


def order_of(table: SqlTable, children: Children) -> Columns:
    """Empty if the database cannot be asked for one: PostgreSQL does not sort JSON."""
    has_json = any(table.described.columns[column].kind == "json" for column in children.columns)
    return table.described.key or (() if has_json else children.columns)


def without_children(selection: Selection, rows: Sequence[Row]) -> Sequence[Row]:
    names = {children.name for children in selection.children}
    return [{column: value for column, value in row.items() if column not in names} for row in rows] if names else rows


def _grouped(parents: Sequence[Key], found: Iterable[Child]) -> list[list[Row]]:
    families: dict[str, list[Row]] = defaultdict(list)
    for parent, child in found:
        families[parent].append(child)
    return [families[key_text(parent)] for parent in parents]


def _distinct(rows: Iterable[Row], columns: Columns) -> dict[str, Key]:
    return {key_text(values): values for values in (tuple(row[column] for column in columns) for row in rows)}


def _have_keys(rows: Iterable[Row], key: Columns) -> bool:
    """SQLite lets most primary keys be null."""
    return bool(key) and all(row[column] is not None for row in rows for column in key)
