"""What every connector promises an agent, as tests.

    class TestShop(ConnectorContract):
        table = "customers"

        @pytest.fixture
        def solution(self):
            return Solution("python:shop:Shop", Path(__file__).parent, options={"url": "http://127.0.0.1:8000"})

The tests add, change and delete rows of their own, so point them at a solution that is meant for testing.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, ClassVar

import pytest

from zspa.agent.connectors.base import Connector, Solution, open_connector
from zspa.agent.mapping.convert import converter
from zspa.agent.model.tables import Column, Key, Kind, Row, Selection, Table
from zspa.agent.model.values import decode, key_text, to_json, to_stored
from zspa.errors import Unreachable

__all__ = ["ConnectorContract", "Solution"]

Outage = Callable[[], AbstractContextManager[object]]

_AWKWARD: dict[Kind, list[Any]] = {
    "text": [
        "00530",
        "9007199254740993",
        "1e5",
        "null",
        "Zoë 李雷 Ελένη فاطمة 👩‍🔧",
        'O\'Brien said "no", twice; 100% \\ _ ? :x %s',
        "=1+1",
        "'=1+1",
        "+47 555 01",
        "<b>&amp;</b> ../x?y#z",
    ],
    "integer": [0, -1, 2**53 + 1, 2**63 - 1],
    "decimal": [Decimal("0.10"), Decimal("-19.99"), Decimal("1234567890.12")],
    "date": [date(2024, 2, 29)],
    "datetime": [
        datetime(2024, 3, 31, 2, 30, 15, tzinfo=timezone(timedelta(hours=5, minutes=30))),
        datetime(2024, 10, 27, 1, 30, tzinfo=UTC),
    ],
    "bytes": [b"\x00\xff\r\n,\"'"],
}


class Rows:
    """A connector's table, used in the way that an agent uses it."""

    def __init__(self, connector: Connector, name: str, key: tuple[str, ...], columns: Sequence[str]) -> None:
        self.connector = connector
        self.table = connector.describe(name) or Table()
        self.selection = Selection(name, key, (*key, *columns))

    def add(self, *rows: Row) -> list[Key]:
        with self.connector.transaction():
            tokens = [secrets.token_hex() for _ in rows]
            return self.connector.add_rows(self.selection, list(map(self._fitted, rows)), tokens)

    def update(self, key: Key, values: Row) -> None:
        with self.connector.transaction():
            self.connector.update_rows(self.selection, [(key, self._fitted(values))])

    def delete(self, *keys: Key) -> None:
        with self.connector.transaction():
            self.connector.delete_rows(self.selection, keys)

    def get(self, key: Key) -> Row | None:
        found = self.connector.find(self.selection, self.selection.key, [key])
        assert len(found) <= 1, "a key finds several rows"
        return found[0] if found else None

    def listed(self) -> dict[str, Row]:
        rows = [row for page in self.connector.pages(self.selection) for row in page]
        by_key = {key_text(self.selection.key_of(row)): row for row in rows}
        assert len(by_key) == len(rows), "a row is listed twice"
        return by_key

    def _fitted(self, row: Row) -> Row:
        received = decode(to_stored(row))
        return {name: converter(self.table.columns.get(name, Column()))(value) for name, value in received.items()}


