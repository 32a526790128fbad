"""Consumes one topic, and settles each message as the engine decides."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from zspa.agent.config.settings import Receive
from zspa.agent.connectors.base import Faulted
from zspa.agent.model.messages import APPLIED, PARTLY_APPLIED, Disposition, ReceivedMessage
from zspa.agent.receive.intake import PATIENCE_SECONDS
from zspa.agent.runtime.sending import Sending
from zspa.agent.runtime.worker import Progress, Worker
from zspa.bus.options import MAX_PREFETCH
from zspa.errors import Error, LockLost
from zspa.kinds.duty import Duty
from zspa.trust.subscription import SealedDelivery, SealedSubscription

log = logging.getLogger(__name__)

_QUIET_SECONDS = 60
_MANY = 100
_TOP_UP_BYTES = 16 * 2**20
"""Thousands of large records would not fit in memory, nor in one entry of the ledger."""
_DEFERRED_PER_SECOND = 2000
"""The more messages wait, the less often all are tried again."""


class Receiving(Duty):
    def __init__(
        self, worker: Worker, sending: Sending, topic: str, blocks: list[Receive], on_progress: Callable[[], None]
    ) -> None:
        super().__init__(f"receiving {topic}")
        self._worker, self.sending, self._topic, self._blocks = worker, sending, topic, blocks
        self._on_progress = on_progress
        self._round: tuple[asyncio.Future[None], bool] | None = None
        self._deferred: set[str] = set()
        self._wake_at: float | None = None
        self._progress: Progress | None = None
        self._quiet_until = 0.0

    async def drain(self, *, last_call: bool) -> None:
        """Handle all that the domain has now. With `last_call` that includes what was deferred."""
        self._round = asyncio.get_running_loop().create_future(), last_call
        self.prompt.set()
        await self._round[0]

    def wake_soon(self) -> None:
        """Something has arrived that deferred messages may be waiting for."""
        if self._deferred and self._wake_at is None:
            self._wake_at = time.monotonic() + len(self._deferred) / _DEFERRED_PER_SECOND
            self.prompt.set()

    def gave_up(self, error: Error) -> None:
        super().gave_up(error)
        self._end_round(error)

    def _end_round(self, error: Error | None = None) -> None:
        if self._round and not (waiter := self._round[0]).done():
            waiter.set_exception(error) if error else waiter.set_result(None)
        self._round = None

    async def serve(self) -> None:
        domain = await self.sending.ready()
        limit = await self._worker.call(self._worker.engine.batch_size, domain.label, self._topic)
        subscription = domain.subscribe(
            self._topic,
            domain.member,
            accept_unsealed=any(block.accept_unsealed for block in self._blocks),
            subjects=[block.subject for block in self._blocks],
            prefetch=min(2 * limit, MAX_PREFETCH),
        )
        async with subscription:
            try:
                await self._consume(subscription, domain.label, limit)
            except Error as error:
                # Left without an exception, the subscription gives back what is in hand at the cost of no attempt.
                failure = error
        raise failure

    async def _consume(self, subscription: SealedSubscription, domain: str, limit: int) -> None:
        await subscription.wake_deferred()
        if self.problem and not (waiting := await subscription.poll(limit)):
            self.recovered()
        elif self.problem:
            await self._handle(subscription, domain, waiting, limit)
        while True:
            self.prompt.clear()
            if self._round:
                if last_call := self._round[1]:
                    await subscription.wake_deferred()
                while deliveries := await subscription.poll(limit):
                    await self._handle(subscription, domain, deliveries, limit, last_call)
                await subscription.flush()
                self._end_round()
            elif self._wake_at is not None and self._wake_at <= time.monotonic():
                self._wake_at = None
                await subscription.wake_deferred()
            elif deliveries := await self._receive(subscription, limit):
                await self._handle(subscription, domain, deliveries, limit)

    async def _receive(self, subscription: SealedSubscription, limit: int) -> Sequence[SealedDelivery]:
        """Empty if there is something else to do first."""
        receiving, prompted = (
            asyncio.ensure_future(subscription.receive(limit)),
            asyncio.ensure_future(self.prompt.wait()),
        )
        timeout = None if self._wake_at is None else self._wake_at - time.monotonic()
        try:
            await asyncio.wait([receiving, prompted], timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            prompted.cancel()
            receiving.cancel()
            await asyncio.wait([receiving])
        return [] if receiving.cancelled() else receiving.result()

    async def _handle(
        self,
        subscription: SealedSubscription,
        domain: str,
        deliveries: Sequence[SealedDelivery],
        limit: int,
        last_call: bool = False,
    ) -> None:
        if len(deliveries) >= _MANY:
            # More may be on their way, and a batch has its cost however small it is.
            deliveries = await _topped_up(subscription, deliveries, limit)
        try:
            outcomes = await self._take(domain, deliveries, last_call)
        except Faulted:
            # Only what comes behind a record can show that the fault is its own, and not an outage.
            before, deliveries = len(deliveries), await _topped_up(subscription, deliveries, limit)
            if len(deliveries) == before:
                raise
            outcomes = await self._take(domain, deliveries, last_call)
        self.recovered()
        for delivery, outcome in zip(deliveries, outcomes, strict=True):
            try:  # noqa: SIM105 - `suppress` costs as much as settling does
                await (delivery.complete() if outcome is APPLIED else self._settle(delivery, outcome))
            except LockLost:
                pass
        settled = [
            delivery.message.id
            for delivery, outcome in zip(deliveries, outcomes, strict=True)
            if outcome.fate not in ("waiting", "early")
        ]
        self._deferred.difference_update(settled)
        self.steps += len(settled)
        self._report(len(settled), is_behind=len(deliveries) > limit // 10)
        if APPLIED in outcomes or PARTLY_APPLIED in outcomes:
            self._on_progress()

    async def _take(self, domain: str, deliveries: Sequence[SealedDelivery], last_call: bool) -> list[Disposition]:
        messages = [
            ReceivedMessage(
                one.message.id, one.message.subject, one.message.body, one.sender, one.origin.id if one.origin else None
            )
            for one in deliveries
        ]
        return await self._worker.exclusively(self._worker.engine.take, domain, self._topic, messages, last_call)

    async def _settle(self, delivery: SealedDelivery, outcome: Disposition) -> None:
        match outcome.fate:
            case "discarded":
                await delivery.discard(outcome.reason)
            case "dead":
                await delivery.dead_letter(outcome.reason, outcome.description)
                self._warn_of_dead_letters(outcome.reason)
            case "waiting" | "early":
                self.steps += outcome is PARTLY_APPLIED or delivery.message.id not in self._deferred
                self._deferred.add(delivery.message.id)
                await delivery.defer(PATIENCE_SECONDS if outcome.fate == "early" else None)
            case _:
                await delivery.complete()

    def _warn_of_dead_letters(self, reason: str) -> None:
        """One broken constraint may refuse every record, so this is said once a minute at most."""
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _QUIET_SECONDS
            log.warning("%s: a record became a dead letter (%s); see `zspa-node dead-letters list`", self.name, reason)

    def _report(self, count: int, *, is_behind: bool) -> None:
        if is_behind:
            self._progress = self._progress or Progress(f"# messages of {self._topic} handled")
            self._progress.add(count)
        else:
            self._progress = None


async def _topped_up(
    subscription: SealedSubscription, deliveries: Sequence[SealedDelivery], limit: int
) -> list[SealedDelivery]:
    batch, size = list(deliveries), 0
    while len(batch) < limit and size < _TOP_UP_BYTES and (more := await subscription.poll(limit - len(batch))):
        batch += more
        size += sum([len(one.message.body) for one in more])
    return batch
