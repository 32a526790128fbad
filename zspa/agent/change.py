"""The member `$change` of an agent's message: what happened to which record, and in which version."""

from typing import Annotated, Literal

import msgspec

from zspa.agent.values import encode
from zspa.agent.versions import NEVER, Version

MEMBER = "$change"
FORMAT = 1
JUST_MADE: Version = ((0, ""),)
"""Stands for the commonest version, which messages leave out: the sender's own edit, at the message's `counter`."""

_MEMBER_START = encode(MEMBER) + b":"


class Change(msgspec.Struct, omit_defaults=True, gc=False):
    """Every message but a delete has the whole record, so any one of them brings a receiver up to date."""

    format: Annotated[int, msgspec.Meta(le=FORMAT)]
    action: Literal["add", "update", "delete", "resync"]
    id: str
    """The sender's name for the record; see `record_id`."""
    incarnation: str
    """The sender's counter when it started, a dash, and a random word."""
    counter: int
    """The sender's counter when it wrote this."""
    version: Version = JUST_MADE
    """Of every field that is not in `fields`."""
    fields: dict[str, Version] = {}
    edits: Version | None = None
    """Every edit of the record, if that is more than `version`."""
    deleted: Version = NEVER
    """The edits that deletes have seen. The record lives while it has an edit beyond these."""
    aliases: tuple[str, ...] = ()
    """Other solutions' names for the record."""
    via: str = ""
    """The solution whose change this passes on."""
    final: bool = False
    """The table is append-only, so other values under this id are another record."""
    unsure: bool = False
    """The sender may have forgotten that it had this record from somebody else."""


def with_change(fields: bytes, change: Change) -> bytes:
    """A message's body, from the JSON object of its fields."""
    return b"".join((fields[:-1], b"," if fields != b"{}" else b"", _MEMBER_START, encode(change), b"}"))


def record_id(solution: str, database: int, kind: str, key: str, life: int = 0) -> str:
    """Such as `crm/Customer/42`.

    `crm~N/...` is in a database that replaced the first, and `.../42#N` took over the key of a deleted record.
    """
    name = f"{solution}~{database}/{kind}/{key}" if database else f"{solution}/{kind}/{key}"
    return f"{name}#{life}" if life else name


def solution_of(name: str) -> str:
    return name.partition("/")[0].partition("~")[0]
