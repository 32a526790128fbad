"""One bus with its topics, as programs and agents see it, whatever engine is behind it."""

from abc import ABC, ABCMeta, abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import Literal, Self, Unpack

import msgspec

from zspa.bus.message import Message
from zspa.bus.options import SubscriptionKeywords
from zspa.bus.reports import DeadLetter, SubscriptionReport
from zspa.errors import Error

Right = Literal["publish", "subscribe", "relay"]


class AbstractStruct(msgspec.StructMeta, ABCMeta):
    """Lets a struct, which is made in C, implement an abstract class such as `Delivery`."""


DEFAULT_WINDOW = 2000
"""On a slow disk, half are being synced while the others arrive. A consumer holds twice as many by default, since its
round trip spans two commits, and it would otherwise fall behind a publisher that runs flat out.
"""


class Delivery(ABC):
    """A message that is ours until we settle it, once, in one of five ways.

    Settling returns at once; `Subscription.flush`, or leaving the subscription, waits until it is on disk.
    It raises `LockLost` if the message has gone back to the domain in the meantime.
    """

    __slots__ = ()

    message: Message
    sender: str
    """The member that published it, as the domain vouches."""
    attempt: int
    """1 the first time."""

    @abstractmethod
    async def complete(self) -> None:
        """Done with it."""

    @abstractmethod
    async def discard(self, reason: str) -> None:
        """Not wanted. It is dropped, and counted under `reason`."""

    @abstractmethod
    async def retry(self, description: str = "") -> None:
        """This attempt failed. It comes again after a back-off, or is dead-lettered if that was the last."""

    @abstractmethod
    async def defer(self, delay: float | None = None) -> None:
        """Not yet. Uses no attempt, and holds back later messages with its key.

        It comes again on `Subscription.wake_deferred`, or after `delay` seconds: by default one, doubling each time
        up to five minutes.
        """

    @abstractmethod
    async def dead_letter(self, reason: str, description: str = "") -> None:
        """It needs a person. It moves to the subscription's dead letters."""


class Subscription(ABC):
    """One consumer of a subscription, inside `async with`. It rides out lost connections.

    Leaving waits until settlements are on disk, and gives back what is unsettled. That costs an attempt only for
    deliveries in hand when an exception ends the block.
    """

    @abstractmethod
    async def __aenter__(self) -> Self: ...

    @abstractmethod
    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None: ...

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Delivery:
        return (await self.receive(1))[0]

    @abstractmethod
    async def receive(self, limit: int) -> Sequence[Delivery]:
        """Wait for a delivery, and return up to `limit` that are at hand. Cancelling it loses nothing."""

    @abstractmethod
    async def poll(self, limit: int) -> Sequence[Delivery]:
        """Like `receive`, but empty if the domain has nothing to deliver now."""

    @abstractmethod
    async def flush(self) -> None:
        """Wait until every settlement so far is on disk."""

    @abstractmethod
    async def wake_deferred(self) -> None:
        """Make every deferred message due now."""


class Publisher(ABC):
    """Publishes to one topic, in order, without waiting for each confirmation. Leaving `async with` flushes.

    After an error nothing further is stored through it, so a topic never holds a later message without the earlier.
    """

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None or issubclass(kind, Exception):
            await self.flush()

    @abstractmethod
    async def send(self, message: Message) -> None:
        """Waits only while a window's worth of messages is unconfirmed."""

    @abstractmethod
    async def flush(self) -> None:
        """Wait until every message sent so far is on disk."""


class Domain(ABC):
    """A durable bus. It connects and reconnects by itself; a call gives up after `timeout` seconds without progress."""

    timeout: float

    @property
    @abstractmethod
    def name(self) -> str:
        """What the domain calls itself. Known once it has been connected."""

    @property
    @abstractmethod
    def member(self) -> str:
        """Our name in the domain. Known once it has been connected."""

    @property
    @abstractmethod
    def url(self) -> str:
        """What to connect to next time. It never holds an invitation's secret."""

    @property
    @abstractmethod
    def history(self) -> str:
        """A token that changes when the domain turns out to have lost confirmed messages. It survives our restarts.

        Open subscriptions raise `Rewound` at that moment. A publisher that can, publishes everything again.
        """

    @property
    def identity(self) -> str:
        """The same for all of its members, and for no other domain. Known once it has been connected."""
        return self.history

    @property
    @abstractmethod
    def problem(self) -> Error | None:
        """Why it is not connected now, or None."""

    @abstractmethod
    async def connected(self) -> None:
        """Wait until it is connected, or raise why it is not."""

    async def try_right(self, right: Right, topic: str) -> bool:
        """Raise `Forbidden` unless we may do that on a topic, or on some topic that fits a pattern.

        It changes nothing, and returns False if the domain cannot tell in that way.
        """
        return False

    async def publish(self, topic: str, message: Message) -> None:
        """Returns once the message is on disk."""
        async with self.publisher(topic) as publisher:
            await publisher.send(message)

    @abstractmethod
    def publisher(self, topic: str, window: int = DEFAULT_WINDOW) -> Publisher: ...

    @abstractmethod
    def subscribe(self, topic: str, name: str | None = None, **options: Unpack[SubscriptionKeywords]) -> Subscription:
        """Consume the subscription `name`, made on first use. Without a name it is temporary, and ends with us."""

    @abstractmethod
    async def peek(self, topic: str, subscription: str | None = None, count: int = 10) -> list[Message]:
        """The oldest messages that a topic keeps, or that a subscription has not settled. Takes nothing."""

    @abstractmethod
    async def subscriptions(self, topic: str | None = None) -> list[SubscriptionReport]:
        """Our own, and all on the topics that we manage."""

    @abstractmethod
    async def delete_subscription(self, topic: str, name: str) -> None:
        """Deletes its backlog and dead letters too."""

    @abstractmethod
    def dead_letters(
        self, topic: str, subscription: str, ids: Sequence[str] | None = None
    ) -> AsyncIterator[DeadLetter]:
        """A subscription's dead letters in the order of publishing: all, or those with these message ids."""

    @abstractmethod
    async def replay(self, topic: str, subscription: str, ids: Sequence[str] | None = None) -> int:
        """Deliver dead letters again, to that subscription alone and with fresh attempts. Returns how many."""

    @abstractmethod
    async def purge(self, topic: str, subscription: str, ids: Sequence[str] | None = None) -> int:
        """Delete dead letters. Returns how many."""

    @abstractmethod
    async def close(self) -> None:
        """Disconnect. The node does this when it closes."""