class ConnectorContract:
    table: ClassVar[str]
    key: ClassVar[tuple[str, ...]] = ("id",)
    """The solution gives it to new rows."""
    texts: ClassVar[tuple[str, str]] = ("name", "email")
    """Two text columns. A row with only the first is valid."""
    others: ClassVar[dict[Kind, str]] = {}
    """Optional columns that hold an integer, decimal, date, datetime or bytes."""
    many: ClassVar[int] = 2100
    """Enough rows for several pages."""

    @pytest.fixture
    def solution(self) -> Solution:
        raise NotImplementedError("define the fixture `solution`")

    @pytest.fixture
    def outage(self) -> Outage:
        """Override it with a function whose `with` block runs while the solution is down."""
        pytest.skip("define the fixture `outage` to test this")

    @pytest.fixture
    def rows(self, solution: Solution) -> Iterator[Rows]:
        with closing(open_connector(solution)) as connector:
            yield Rows(connector, self.table, self.key, [*self.texts, *self.others.values()])

    @pytest.fixture
    def elsewhere(self, solution: Solution, rows: Rows) -> Iterator[Rows]:
        """The same table through another connector, as another user of the solution has it."""
        with closing(open_connector(solution)) as connector:
            yield Rows(connector, self.table, self.key, rows.selection.columns[len(self.key) :])

    def person(self) -> Row:
        return {column: secrets.token_hex(8) + "x" for column in self.texts}

    def test_it_describes_its_table(self, rows: Rows) -> None:
        table = rows.connector.describe(self.table)
        assert table and (table.open or set(rows.selection.columns) <= set(table.columns))

    def test_an_added_row_is_found_under_its_key_by_everyone(self, rows: Rows, elsewhere: Rows) -> None:
        people = [self.person(), self.person()]
        for key, person in zip(rows.add(*people), people, strict=True):
            assert (elsewhere.get(key) or {}).items() >= person.items()

    def test_a_listed_row_equals_the_found_one_and_has_only_the_chosen_columns(self, rows: Rows) -> None:
        [key] = rows.add(self.person())
        rows.selection = Selection(self.table, self.key, (*self.key, self.texts[1]))
        listed = rows.listed()[key_text(key)]
        assert tuple(listed) == rows.selection.columns
        assert to_json(listed) == to_json(rows.get(key))

    def test_a_listing_has_every_row_once(self, rows: Rows) -> None:
        keys = rows.add(*(self.person() for _ in range(self.many)))
        assert len(set(keys)) == self.many
        assert rows.listed().keys() >= set(map(key_text, keys))

    def test_a4_find_gives_all_rows_that_match_and_no_others(self, rows: Rows) -> None:
        column, first, second = self.texts[0], self.person(), self.person()
        similar = self.person() | {column: first[column] + "y"}
        keys = rows.add(first, self.person() | {column: first[column]}, second, similar)
        found = rows.connector.find(rows.selection, (column,), [(first[column],), (second[column],), ("nobody",)])
        assert sorted(key_text(rows.selection.key_of(row)) for row in found) == sorted(map(key_text, keys[:3]))
        both = rows.connector.find(rows.selection, self.texts, [tuple(first.values())])
        assert [key_text(rows.selection.key_of(row)) for row in both] == [key_text(keys[0])]

    def test_a12_an_absent_column_stays_and_a_null_clears(self, rows: Rows) -> None:
        person, (one, other) = self.person(), self.texts
        key, bystander = rows.add(person, self.person())
        before = rows.get(bystander)
        rows.update(key, {one: "Renamed"})
        assert (rows.get(key) or {}).items() >= {one: "Renamed", other: person[other]}.items()
        rows.update(key, {other: None})
        assert (rows.get(key) or {}).items() >= {one: "Renamed", other: None}.items()
        assert rows.get(bystander) == before

    def test_a12_awkward_values_come_back_unchanged(self, rows: Rows, elsewhere: Rows) -> None:
        columns: dict[Kind, str] = {"text": self.texts[0], **self.others}
        for kind, column in columns.items():
            as_its_kind = converter(Column(kind))
            for value in _AWKWARD[kind]:
                [key] = rows.add(self.person() | {column: value})
                sent_on = decode(to_stored(elsewhere.get(key)))[column]
                assert (sent_on if kind == "text" else as_its_kind(sent_on)) == as_its_kind(value)

    def test_a_deleted_row_is_gone_and_deleting_it_again_is_no_error(self, rows: Rows) -> None:
        key, bystander = rows.add(self.person(), self.person())
        rows.delete(key)
        rows.delete(key)
        assert rows.get(key) is None
        assert rows.listed().keys() & {key_text(key), key_text(bystander)} == {key_text(bystander)}

    def test_an_edit_by_someone_else_is_seen_and_changes_the_fingerprint(self, rows: Rows, elsewhere: Rows) -> None:
        [key] = rows.add(self.person())
        before = rows.connector.fingerprint(rows.selection)
        assert rows.get(key)
        elsewhere.update(key, edit := self.person())
        assert before is None or rows.connector.fingerprint(rows.selection) != before
        assert (rows.get(key) or {}).items() >= edit.items()

    def test_a_transaction_sees_its_own_writes_and_if_promised_undoes_them(self, rows: Rows) -> None:
        [kept] = rows.add(self.person())
        before = rows.listed()
        with pytest.raises(ZeroDivisionError), rows.connector.transaction():
            [key] = rows.connector.add_rows(rows.selection, [self.person()], [secrets.token_hex()])
            rows.connector.delete_rows(rows.selection, [kept])
            assert rows.get(key) and not rows.get(kept)
            raise ZeroDivisionError
        assert not rows.connector.transactional or (rows.listed() == before and rows.get(kept))

    def test_it_works_again_after_closing(self, rows: Rows) -> None:
        [key] = rows.add(self.person())
        rows.connector.close()
        assert rows.get(key)

    def test_a3_a7_a_solution_that_is_down_is_unreachable_not_empty(self, rows: Rows, outage: Outage) -> None:
        [key] = rows.add(self.person())
        before = rows.listed()
        with outage():
            for attempt in rows.listed, lambda: rows.get(key), lambda: rows.add(self.person()):
                with pytest.raises(Unreachable):
                    attempt()
        assert rows.listed() == before
