"""Carries one topic one way."""

import hashlib
import time
from collections.abc import Awaitable, Sequence

from msgspec.structs import replace

from zspa.bridge.senders import RecentSenders
from zspa.bus.domain import Delivery, Domain
from zspa.bus.message import Message, Properties
from zspa.errors import Full, Invalid, LockLost, TooLarge
from zspa.trust.sealing import VIA

BATCH = 2000


def mark_of(domain: Domain) -> str:
    """What `via` calls a domain. Not its name, which every shop may share."""
    return hashlib.blake2b(domain.identity.encode(), digest_size=6).hexdigest()


class Carrier:
    """A message's `via` lists the domains that it has left, and it is never carried into one of those."""

    def __init__(self, topic: str, senders: RecentSenders) -> None:
        self.carried = 0
        self._topic = topic
        self._senders = senders

    async def carry(self, deliveries: Sequence[Delivery], source: Domain, target: Domain) -> None:
        """Each is settled only once the target has confirmed it. A source hands out one message per key at a time."""
        here, there = mark_of(source), mark_of(target)
        first_mark: Properties = {VIA: here}
        bound, uses, leaving = [], [], []
        for delivery in deliveries:
            message = delivery.message
            via = str(message.properties[VIA]).split() if VIA in message.properties else None
            if via and there in via:
                await _unless_lost(delivery.discard("came from there"))
            else:
                bound.append((delivery, {VIA: " ".join([*via, here])} if via else first_mark))
                uses.append((message.id, via[0] if via else delivery.sender))
        first_users = self._senders.first_users(uses, time.time())
        for (delivery, mark), (_, origin), first in zip(bound, uses, first_users, strict=True):
            if first != origin:
                description = "another sender has just used the same id; replay it in 20 minutes"
                await _unless_lost(delivery.dead_letter("id in use", description))
            else:
                message = delivery.message
                leaving.append((delivery, replace(message, properties=message.properties | mark)))
        await self._publish(leaving, target)

    async def _publish(self, leaving: list[tuple[Delivery, Message]], target: Domain) -> None:
        """A refused batch is halved, to find the message at fault or as many as there is room for."""
        try:
            async with target.publisher(self._topic, BATCH) as publisher:
                for _, message in leaving:
                    await publisher.send(message)
        except (TooLarge, Invalid, Full) as refusal:
            if half := len(leaving) // 2:
                await self._publish(leaving[:half], target)
                await self._publish(leaving[half:], target)
            elif isinstance(refusal, Full):
                raise
            else:
                await _unless_lost(leaving[0][0].dead_letter("refused by the target", str(refusal)))
            return
        self.carried += len(leaving)
        for delivery, _ in leaving:
            await _unless_lost(delivery.complete())


async def _unless_lost(settling: Awaitable[None]) -> None:
    try:  # noqa: SIM105 - `suppress` costs as much as settling does
        await settling
    except LockLost:
        pass
