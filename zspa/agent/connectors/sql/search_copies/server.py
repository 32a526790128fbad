"""Copies in a server. It has no temporary triggers, so the rows that we write are read again into the copy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from zspa.agent.connectors.sql.among import selects_among
from zspa.agent.connectors.sql.catalogue import SqlTable
from zspa.agent.connectors.sql.search_copies.base import Copy, SearchCopies
from zspa.agent.connectors.sql.session import Session
from zspa.agent.model.tables import Columns, Key
from zspa.errors import Error, Unreachable


class ServerCopies(SearchCopies, ABC):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._has_failed = False

    def needs_keys(self, table: SqlTable) -> bool:
        return any(copy.is_of(table) for copy in self._copies.values())

    @contextmanager
    def following(self, table: SqlTable, by: Columns, count: int) -> Iterator[list[Key]]:
        written: list[Key] = []
        with self._session.transaction(writing=True):
            if self._scans:
                self._check_version()
                self._claim_transaction()
            before = [(copy, self._tally(copy)) for copy in self._copies.values()]
            yield written
            counted = [(copy, self._tally(copy) - earlier) for copy, earlier in before]
            # A count that is off means that the solution's own triggers have written too.
            is_explained = all(self._is_explained(copy, table, count, growth) for copy, growth in counted)
            if not is_explained or (count and self.needs_keys(table) and table.needs_scan(by)):
                self._void()
            for copy in (copy for copy in self._copies.values() if copy.is_of(table)):
                for rows, parameters in selects_among(table.statements.untyped, copy.columns, by, written):
                    self._run(self._upsert(copy, rows), parameters)

    def _may_copy(self, table: SqlTable) -> bool:
        return not self._has_failed and self._is_allowed(table)

    def _run(self, sql: str, parameters: Key = ()) -> None:
        """What a copy cannot take, such as a value too long for an index, is no fault of a record."""
        try:
            self._session.query(sql, parameters)
        except Error as error:
            self._has_failed = True
            text = f"the agent's temporary index failed, so it will do without: {error}"
            raise Unreachable(text).hiding(*error.private) from None

    def _claim_transaction(self) -> None:
        """See to it that `_others_writes` does not take the open transaction for another's."""

    @abstractmethod
    def _is_allowed(self, table: SqlTable) -> bool:
        """Whether this user may make a copy, and every change to the table would show in the server's counts."""

    @abstractmethod
    def _tally(self, copy: Copy) -> int:
        """A count that the server keeps for this connection, and that shows a trigger's write to the copy's table."""

    @abstractmethod
    def _is_explained(self, copy: Copy, table: SqlTable, count: int, counted: int) -> bool:
        """Whether writing `count` rows of `table`, as `_tally` grew by `counted`, left all other copied rows alone."""

    @abstractmethod
    def _upsert(self, copy: Copy, rows: str) -> str:
        """The statement that puts what `rows` selects into the copy, in the place of rows with the same keys."""
