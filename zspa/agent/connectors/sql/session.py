"""One connection to a SQL database, made again after any trouble."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import sqlalchemy as sa

from zspa.agent.connectors.base import Rejected, Solution
from zspa.agent.connectors.sql.databases import database_for
from zspa.agent.connectors.tables import Key
from zspa.errors import ConfigError, Unreachable


class Session:
    def __init__(self, solution: Solution) -> None:
        try:
            url = sa.make_url(solution.url)
            url = url.set(drivername="postgresql") if url.drivername == "postgres" else url
            self.database = database_for(url)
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
        self.is_writing = False
        """Whether the open transaction is one for writing."""
        self._connection: Any = None
        self._driver_error = self.engine.dialect.loaded_dbapi.Error
        self._depth = 0
        self._undoings: list[Callable[[], None]] = []

    def connect(self) -> Any:
        connection = self.engine.raw_connection()
        self.database.prepare(connection)
        return connection

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.invalidate()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turns the driver's exceptions into ours."""
        try:
            yield
        except (OverflowError, UnicodeEncodeError) as error:
            raise Rejected(f"a value does not fit: {error}") from None
        except (self._driver_error, sa.exc.DBAPIError) as error:
            cause = getattr(error, "orig", None) or error
            raise self.database.failure(cause, " ".join(str(cause).split())) from None

    @contextmanager
    def transaction(self, *, writing: bool = False) -> Iterator[Any]:
        """A cursor in a new transaction, or in the one that is open."""
        if self._depth:
            with self.explained(), self._closing(self._connection.cursor()) as cursor:
                yield cursor
            return
        self._depth += 1
        self.is_writing = writing
        try:
            with self.explained(), self._closing(self._connected().cursor()) as cursor:
                for statement in self.database.begin_writing if writing else self.database.begin_reading:
                    cursor.execute(statement)
                yield cursor
                self._connection.commit()
        except BaseException as error:
            with suppress(self._driver_error, AttributeError):
                self._connection.rollback()
            for undo in self._undoings:
                undo()
            if isinstance(error, Unreachable):
                self.close()
            raise
        finally:
            self._depth -= 1
            self._undoings.clear()

    def on_rollback(self, undo: Callable[[], None]) -> None:
        """It is called if the open transaction does not commit."""
        self._undoings.append(undo)

    def spelled(self, name: str) -> str:
        """For a person or a parameter. In the text of a statement, SQLAlchemy doubles a percent sign."""
        return self.engine.dialect.identifier_preparer.quote(name).replace("%%", "%")

    def query(self, sql: str, parameters: Key = ()) -> list[Any]:
        with self.transaction() as cursor:
            return self.database.fetch(cursor, sql, self.database.bound([parameters])[0])

    def run_many(self, sql: str, rows: list[Key]) -> None:
        with self.transaction(writing=True) as cursor:
            cursor.executemany(sql, self.database.bound(rows))

    @contextmanager
    def _closing(self, cursor: Any) -> Iterator[Any]:
        """A cursor that lived on in a traceback would keep SQLite's file open, even once its connection is closed."""
        try:
            yield cursor
        finally:
            with suppress(self._driver_error):
                cursor.close()

    def _connected(self) -> Any:
        if self.database.is_replaced():
            self.close()
        if self._connection is None:
            self._connection = self.connect()
            self.generation += 1
        return self._connection
