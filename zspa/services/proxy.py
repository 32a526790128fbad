"""The caching proxy: carries out on a domain what `Calls` decides."""

import asyncio
import logging
import time
from functools import partial
from typing import NamedTuple

from zspa.actors.tasks import all_of
from zspa.bus.domain import Delivery, Domain
from zspa.errors import Error, Full, Invalid, Stopped
from zspa.services import envelopes
from zspa.services.addresses import REQUESTS, queue_of, replies_of
from zspa.services.calls import Call, Calls
from zspa.services.envelopes import Envelope, without_sealing
from zspa.services.messages import PROXY, Response
from zspa.services.postings import Posting
from zspa.services.queues import PASSING, Errand, Queue
from zspa.services.replies import ReturnPath, Ticket
from zspa.services.service import take_request
from zspa.services.store import Store
from zspa.trust.domain import SealedDomain

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_TICKS_PER_COMMIT = 20
_TOLD_AT_ONCE = 500
_LONGEST_PAUSE_SECONDS = 30.0


class _Pause(NamedTuple):
    seconds: float
    until: float


class Proxy:
    """It forwards through the router, under the real caller's name, so the router's lists hold for it too."""

    def __init__(self, domain: Domain, member: str, router: str, calls: Calls, store: Store) -> None:
        self._domain, self._router, self._calls, self._store = domain, router, calls, store
        self._replies = replies_of(member)
        self._queues = [
            Queue(domain, queue_of(PROXY), self._take_request, lingers=True),
            Queue(without_sealing(domain), self._replies, self._take_response),
        ]
        self._unforwarded = set(calls.by_subject)
        self._telling: set[str] = set()
        self._refusals: dict[str, Error] = {}
        """By reply topic, why a waiter's response was refused. More such waiters would crowd out other callers."""
        self._pauses: dict[str, _Pause] = {}
        """By subject, for the ended calls whose waiters could not all be told."""

    async def work(self) -> None:
        await all_of([self._keep_time(), *(queue.work() for queue in self._queues)])

    async def drain(self) -> bool:
        await self._catch_up()
        return any([await queue.drain() for queue in self._queues])

    async def finish(self) -> None:
        await all_of(queue.finish() for queue in self._queues)

    async def _keep_time(self) -> None:
        while True:
            for _ in range(_TICKS_PER_COMMIT):
                await self._catch_up()
                await asyncio.sleep(_TICK_SECONDS)
            self._store.commit()

    async def _catch_up(self) -> None:
        """Time calls out, and do again what a crash or an outage cut short."""
        self._calls.expire(time.time())
        calls = self._calls.by_subject
        self._unforwarded, unforwarded = set(), [calls[each] for each in self._unforwarded if each in calls]
        now = time.monotonic()
        paused = {subject for subject, pause in self._pauses.items() if pause.until > now}
        ended = [call for subject, call in calls.items() if call.outcome and subject not in paused]
        await all_of([*(self._forward(call) for call in unforwarded if not call.outcome), *map(self._tell, ended)])

    def _take_request(self, delivery: Delivery) -> Posting | Errand:
        request, path = take_request(self._domain, PROXY, self._router, delivery)
        if request.live_time is None:
            raise Invalid("the request is not for the proxy")
        if refusal := self._refusals.get(path.topic):
            raise refusal.with_traceback(None)
        decision = self._calls.ask(request, path, time.time())
        if isinstance(decision, Response):
            return path.posting_of(self._domain, decision)
        return partial(self._save_and_forward, decision)

    async def _save_and_forward(self, call: Call | None) -> None:
        await self._saved()
        if call:
            await self._forward(call)

    async def _forward(self, call: Call) -> None:
        policy, ticket = self._calls.policy_of(call.service), Ticket(call.ticket)
        reply_to = f"{self._replies}.{call.subject}"
        envelope = Envelope(call.document, reply_to, call.caller, ticket.key, not self._is_sealed(call))
        try:
            await envelopes.posting_of(
                self._domain, REQUESTS, envelope, recipients=[self._router], id=call.subject, ttl=policy.timeout
            ).send()
        except (*PASSING, Stopped):
            self._unforwarded.add(call.subject)
        except Error as error:
            if not call.outcome:
                self._calls.fail(call, error)

    def _take_response(self, delivery: Delivery) -> Errand | str:
        call = self._calls.by_subject.get(delivery.message.subject)
        if not call or call.outcome:
            return "late"
        document = Ticket(call.ticket).open(delivery.message, accept_unsealed=not self._is_sealed(call))
        if document is None:
            return "forged"
        self._calls.answer(call, document, time.time())
        return partial(self._tell, call)

    async def _tell(self, call: Call) -> None:
        """What cannot be sent now stays saved, for `_catch_up`."""
        await self._saved()
        if call.subject in self._telling or call.subject not in self._calls.by_subject:
            return
        self._telling.add(call.subject)
        try:
            responses = self._calls.responses(call, time.time())
            for start in range(0, len(responses), _TOLD_AT_ONCE):
                await all_of(self._tell_one(call, *each) for each in responses[start : start + _TOLD_AT_ONCE])
        finally:
            self._telling.discard(call.subject)
        last = self._pauses.pop(call.subject, None)
        if call.subject in self._calls.by_subject:
            seconds = min(2 * last.seconds, _LONGEST_PAUSE_SECONDS) if last else _TICK_SECONDS
            self._pauses[call.subject] = _Pause(seconds, time.monotonic() + seconds)
        await self._saved()

    async def _tell_one(self, call: Call, path: ReturnPath, response: Response) -> None:
        try:
            await path.posting_of(self._domain, response).send()
        except Error as error:
            if isinstance(error, (*PASSING, Stopped)) and not isinstance(error, Full):
                return
            if self._calls.is_wanted(call, path, time.time()):
                if path.topic not in self._refusals:
                    log.warning("responses wait until the topic %s takes them: %s", path.topic, error)
                self._refusals[path.topic] = error
                return
            log.warning("a response of %s is given up, since nobody waits for it now: %s", response.service, error)
        self._refusals.pop(path.topic, None)
        self._calls.told(path, response)

    async def _saved(self) -> None:
        """Whatever is handled in one turn of the loop shares one commit."""
        await asyncio.sleep(0)
        self._store.commit()

    def _is_sealed(self, call: Call) -> bool:
        return isinstance(self._domain, SealedDomain) and self._calls.policy_of(call.service).seal
