"""The companion actor of one solution."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial

from zspa.actors.handlers import handler
from zspa.agent.config.settings import AgentSettings
from zspa.agent.connectors.base import open_connector
from zspa.agent.engine import Engine
from zspa.agent.ledger.ledger import LEDGER_FILE, Ledger
from zspa.agent.ledger.state import PeerNote
from zspa.agent.operations import conflicts, drift, held, hints, plan, status, trace
from zspa.agent.operations.hints import Offer
from zspa.agent.operations.reports import ConflictReport, Drift, Event, HoldReport, Plan, Preview
from zspa.agent.operations.status import Subscribed
from zspa.agent.runtime.housekeeping import Housekeeping
from zspa.agent.runtime.receiving import Receiving
from zspa.agent.runtime.sending import Sending
from zspa.agent.runtime.watching import TRIGGER_POLL_SECONDS, Watching
from zspa.agent.runtime.worker import Worker
from zspa.discretion import HIDDEN_IN_A_REPORT
from zspa.errors import ConfigError, Error, NotAdmitted
from zspa.kinds.actor import NO_ANSWER, Status
from zspa.kinds.duty import Duty
from zspa.kinds.failures import Failure, one_for_each_cause
from zspa.kinds.site import Place
from zspa.trust.actor import TrustingActor
from zspa.trust.domain import SealedDomain
from zspa.trust.records import Note
from zspa.trust.settings import split_topic

_FIGURES_SECONDS = 8


class Agent(TrustingActor):
    """Its duties run beside its handlers, and hand their work to one `Engine` on one thread."""

    def __init__(self, place: Place, settings: AgentSettings) -> None:
        super().__init__(place, settings)
        self._settings = settings
        self._worker = Worker(place)
        self._started: dict[Duty, asyncio.Task[None]] = {}
        self._achieved = 0
        self._failed: dict[Duty, Failure] = {}
        """The duties that have failed in a round of `run --once`."""

    async def on_start(self) -> None:
        await super().on_start()
        settings, worker, base = self._settings, self._worker, self.place.site.base
        connect = partial(open_connector, settings.solution_at(self.place))
        ledger = await worker.call(Ledger, self.place.folder / LEDGER_FILE, time.time)
        self._engine = worker.engine = Engine(settings, ledger, self, base, connect)
        self._housekeeping = Housekeeping(worker, lambda: list(self.sealed.values()))
        intervals = {block.table_name: settings.poll for block in settings.publish}
        triggered = [block.table_name for block in settings.publish if block.capture == "triggers"]
        intervals |= dict.fromkeys(triggered, min(settings.poll, TRIGGER_POLL_SECONDS))
        self._watching = [Watching(worker, table, interval) for table, interval in intervals.items()]
        self._sending = {
            name: Sending(worker, name or "the domain", partial(self._domain, name), self._wanted_topics)
            for name in dict.fromkeys(need.domain for need in settings.needs()) or self.sealed
        }
        received = dict.fromkeys(block.topic for block in settings.receive)
        self._receiving_by_topic = {topic: self._receiver(topic) for topic in received}
        self._receiving = list(self._receiving_by_topic.values())

    async def on_stop(self) -> None:
        try:
            await self._worker.close()
        finally:
            await super().on_stop()

    def _receiver(self, spelled: str) -> Receiving:
        domain, topic = split_topic(spelled)
        blocks = [block for block in self._settings.receive if block.topic == spelled]
        return Receiving(self._worker, self._sending[domain], topic, blocks, self._wake_deferred)

    def _wake_deferred(self) -> None:
        for receiving in self._receiving:
            receiving.wake_soon()

    def _domain(self, name: str | None) -> SealedDomain:
        return self.route(f"{name or ''}/topic")[0]

    def _wanted_topics(self, label: str) -> set[str]:
        routes = [split_topic(block.topic) for block in self._settings.receive]
        return {topic for domain, topic in routes if domain in (None, label)}

    def membership(self, domain: str | None) -> tuple[str, str]:
        sealed = self._domain(domain)
        return sealed.label, sealed.member

    def own_names(self) -> list[str]:
        return [sealed.member for sealed in list(self.sealed.values())]

    def peers(self, domain: str, topic: str) -> list[str]:
        return self.sealed[domain].peers(topic) if domain in self.sealed else []

    @property
    def _duties(self) -> list[Duty]:
        return [*self._watching, *self._sending.values(), *self._receiving, self._housekeeping]

    def _start(self, *duties: Duty) -> None:
        if not self._started:
            # Batches are many short-lived objects. By default the collector would walk all of SQLAlchemy for each.
            # With a threshold above what one batch makes, it does not walk the batch either.
            gc.freeze()
            gc.set_threshold(100_000)
        for duty in duties:
            if duty not in self._started:
                self._started[duty] = self.start_task(duty.keep_up())

    @handler
    async def begin(self) -> None:
        await _despite_outages(self._worker.call(self._engine.open))
        await super().begin()
        self._start(*self._duties)
        connector = await self._worker.call(lambda: self._engine.context.connector)
        self.start_task(connector.watch(self._look_now))

    @handler
    async def drain(self) -> None:
        """The batch in hand is applied and settled, and the outbox is sent. A capture goes on at the next start."""
        await self._end(self._watching)
        async with self._worker.turn:
            await self._end(self._receiving)
        for sending in self._sending.values():
            if not sending.is_cut_off:
                await _despite_outages(sending.drain())

    async def _end(self, duties: Sequence[Duty]) -> None:
        ending = [self._started[duty] for duty in duties if self._started[duty].cancel()]
        await asyncio.gather(*ending, return_exceptions=True)

    def _look_now(self) -> None:
        for watching in self._watching:
            watching.prompt.set()

    @handler
    async def run_round(self, first: bool) -> bool:
        """Sending and receiving go on between rounds too, so that one agent applies while another still captures.

        A duty that fails is left out of later rounds, and the others go on.
        """
        await self._worker.call(self._engine.open)
        failed_before = set(self._failed)
        exchange = asyncio.ensure_future(super().run_round(first))
        self._start(*self._sending.values(), *self._receiving)
        try:
            for watching in self._watching if first else ():
                await self._attempt(watching, watching.look())
            await asyncio.wait([exchange])
        finally:
            exchange.cancel()
        # A domain that has been out of reach is not waited for again.
        cut_off = [sending for sending in self._sending.values() if sending.is_cut_off]
        lost = cut_off if exchange.exception() else [sending for sending in cut_off if sending in self._failed]
        receivers = [one for one in self._receiving if one not in failed_before and one.sending not in lost]
        for last_call in False, True:
            for receiving in receivers:
                await self._attempt(receiving, receiving.drain(last_call=last_call))
        if self._housekeeping not in failed_before:
            await self._attempt(self._housekeeping, self._housekeeping.tend())
        for sending in self._sending.values():
            if sending not in failed_before and sending not in lost:
                await self._attempt(sending, sending.drain())
        before, self._achieved = self._achieved, sum(duty.steps for duty in self._duties)
        if exchange.result() or self._achieved != before:
            return True
        return self._housekeeping not in self._failed and await self._worker.call(self._engine.has_orders)

    async def _attempt(self, duty: Duty, work: Awaitable[object]) -> None:
        try:
            await work
        except ConfigError:
            raise
        except Error as error:
            self._failed[duty] = Failure.of(error, duty.name)

    def failed_work(self) -> list[Failure]:
        return list(self._failed.values())

    @handler
    async def unproven_work(self) -> list[str]:
        unproven = [duty for duty in self._duties if not duty.has_succeeded]
        # A receiver for which no message waits has no occasion to succeed, and nothing left to fail at.
        quiet = {topic: one for topic, one in self._receiving_by_topic.items() if one in unproven and not one.failure}
        for subscribed in await status.subscriptions(self.sealed.values()) if quiet else ():
            topic = subscribed.report.topic
            if not subscribed.report.backlog:
                done = [quiet.get(topic), quiet.get(f"{subscribed.domain}/{topic}")]
                unproven = [duty for duty in unproven if duty not in done]
        return [duty.name for duty in unproven]

    async def on_note(self, domain: SealedDomain, note: Note) -> None:
        heard = PeerNote(domain.label, note.topic, note.peer, note.kind, note.body)
        await self._worker.call(self._engine.hear, heard)
        self._housekeeping.prompt.set()
        self._wake_deferred()

    @handler
    async def status(self) -> Status:
        trusting, subscriptions = await asyncio.gather(super().status(), status.subscriptions(self.sealed.values()))
        failing = [duty.failure for duty in self._duties if duty.failure]
        unsaid = [one for one in failing if not any(one.whole in said for said in trusting.problems)]
        wordings = {one.line(records=True): one.line(records=False) for one in one_for_each_cause(unsaid)}
        problems = [*trusting.problems, *wordings]
        try:
            own = await asyncio.wait_for(self._own_status(subscriptions), _FIGURES_SECONDS if problems else None)
        except TimeoutError:
            # Its thread is waiting for a solution that is down. That says more than silence would.
            return Status(NO_ANSWER, problems=problems, without_records=wordings)
        for event in own.details["lately"]:
            # The reason is in fixed words. What follows it describes the message.
            reason, _, description = event["why"].partition(": ")
            if description:
                wordings[event["why"]] = f"{reason}: {HIDDEN_IN_A_REPORT}"
        progress = self._worker.progress
        summary = f"{own.summary}; {progress}" if progress and progress.count else own.summary
        attention, measures = trusting.attention + own.attention, trusting.measures + own.measures
        return Status(summary, trusting.details | own.details, problems, attention, measures, own.remarks, wordings)

    async def _own_status(self, subscriptions: list[Subscribed]) -> Status:
        senders = self._trusted_senders()
        has_heard_all = await self._worker.call(hints.has_heard_from, self._engine.ledger, senders)
        arguments = self._engine, self.place.name, subscriptions, self._wanted_topics, has_heard_all
        own = await self._worker.call(status.of, *arguments)
        own.remarks.extend(hints.untrusted_topics(self._settings, senders) if self._started else ())
        return own

    @handler
    async def trusted_senders(self) -> dict[str, list[str]]:
        """The peers that it trusts on each topic that it receives, as its blocks spell that."""
        return self._trusted_senders()

    def _trusted_senders(self) -> dict[str, list[str]]:
        senders = {}
        for spelled in self._receiving_by_topic:
            # That a domain has not been joined is reported as a problem.
            with suppress(NotAdmitted):
                domain, topic = self.route(spelled)
                senders[spelled] = domain.peers(topic)
        return senders

    @handler
    async def offers(self) -> list[Offer]:
        return await self._worker.call(hints.offers, self._engine.ledger)

    @handler
    async def preview(self) -> list[Preview]:
        """The first of the messages that it would publish now."""
        return (await self._worker.exclusively(plan.publishing, self._engine))[1]

    @handler
    async def plan(self, previews: list[Preview]) -> Plan:
        """`previews` are those of the file's other agents."""
        waiting = await plan.waiting(self._settings, self.route)
        return await self._worker.exclusively(plan.make, self._engine, waiting + previews)

    @handler
    async def trace(self, kind: str, key: str) -> list[Event]:
        return await self._worker.call(trace.history, self._engine, kind, key)

    @handler
    async def drift(self, repair: bool) -> Drift:
        await self._worker.steps(drift.find(self._engine, repair, found := Drift()), "# records compared")
        return found

    @handler
    async def resync(self, new_database: bool) -> list[str]:
        """Returns the topics whose publishers are asked."""
        topics = await self._worker.exclusively(self._engine.resync, new_database)
        self._housekeeping.prompt.set()
        return topics

    @handler
    async def conflicts(self) -> list[ConflictReport]:
        return await self._worker.call(conflicts.open_ones, self._engine.ledger)

    @handler
    async def resolve(self, numbers: list[int] | None, use_loser: bool) -> int:
        return await self._worker.exclusively(conflicts.resolve, self._engine, numbers, use_loser)

    @handler
    async def held(self) -> list[HoldReport]:
        return await self._worker.call(held.listing, self._engine.ledger)

    @handler
    async def rule(self, numbers: list[int] | None, release: bool, onto: str | None) -> int:
        """Release or drop what is held: all, or those with these numbers."""
        return await self._worker.exclusively(held.rule, self._engine, numbers, release, onto)

    @handler
    async def remove_triggers(self) -> list[str]:
        return await self._worker.exclusively(lambda: self._engine.context.connector.remove_triggers())


async def _despite_outages(work: Awaitable[object]) -> None:
    try:
        await work
    except ConfigError:
        raise
    except Error:
        pass
