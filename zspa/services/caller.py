"""The client of services."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from msgspec.structs import replace

from zspa.bus.domain import Domain
from zspa.bus.names import check_name
from zspa.errors import Invalid, TimedOut
from zspa.services import envelopes
from zspa.services.addresses import REQUESTS, replies_of
from zspa.services.canonical import read_response, write_request
from zspa.services.envelopes import Envelope, derived_id, without_sealing
from zspa.services.inbox import Inbox, Opener, look_for
from zspa.services.messages import MAX_SECONDS, Format, Json, Request, Text
from zspa.services.postings import Posting
from zspa.services.replies import Ticket
from zspa.trust.domain import SealedDomain

DEFAULT_TIMEOUT_SECONDS = 60.0


class Caller:
    """Asks services through the router. It holds nothing of its own, so make one whenever you like.

    On a sealed domain, `router` names the peer that routes, if several are trusted on the topic `requests`, and
    `accept_unsealed` allows services that cannot seal.
    """

    def __init__(self, domain: Domain, *, router: str | None = None, accept_unsealed: bool = False) -> None:
        self._domain, self._plain, self._router = domain, without_sealing(domain), router
        self._accept_unsealed = accept_unsealed or not isinstance(domain, SealedDomain)

    async def call(
        self,
        service: str,
        data: str,
        *,
        client: str,
        live_time: float | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> Text:
        """The service's answer. With `live_time`, the proxy may give one that is younger than so many seconds."""
        return read_response(await self.exchange(request_for(service, data, client, live_time), timeout)).result()

    async def send(self, service: str, data: str, *, client: str, live_time: float | None = None) -> str:
        """Returns once the request is on disk, with a ticket for `collect`. The ticket opens the answer."""
        ticket, request = Ticket.new(), request_for(service, data, client, live_time)
        await self._plain.connected()
        await self._posting_of(request, ticket, ticket.subject, None).send()
        return str(ticket)

    async def collect(self, ticket: str, *, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> Text:
        """The answer to a `send` of this member, in any process, for as long as its reply topic keeps it."""
        known = Ticket(ticket.strip())
        look = partial(look_for, self._plain, known.subject, self._opener(known))
        return read_response(await self._within(timeout, "the request of that ticket", look)).result()

    async def exchange(self, request: Request, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> bytes:
        """The response as its service wrote it, be it an error. A request that nobody starts on in time is dropped."""
        return await self._within(
            timeout, f"the request for {request.service}", partial(self._exchange, request, timeout)
        )

    async def _exchange(self, request: Request, ttl: float) -> bytes:
        ticket, inbox = Ticket.new(), await Inbox.of(self._plain)
        subject = inbox.prefix + ticket.subject
        document = inbox.ask(self._posting_of(request, ticket, subject, ttl), subject, self._opener(ticket))
        try:
            return await document
        finally:
            inbox.forget(subject)

    def _posting_of(self, request: Request, ticket: Ticket, subject: str, ttl: float | None) -> Posting:
        request = replace(request, reply_to=f"{replies_of(self._plain.member)}.{subject}")
        envelope = Envelope(write_request(request), request.reply_to, "", ticket.key, self._accept_unsealed, ttl)
        return self._address(request, envelope, derived_id("request", subject), ttl)

    def _address(self, request: Request, envelope: Envelope, id: str, ttl: float | None) -> Posting:
        return envelopes.posting_of(self._domain, REQUESTS, envelope, recipients=self._routers(), id=id, ttl=ttl)

    async def _within(self, seconds: float, what: str, wait: Callable[[], Awaitable[bytes]]) -> bytes:
        if not 0 < seconds <= MAX_SECONDS:
            raise Invalid(f"the timeout must be a positive number of seconds, not {seconds}")
        try:
            async with asyncio.timeout(seconds) as limit:
                await self._plain.connected()
                return await wait()
        except TimeoutError:
            if not limit.expired():
                raise
            cause = self._plain.problem or "see whether the router and the service run"
            raise TimedOut(f"{what} got no answer in {seconds:g} s; {cause}") from None

    def _routers(self) -> list[str]:
        if self._router or not isinstance(self._domain, SealedDomain):
            return [self._router or ""]
        if len(peers := self._domain.peers(REQUESTS)) > 1:
            raise Invalid(f"{' and '.join(peers)} are trusted on the topic {REQUESTS}; say which one is the router")
        return peers or ["a router"]

    def _opener(self, ticket: Ticket) -> Opener:
        return partial(ticket.open, accept_unsealed=self._accept_unsealed)


def request_for(service: str, data: str, client: str, live_time: float | None) -> Request:
    if not (isinstance(data, str) and isinstance(client, str)):
        raise Invalid("the data and the client of a request must be text; pass them through str() or json.dumps()")
    if live_time is not None and not live_time >= 0:
        raise Invalid(f"the live time must be 0 or more seconds, not {live_time}")
    format: Format = "json" if isinstance(data, Json) else "xml"
    seconds = None if live_time is None else min(live_time, MAX_SECONDS)
    return Request(check_name("service", service), client, data, live_time=seconds, format=format)
