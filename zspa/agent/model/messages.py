"""A received message on its way through an agent, and what can become of it."""

from typing import Literal

import msgspec

from zspa.agent.model.change import Change
from zspa.agent.model.tables import Row
from zspa.agent.model.versions import Version
from zspa.errors import Error, Invalid


class ReceivedMessage(msgspec.Struct, array_like=True, gc=False):
    """A message as it came out of a domain."""

    id: str
    subject: str
    body: bytes
    sender: str
    sender_id: str | None
    """None if it was not sealed."""


class Disposition(msgspec.Struct, frozen=True):
    """What becomes of a message."""

    fate: Literal["discarded", "applied", "held", "waiting", "early", "dead"]
    """One that is `early` is dead unless other messages clear its way."""
    reason: str = ""
    """Fixed words, which the domain may see."""
    description: str = ""
    behind: object = None
    """Stands for the record or row that it is `waiting` for."""


APPLIED = Disposition("applied")
PARTLY_APPLIED = Disposition(
    "waiting", "link unknown", "it refers to a record that refers to it, so its row came first"
)


class Declined(Error):
    """Ends the handling of one message."""

    def __init__(self, outcome: Disposition) -> None:
        self.outcome = outcome


def discard(reason: str, description: str = "") -> Declined:
    return Declined(Disposition("discarded", reason, description))


MISFITS = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError)
"""What a message of an unforeseen shape raises. It must cost that message, and not stop its topic."""


def outcome_of(error: Exception) -> Disposition:
    if isinstance(error, Declined):
        return error.outcome
    return Disposition("dead", "cannot be mapped", str(error) if isinstance(error, Invalid) else repr(error)[:500])


class Arrival(msgspec.Struct, gc=False):
    """A message that a block wants."""

    position: int
    """In its batch."""
    message: ReceivedMessage
    sender: str
    body: Row
    change: Change
    is_foreign: bool
    """It came without `$change`, so `change` is our own making."""
    is_keyless: bool = False
    """Nor does `source_key` say which of its sender's records it is."""

    @property
    def edits(self) -> Version:
        return self.change.version if self.change.edits is None else self.change.edits

    @property
    def is_delete(self) -> bool:
        return self.change.action == "delete"
