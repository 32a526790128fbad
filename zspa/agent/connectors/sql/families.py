"""The rows of other SQL tables that belong to a record, and travel with it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from zspa.agent.connectors.sql.catalogue import Catalogue, SqlTable
from zspa.agent.connectors.sql.rows import SqlRows
from zspa.agent.connectors.sql.spool import Child, Spool
from zspa.agent.connectors.tables import Children, Columns, Key, Row, Selection
from zspa.agent.values import key_text, same


class Families:
    def __init__(self, tables: Catalogue, rows: SqlRows) -> None:
        self._tables, self._rows = tables, rows

    def attach(self, selection: Selection, records: list[Row], spools: Mapping[str, Spool] = {}) -> list[Row]:
        """Children that have been read already are in `spools`, under their name."""
        for children in selection.children:
            keys = selection.keys_of(records)
            spool = spools.get(children.name)
            found = spool.find(keys) if spool else self._find(children, children.columns, keys)
            for record, family in zip(records, self._grouped(selection, keys, found), strict=True):
                record[children.name] = family
        return records

    def write(self, selection: Selection, parents: Sequence[tuple[Key, Row]], *, new: bool) -> None:
        for children in selection.children:
            given = [(key, row[children.name]) for key, row in parents if children.name in row]
            if not new:
                given = self._make_room(selection, children, given)
            rows = [child | dict(zip(children.on, key, strict=True)) for key, family in given for child in family]
            self._rows.insert(self._tables[children.table], (), rows)

    def delete(self, selection: Selection, parents: Sequence[Key]) -> None:
        for children in selection.children:
            table = self._tables[children.table]
            if table.needs_scan(children.on) and (key := table.described.key):
                # One scan for all parents, instead of one for each.
                rows = self._rows.find(table, key, children.on, parents)
                self._rows.delete(table, key, [tuple(row.values()) for row in rows])
            else:
                self._rows.delete(table, children.on, parents)

    def _find(self, children: Children, columns: Columns, parents: Sequence[Key]) -> Iterator[Child]:
        table = self._tables[children.table]
        read, order = columns_and_order(table, children, columns)
        return with_parents(children, columns, self._rows.find(table, read, children.on, parents, order))

    def _grouped(self, selection: Selection, parents: Sequence[Key], found: Iterable[Child]) -> list[list[Row]]:
        """The children of each of `parents`."""
        names = list(map(key_text, parents))
        families: dict[str, list[Row]] = {name: [] for name in names}
        for on, child in found:
            if (name := key_text(on)) not in families:
                # Only the database knows whether it minds case, accents and padding, and so whose child this is.
                owners = self._rows.find(self._tables[selection.table], selection.key, selection.key, [on])
                known = (key_text(tuple(owner.values())) for owner in owners)
                families[name] = next((families[each] for each in known if each in families), [])
            families[name].append(child)
        return [families[name] for name in names]

    def _make_room(
        self, selection: Selection, children: Children, given: list[tuple[Key, list[Row]]]
    ) -> list[tuple[Key, list[Row]]]:
        """Delete the children that changed or went, and return those to add. The others keep their rows."""
        table, parents = self._tables[children.table], [parent for parent, _ in given]
        if not (key := table.described.key):
            self._rows.delete(table, children.on, parents)
            return given
        written = tuple(dict.fromkeys(column for _, family in given for child in family for column in child))
        found = self._find(children, tuple(dict.fromkeys(key + written)), parents)
        gone, missing = [], []
        for (parent, family), present in zip(given, self._grouped(selection, parents, found), strict=True):
            wanted = list(family)
            for row in present:
                twin = next((child for child in wanted if all(same(row[c], child[c]) for c in child)), None)
                if twin is None:
                    gone.append(tuple(row[column] for column in key))
                else:
                    wanted.remove(twin)
            missing.append((parent, wanted))
        self._rows.delete(table, key, gone)
        return missing


def columns_and_order(table: SqlTable, children: Children, columns: Columns) -> tuple[Columns, Columns]:
    """What to select for `with_parents`."""
    return tuple(dict.fromkeys(children.on + columns)), table.described.key or children.columns


def with_parents(children: Children, columns: Columns, rows: Iterable[Row]) -> Iterator[Child]:
    """Those that name a parent."""
    for row in rows:
        if None not in (parent := tuple([row[column] for column in children.on])):
            yield parent, {column: row[column] for column in columns}


def without_children(selection: Selection, rows: Sequence[Row]) -> Sequence[Row]:
    names = {children.name for children in selection.children}
    return [{column: value for column, value in row.items() if column not in names} for row in rows] if names else rows
