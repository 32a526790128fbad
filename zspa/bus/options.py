"""How a subscription selects and delivers messages."""

from typing import Annotated, Literal, TypedDict

import msgspec
from msgspec import Meta

from zspa.bus.message import Header, Properties
from zspa.errors import Invalid

MAX_PREFETCH = 10_000
Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class SubscriptionOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    subject: Header = "*"
    """Only messages whose subject fits this pattern."""
    properties: Properties = msgspec.field(default_factory=dict)
    """Only messages that have all of these property values."""
    start: Literal["oldest", "now"] = "oldest"
    """Where a new subscription begins. One that exists carries on where it was."""
    max_attempts: Annotated[int, Meta(ge=1, le=10**9)] = 10
    retry_delay: Seconds = 1.0
    """Seconds before the first retry. Each further one waits twice as long, with jitter, up to five minutes."""
    expired: Literal["dead-letter", "discard"] = "dead-letter"
    """What becomes of a message past its time to live."""
    prefetch: Annotated[int, Meta(ge=1, le=MAX_PREFETCH)] = 4000
    """The most unsettled messages that this consumer holds."""
    lock: Annotated[float, Meta(ge=0.5, le=3600)] = 60.0
    """Seconds for which a silent consumer keeps its messages. The client renews this while its event loop runs."""
    max_lock: Seconds = 600.0
    """Seconds after which a delivery that was taken but not settled counts as a failed attempt."""
    ordered: bool = True
    """False lets a domain give up order per key where it must, so that consumers in several processes can compete."""


class SubscriptionKeywords(TypedDict, total=False):
    """`SubscriptionOptions`, as the keyword arguments of `Domain.subscribe`."""

    subject: str
    properties: Properties
    start: Literal["oldest", "now"]
    max_attempts: int
    retry_delay: float
    expired: Literal["dead-letter", "discard"]
    prefetch: int
    lock: float
    max_lock: float
    ordered: bool


def subscription_options(keywords: SubscriptionKeywords) -> SubscriptionOptions:
    try:
        options = msgspec.convert(keywords, SubscriptionOptions)
        # Valid options can still hold a number or a text that cannot be sent.
        msgspec.msgpack.encode(options)
    except (ValueError, OverflowError, msgspec.ValidationError) as error:
        raise Invalid(f"cannot subscribe with these options: {error}".replace("`$.", "`")) from None
    return options
