"""Decides which messages a receive block wants, and reads them."""

import msgspec

from zspa.agent.config.flows import Inflow
from zspa.agent.mapping.expressions import Scope
from zspa.agent.model.change import FORMAT, JUST_MADE, MEMBER, Change, field_values, record_id, solution_of
from zspa.agent.model.messages import Declined, Disposition, ReceivedMessage, discard, outcome_of
from zspa.agent.model.tables import Row
from zspa.agent.model.values import key_text, parse_json
from zspa.agent.model.versions import NEVER, Counter
from zspa.errors import Invalid

_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def read(message: ReceivedMessage, counter: Counter) -> tuple[Row, Change | None]:
    try:
        body = parse_json(message.body.removeprefix(_BYTE_ORDER_MARK))
    except (ValueError, ArithmeticError, RecursionError, msgspec.DecodeError) as error:
        raise discard("not json", str(error)) from None
    if type(body) is not dict:
        raise discard("not an object", "the body must be one JSON object")
    if (member := body.pop(MEMBER, None)) is None:
        return _values(body, message, None), None
    try:
        change = msgspec.convert(member, Change)
    except msgspec.ValidationError as error:
        raise Declined(_unreadable(member, error)) from None
    if solution_of(change.id) != message.sender or not counter.is_credible(change.counter):
        raise Declined(
            Disposition("dead", "malformed change", f"{MEMBER} has an id or counter that its sender cannot give")
        )
    if "\0" in change.id or (change.aliases and "\0" in "".join(change.aliases)):
        raise Declined(Disposition("dead", "malformed change", f"{MEMBER} has an id with a NUL, which is spelled %00"))
    if change.version is JUST_MADE:
        change.version = ((change.counter, message.sender),)
    return _values(body, message, change), change


def _values(fields: Row, message: ReceivedMessage, change: Change | None) -> Row:
    try:
        return field_values(fields, message.body, change)
    except RecursionError as error:
        raise Declined(outcome_of(error)) from None


def _unreadable(member: object, error: msgspec.ValidationError) -> Disposition:
    if type(member) is dict and type(found := member.get("format")) is int and found > FORMAT:
        text = f"{MEMBER} has format {found}, and this zspa reads {FORMAT}; upgrade zspa, then replay the message"
        return Disposition("dead", "newer format", text)
    return Disposition("dead", "malformed change", f"{MEMBER}: {error}")


def check(inflow: Inflow, message: ReceivedMessage, body: Row, change: Change | None, scope: Scope) -> None:
    """Raises `Declined` unless the block wants the message."""
    if message.sender_id is None and not inflow.block.accept_unsealed:
        raise Declined(Disposition("dead", "unsealed", "the receive block for this subject lacks accept_unsealed"))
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


def foreign_change(inflow: Inflow, message: ReceivedMessage, sender: str, body: Row, counter: int) -> Change:
    """For another producer's message, whose version is the moment at which it first came."""
    if missing := [field for field in inflow.block.source_key if body.get(field) is None]:
        raise discard("no source key", f"the body has no {missing[0]!r}")
    if any(isinstance(body[field], list | dict) for field in inflow.block.source_key):
        raise Invalid("a source_key must be text or a number")
    kind = key_text((message.subject.partition(".")[0],))
    # Without a key, only the message's id tells that it has come before.
    key = key_text(tuple(body[field] for field in inflow.block.source_key)) or f"%@{key_text((message.id,))}"
    return Change(FORMAT, "update", record_id(sender, 0, kind, key), "", counter, ((counter, sender),))
