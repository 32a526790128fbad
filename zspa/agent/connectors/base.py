"""What an agent needs of a solution. Most connectors start from `SimpleConnector` instead.

A connector reports trouble by what it raises:

- `Unreachable`: the solution is down, locked or busy, a listing broke off, or an export is half-written, and nothing
  was written. The agent waits and tries again. It deletes nothing and dead-letters nothing.
- `Uncertain`: the same, but a write may have happened.
- `Stale`: what the connector knew of a table was out of date, and nothing was written. The agent has the table
  described again, and tries again at once.
- `Rejected`: the solution will not take this record. It is dead-lettered with the cause, and the rest land.
- `ConfigError`: a person must change a setting. The agent stops.

Anything else counts as `Uncertain`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, ClassVar

import msgspec
from pydantic import ValidationError

from zspa.agent.model.tables import Changes, Departure, Key, Row, Selection, Table, Unreadable
from zspa.agent.model.values import decode, key_text, to_stored
from zspa.errors import ConfigError, Error, Unreachable
from zspa.kinds.mistakes import WrongSetting, spell
from zspa.kinds.settings import Settings

PAGE_ROWS = 1000


class Rejected(Error, code="rejected"):
    """The solution will not take a record as it is."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        self.hiding(str(self))


class Premature(Rejected, code="premature"):
    """The solution will not take a record because of another, which may yet change: a foreign or unique key."""


class Stale(Unreachable, code="stale"):
    """A table is not as the connector thought, say because a column has another type now."""


class Uncertain(Unreachable, code="uncertain"):
    """Contact was lost in the middle of a write, which may or may not have happened."""


class Faulted(Uncertain, code="faulted"):
    """The solution answered with an error of its own, which may be about this record or about all."""


class NotTaken(Faulted, code="not-taken"):
    """Like `Faulted`, but the solution has said that it wrote nothing."""


class Accepted(Uncertain, code="accepted"):
    """The solution took an add, but its row cannot be told yet. Sending it again would make two."""


class Solution(msgspec.Struct, frozen=True):
    """What the configuration says of a solution."""

    url: str
    base: Path
    """What relative paths start from."""
    agent: str = "agent"
    options: dict[str, Any] = msgspec.field(default_factory=dict)
    """The table `[agent.NAME.options]`."""
    published: frozenset[str] = frozenset()
    """The tables whose changes the agent publishes."""
    time_zone: str | None = None
    """The IANA name of the zone to use in place of the solution's own."""


