"""A connector that deals in one record at a time."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

from zspa.agent.connectors.base import PAGE_ROWS, Connector, Faulted, Rejected, Uncertain
from zspa.agent.model.tables import Key, Row, Selection, Table
from zspa.agent.model.values import key_text
from zspa.errors import Error
from zspa.kinds.classes import describe_failure


class SimpleConnector(Connector):
    """Write `rows` to publish from a solution, and `add`, `update` and `delete` to receive into it.

    `search` is worth writing too if the solution can do better than list everything.
    """

    enforces_keys = False

    def describe(self, table: str) -> Table | None:
        return Table(key=("id",), open=True)

    @abstractmethod
    def rows(self, table: str, columns: Sequence[str]) -> Iterable[Row]:
        """Every record, with at least these columns. Raise if the listing is not whole."""

    def search(self, table: str, columns: Sequence[str], wanted: Sequence[Row]) -> Iterable[Row]:
        """At least the records that have all the values of one of `wanted`. Any others are ignored."""
        return self.rows(table, columns)

    def add(self, table: str, values: Row) -> Row:
        """Add a record, and return at least its key columns."""
        raise Rejected(f"{type(self).__name__} cannot add records")

    def update(self, table: str, key: Row, values: Row) -> None:
        raise Rejected(f"{type(self).__name__} cannot update records")

    def delete(self, table: str, key: Row) -> None:
        raise Rejected(f"{type(self).__name__} cannot delete records")

    def pages(self, selection: Selection) -> Iterator[list[Row]]:
        rows = iter(self.rows(selection.table, selection.columns))
        while page := [_chosen(selection, row or {}) for row in islice(rows, PAGE_ROWS)]:
            yield page

    def find(self, selection: Selection, columns: tuple[str, ...], wanted: Sequence[Key]) -> list[Row]:
        rows = self.search(selection.table, selection.columns, [_named(columns, values) for values in wanted])
        return [_chosen(selection, row) for row in filter(having(columns, wanted), filter(None, rows))]

    def add_rows(self, selection: Selection, rows: Sequence[Row], tokens: Sequence[str]) -> list[Key]:
        with self._writing():
            added = [self.add(selection.table, row) for row in rows]
        if not all(isinstance(one, dict) and one.keys() >= set(selection.key) for one in added):
            raise Uncertain(f"{type(self).__name__}.add must return a dict with the new {', '.join(selection.key)}")
        return list(map(selection.key_of, added))

    def update_rows(self, selection: Selection, updates: Sequence[tuple[Key, Row]]) -> None:
        for key, values in updates:
            with self._writing():
                self.update(selection.table, _named(selection.key, key), values)

    def delete_rows(self, selection: Selection, keys: Sequence[Key]) -> None:
        for key in keys:
            with self._writing():
                self.delete(selection.table, _named(selection.key, key))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """What the class did not foresee may be about this record alone, unless a connection or file failed."""
        try:
            yield
        except (Error, OSError):
            raise
        except Exception as error:
            raise Faulted(describe_failure(error, self.solution.base)) from error


def having(columns: tuple[str, ...], wanted: Sequence[Key]) -> Callable[[Row], bool]:
    """A test for rows. It compares text, since a solution without types may answer "42" where it was given 42."""
    texts = set(map(key_text, wanted))
    return lambda row: key_text(tuple(map(row.get, columns))) in texts


def _chosen(selection: Selection, row: Row) -> Row:
    return {column: row[column] for column in selection.columns if column in row}


def _named(columns: tuple[str, ...], values: Key) -> Row:
    return dict(zip(columns, values, strict=True))
