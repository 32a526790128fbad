"""Decides which messages a receive block wants, and reads them."""

import msgspec

from zspa.agent.config.flows import Inflow
from zspa.agent.mapping.expressions import Scope
from zspa.agent.model.change import FORMAT, JUST_MADE, MEMBER, Change, field_values, record_id, solution_of
from zspa.agent.model.messages import Declined, Letter, Outcome, discard, outcome_of
from zspa.agent.model.tables import Row
from zspa.agent.model.values import decode_spelled, key_text
from zspa.agent.model.versions import NEVER, Counter
from zspa.errors import Invalid

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def read(letter: Letter, counter: Counter) -> tuple[Row, Change | None]:
    try:
        body = decode_spelled(letter.body.removeprefix(_BYTE_ORDER_MARK))
    except (ValueError, ArithmeticError, RecursionError, msgspec.DecodeError) as error:
        raise discard("not json", str(error)) from None
    if type(body) is not dict:
        raise discard("not an object", "the body must be one JSON object")
    if (member := body.pop(MEMBER, None)) is None:
        return _values(body, letter, None), None
    try:
        change = msgspec.convert(member, Change)
    except msgspec.ValidationError as error:
        raise Declined(_unreadable(member, error)) from None
    if solution_of(change.id) != letter.sender or not counter.is_credible(change.counter):
        raise Declined(
            Outcome("dead", "malformed change", f"{MEMBER} has an id or counter that its sender cannot give")
        )
    if "\0" in change.id or (change.aliases and "\0" in "".join(change.aliases)):
        raise Declined(Outcome("dead", "malformed change", f"{MEMBER} has an id with a NUL, which is spelled %00"))
    if change.version is JUST_MADE:
        change.version = ((change.counter, letter.sender),)
    return _values(body, letter, change), change


def _values(fields: Row, letter: Letter, change: Change | None) -> Row:
    try:
        return field_values(fields, letter.body, change)
    except RecursionError as error:
        raise Declined(outcome_of(error)) from None


def _unreadable(member: object, error: msgspec.ValidationError) -> Outcome:
    if type(member) is dict and type(found := member.get("format")) is int and found > FORMAT:
        text = f"{MEMBER} has format {found}, and this zspa reads {FORMAT}; upgrade zspa, then replay the message"
        return Outcome("dead", "newer format", text)
    return Outcome("dead", "malformed change", f"{MEMBER}: {error}")


def check(inflow: Inflow, letter: Letter, body: Row, change: Change | None, scope: Scope) -> None:
    """Raises `Declined` unless the block wants the message."""
    if letter.sender_id is None and not inflow.block.accept_unsealed:
        raise Declined(Outcome("dead", "unsealed", "the receive block for this subject lacks accept_unsealed"))
    if change and change.action == "delete":
        return
    if inflow.nonconformity and (fault := inflow.nonconformity(body)):
        raise discard("does not fit the schema", fault)
    if inflow.when and not inflow.when.holds(body, scope):
        raise discard("when is false", inflow.when.source)


def says_delete(inflow: Inflow, body: Row, scope: Scope) -> bool:
    return "delete" in inflow.rules and inflow.rules["delete"].holds(body, scope)


def as_delete(change: Change) -> Change:
    """The change of a record that `delete_when` holds for."""
    deleted = change.edits or change.version
    return msgspec.structs.replace(change, action="delete", version=NEVER, fields={}, edits=None, deleted=deleted)


def foreign_change(inflow: Inflow, letter: Letter, sender: str, body: Row, counter: int) -> Change:
    """For another producer's message, whose version is the moment at which it first came."""
    if missing := [field for field in inflow.block.source_key if body.get(field) is None]:
        raise discard("no source key", f"the body has no {missing[0]!r}")
    if any(isinstance(body[field], list | dict) for field in inflow.block.source_key):
        raise Invalid("a source_key must be text or a number")
    kind = key_text((letter.subject.partition(".")[0],))
    # Without a key, only the message's id tells that it has come before.
    key = key_text(tuple(body[field] for field in inflow.block.source_key)) or f"%@{key_text((letter.id,))}"
    return Change(FORMAT, "update", record_id(sender, 0, kind, key), "", counter, ((counter, sender),))
