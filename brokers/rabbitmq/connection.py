"""pika's connection and channels, with calls that can be awaited and errors that are ours."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import pika
import pika.channel
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.exceptions import AMQPError, ChannelClosedByBroker
from pika.spec import Basic, BasicProperties

from brokers.adapter.engine import Receipt
from brokers.adapter.location import Location
from zspa.errors import Error, Forbidden, Full, InUse, Invalid, NotAdmitted, NotFound, TooLarge, Unreachable, WrongKey

_HEARTBEAT_SECONDS = 15
_ANSWER_SECONDS = 20
_CLOSING_SECONDS = 0.4
_KINDS: dict[int, type[Error]] = {403: Forbidden, 404: NotFound, 405: InUse, 406: Invalid}
_PRECONDITIONS: dict[str, type[Error]] = {
    "is larger than": TooLarge,
    # Ends a channel that has held a message for `consumer_timeout`.
    "delivery acknowledgement": Unreachable,
    # Said of a stream that another client is still making.
    "does not have a replica": Unreachable,
}
"""These share the code 406."""

# pika logs every refusal as an error, with a traceback. Ours say the same to whoever has to know.
logging.getLogger("pika").setLevel(logging.CRITICAL)


def _resolve(future: asyncio.Future[Any], value: object) -> None:
    if not future.done():
        future.set_result(value)


async def _unless(ended: asyncio.Future[Error], answer: asyncio.Future[Any]) -> Any:
    await asyncio.wait([ended, answer], timeout=_ANSWER_SECONDS, return_when=asyncio.FIRST_COMPLETED)
    if answer.done():
        return answer.result()
    raise ended.result() if ended.done() else Unreachable("RabbitMQ does not answer")


class Connection:
    def __init__(self, location: Location) -> None:
        loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[Error] = loop.create_future()
        self.opened: asyncio.Future[object] = loop.create_future()
        self._alarm: str | None = None
        host, port = random.choice(location.servers)
        self._place, tls = f"{host}:{port}", location.tls()
        parameters = pika.ConnectionParameters(
            host,
            port,
            location.path or "/",
            pika.PlainCredentials(location.user or "guest", location.password or "guest"),
            heartbeat=_HEARTBEAT_SECONDS,
            ssl_options=pika.SSLOptions(tls, host) if tls else None,
            client_properties={"connection_name": location.options.member or "zspa"},
        )
        self._raw = AsyncioConnection(parameters, self.opened.set_result, self._never_opened, self._closed)
        self._raw.add_on_connection_blocked_callback(self._was_blocked)
        self._raw.add_on_connection_unblocked_callback(self._was_unblocked)

    async def open(self) -> None:
        try:
            await _unless(self.lost, self.opened)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        with suppress(AMQPError):
            self._raw.close()
        await asyncio.wait([self.lost], timeout=_CLOSING_SECONDS)

    def check_room(self) -> None:
        if self._alarm:
            raise Full(f"RabbitMQ at {self._place} takes no messages while it is {self._alarm}; give it more")

    async def channel(self) -> "Channel":
        self.check_room()
        opened: asyncio.Future[object] = asyncio.get_running_loop().create_future()
        try:
            channel = Channel(self._raw.channel(on_open_callback=opened.set_result), self.loss)
        except AMQPError:
            raise self.loss() from None
        try:
            await _unless(channel.ended, opened)
        except BaseException:
            channel.abandon()
            raise
        return channel

    @asynccontextmanager
    async def scratch(self) -> AsyncIterator["Channel"]:
        """A channel for a few calls. A refusal closes the channel, and so must not happen on a shared one."""
        channel = await self.channel()
        try:
            yield channel
        finally:
            await channel.close()

    def loss(self) -> Error:
        return Unreachable(f"the connection to RabbitMQ at {self._place} was lost")

    def _was_blocked(self, _: object, frame: Any) -> None:
        """Until its alarm clears, the server reads nothing more from this connection."""
        self._alarm = frame.method.reason

    def _was_unblocked(self, *_: object) -> None:
        self._alarm = None

    def _closed(self, _: object, reason: BaseException) -> None:
        _resolve(self.lost, self.loss())

    def _never_opened(self, _: object, reason: BaseException) -> None:
        text, place = repr(reason), self._place
        error: Error = Unreachable(f"RabbitMQ at {place} cannot be reached; check that it runs")
        if "CERTIFICATE_VERIFY_FAILED" in text:
            error = WrongKey(f"the certificate of RabbitMQ at {place} is not trusted; check `ca`")
        elif "ACCESS_REFUSED" in text:
            error = NotAdmitted(f"RabbitMQ at {place} does not accept this user and password")
        elif "NOT_ALLOWED" in text:
            error = Forbidden(f"RabbitMQ at {place} has no such virtual host, or does not let this user in")
        _resolve(self.lost, error)


class Channel:
    def __init__(self, raw: pika.channel.Channel, loss: Callable[[], Error]) -> None:
        self.raw = raw
        self.ended: asyncio.Future[Error] = asyncio.get_running_loop().create_future()
        self._loss = loss
        self._unconfirmed: dict[int, tuple[Receipt, int]] = {}
        self._published = 0
        self._first_unconfirmed = 1
        raw.add_on_close_callback(self._closed)

    async def call(self, method: Callable[..., object], *arguments: object, **keywords: object) -> Any:
        """Call a method of `raw`, and return the server's answer."""
        answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self.tell(method, *arguments, callback=lambda frame: _resolve(answer, frame.method), **keywords)
        return await _unless(self.ended, answer)

    def tell(self, method: Callable[..., object], *arguments: object, **keywords: object) -> None:
        try:
            method(*arguments, **keywords)
        except AMQPError:
            raise self.ended.result() if self.ended.done() else self._loss() from None

    async def count(self, queue: str) -> tuple[int, int]:
        """A queue's ready messages and its consumers. Both are 0 if a quorum queue is slow to tell."""
        found = await self.call(self.raw.queue_declare, queue, passive=True)
        return found.message_count, found.consumer_count

    async def has_emptied(self, queue: str) -> bool:
        """Whether all that was ready in a queue which this channel consumes has arrived."""
        ready, consumers = await self.count(queue)
        if ready or not consumers:
            return False
        # The channel answers a second question only after passing on what the queue sent before the first answer.
        await self.count(queue)
        return True

    async def consume(self, queue: str, window: int, callback: Callable[..., None], **arguments: object) -> None:
        await self.call(self.raw.basic_qos, prefetch_count=window)
        await self.call(self.raw.basic_consume, queue, callback, arguments=arguments)

    async def ask_for_confirmations(self) -> None:
        await self.call(self.raw.confirm_delivery, self._confirmed)
        self.raw.add_on_return_callback(lambda *_: self.abandon())

    def publish(
        self, exchange: str, key: str, body: bytes, properties: BasicProperties, receipt: Receipt, number: int
    ) -> None:
        """RabbitMQ confirms a message that no queue took, but returns it first, which ends this channel."""
        self.tell(self.raw.basic_publish, exchange, key, body, properties, True)
        self._published += 1
        self._unconfirmed[self._published] = receipt, number

    async def store(self, exchange: str, key: str, letters: list[tuple[BasicProperties, bytes]]) -> None:
        outcomes: list[asyncio.Future[Error | None]] = [asyncio.get_running_loop().create_future() for _ in letters]
        for number, (properties, body) in enumerate(letters):
            self.publish(exchange, key, body, properties, lambda each, error: _resolve(outcomes[each], error), number)
        for outcome in outcomes:
            if error := outcome.result() if outcome.done() else await _unless(self.ended, outcome):
                # These queues have no limit, but refuse while another client is still making them.
                raise Unreachable(str(error)) if isinstance(error, Full) else error

    def abandon(self) -> None:
        # pika would cancel the consumers first, and a quorum queue would then take their messages back out of order.
        self.raw._consumers.clear()
        with suppress(AMQPError):
            self.raw.close()
        self._fail_unconfirmed(Unreachable("RabbitMQ has not stored the message"))

    async def close(self) -> None:
        self.abandon()
        await asyncio.wait([self.ended], timeout=_CLOSING_SECONDS)

    def _confirmed(self, frame: Any) -> None:
        method = frame.method
        refusal = None
        if isinstance(method, Basic.Nack):
            refusal = Full("RabbitMQ refuses the message: a queue is full, or has lost its quorum")
        first = self._first_unconfirmed if method.multiple else method.delivery_tag
        for tag in range(first, method.delivery_tag + 1):
            if pending := self._unconfirmed.pop(tag, None):
                pending[0](pending[1], refusal)
        if first == self._first_unconfirmed:
            self._first_unconfirmed = method.delivery_tag + 1

    def _closed(self, _: object, reason: BaseException) -> None:
        error = self._loss()
        if isinstance(reason, ChannelClosedByBroker):
            by_wording = (kind for wording, kind in _PRECONDITIONS.items() if wording in reason.reply_text)
            kind = next(by_wording, _KINDS.get(reason.reply_code, Unreachable))
            error = kind(f"RabbitMQ refuses: {reason.reply_text}")
        _resolve(self.ended, error)
        self._fail_unconfirmed(Unreachable(str(error)) if isinstance(error, NotFound) else error)

    def _fail_unconfirmed(self, error: Error) -> None:
        unconfirmed, self._unconfirmed = self._unconfirmed, {}
        for receipt, number in unconfirmed.values():
            receipt(number, error)
