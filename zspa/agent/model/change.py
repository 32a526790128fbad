"""The member `$change` of an agent's message: what happened to which record, and in which version."""

from typing import Annotated, Any, Literal

import msgspec

from zspa.agent.model.tables import Row
from zspa.agent.model.values import (
    BYTES_MARKER,
    EXACT_MARKER,
    JSON,
    OBJECT,
    Exact,
    encode,
    marked_bytes,
    parse_json,
)
from zspa.agent.model.versions import NEVER, Version

MEMBER = "$change"
FORMAT = 1
JUST_MADE: Version = ((0, ""),)
"""Stands for the commonest version, which messages leave out: the sender's own edit, at the message's `counter`."""

_MEMBER_START = encode(MEMBER) + b":"
_QUOTED_BYTES_MARKER, _QUOTED_EXACT_MARKER = encode(BYTES_MARKER), encode(EXACT_MARKER)

Path = tuple[str | int, ...]
"""The names and positions that lead from a record to one of its values."""


class Annotation(msgspec.Struct, array_like=True, gc=False):
    """What a value is beyond its plain JSON. It stands apart, so that other programs see ordinary fields."""

    path: Path
    type: str
    """That of an `Exact`."""
    text: str | None = None
    """A JSON document, letter for letter."""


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
    exact: tuple[Annotation, ...] = ()
    time_zone: str = ""
    """That of its times which have none, if the sender's file names one, or its table is in two-way sync."""


def with_change(fields: bytes, change: Change) -> bytes:
    """A message's body, from its fields as the ledger stores them."""
    if _QUOTED_EXACT_MARKER in fields:
        annotations: list[Annotation] = []
        fields = encode(_annotated(parse_json(fields), (), annotations))
        change.exact = tuple(annotations)
    return b"".join((fields[:-1], b"," if fields != b"{}" else b"", _MEMBER_START, encode(change), b"}"))


def _annotated(stored: Any, path: Path, annotations: list[Annotation]) -> Any:
    """`stored` with plain values in the place of its `$exact` markers. Each of those adds to `annotations`."""
    if isinstance(stored, list):
        return [_annotated(inner, (*path, position), annotations) for position, inner in enumerate(stored)]
    if not isinstance(stored, dict):
        return stored
    if stored.keys() == {EXACT_MARKER, "value"}:
        exact = Exact(stored[EXACT_MARKER], stored["value"])
        annotations.append(Annotation(path, exact.type, exact.value if exact.type == JSON else None))
        if exact.type != OBJECT:
            return exact.plain
        stored = dict(exact.value)
    return {name: _annotated(inner, (*path, name), annotations) for name, inner in stored.items()}


def field_values(fields: Row, body: bytes, change: Change | None) -> Row:
    """The inverse of `with_change`, for the `fields` that were parsed from `body`."""
    if not (change and change.exact) and _QUOTED_BYTES_MARKER not in body:
        return fields
    annotations = {annotation.path: annotation for annotation in change.exact} if change else {}
    return {name: _restored(value, (name,), annotations) for name, value in fields.items()}


def _restored(value: Any, path: Path, annotations: dict[Path, Annotation]) -> Any:
    annotation = annotations.get(path)
    if annotation and annotation.type == JSON:
        return value if annotation.text is None else Exact(JSON, annotation.text)
    if isinstance(value, list):
        return [_restored(inner, (*path, position), annotations) for position, inner in enumerate(value)]
    is_users_object = annotation is not None and annotation.type == OBJECT
    if isinstance(value, dict):
        if is_users_object or (content := marked_bytes(value)) is None:
            return {name: _restored(inner, (*path, name), annotations) for name, inner in value.items()}
        value = content
    return Exact(annotation.type, value) if annotation and not is_users_object else value


def record_id(solution: str, database: int, kind: str, key: str, generation: int = 0) -> str:
    """Such as `crm/Customer/42`.

    `crm~N/...` is in a database that replaced the first, and `.../42#N` took over the key of a deleted record.
    """
    name = f"{solution}~{database}/{kind}/{key}" if database else f"{solution}/{kind}/{key}"
    return f"{name}#{generation}" if generation else name


def solution_of(name: str) -> str:
    return name.partition("/")[0].partition("~")[0]
