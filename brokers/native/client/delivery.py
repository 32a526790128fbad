"""A delivery from our own broker."""

from typing import TYPE_CHECKING

import msgspec

from brokers.native.protocol import SettleAction, Settlement
from zspa.bus.domain import AbstractStruct, Delivery
from zspa.bus.message import Message
from zspa.bus.settling import check_delay, check_reason, fit_description
from zspa.errors import Error

if TYPE_CHECKING:
    from brokers.native.client.consumer import Consumer


class NativeDelivery(msgspec.Struct, Delivery, metaclass=AbstractStruct, eq=False, gc=False):
    _consumer: "Consumer"
    offset: int
    message: Message
    sender: str
    attempt: int
    taken_at: float = 0.0
    settlement: Settlement | None = None
    """How it was settled, unless it was completed."""
    lost: Error | None = None
    """Why it can no longer be settled, if that is not because it has been."""

    async def complete(self) -> None:
        self._consumer.settle(self)

    async def discard(self, reason: str) -> None:
        self._consumer.settle(self, Settlement(self.offset, SettleAction.DISCARD, check_reason(reason)))

    async def retry(self, description: str = "") -> None:
        self._consumer.settle(
            self, Settlement(self.offset, SettleAction.RETRY, description=fit_description(description))
        )

    async def defer(self, delay: float | None = None) -> None:
        self._consumer.settle(self, Settlement(self.offset, SettleAction.DEFER, delay=check_delay(delay)))

    async def dead_letter(self, reason: str, description: str = "") -> None:
        settlement = Settlement(
            self.offset, SettleAction.DEAD_LETTER, check_reason(reason), fit_description(description)
        )
        self._consumer.settle(self, settlement)

    def __repr__(self) -> str:
        return f"<Delivery of {self.message.id}, attempt {self.attempt}>"
