"""A message in AMQP's own properties and headers."""

import time
from typing import Any

from pika.spec import BasicProperties

from brokers.adapter import headers
from brokers.adapter.engine import new_id
from brokers.adapter.headers import Letter
from zspa.bus.message import Message
from zspa.errors import TooLarge

PERSISTENT = 2
MARK = "zspa.mark"
"""The type of a message that a reader puts in a stream to find its end, which AMQP does not tell."""
_NATIVE = {headers.ID: "message_id", headers.CONTENT_TYPE: "content_type", headers.REPLY_TO: "reply_to"}
_OURS = "zspa/"
"""Before the sender in `app_id`, which other clients use in their own ways."""
_SHORT_BYTES = 255
_MAX_HEADER_BYTES = 120_000
"""Headers must fit in one frame of 128 KiB, or the server hangs up."""


def write(sender: str, message: Message) -> tuple[str, BasicProperties]:
    """The routing key is the subject. Headers cost all parties more, so only what has no place of its own is one."""
    fields = headers.write(message)
    if message.properties and (size := len("".join([*fields, *fields.values()]).encode())) > _MAX_HEADER_BYTES:
        raise TooLarge(f"headers of {size} bytes are past RabbitMQ's limit of {_MAX_HEADER_BYTES}")
    properties = BasicProperties(delivery_mode=PERSISTENT, timestamp=int(time.time()))
    for name, attribute in _NATIVE.items():
        if name in fields and _is_short(fields[name]):
            setattr(properties, attribute, fields.pop(name))
    if _is_short(app_id := _OURS + sender):
        properties.app_id = app_id
    else:
        fields[headers.SENDER] = sender
    routing_key = fields.pop(headers.SUBJECT, "") if _is_short(fields.get(headers.SUBJECT, "")) else ""
    properties.headers = fields or None
    return routing_key, properties


def read(routing_key: str, properties: Any, body: bytes) -> Letter:
    fields = properties.headers or {}
    for name, attribute in _NATIVE.items():
        if value := getattr(properties, attribute):
            fields[name] = value
    if routing_key:
        fields.setdefault(headers.SUBJECT, routing_key)
    app_id = properties.app_id
    sender = app_id.removeprefix(_OURS) if isinstance(app_id, str) and app_id.startswith(_OURS) else headers.OUTSIDER
    return headers.read(fields, body, "" if headers.ID in fields else new_id(), sender)


def _is_short(text: str) -> bool:
    return len(text.encode()) <= _SHORT_BYTES
