"""Publishes on a topic so that a subscription which is made at the same moment misses nothing."""

import asyncio
import itertools
import time

from pika.spec import BasicProperties

from brokers.adapter.engine import Receipt
from brokers.rabbitmq.connection import Channel
from brokers.rabbitmq.topology import Topology, exchange_of, tally_of
from zspa.errors import Error, NotFound, Unreachable

_FRESH_SECONDS = 0.05
"""An older tally is read again before publishing. That only spares repeats."""


class Outlet:
    """RabbitMQ may route a message before a new queue is bound, and add it to the history after that was copied.

    So a subscription raises the topic's tally between binding and copying, and a message counts as confirmed only if
    the tally is the same after it as before. Otherwise it is sent again, and readers drop the repeat.
    """

    def __init__(self, topology: Topology, channel: Channel, topic: str) -> None:
        self.channel = channel
        self._topology, self._topic, self._exchange = topology, topic, exchange_of(topic)
        self._tally, self._fresh_until = 0, 0.0
        self._tickets = itertools.count()
        self._unanswered: dict[int, tuple[Receipt, int, int]] = {}
        """By ticket: whom to tell, under which number, and the tally before the message."""
        self._stored: list[int] = []
        self._checking: asyncio.Task[None] | None = None

    async def publish(self, key: str, body: bytes, properties: BasicProperties, receipt: Receipt, number: int) -> None:
        if not self._unanswered and time.monotonic() > self._fresh_until:
            await self._read_tally()
        self.channel.publish(self._exchange, key, body, properties, self._told, ticket := next(self._tickets))
        self._unanswered[ticket] = receipt, number, self._tally

    def _told(self, ticket: int, error: Error | None) -> None:
        if error:
            receipt, number, _ = self._unanswered.pop(ticket)
            receipt(number, error)
        else:
            self._stored.append(ticket)
            self._checking = self._checking or asyncio.create_task(self._check())

    async def _check(self) -> None:
        while stored := self._stored:
            self._stored = []
            doubt = Unreachable(f"a subscription on {self._topic} was made while the message was on its way")
            try:
                tally = await self._read_tally()
            except Error as error:
                tally, doubt = None, Unreachable(str(error))
            for receipt, number, before in map(self._unanswered.pop, stored):
                receipt(number, None if before == tally else doubt)
        self._checking = None

    async def _read_tally(self) -> int:
        try:
            # A queue that is slow to answer is reported as empty, so nought is no tally.
            while not (tally := (await self.channel.count(tally_of(self._topic)))[0]):
                await self._topology.raise_tally(self._topic)
        except NotFound as error:
            raise Unreachable(str(error)) from None
        self._tally, self._fresh_until = tally, time.monotonic() + _FRESH_SECONDS
        return tally
