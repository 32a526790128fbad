"""Lends an actor's memberships and keys to commands, for remote domains and sealed messages."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from zspa.actors.actor import Actor
from zspa.actors.handlers import handler
from zspa.bus.domain import Delivery, Domain
from zspa.bus.options import SubscriptionKeywords
from zspa.bus.reports import DeadLetter, SubscriptionReport
from zspa.cli.reaching.pages import PAGE_MESSAGES, Received, pages, received
from zspa.errors import Error, Forbidden, NotFound
from zspa.kinds.actor import SiteActor
from zspa.kinds.domain_check import await_connection
from zspa.kinds.mistakes import suggest
from zspa.kinds.workbench import DeadQueue

_ABANDONED_SECONDS = 300
_QUIET_SECONDS = 0.25


class Delegate(Actor):
    """Runs beside a `SiteActor`, and answers its operator alone."""

    def __init__(self, actor: SiteActor) -> None:
        self._actor = actor
        self._streams: dict[int, AsyncGenerator[list[Any], None]] = {}
        self._expiries: dict[int, asyncio.Task[None]] = {}

    @staticmethod
    def name_beside(actor: str) -> str:
        return "delegate" if actor != "delegate" else "delegate.2"

    async def on_stop(self) -> None:
        for stream in list(self._streams):
            await self._end(stream)

    @handler
    async def domains(self) -> list[str]:
        self._check_sender()
        return list(self._actor.domains())

    @handler
    async def subscriptions(self, domain: str, topic: str | None) -> list[SubscriptionReport]:
        await await_connection(found := self._domain(domain))
        return await found.subscriptions(topic)

    @handler
    async def delete_subscription(self, domain: str, topic: str, name: str) -> None:
        await self._domain(domain).delete_subscription(topic, name)

    @handler
    async def follow(self, domain: str, topic: str, options: SubscriptionKeywords) -> int:
        """Start a temporary subscription, and return the number with which to ask for its messages."""
        return self._keep(_following(self._domain(domain), topic, options))

    @handler
    async def next_messages(self, stream: int) -> list[Received]:
        """Empty if nothing arrives for a moment."""
        return await self._next_page(stream)

    @handler
    async def list_dead_letters(self, domain: str, topic: str, subscription: str, ids: list[str] | None) -> int:
        """Start a listing, and return the number with which to ask for its pages."""
        return self._keep(pages(self._domain(domain).dead_letters(topic, subscription, ids)))

    @handler
    async def next_dead_letters(self, stream: int) -> list[DeadLetter]:
        """Empty at the end."""
        return await self._next_page(stream)

    @handler
    async def dead_queues(self, letters: int) -> list[DeadQueue]:
        """Of the domains that are connected, with their letters opened."""
        self._check_sender()
        connected = {name: domain for name, domain in self._actor.domains().items() if domain.problem is None}
        return await dead_queues(connected, letters, self._actor.open_dead_letter)

    @handler
    async def replay(self, domain: str, topic: str, subscription: str, ids: list[str] | None) -> int:
        return await self._domain(domain).replay(topic, subscription, ids)

    @handler
    async def purge(self, domain: str, topic: str, subscription: str, ids: list[str] | None) -> int:
        return await self._domain(domain).purge(topic, subscription, ids)

    @handler
    async def open_dead_letters(self, domain: str, letters: list[DeadLetter]) -> list[DeadLetter]:
        self._domain(domain)
        return [await self._actor.open_dead_letter(domain, letter) for letter in letters]

    @handler
    async def open_messages(self, domain: str, topic: str, page: list[Received]) -> list[Received]:
        self._domain(domain)
        return [await self._open(domain, topic, item) for item in page]

    async def _open(self, domain: str, topic: str, item: Received) -> Received:
        try:
            return Received(item.sender, await self._actor.open_message(domain, topic, item.message))
        except Error as error:
            return Received(item.sender, item.message, str(error))

    def _keep(self, stream: AsyncGenerator[list[Any], None]) -> int:
        # Random, so that a number from before a restart finds nothing.
        number = secrets.randbits(60)
        self._streams[number] = stream
        self._expiries[number] = self.after(_ABANDONED_SECONDS, self._end, number)
        return number

    async def _next_page(self, stream: int) -> list[Any]:
        self._check_sender()
        if stream not in self._streams:
            raise NotFound(f"{self._actor.place.name} has restarted, or was left waiting too long; run this again")
        self._expiries[stream].cancel()
        self._expiries[stream] = self.after(_ABANDONED_SECONDS, self._end, stream)
        return await anext(self._streams[stream], [])

    async def _end(self, stream: int) -> None:
        self._expiries.pop(stream, None)
        if ended := self._streams.pop(stream, None):
            with suppress(Error):
                await ended.aclose()

    def _domain(self, name: str) -> Domain:
        self._check_sender()
        domains = self._actor.domains()
        if name not in domains:
            raise NotFound(f"{self._actor.place.name} is in no domain {name!r}; {suggest(name, domains)}")
        return domains[name]

    def _check_sender(self) -> None:
        if self.sender != self._actor.place.operator_key:
            raise Forbidden("only the operator of this machine may ask that")


async def dead_queues(
    domains: Mapping[str, Domain], letters: int, opened: Callable[[str, DeadLetter], Awaitable[DeadLetter]]
) -> list[DeadQueue]:
    """The subscriptions that have dead letters, with at most `letters` of them in all."""
    queues = []
    for name, domain in domains.items():
        for report in [report for report in await domain.subscriptions() if report.dead]:
            first: list[DeadLetter] = []
            listing = domain.dead_letters(report.topic, report.name)
            while len(first) < letters and (letter := await anext(listing, None)):
                # No page shows the bodies, and together they may be too large to send.
                shown = await opened(name, letter)
                first.append(replace(shown, message=replace(shown.message, body=b"")))
            letters -= len(first)
            queues.append(DeadQueue(name, report.topic, report.name, report.dead, first))
    return queues


async def _following(domain: Domain, topic: str, options: SubscriptionKeywords) -> AsyncGenerator[list[Received], None]:
    async with domain.subscribe(topic, **options) as subscription:
        while True:
            deliveries: Sequence[Delivery] = ()
            with suppress(TimeoutError):
                deliveries = await asyncio.wait_for(subscription.receive(PAGE_MESSAGES), _QUIET_SECONDS)
            for delivery in deliveries:
                await delivery.complete()
            if not deliveries:
                yield []
            async for page in pages(received(deliveries)):
                yield page
