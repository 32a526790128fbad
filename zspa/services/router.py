"""Passes each request to its service's queue, and vouches for its caller."""

from collections import Counter
from functools import partial

from msgspec.structs import replace

from zspa.bus.administration import Administration
from zspa.bus.domain import Delivery
from zspa.bus.names import OPERATOR
from zspa.errors import Error, Forbidden, Invalid, Stopped, TooLarge
from zspa.services import envelopes
from zspa.services.access import Access, ServiceEntry
from zspa.services.addresses import REQUESTS, queue_of
from zspa.services.caller import Caller
from zspa.services.canonical import read_request, salvage_request, write_request
from zspa.services.envelopes import Arrival, Envelope
from zspa.services.messages import PROXY, Request, Response
from zspa.services.postings import Posting
from zspa.services.queues import PASSING, Queue
from zspa.services.replies import ReturnPath
from zspa.trust.domain import SealedDomain


class Router:
    def __init__(self, domain: SealedDomain, access: Access, counts: Counter[str]) -> None:
        """`counts` gets what was `routed` and `refused`."""
        self.queue = Queue(domain, REQUESTS, self._handle, lingers=True)
        self.domain, self._access, self._counts = domain, access, counts

    def destination(self, request: Request) -> tuple[str, ServiceEntry]:
        """The caller must be allowed the real service even if the proxy answers, so a cache hit opens no door."""
        entry = self._access.find(request.caller, request.service)
        return (request.service, entry) if request.live_time is None else (PROXY, self._access.proxy())

    def pass_on(self, request: Request, envelope: Envelope, *, id: str, ttl: float | None) -> Posting:
        name, entry = self.destination(request)
        if not (entry.seal or envelope.accepts_unsealed):
            raise Forbidden(
                f"the service {name} cannot seal, so the domain would read this request; "
                "call it with accept_unsealed, or through a proxy that has seal = false for it"
            )
        # Written afresh, so that a service's own parser cannot read another replyTo than the one that was checked.
        onward = replace(envelope, document=write_request(request), reply_to=request.reply_to, caller=request.caller)
        hop = self.domain if entry.seal else self.domain.plain
        posting = envelopes.posting_of(hop, queue_of(name), onward, recipients=entry.providers, id=id, ttl=ttl)
        posting.stored = self._count_routed
        return posting

    def _handle(self, delivery: Delivery) -> Posting:
        arrival = envelopes.receive(self.domain, REQUESTS, delivery)
        try:
            request = read_request(arrival.envelope.document)
        except (Invalid, TooLarge) as error:
            return self._refuse(salvage_request(arrival.envelope.document), arrival, error)
        try:
            request = replace(request, caller=self._caller(arrival), reply_to=self._path(request, arrival).address)
            posting = self.pass_on(request, arrival.envelope, id=arrival.id, ttl=arrival.ttl)
        except Error as error:
            return self._refuse(request, arrival, error)
        posting.instead = partial(self._refuse, request, arrival)
        return posting

    def _count_routed(self) -> None:
        self._counts["routed"] += 1

    def _caller(self, arrival: Arrival) -> str:
        vouched = arrival.envelope.caller
        # A name alone makes no proxy: whoever uses a trust code first can choose any name that is free.
        if vouched and arrival.sealed and arrival.sender not in self.domain.peers(queue_of(PROXY)):
            vouched = ""
        return self._access.identify(arrival.sender, sealed=arrival.sealed, vouches_for=vouched)

    def _path(self, request: Request, arrival: Arrival) -> ReturnPath:
        path = ReturnPath.of(request, arrival)
        self._access.check_reply(arrival.sender, path.topic)
        return path

    def _refuse(self, request: Request, arrival: Arrival, error: Error) -> Posting:
        """With an error response or else, by raising, as a dead letter. During an outage it is retried."""
        if isinstance(error, Stopped) or (isinstance(error, PASSING) and self.domain.problem):
            raise error
        self._counts["refused"] += 1
        # On an engine that zspa does not administer, any client can put another's name on an unsealed request.
        is_known = arrival.sealed or isinstance(self.domain.plain, Administration)
        if not (is_known or self._access.takes_unsealed(arrival.sender)):
            raise error
        try:
            path = self._path(request, arrival)
        except (Invalid, Forbidden) as obstacle:
            raise obstacle if isinstance(error, PASSING) else error from None
        return path.posting_of(self.domain, Response.failed(request, error))


class OperatorCaller(Caller):
    """Makes one request from inside the router, so that no domain can pose as the operator."""

    def __init__(self, router: Router, request: Request) -> None:
        _, entry = router.destination(replace(request, caller=OPERATOR))
        super().__init__(router.domain, accept_unsealed=not entry.seal)
        self._pass_on = router.pass_on

    def _address(self, request: Request, envelope: Envelope, id: str, ttl: float | None) -> Posting:
        return self._pass_on(replace(request, caller=OPERATOR), envelope, id=id, ttl=ttl)
