"""What travels through a domain."""

import itertools
import os
import re
import uuid
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta

from zspa.errors import Error, Invalid, TooLarge

Header = Annotated[str, Meta(max_length=256)]
PropertyValue = Annotated[str, Meta(max_length=4096)] | int | float | bool
MAX_PROPERTIES = 64
Properties = Annotated[dict[Annotated[str, Meta(max_length=128)], PropertyValue], Meta(max_length=MAX_PROPERTIES)]
MAX_HEADER_BYTES = 1200 * 1024
"""More than everything but the body can take within those limits."""

DUPLICATE_SECONDS = 600
"""For how long a domain drops a sender's second message with one id."""

ORIGIN = "origincode"
"""The property that names the member with whom a message began."""


_ID_ENDINGS = ["", *(f"{number:02x} " for number in range(256))]
_id_block: list[str] = []
os.register_at_fork(after_in_child=lambda: _id_block.clear())


def _next_id_block() -> list[str]:
    """256 GUIDs from one random one. A `uuid4()` each would cost more than publishing the message."""
    global _id_block
    _id_block = str(uuid.uuid4())[:-2].join(_ID_ENDINGS).split()
    return _id_block


_new_id = itertools.chain.from_iterable(iter(_next_id_block, None)).__next__


class Message(msgspec.Struct, array_like=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A body with its headers. Do not change one after publishing it."""

    body: bytes
    subject: Header = ""
    id: Annotated[str, Meta(min_length=1, max_length=128)] = msgspec.field(default_factory=_new_id)
    """A sender's second message with the same id on a topic is dropped as a duplicate."""
    content_type: Header = ""
    properties: Properties = msgspec.field(default_factory=dict)
    key: Header | None = None
    """One sender's messages with one key are handled in order, one at a time."""
    reply_to: Header | None = None
    ttl: Annotated[float, Meta(gt=0, le=1e10)] | None = None
    """Seconds until it expires, counted from when it can first be delivered."""
    deliver_at: Annotated[datetime, Meta(tz=True)] | None = None
    """Not delivered before this moment, which must have a time zone."""


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Message).decode


def pack(message: Message) -> bytes:
    """The message as msgpack. It is read back here, so that what a receiver would refuse fails at its sender."""
    try:
        packed = _encode(message)
        _decode(packed)
    except msgspec.ValidationError as error:
        raise _name_the_field(str(error)) from None
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(f"the message cannot be sent: {error}") from None
    return packed


def _name_the_field(complaint: str) -> Error:
    problem, _, path = complaint.partition(" - at ")
    position = re.search(r"\$\[(\d)\]", path)
    if not position:
        return Invalid(f"only a zspa.Message can be published: {problem}")
    field = Message.__struct_fields__[int(position[1])]
    if limit := re.search(r"`(\w+)` of length <= (\d+)", problem):
        unit = "characters" if limit[1] == "str" else "entries"
        return TooLarge(f"the message's {field} is past its limit of {limit[2]} {unit}; put long text in the body")
    return Invalid(f"the message's {field} cannot be sent: {problem}")
