"""The base class of services, and what runs one."""

import asyncio
import inspect
import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec.structs import replace

from zspa.actors.node import ActorNode
from zspa.bus.domain import Delivery, Domain
from zspa.bus.names import check_name
from zspa.errors import ActorFailed, Error, Forbidden, Full, TimedOut
from zspa.services import envelopes
from zspa.services.addresses import queue_of
from zspa.services.canonical import read_request
from zspa.services.messages import Request, Response
from zspa.services.queues import Errand, Queue
from zspa.services.replies import ReturnPath
from zspa.trust.domain import SealedDomain

log = logging.getLogger(__name__)


class Service(ABC):
    """Answers requests. Run one with `[service.NAME]` in a file, or with `serve`."""

    concurrency: int = 10
    """How many requests one instance answers at a time."""
    timeout: float = 300.0
    """Seconds after which a request fails."""
    node: ActorNode
    """Set in a `[service.NAME]`, after `__init__`. Its `ref(NAME)` is any `[actor.NAME]` of the file."""

    @abstractmethod
    def answer(self, request: Request) -> str | Awaitable[str]:
        """Plain, which runs in a thread, or async. The caller gets the text of a `zspa.Error`, and of no other."""

    async def close(self) -> None:  # noqa: B027
        """Runs when the actor of a `[service.NAME]` stops."""

    async def serve(self, domain: Domain, name: str, *, router: str) -> None:
        """Answer, until cancelled, what the member `router` passes to the service `name`."""
        provider = Provider(self, check_name("service", name), self.concurrency, self.timeout)
        try:
            await provider.queue(domain, router).work()
        finally:
            provider.close()


def take_request(domain: Domain, service: str, router: str, delivery: Delivery) -> tuple[Request, ReturnPath]:
    """Only the router has checked the caller and the reply address, so what another sent is `Forbidden`."""
    arrival = envelopes.receive(domain, queue_of(service), delivery)
    if arrival.sender != router:
        raise Forbidden(f"it is from {arrival.sender}, and {service} takes requests only from the router {router}")
    if isinstance(domain, SealedDomain) and not arrival.sealed:
        raise Forbidden(f"it is not sealed; {service} and the router {router} must agree on `seal`")
    request = replace(read_request(arrival.envelope.document), caller=arrival.envelope.caller, id=arrival.id)
    return request, ReturnPath.of(request, arrival)


class Provider:
    """One instance of a service."""

    def __init__(self, service: Service, name: str, concurrency: int, timeout: float) -> None:
        self.service, self.name, self.concurrency = service, name, concurrency
        self.counts: Counter[str] = Counter()
        """What was `answered` and `failed`, and how many are `busy` now."""
        self._timeout = timeout
        # A thread outlasts its timeout, and keeps its place in the pool until it ends.
        self._threads = ThreadPoolExecutor(concurrency, name)

    def queue(self, domain: Domain, router: str) -> Queue:
        def handle(delivery: Delivery) -> Errand:
            return partial(self._serve, domain, *take_request(domain, self.name, router, delivery))

        return Queue(domain, queue_of(self.name), handle, concurrency=self.concurrency, patience=self._timeout)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def respond(self, request: Request) -> Response:
        self.counts["busy"] += 1
        try:
            async with asyncio.timeout(self._timeout) as limit:
                data = await self._answer(request)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # Unless we are being stopped, only something that the answer waited for was cancelled.
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            self.counts["failed"] += 1
            late = TimedOut(f"the service {self.name} took longer than its timeout of {self._timeout:g} s")
            return Response.failed(request, late if limit.expired() else self._for_the_caller(error))
        finally:
            self.counts["busy"] -= 1
        self.counts["answered"] += 1
        return Response(request.service, request.client, data)

    async def _serve(self, domain: Domain, request: Request, path: ReturnPath) -> None:
        response = await self.respond(request)
        try:
            await path.posting_of(domain, response).send()
        except Full as error:
            # A retry would do the work again.
            raise Error(f"it was answered, but the response could not be sent: {error}") from None

    async def _answer(self, request: Request) -> str:
        data: str | Awaitable[str]
        if inspect.iscoroutinefunction(type(self.service).answer):
            data = self.service.answer(request)
        else:
            data = await asyncio.get_running_loop().run_in_executor(self._threads, self._answer_plainly, request)
        data = await data if inspect.isawaitable(data) else data
        if not isinstance(data, str):
            raise ActorFailed(f"the service {self.name} answered with a {type(data).__name__}, and must return a str")
        return data

    def _answer_plainly(self, request: Request) -> str | Awaitable[str]:
        try:
            return self.service.answer(request)
        except StopIteration as error:
            # No future can carry it, so the request would wait out its timeout.
            raise RuntimeError("answer raised StopIteration") from error

    def _for_the_caller(self, error: BaseException) -> Error:
        if isinstance(error, Error):
            return error
        log.error("the service %s failed", self.name, exc_info=error)
        return ActorFailed(f"the service {self.name} failed with {type(error).__name__}; its log has the details")
