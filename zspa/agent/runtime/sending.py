"""Empties the outbox into one domain, and sends what else is due there."""

import asyncio
import logging
from collections.abc import Callable

from zspa.agent.ledger.outbox import Shipment
from zspa.agent.operations.status import own_subscriptions
from zspa.agent.recovery import losses
from zspa.agent.runtime.worker import Worker
from zspa.bus.message import ORIGIN
from zspa.bus.reports import SubscriptionReport
from zspa.errors import Error, Forbidden, Full, NotAdmitted, TooLarge
from zspa.kinds.duty import Duty, pause
from zspa.trust.domain import SealedDomain

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.5


class Sending(Duty):
    def __init__(
        self, worker: Worker, name: str, find: Callable[[], SealedDomain], wanted: Callable[[str], set[str]]
    ) -> None:
        super().__init__(f"publishing to {name}")
        self._worker, self._engine, self._find, self._wanted = worker, worker.engine, find, wanted
        self._greeted: SealedDomain | None = None
        self._greeting = asyncio.Lock()
        self._draining = asyncio.Lock()

    @property
    def is_cut_off(self) -> bool:
        try:
            return self._find().problem is not None
        except NotAdmitted:
            return True

    async def ready(self) -> SealedDomain:
        """The domain, once we know that our ledger remembers all that we did there."""
        async with self._greeting:
            domain = self._find()
            if domain is not self._greeted:
                reports = own_subscriptions(domain, await domain.subscriptions())
                completed = {report.topic: report.completed for report in reports}
                checking = self._engine.check_memory(domain.label, completed)
                if await self._worker.call(losses.has_forgotten, self._engine.ledger, domain.label, completed):
                    await self._worker.steps(checking, "# rows read again")
                else:
                    # Waiting for a turn would keep every message of a first load back until its capture has ended.
                    await self._worker.call(next, checking, None)
                await self._drop_unneeded(domain, reports)
                self._greeted = domain
        return domain

    async def _drop_unneeded(self, domain: SealedDomain, reports: list[SubscriptionReport]) -> None:
        for report in reports:
            if report.topic not in self._wanted(domain.label) and not (report.backlog or report.dead):
                try:
                    await domain.delete_subscription(report.topic, report.name)
                    log.info("deleted the subscription to %s, which no receive block needs", report.topic)
                except Forbidden:
                    fix = "the broker's operator can, with `zspa-node subscriptions delete`"
                    log.warning("may not delete the subscription to %s, which is not needed; %s", report.topic, fix)

    async def serve(self) -> None:
        news = self._worker.has_news
        await self.drain()
        await pause(_IDLE_SECONDS, news)

    async def drain(self) -> None:
        """A topic that refuses does not hold up the others."""
        async with self._draining:
            domain, refusals = await self.ready(), dict[str, Error]()
            while shipment := await self._worker.call(self._engine.ledger.outbox.first, domain.label, refusals):
                try:
                    await self._send(domain, shipment)
                except (Forbidden, Full) as error:
                    refusals[shipment.route.topic] = error
            await self._worker.call(losses.follow_history, self._engine.ledger, domain.label, domain.history)
            if refusals:
                raise next(iter(refusals.values()))
            self.recovered()

    async def _send(self, domain: SealedDomain, shipment: Shipment) -> None:
        properties = {ORIGIN: domain.member, "agentid": domain.id}
        route, messages = shipment.route, shipment.messages
        try:
            async with domain.publisher(route.topic, len(messages) + 128, seal=route.seal) as publisher:
                for message in messages:
                    message.content_type, message.properties = "application/json", properties  # type: ignore[assignment]
                    await publisher.send(message)
        except TooLarge as error:
            await self._worker.call(self._engine.ledger.outbox.set_largest_aside, shipment, str(error))
        else:
            await self._worker.call(self._engine.ledger.outbox.confirm, shipment)
        self.steps += 1
