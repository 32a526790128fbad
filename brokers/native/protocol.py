"""What a member and the broker say to each other; see docs/protocol.md."""

from enum import IntEnum
from typing import Annotated, ClassVar

import msgspec
from msgspec import Meta, Raw, Struct

from zspa.bus.administration import Rights
from zspa.bus.domain import Right
from zspa.bus.message import Message
from zspa.bus.options import MAX_PREFETCH, Seconds, SubscriptionOptions
from zspa.bus.reports import DeadLetter
from zspa.bus.settling import MAX_DESCRIPTION_CHARACTERS, MAX_REASON_CHARACTERS
from zspa.errors import Error

SERVICE = "bus"
BATCH_MESSAGES = 250
BATCH_BYTES = 1024 * 1024
"""A batch ends with the message that takes it past this."""
MAX_IDS = 1000
MAX_COMMANDS = 64

Count = Annotated[int, Meta(ge=0, le=2**62)]
After = Annotated[int, Meta(ge=-1, le=2**62)]
"""The offset after which a page starts."""
Name = Annotated[str, Meta(max_length=256)]
Token = Annotated[bytes, Meta(max_length=16)]
Offsets = Annotated[list[Count], Meta(max_length=MAX_PREFETCH + 1)]
Ids = Annotated[list[Name], Meta(max_length=MAX_IDS)] | None


class Refusal(Struct, array_like=True):
    code: str
    text: str

    @staticmethod
    def of(error: Error) -> "Refusal":
        return Refusal(error.code, str(error))

    def to_error(self) -> Error:
        return Error.from_code(self.code, self.text)


class Mark(Struct, array_like=True, frozen=True):
    """A point in a store's history: one run of the broker, and how many messages it had ever stored."""

    run: Token
    stored: Count


class Tagged(Struct, array_like=True, tag=True, gc=False):
    """An array that starts with the name of its class."""


# From a member.


class Resume(Tagged):
    mark: Mark | None


class Redeem(Tagged):
    """Sent under an invitation's key."""

    public_key: Name


class Publish(Tagged):
    stream: Token
    topic: Name
    number: Count
    """Consecutive within the stream, from 1."""
    confirmed: Count
    messages: Raw


class Attach(Tagged):
    consumer: Count
    topic: Name
    name: Name
    temporary: bool
    options: SubscriptionOptions
    resumes: Count | None
    """The id of the subscription that this consumer had before it was cut off."""
    holding: Annotated[list[tuple[Count, Count]], Meta(max_length=2 * MAX_PREFETCH)]
    """The offsets and attempts that it asks to keep."""


class SettleAction(IntEnum):
    DISCARD = 1
    RETRY = 2
    DEFER = 3
    DEAD_LETTER = 4


class Settlement(Struct, array_like=True, gc=False):
    offset: Count
    outcome: SettleAction
    reason: Annotated[str, Meta(max_length=MAX_REASON_CHARACTERS)] = ""
    description: Annotated[str, Meta(max_length=MAX_DESCRIPTION_CHARACTERS)] = ""
    delay: Seconds | None = None


class Report(Tagged):
    """A consumer's settlements and credit. Each one renews its locks."""

    consumer: Count
    number: Count
    completed: Offsets
    settlements: Annotated[list[Settlement], Meta(max_length=BATCH_MESSAGES)]
    in_hand: Offsets
    credit_messages: Count
    credit_bytes: Count
    """Both count from the attachment on."""
    wake_deferred: bool


class Detach(Tagged):
    consumer: Count


class Query(Tagged):
    repeatable: ClassVar[bool] = True
    """Whether it may be sent again when its answer was lost."""


class Change(Query):
    repeatable = False


class Peek(Query):
    topic: Name
    subscription: Name | None
    after: After
    count: Count


class ListSubscriptions(Query):
    topic: Name | None


class ListDeadLetters(Query):
    topic: Name
    subscription: Name
    ids: Ids
    after: After


class ListMembers(Query):
    pass


class TryRight(Query):
    right: Right
    topic: Name


class ListTopics(Query):
    pass


class DeleteSubscription(Change):
    topic: Name
    subscription: Name


class ClearDeadLetters(Change):
    topic: Name
    subscription: Name
    ids: Ids
    after: After
    replay: bool


class Invite(Change):
    name: Name
    rights: Rights
    group: Name | None
    expires: Seconds
    replace: bool


class Grant(Change):
    name: Name
    rights: Rights


class Revoke(Change):
    name: Name
    rights: Rights | None


Question = (
    Peek
    | ListSubscriptions
    | ListDeadLetters
    | ListMembers
    | ListTopics
    | TryRight
    | DeleteSubscription
    | ClearDeadLetters
    | Invite
    | Grant
    | Revoke
)


class Request(Tagged):
    id: Count
    question: Question


Command = Resume | Redeem | Publish | Attach | Report | Detach | Request


class FromMember(Struct, array_like=True, gc=False):
    seen_bytes: Count
    """How much of the broker's payloads has arrived on this connection."""
    commands: Annotated[list[Command], Meta(max_length=MAX_COMMANDS)]


# From the broker, each only after the state that it reports is on disk.


class Welcome(Tagged):
    domain: str
    member: str
    max_body_bytes: int
    run: bytes
    rewound: bool


class Redeemed(Tagged):
    pass


class Published(Tagged):
    stream: bytes
    number: int
    refusal: Refusal | None = None


class Attached(Tagged):
    consumer: int
    subscription: int
    lost: list[int]
    """What it was holding, but may not keep."""


class Suspicion(IntEnum):
    """What is known of a message that a consumer held when it died."""

    NONE = 0
    ANNOUNCE = 1
    """Tell the broker before handing it to the program."""
    ISOLATE = 2
    """Also, handle nothing else meanwhile."""


class Deliver(Tagged):
    consumer: int
    sender: str
    attempt: int
    suspicion: Suspicion
    offsets: list[int]
    messages: Raw


class Reported(Tagged):
    consumer: int
    number: int
    drained: bool
    """Whether nothing more can be delivered to it now."""


class Detached(Tagged):
    consumer: int
    refusal: Refusal | None = None


class Response(Tagged):
    id: int
    refusal: Refusal | None
    answer: Raw


Event = Welcome | Redeemed | Published | Attached | Deliver | Reported | Detached | Response


class FromBroker(Struct, array_like=True, gc=False):
    stored: int
    """With the run that `Welcome` named, the store's `Mark`."""
    events: list[Event]


# Answers that come in pages. `last` is the next page's `after`, or None at the end.


class MessagePage(Struct, array_like=True):
    messages: list[Message]
    last: int | None


class DeadLetterPage(Struct, array_like=True):
    letters: list[DeadLetter]
    last: int | None


class Cleared(Struct, array_like=True):
    count: int
    last: int | None


FROM_MEMBER = msgspec.msgpack.Decoder(FromMember)
FROM_BROKER = msgspec.msgpack.Decoder(FromBroker)
MESSAGES: msgspec.msgpack.Decoder[list[Message]] = msgspec.msgpack.Decoder(
    Annotated[list[Message], Meta(min_length=1, max_length=BATCH_MESSAGES)]
)
