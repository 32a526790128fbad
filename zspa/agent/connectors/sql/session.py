"""One connection to a SQL database, made again after any trouble."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from zspa.agent.connectors.base import Faulted, Rejected, Solution
from zspa.agent.connectors.sql.databases import database_for
from zspa.agent.model.tables import Key
from zspa.errors import ConfigError, Unreachable

_LINGER_SECONDS = 1


class Session:
    def __init__(self, solution: Solution) -> None:
        try:
            url = sa.make_url(solution.url)
            url = url.set(drivername="postgresql") if url.drivername == "postgres" else url
            self.database = database_for(url, solution.time_zone)
            self.engine = self.database.engine(url, solution.base)
        except ImportError as error:
            raise ConfigError(f"solution: {error}; install {self.database.extra}") from None
        except (sa.exc.ArgumentError, ValueError):
            # The URL may hold a password, so it is not repeated.
            raise ConfigError(
                'solution: not a URL that zspa knows; write one such as "sqlite:///crm.db", '
                '"postgresql://user:password@host/database", "csv:exports/" or "https://host/api"'
            ) from None
        self.generation = 0
        """Counts connections."""
        self.transactions = 0
        """Counts those that have begun."""
        self.is_writing = False
        """Whether the open transaction is one for writing."""
        self._connection: Any = None
        self._driver_error = self.engine.dialect.loaded_dbapi.Error
        self._depth = 0
        self._has_faulted = False
        self._lingering_since = -math.inf
        self._undoings: list[Callable[[], None]] = []

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    @property
    def is_in_transaction(self) -> bool:
        return self._depth > 0

    def connect(self) -> Any:
        """A further connection. Give it to `database.disconnect` afterwards."""
        with self.explained(about_no_record=True):
            connection = self.engine.raw_connection()
            try:
                self.database.prepare(connection)
            except BaseException:
                connection.invalidate()
                raise
        return connection

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            self.database.disconnect(connection)

    def linger(self) -> None:
        """Keep the connection for a next transaction that comes soon, even where we otherwise let go at once."""
        self._lingering_since = time.monotonic()

    def rest(self) -> None:
        """After a piece of work. A fault may be the connection's own, as when its server has become a standby."""
        if self._has_faulted and not self._depth:
            self._has_faulted = False
            self.close()
        self._let_go()

    def _let_go(self) -> None:
        is_lingering = time.monotonic() - self._lingering_since < _LINGER_SECONDS
        if not (self.database.stays_connected or is_lingering or self._depth):
            self.close()

    @contextmanager
    def explained(self, *, about_no_record: bool = False) -> Iterator[None]:
        """Turns the driver's exceptions into ours. One that can be `about_no_record` is an outage, whatever it says."""
        try:
            try:
                yield
            except (OverflowError, UnicodeError) as error:
                raise Rejected(f"a value does not fit: {error}") from None
            except (self._driver_error, sa.exc.DBAPIError) as error:
                cause = getattr(error, "orig", None) or error
                raise self.database.failure(cause, " ".join(str(cause).split())) from None
        except (Rejected, Faulted) as error:
            if about_no_record:
                raise Unreachable(str(error)) from None
            raise

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[Any]:
        """A cursor in a new transaction, or in the one that is open."""
        if self._depth:
            with self.explained(), self._closing(self._connection.cursor()) as cursor:
                yield cursor
            return
        self._depth += 1
        self.transactions += 1
        self.is_writing, began = writing, time.monotonic()
        try:
            with self.explained(), self._closing(self._begin(writing)) as cursor:
                yield cursor
                self.database.commit(self._connection)
        except BaseException as error:
            self._roll_back(error)
            raise
        finally:
            self._depth -= 1
            self._undoings.clear()
            if self._lingering_since >= began:
                self.linger()
            self._let_go()

    def _begin(self, writing: bool) -> Any:
        if self._connection is not None and self.database.is_outdated():
            self.close()
        if self._connection is None:
            self._connection = self.connect()
            self.generation += 1
        with self.explained(about_no_record=True), self._closing(self._connection.cursor()) as cursor:
            self.database.begin(cursor, writing=writing)
            return self._connection.cursor()

    def _roll_back(self, error: BaseException) -> None:
        # After text that it could not decode, a driver may be in the middle of an answer.
        is_sound = self.is_connected and not isinstance(getattr(error, "occasion", None), UnicodeDecodeError)
        try:
            if is_sound:
                self._connection.rollback()
        except self._driver_error:
            is_sound = False
        for undo in self._undoings:
            undo()
        self._has_faulted = self._has_faulted or isinstance(error, Faulted)
        if not is_sound or (isinstance(error, Unreachable) and not isinstance(error, Faulted)):
            self.close()

    def on_rollback(self, undo: Callable[[], None]) -> None:
        """It is called if the open transaction does not commit."""
        self._undoings.append(undo)

    def quoted(self, name: str) -> str:
        """For a person or a parameter. In the text of a statement, SQLAlchemy doubles a percent sign."""
        return self.engine.dialect.identifier_preparer.quote(name).replace("%%", "%")

    def query(self, sql: str, parameters: Key = ()) -> list[Any]:
        with self.transaction() as cursor:
            [[bound]] = self.database.runs(cursor, [parameters])
            return self.database.fetch(cursor, sql, bound)

    def write_each(self, sql: str, rows: list[Key]) -> list[int]:
        """Returns how many rows the statement has touched with each row of parameters."""
        with self.transaction(writing=True) as cursor:
            runs = self.database.runs(cursor, rows) if rows else ()
            return [count for run in runs for count in self.database.write_each(cursor, sql, run)]

    @contextmanager
    def _closing(self, cursor: Any) -> Iterator[Any]:
        """A cursor that lived on in a traceback would keep SQLite's file open, even once its connection is closed."""
        try:
            yield cursor
        finally:
            with suppress(self._driver_error):
                cursor.close()
