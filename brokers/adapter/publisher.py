"""`Publisher` on an engine."""

import asyncio
import time

from brokers.adapter.engine import Engine
from brokers.adapter.link import PAUSE_SECONDS, Link
from zspa.bus.domain import Publisher
from zspa.bus.message import Message, pack
from zspa.bus.signal import Signal
from zspa.errors import Error, Unreachable


class EnginePublisher(Publisher):
    """An engine may lose or refuse one message and store the next, so a key has only one on its way at a time."""

    def __init__(self, link: Link, topic: str, window: int) -> None:
        self._link, self._topic, self._window = link, topic, window
        self._engine: Engine | None = None
        self._unconfirmed: dict[int, Message] = {}
        self._keys: set[str | None] = set()
        self._lost: list[int] = []
        self._lost_at = 0.0
        self._sent = self._confirmed = 0
        self._trouble: Error | None = None
        self._refusal: Error | None = None
        self._answered = Signal()

    async def send(self, message: Message) -> None:
        pack(message)
        while not (engine := self._engine) or len(self._unconfirmed) >= self._window or message.key in self._keys:
            await self._await_progress()
        number = self._sent = self._sent + 1
        self._unconfirmed[number] = message
        if message.key is not None:
            self._keys.add(message.key)
        await self._publish(engine, number)

    async def flush(self) -> None:
        while self._unconfirmed:
            await self._await_progress()

    async def _await_progress(self) -> None:
        """Return once a message is confirmed, or the first one can be sent."""
        deadline, before = time.monotonic() + self._link.timeout, self._confirmed
        while not self._refusal:
            if not self._engine:
                await self._resume()
            if self._confirmed > before or (self._engine and not self._unconfirmed):
                return
            if time.monotonic() > deadline:
                raise self._link.problem or self._trouble or self._link.silence()
            if self._engine:
                await self._answered.wait(deadline - time.monotonic())
        raise self._refusal

    async def _resume(self) -> None:
        if self._lost:
            # Counted from the loss, so that publishers which are flushed in turn do not add up their pauses.
            await asyncio.sleep(self._lost_at + PAUSE_SECONDS - time.monotonic())
        engine = await self._link.persist(self._prepared)
        self._engine = None if self._refusal else engine
        self._lost.sort(reverse=True)
        while self._lost and self._engine:
            await self._publish(engine, self._lost.pop())

    async def _prepared(self, engine: Engine) -> Engine:
        await engine.prepare(self._topic)
        return engine

    async def _publish(self, engine: Engine, number: int) -> None:
        try:
            await engine.publish(self._topic, self._link.member, self._unconfirmed[number], self._receipt, number)
        except Error as error:
            self._receipt(number, error)

    def _receipt(self, number: int, error: Error | None) -> None:
        if error is None:
            self._keys.discard(self._unconfirmed.pop(number).key)
            self._confirmed += 1
        elif isinstance(error, Unreachable):
            self._engine, self._trouble, self._lost_at = None, error, time.monotonic()
            self._lost.append(number)
        else:
            self._engine, self._refusal = None, self._refusal or error
        self._answered.fire()