class Connector(ABC):
    """One solution. The agent calls it from a single thread, so its methods may block; only `watch` is async.

    Rows that it returns have exactly the selection's columns, then its children, always in that order. A column may
    be left out where the record lacks it. The constructor does no I/O.
    """

    Options: ClassVar[type[Settings]] = Settings
    """The model of the connector's own settings."""
    transactional: ClassVar[bool] = False
    """Whether `transaction` makes writes all-or-nothing. If not, records are written one at a time."""
    exact_listings: ClassVar[bool] = False
    """Whether a listing that ends without an error is surely whole. If not, fewer deletes count as a mass delete."""
    enforces_keys: ClassVar[bool] = True
    """Whether no two rows share the key that `describe` gives. If not, new rows wait for a listing's end."""
    is_export: ClassVar[bool] = False
    """Whether a table is a file that is listed in one piece, and in which `find` takes `1.0` and `1` for one key."""
    takes_children: ClassVar[bool] = False
    declares_types: ClassVar[bool] = False
    """Whether `describe` cheaply gives each column's `declared` type, so that `check` can compare them."""
    idempotent_adds: bool = False
    """Whether adding twice under one token makes one row."""
    keeps_unlisted: ClassVar[bool] = False
    """Whether `find` by key may give a row that listings leave out."""

    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        try:
            self.options: Any = self.Options.model_validate(solution.options)
        except ValidationError as error:
            first = error.errors()[0]
            cause = first.get("ctx", {}).get("error")
            key = ("options", *first["loc"], *(cause.key if isinstance(cause, WrongSetting) else ()))
            raise ConfigError(f"{spell(key)}: {cause or first['msg']}") from None

    def tables(self) -> list[str]:
        """The names of its tables, if it can tell."""
        return []

    @abstractmethod
    def describe(self, table: str) -> Table | None:
        """None if there is no such table."""

    @abstractmethod
    def pages(self, selection: Selection) -> Iterator[list[Row]]:
        """Every row, in any order, about `PAGE_ROWS` at a time. A listing that is not whole must end by raising."""

    @abstractmethod
    def find(self, selection: Selection, columns: tuple[str, ...], wanted: Sequence[Key]) -> list[Row]:
        """The rows, as they are now, whose `columns` hold one of `wanted`. It sees the open transaction's writes."""

    @abstractmethod
    def add_rows(self, selection: Selection, rows: Sequence[Row], tokens: Sequence[str]) -> list[Key]:
        """Add rows and return their keys. Each token names its add, and is the same when that is tried again."""

    @abstractmethod
    def update_rows(self, selection: Selection, updates: Sequence[tuple[Key, Row]]) -> None:
        """Write the given columns, and leave the others alone."""

    @abstractmethod
    def delete_rows(self, selection: Selection, keys: Sequence[Key]) -> None:
        """A row that is gone already is no error."""

    def departures(self, selection: Selection, keys: Sequence[Key]) -> dict[str, Departure]:
        """Of the rows that a listing lacked, by `key_text`, those that did not merely slip between its pages."""
        found = [tuple(map(row.get, selection.key)) for row in self.find(selection, selection.key, keys)]
        if not any(part is None or isinstance(part, Unreadable) for key in found for part in key):
            # The keys come out of the ledger, where a float has become a decimal.
            present = set(map(key_text, decode(to_stored(found))))
            return {text: "deleted" for text in map(key_text, keys) if text not in present}
        # A row came whose key cannot be read. Halving finds out which key it answers for.
        if not (half := len(keys) // 2):
            return {}
        return self.departures(selection, keys[:half]) | self.departures(selection, keys[half:])

    def transaction(self) -> AbstractContextManager[object]:
        """Surrounds the reads and writes of one batch. It commits at the end, or rolls back on an exception."""
        return nullcontext()

    def check_columns(self, selection: Selection) -> None:  # noqa: B027
        """Raise `Stale` unless the columns are still as `describe` gave them. Called first in each `transaction`."""

    def costs_whole_table(self, selection: Selection, match: Sequence[str]) -> bool:
        """Whether each batch, matched on these columns, reads or writes all of the table. Batches are then larger."""
        return False

    def fingerprint(self, selection: Selection) -> object:
        """Something cheap that surely differs once the rows do, to spare a listing. None if there is no such thing."""
        return None

    def may_be_cut_off(self, selection: Selection) -> bool:
        """Whether the last listing ended as one that broke off would, though a whole one may too."""
        return False

    def locate(self, selection: Selection, position: int) -> str:
        """Where a person finds the row that came at `position` in the last listing, such as "line 7". May be empty."""
        return ""

    async def watch(self, prompt: Callable[[], None]) -> None:  # noqa: B027
        """Runs on the event loop for as long as the agent does, and calls `prompt` to have it look now."""

    def changes(self, selection: Selection, since: str | None) -> Changes:
        """For `capture = "triggers"`: some keys touched after the mark `since`. Starts the log if there is none."""
        raise ConfigError('capture = "triggers" needs SQLite or PostgreSQL; remove the setting')

    def forget_changes(self, selection: Selection) -> None:  # noqa: B027
        """The last answer of `changes` has been dealt with, and its mark is safely stored."""

    def remove_triggers(self) -> list[str]:
        """Take all that `changes` installed out of the solution, and return the names of what was removed."""
        return []

    def former_spellings(self, selection: Selection) -> dict[str, Callable[[Any], Any]]:
        """For each field whose values a ledger of format 1 spells otherwise, a function that gives that spelling."""
        # Of a solution without types, only objects that look like markers are stored otherwise.
        return dict.fromkeys(selection.columns, lambda value: value)

    def rest(self) -> None:  # noqa: B027
        """Called after each piece of work, and every second: let go of what should not be held while idle."""

    def folders(self) -> list[Path]:
        """Those in which it writes, for `zspa-node systemd`."""
        return [self.solution.base]

    def close(self) -> None:  # noqa: B027
        """Let go of connections. The connector may be used again afterwards."""


def open_connector(solution: Solution) -> Connector:
    """The connector among the entry points `zspa.connectors` for the URL's scheme. Any other is SQLAlchemy's."""
    connectors = entry_points(group="zspa.connectors")
    scheme = solution.url.partition(":")[0].lower()
    connector: Connector = connectors[scheme if scheme in connectors.names else "sql"].load()(solution)
    return connector
