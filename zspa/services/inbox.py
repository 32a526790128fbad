"""Waits for responses on a member's reply topic."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar, Literal

import msgspec

from zspa.bus.domain import Domain
from zspa.bus.message import Message
from zspa.errors import Error, NotFound, Stopped
from zspa.services.addresses import replies_of
from zspa.services.postings import Courier, Posting
from zspa.services.queues import PASSING, RETRY_SECONDS, settle

Opener = Callable[[Message], bytes | None]
"""Gives the document of a response, or None for what is not the one awaited."""

_BATCH = 500


class _Awaited(msgspec.Struct):
    open: Opener
    document: asyncio.Future[bytes]

    def fail(self, error: Error) -> None:
        if not self.document.done():
            self.document.set_exception(error)


class Inbox:
    """One temporary subscription for all the calls on a connected domain. It ends with the domain."""

    _open: ClassVar[dict[Domain, "Inbox"]] = {}

    def __init__(self, domain: Domain) -> None:
        self.prefix = secrets.token_hex(8)
        """Begins the subject of each response, so that other processes of this member do not get it."""
        self._domain = domain
        self._awaited: dict[str, _Awaited] = {}
        self._courier = Courier()
        self._attached = asyncio.Event()
        self._failure: Error | None = None
        self._task = asyncio.create_task(self._run())

    @classmethod
    async def of(cls, domain: Domain) -> "Inbox":
        inbox = cls._open[domain] = cls._open.get(domain) or cls(domain)
        await inbox._attached.wait()
        if inbox._failure:
            raise inbox._failure
        return inbox

    def ask(self, request: Posting, subject: str, opener: Opener) -> asyncio.Future[bytes]:
        """The response, or why the request was not sent. Call `forget` afterwards."""
        awaited = self._awaited[subject] = _Awaited(opener, asyncio.get_running_loop().create_future())
        self._courier.add(request, awaited.fail)
        return awaited.document

    def forget(self, subject: str) -> None:
        del self._awaited[subject]
        if not self._awaited:
            self._courier.give_up()

    async def _run(self) -> None:
        try:
            await self._listen_through_outages()
        except Error as error:
            self._failure = error
        finally:
            del self._open[self._domain]
            self._failure = self._failure or Stopped("the domain has been closed")
            self._attached.set()
            for awaited in self._awaited.values():
                awaited.fail(self._failure)

    async def _listen_through_outages(self) -> None:
        while True:
            try:
                # A temporary subscription ends during a long outage. The next one finds what came in between.
                await self._listen("oldest" if self._attached.is_set() else "now")
            except (*PASSING, NotFound):
                if not (self._attached.is_set() and self._awaited):
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    async def _listen(self, start: Literal["oldest", "now"]) -> None:
        topic, ours = replies_of(self._domain.member), f"{self.prefix}*"
        async with self._domain.subscribe(topic, subject=ours, start=start, expired="discard") as subscription:
            self._attached.set()
            while True:
                deliveries = await subscription.receive(_BATCH)
                for delivery in deliveries:
                    self._hand_over(delivery.message)
                # The callers go first, so that a next request shares a commit with these settlements.
                await asyncio.sleep(0)
                for delivery in deliveries:
                    await settle(delivery, None)

    def _hand_over(self, message: Message) -> None:
        awaited = self._awaited.get(message.subject)
        if awaited and not awaited.document.done() and (document := awaited.open(message)) is not None:
            awaited.document.set_result(document)


async def look_for(domain: Domain, subject: str, opener: Opener) -> bytes:
    """Wait for one response, which may have come long ago."""
    while True:
        with suppress(NotFound):
            async with domain.subscribe(replies_of(domain.member), subject=subject) as subscription:
                async for delivery in subscription:
                    await delivery.complete()
                    if (document := opener(delivery.message)) is not None:
                        return document
