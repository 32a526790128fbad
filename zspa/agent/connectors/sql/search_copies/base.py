"""When a copy is made, and how long it holds."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from zspa.agent.connectors.sql.catalogue import SqlTable
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.statements import Statements
from zspa.agent.model.tables import Columns, Key

LOAD_FROM_VALUES = 100
"""Searches for fewer are everyday work, between which others write."""
SCANS_PER_COPY = 4
"""About what a copy costs. It is made after as many undisturbed scans, so one that is soon void wastes little."""


class Copy(NamedTuple):
    name: str
    table: SqlTable
    by: Columns
    statements: Statements

    @property
    def columns(self) -> Columns:
        return tuple(dict.fromkeys(self.table.described.key + self.by))

    def is_of(self, table: SqlTable) -> bool:
        return (self.table.schema, self.table.name) == (table.schema, table.name)


class SearchCopies:
    """This makes none. A subclass is for a database that can tell when others have written."""

    schema: str | None = None

    def __init__(self, session: Session) -> None:
        self._session = session
        self._quoted = session.engine.dialect.identifier_preparer.quote_identifier
        self._version: object = None
        self._scans: Counter[str] = Counter()
        self._copies: dict[str, Copy] = {}

    def copy_for(self, table: SqlTable, by: Columns, count: int) -> Statements | None:
        """The table in which to look for `count` values of `by`, for the length of this transaction."""
        digest = hashlib.blake2b(repr((table.schema, table.name, by)).encode(), digest_size=8)
        name = f"zspa_search_{digest.hexdigest()}"
        if not table.described.key or (count < LOAD_FROM_VALUES and name not in self._copies):
            return None
        self._check_version()
        self._session.linger()
        if name not in self._copies:
            self._scans[name] += 1
            if self._scans[name] <= SCANS_PER_COPY or not self._may_copy(table):
                return None
            copy = Copy(name, table, by, Statements(self._session, self.schema, name, table.statements.types))
            # One that was void may be there still, or again after a rollback.
            self._drop(name)
            self._make(copy)
            self._copies[name] = copy
            self._session.on_rollback(self._forget)
        return self._copies[name].statements

    def needs_keys(self, table: SqlTable) -> bool:
        """Whether `following` must be told the keys of the rows that are added to `table`."""
        return False

    @contextmanager
    def following(self, table: SqlTable, by: Columns, count: int) -> Iterator[list[Key]]:
        """Surrounds each write, which adds or updates `count` rows. It lists what these now have in `by`."""
        yield []

    def _check_version(self) -> None:
        if (version := (self._session.generation, self._others_writes())) != self._version:
            self._version = version
            self._void()

    def _void(self) -> None:
        names = list(self._copies)
        self._forget()
        for name in names:
            self._drop(name)

    def _forget(self) -> None:
        self._scans.clear()
        self._copies.clear()

    def _listed(self, columns: Columns, before: str = "") -> str:
        return ", ".join(before + self._quoted(column) for column in columns)

    def _others_writes(self) -> object:
        """Differs once another connection may have written."""
        return None

    def _may_copy(self, table: SqlTable) -> bool:
        return False

    def _make(self, copy: Copy) -> None:
        raise NotImplementedError

    def _drop(self, name: str) -> None:
        raise NotImplementedError
