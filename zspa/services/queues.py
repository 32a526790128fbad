"""Works through a durable queue, several messages at a time."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from zspa.actors.tasks import all_of
from zspa.bus.domain import Delivery, Domain, Subscription
from zspa.bus.options import SubscriptionKeywords
from zspa.bus.signal import Signal
from zspa.errors import Damaged, Error, Full, LockLost, Rewound, Stopped, TimedOut, Unreachable
from zspa.services.postings import Posting, send_together
from zspa.trust.domain import SealedDomain
from zspa.trust.refusals import KeyMissing

log = logging.getLogger(__name__)

PASSING = (Unreachable, TimedOut, Full, Rewound, LockLost)
"""The troubles of a domain that may be over at the next attempt."""
RETRY_SECONDS = 1.0
_LOCK_SECONDS = 300.0
_LINGER_SECONDS = 0.05
_AT_ONCE = 50
"""A crowd of requests moves on in parts, so that the next process works on one while we work on another."""

Errand = Callable[[], Awaitable[None]]
_Job = Callable[[], Coroutine[Any, Any, None]]


async def settle(delivery: Delivery, outcome: Error | str | None) -> None:
    """Complete it, or discard it for a reason. An error that may pass has it retried, and any other dead-lettered."""
    if isinstance(outcome, (Damaged, Stopped)):
        raise outcome
    try:
        if outcome is None:
            await delivery.complete()
        elif isinstance(outcome, str):
            await delivery.discard(outcome)
        elif isinstance(outcome, (*PASSING, KeyMissing)):
            await delivery.retry(str(outcome))
        else:
            await delivery.dead_letter(outcome.code, str(outcome))
    except LockLost:
        return


class Queue:
    """`handle` says what a message calls for: something to publish, an errand to run, or a reason to discard it.

    The message is settled when that is done or has failed. What a run of messages publishes is sent together.
    """

    def __init__(
        self,
        domain: Domain,
        topic: str,
        handle: Callable[[Delivery], Posting | Errand | str],
        *,
        concurrency: int = 500,
        patience: float = 0,
        lingers: bool = False,
    ) -> None:
        """`patience` is the seconds that an errand may take, beyond those that it waits for the domain.

        If it `lingers`, messages are completed when the next ones arrive, or in a moment, and so need no commit of
        their own. It suits a `handle` that is cheap to repeat after a crash.
        """
        self._domain, self._topic, self._handle = domain, topic, handle
        self._concurrency, self._patience, self._lingers = concurrency, patience, lingers
        self._lingering: list[Delivery] = []
        self._in_hand: set[tuple[str, str]] = set()
        """The sender and id of each message that has been taken up and is not yet settled."""
        self._freed, self._began_lingering = Signal(), Signal()
        self._is_finishing = False

    async def work(self) -> None:
        """Until cancelled, or refused by the domain."""
        while True:
            try:
                await self._work_while_subscribed()
            except PASSING as error:
                log.debug("%s is subscribed to again: %s", self._topic, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def drain(self) -> bool:
        """Handle what is there now, and say whether there was anything."""
        found = False
        async with self._subscribed() as subscription:
            while deliveries := await subscription.poll(self._concurrency):
                await all_of(job() for job in await self._take_up(deliveries))
                await self._complete_lingering()
                found = True
        return found

    async def finish(self) -> None:
        """Take up nothing more, and wait for what is in hand."""
        self._is_finishing = True
        while self._in_hand:
            await asyncio.sleep(_LINGER_SECONDS)

    async def _work_while_subscribed(self) -> None:
        async with self._subscribed() as subscription:
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._receive(subscription, group))
                    group.create_task(self._end_lingering_in_time())
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None

    async def _receive(self, subscription: Subscription, group: asyncio.TaskGroup) -> None:
        """Hands the listening on and works on at once, so what it publishes shares a frame with the receipt."""
        while not (room := self._concurrency - len(self._in_hand)):
            await self._freed.wait()
        deliveries = await subscription.receive(min(room, _AT_ONCE))
        await self._complete_lingering()
        jobs = await self._take_up(deliveries)
        for job in jobs[1:]:
            group.create_task(job())
        group.create_task(self._receive(subscription, group))
        if jobs:
            await jobs[0]()

    async def _take_up(self, deliveries: Sequence[Delivery]) -> list[_Job]:
        """One job for each errand, and one for all that goes to a topic."""
        if self._is_finishing:
            # Leaving the subscription gives them back.
            await asyncio.Event().wait()
        jobs: list[_Job] = []
        by_topic: defaultdict[str, dict[Delivery, Posting]] = defaultdict(dict)
        for delivery in deliveries:
            if (name := _name(delivery)) in self._in_hand:
                # It has come again, as after a lost lock, while the first copy is still worked on.
                with suppress(LockLost):
                    await delivery.defer()
                continue
            self._in_hand.add(name)
            try:
                step = self._handle(delivery)
            except Error as error:
                await self._settle(delivery, error)
                continue
            if isinstance(step, Posting):
                by_topic[step.topic][delivery] = step
            elif isinstance(step, str):
                await self._settle(delivery, step)
            else:
                jobs.append(partial(self._run, delivery, step))
        return jobs + [partial(self._send, postings) for postings in by_topic.values()]

    async def _run(self, delivery: Delivery, errand: Errand) -> None:
        try:
            await errand()
        except Error as error:
            await self._settle(delivery, error)
        else:
            await self._settle(delivery, None)

    async def _send(self, postings: dict[Delivery, Posting]) -> None:
        failures = await send_together([*postings.values()])
        for position, delivery in enumerate(postings):
            await self._settle(delivery, failures.get(position))

    async def _settle(self, delivery: Delivery, outcome: Error | str | None) -> None:
        if outcome or not self._lingers:
            await self._settle_now(delivery, outcome)
            return
        self._lingering.append(delivery)
        self._began_lingering.fire()
        if len(self._lingering) > self._concurrency // 2:
            # They would soon leave no room for more.
            await self._complete_lingering()

    async def _end_lingering_in_time(self) -> None:
        while True:
            if not self._lingering:
                await self._began_lingering.wait()
            await asyncio.sleep(_LINGER_SECONDS)
            await self._complete_lingering()

    async def _complete_lingering(self) -> None:
        deliveries, self._lingering = self._lingering, []
        for delivery in deliveries:
            await self._settle_now(delivery, None)

    async def _settle_now(self, delivery: Delivery, outcome: Error | str | None) -> None:
        await settle(delivery, outcome)
        self._in_hand.remove(_name(delivery))
        self._freed.fire()

    @asynccontextmanager
    async def _subscribed(self) -> AsyncIterator[Subscription]:
        """On leaving, what is done is completed, and the rest goes back to the domain."""
        async with self._subscribe() as subscription:
            try:
                yield subscription
            finally:
                with suppress(Error):
                    await self._complete_lingering()
                self._in_hand.clear()

    def _subscribe(self) -> Subscription:
        # It holds no more than it works on, so that a competing instance gets the rest.
        options = SubscriptionKeywords(
            prefetch=self._concurrency, ordered=False, expired="discard", max_lock=_LOCK_SECONDS + self._patience
        )
        if isinstance(self._domain, SealedDomain):
            # Each handler decides of whom it takes an unsealed message.
            return self._domain.subscribe(self._topic, self._topic, accept_unsealed=True, **options)
        return self._domain.subscribe(self._topic, self._topic, **options)


def _name(delivery: Delivery) -> tuple[str, str]:
    return delivery.sender, delivery.message.id
