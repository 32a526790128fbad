"""An agent's answers to people."""

from datetime import UTC, datetime
from typing import Any

import msgspec

from zspa.agent.model.messages import ReceivedMessage

MOST_LISTED = 5000


class Event(msgspec.Struct, frozen=True):
    time: str
    event: str
    """captured, queued, published, applied, rounded, conflict, waiting, held, discarded or dead."""
    record: str
    detail: str


class ConflictReport(msgspec.Struct, frozen=True):
    id: int
    time: str
    table: str
    key: str
    field: str | None
    """None where a delete lost to an edit."""
    kept: Any
    kept_by: str
    lost: Any
    lost_by: str


class HoldReport(msgspec.Struct, frozen=True):
    id: int
    time: str
    table: str
    kind: str
    count: int
    description: str
    keys: list[str]
    """The first few of those concerned."""


class Difference(msgspec.Struct, frozen=True):
    table: str
    key: str
    field: str | None
    """None if the whole row is missing."""
    received: Any
    now: Any


class Drift(msgspec.Struct):
    compared: int = 0
    drifted: int = 0
    """Records."""
    repaired: int = 0
    differences: list[Difference] = []
    """The first of them."""
    failures: list[str] = []


class Preview(msgspec.Struct, frozen=True):
    """A message that has not been received yet."""

    domain: str
    topic: str
    message: ReceivedMessage


class Planned(msgspec.Struct, frozen=True):
    where: str
    """A topic, or a table."""
    action: str
    key: str
    detail: str


class Tally(msgspec.Struct, frozen=True):
    where: str
    action: str
    count: int


class Plan(msgspec.Struct):
    publish: list[Tally] = []
    write: list[Tally] = []
    examples: list[Planned] = []
    notes: list[str] = []


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
