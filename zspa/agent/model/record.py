"""What an agent remembers of one record, and what one step of its work adds to that."""

from typing import Any

import msgspec

from zspa.agent.model.tables import Key, Row
from zspa.agent.model.values import decode
from zspa.agent.model.versions import NEVER, Version
from zspa.bus.message import Message

pack = msgspec.msgpack.Encoder().encode
"""How the ledger stores the types below."""


class Record(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    number: int
    table: int
    key: str
    """As `key_text` spells it."""
    typed_key: bytes
    version: Version
    """Of every column that is not in `fields`."""
    edits: Version
    seen: bytes = b"{}"
    """The published columns, as last captured or read back."""
    received: bytes = b"{}"
    """The other columns that we wrote, as read back."""
    names: tuple[str, ...] = ()
    """The ids that other solutions, or our own earlier rows, have for it."""
    fields: dict[str, Version] = {}
    deleted: Version = NEVER
    alive: bool = True
    displaced: bool = False
    """Its key has passed to another record, or it never had a row."""
    generation: int = 0
    """Tells it from earlier records under the same key."""
    moved_to: int = 0
    """The number of the record that continues this one."""
    topics: dict[str, str] = {}
    """Where each publish block last placed it. Records share these, so replace one rather than change it."""
    withheld: bool = False
    """Its latest state came from the only peers who would have read it, so it was not published."""
    disowned_by: tuple[str, ...] = ()
    """Senders whose delete of it did not take effect."""

    @staticmethod
    def without_row(number: int, table: int) -> "Record":
        # No real key is spelled with "%-".
        return Record(number, table, f"%-{number}", b"", NEVER, NEVER, alive=False, displaced=True)

    def version_of(self, column: str) -> Version:
        return self.fields.get(column, self.version)

    def key_values(self) -> Key:
        return tuple(decode(self.typed_key or b"[]"))

    def values(self) -> Row:
        """All that we know of its row."""
        row: Row = decode(self.received) | decode(self.seen)
        return row

    def bury(self) -> None:
        """Tombstones stay for ever, so they keep no field values."""
        self.alive = False
        self.seen = self.received = b"{}"


class Conflict(msgspec.Struct, array_like=True):
    """A value that lost a merge. Without a column, it is a delete that lost to an edit."""

    table: int
    record: int
    column: str
    kept: str
    lost: str
    kept_by: str
    lost_by: str
    version: Version
    """Of the loser."""


class Hold(msgspec.Struct, array_like=True):
    """Something that waits for a person. A later hold of the same kind and name replaces it."""

    table: int
    kind: str
    name: str
    description: str
    content: bytes = b""
    count: int = 1


class Route(msgspec.Struct, frozen=True, array_like=True):
    domain: str
    topic: str
    seal: bool = True


class Parcel(msgspec.Struct, array_like=True):
    """Messages for one topic that wait in the outbox together."""

    route: Route
    table: int
    messages: list[Message] = []
    keys: list[str] = []


class Entry(msgspec.Struct):
    """What the ledger takes in one transaction."""

    records: dict[int, Record] = {}
    names: dict[int, dict[str, int]] = {}
    """By table, the record that each name stands for."""
    successors: list[tuple[int, str, int, int]] = []
    """Table, name without its generation, the record that has the key now, and that record's generation."""
    parcels: list[Parcel] = []
    conflicts: list[Conflict] = []
    holds: list[Hold] = []
    settled: list[tuple[int, str]] = []
    """Tables and names that are no longer held or in doubt."""
    doubts: list[tuple[int, str]] = []
    """Tables and names of records that may have a row already."""
    events: dict[tuple[int, str, str], list[str]] = {}
    """The keys or ids to which something happened, by table, event and detail."""
    facts: dict[str, Any] = {}

    def log(self, table: int, event: str, detail: str, key: str) -> None:
        self.events.setdefault((table, event, detail), []).append(key)
