"""How an agent and its connector speak of tables, rows and keys."""

from collections.abc import Callable, Sequence
from datetime import tzinfo
from operator import itemgetter
from typing import Any, Literal

import msgspec

Row = dict[str, Any]
"""Values by column: None, bool, int, float, Decimal, str, bytes, date, time, datetime, UUID, or lists and dicts."""

Key = tuple[Any, ...]
"""The values of a row's key columns, in their order."""

Columns = tuple[str, ...]

Kind = Literal["any", "text", "integer", "decimal", "float", "boolean", "date", "time", "datetime", "bytes", "json"]

Departure = Literal["deleted", "unlisted"]
"""Why listings lack a row. An unlisted one no longer meets their filter, but `find` may still give it by its key."""


class Unreadable(msgspec.Struct, frozen=True):
    """In a listed row, stands for a value that the solution cannot give. The row is held, and the others go on."""

    cause: str
    """It quotes no value."""
    text: str = ""
    """The raw text of a row that cannot be split into columns. It tells which record this may be, and is not shown."""


class Column(msgspec.Struct, frozen=True):
    """A received value is converted to the column's `kind` before the connector sees it."""

    kind: Kind = "any"
    required: bool = False
    """A new row needs a value here: the column takes no null, and has no default."""
    zoned: bool = False
    """A datetime keeps its time zone. Otherwise one that has a zone is stored as the time in `zone`."""
    as_text: bool = False
    """Dates and times are stored as ISO 8601 text, so text that is such already stays as it was spelled."""
    generated: bool = False
    """The solution computes it, and takes no value for it."""
    zone: tzinfo | None = None
    """In which times cross between this column and those that are `zoned` otherwise. None is UTC, and leaves a time
    without a zone as it is."""
    far_dates: bool = False
    """It also takes, as text, dates and times that Python has no value for, such as `infinity` or `0000-00-00`."""
    declared: str = ""
    """Its type, in the solution's own words."""
    size: int | None = None
    """The most characters or bytes, a number's digits before the point, or a float's reliable digits."""
    scale: int | None = None
    """The digits after the point, of a number or of seconds, to which the solution rounds."""
    unsigned: bool = False
    exact_types: tuple[str, ...] = ()
    """The types of `Exact` values that it takes as they are."""
    convert: Callable[[Any], Any] | None = None
    """Takes the place of its kind's conversion, for a type that has rules of its own. Raises `Invalid`."""


class ForeignKey(msgspec.Struct, frozen=True):
    columns: Columns
    table: str
    """The table that they point to, as `Connector.tables` names it."""
    referred: Columns
    """Its columns, in the same order. Often its key, but any unique columns will do."""


class Table(msgspec.Struct, frozen=True):
    """What a solution knows of one of its tables."""

    columns: dict[str, Column] = msgspec.field(default_factory=dict)
    key: tuple[str, ...] = ()
    """The key to use if the configuration names none."""
    open: bool = False
    """It may have more columns than those listed, so no name is taken for a mistake."""
    reuses_keys: bool = False
    """Keys are serial numbers, so a row that appears under the key of a deleted one is another record."""
    recycles_keys: bool = False
    """It even gives such a key out again by itself."""
    foreign_keys: tuple[ForeignKey, ...] = ()
    """Of a partitioned table, also those that are declared on its partitions."""
    is_view: bool = False
    transactional: bool = True
    """False for one that a rollback does not undo, in a solution that has transactions otherwise."""
    has_triggers: bool = False
    """The solution's own triggers may change or undo what is written."""
    hides_rows: bool = False
    """A row that cannot be found may be there all the same, as under row security."""


class Children(msgspec.Struct, frozen=True):
    """Rows of another table that belong to a record. Its row has them as a list of rows, under `name`."""

    name: str
    table: str
    on: tuple[str, ...]
    """Their columns that hold the parent's key."""
    columns: tuple[str, ...]


class Selection(msgspec.Struct, frozen=True):
    """The part of a table that an agent uses. A connector touches nothing beyond it."""

    table: str
    key: tuple[str, ...]
    columns: tuple[str, ...]
    """Starts with the key."""
    children: tuple[Children, ...] = ()

    @property
    def tables(self) -> list[str]:
        return [self.table, *(children.table for children in self.children)]

    def key_of(self, row: Row) -> Key:
        return tuple([row[column] for column in self.key])

    def keys_of(self, rows: Sequence[Row]) -> list[Key]:
        return list(zip(*[map(itemgetter(column), rows) for column in self.key], strict=True))


class Changes(msgspec.Struct, frozen=True):
    """Where a solution's own log of changes says to look."""

    keys: list[Key] | None
    """None if the log cannot vouch for the time since the last mark: look everywhere."""
    mark: str
