"""Seals messages on their way to a domain, many under one signature."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

from zspa.bus.domain import Publisher
from zspa.bus.message import MAX_PROPERTIES, Message, pack
from zspa.errors import Error, Forbidden, Invalid, TooLarge
from zspa.trust.origins import Claims
from zspa.trust.sealing import SIGNATURE, VIA, Sealer

_MAX_BATCH_BYTES = 1024 * 1024
_MOST_PROPERTIES = MAX_PROPERTIES - len([SIGNATURE, VIA])


def check_sealable(message: Message, claims: Claims) -> None:
    """What a domain or a receiver would refuse is an error now, and not that of a whole batch later."""
    pack(message)
    if SIGNATURE in message.properties or VIA in message.properties:
        raise Invalid(f"a sealed message cannot have a property {SIGNATURE!r} or {VIA!r}; rename it")
    if len(message.properties) > _MOST_PROPERTIES:
        raise TooLarge(f"a sealed message has at most {_MOST_PROPERTIES} properties; put the others in the body")
    if objection := claims.objection(message):
        raise Forbidden(f"the message cannot be sent: {objection}")


class SealedPublisher(Publisher):
    """A batch is sealed when it is full, or else on the loop's next turn. Nothing waits on a timer."""

    def __init__(self, plain: Publisher, sealer: Callable[[], Awaitable[Sealer]], claims: Claims, batch: int) -> None:
        self._plain = plain
        self._sealer = sealer
        self._claims = claims
        self._batch = batch
        self._unsealed: list[Message] = []
        self._unsealed_bytes = 0
        self._sealed: deque[Message] = deque()
        self._turn = asyncio.Lock()
        self._follow_up: asyncio.Task[None] | None = None
        self._error: Error | None = None

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            await super().__aexit__(kind, *details)
        finally:
            if self._follow_up:
                self._follow_up.cancel()

    async def send(self, message: Message) -> None:
        if self._error:
            raise self._error
        check_sealable(message, self._claims)
        self._unsealed.append(message)
        self._unsealed_bytes += len(message.body)
        if len(self._unsealed) >= self._batch or self._unsealed_bytes >= _MAX_BATCH_BYTES:
            await self._forward()
        elif not self._follow_up:
            self._follow_up = asyncio.create_task(self._forward_the_rest())

    async def flush(self) -> None:
        await self._forward()
        await self._plain.flush()

    async def _forward_the_rest(self) -> None:
        try:
            with suppress(Error):  # The next call raises it.
                while self._unsealed:
                    await self._forward()
        finally:
            self._follow_up = None

    async def _forward(self) -> None:
        """Cancelling it loses nothing: whoever comes next carries on."""
        async with self._turn:
            if self._error:
                raise self._error
            try:
                while self._sealed or self._unsealed:
                    if not self._sealed:
                        self._seal(await self._sealer())
                    await self._pass_on()
            except Error as error:
                self._error = error
                raise

    def _seal(self, sealer: Sealer) -> None:
        self._sealed.extend(sealer.seal(self._unsealed[: self._batch]))
        del self._unsealed[: self._batch]
        self._unsealed_bytes = 0

    async def _pass_on(self) -> None:
        sealed, send = self._sealed, self._plain.send
        while sealed:
            await send(sealed[0])
            sealed.popleft()
