"""The proxy's rules: which request is a hit, which share a call, and what each waiter is told. Handed the time."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from zspa.errors import Error, Forbidden, Full, Invalid, TimedOut, TooLarge
from zspa.services.cache import Cache, Policy
from zspa.services.canonical import read_request, read_response, write_request
from zspa.services.messages import FORMS, Failure, Request, Response, form_of
from zspa.services.replies import ReturnPath, Ticket
from zspa.services.store import Store

MAX_WAITERS = 100_000
MAX_CALL_BYTES = 256 * 2**20
"""Of all the requests in flight together."""
_UNTOLD_SECONDS = 7 * 86400
"""For how long a response with no time to live is wanted: as long as a topic would keep it by default."""


class Waiter(msgspec.Struct, frozen=True):
    """A saved request, but for what it has in common with its call."""

    path: ReturnPath
    live_time: float


class CallResult(msgspec.Struct, frozen=True):
    failure: Failure | None = None
    form: str = "text"
    data: str = ""


class Call(msgspec.Struct):
    """One request to a real service."""

    ticket: str
    key: bytes
    service: str
    client: str
    caller: str
    document: bytes
    asked: float
    cacheable: bool = True
    """False once the cache has been cleared of such answers, since this one may be from before the reason."""
    outcome: CallResult | None = None

    @property
    def subject(self) -> str:
        return Ticket(self.ticket).subject


class Calls:
    """Every call and waiter is in the store from its next `commit` until the waiter has been told."""

    def __init__(self, store: Store, cache: Cache, policy_of: Callable[[str], Policy], now: float) -> None:
        self.policy_of = policy_of
        self._store, self._cache, self._opened = store, cache, now
        self.by_subject = {
            subject: msgspec.msgpack.decode(call, type=Call) for subject, call in store.run("SELECT * FROM calls")
        }
        self._waiters: dict[str, dict[str, Waiter]] = {subject: {} for subject in self.by_subject}
        self._call_of: dict[str, str] = {}
        for waiter_id, subject, waiter in store.run("SELECT * FROM waiters"):
            self._waiters[subject][waiter_id] = msgspec.msgpack.decode(waiter, type=Waiter)
            self._call_of[waiter_id] = subject
        self._joinable = {call.key: call for call in self.by_subject.values() if call.cacheable and not call.outcome}
        self._bytes = sum(len(call.document) for call in self.by_subject.values())

    @property
    def waiting(self) -> int:
        return len(self._call_of)

    def ask(self, request: Request, path: ReturnPath, now: float) -> Response | Call | None:
        """The response if there is one now. Otherwise the request is saved, and a new call is to be forwarded."""
        if subject := self._call_of.get(path.id):
            # It has come again, so forwarding may have been cut short.
            return None if self.by_subject[subject].outcome else self.by_subject[subject]
        policy, live_time = self.policy_of(request.service), request.live_time or 0
        key = policy.key_of(request)
        if answer := self._cache.find(key, now, live_time):
            self._store.counts["hits"] += 1
            self._store.counts["saved_seconds"] += answer.cost
            return Response(request.service, request.client, answer.data)
        under_way = self._joinable.get(key) if live_time else None
        try:
            self._check_room()
            call = under_way or self._open(request, key, policy, now)
        except (Full, Invalid, TooLarge) as error:
            return Response.failed(request, error)
        self._store.counts["shared" if under_way else "misses"] += 1
        waiter = self._waiters[call.subject][path.id] = Waiter(path, live_time)
        self._call_of[path.id] = call.subject
        self._store.run("INSERT INTO waiters VALUES (?, ?, ?)", path.id, call.subject, msgspec.msgpack.encode(waiter))
        return None if under_way else call

    def answer(self, call: Call, document: bytes, now: float) -> None:
        try:
            response = read_response(document)
            if (response.service, response.client) != (call.service, call.client):
                raise Invalid("it names another service or client than the request did")
        except (Invalid, TooLarge) as error:
            self.fail(call, Error(f"the response of the service {call.service} cannot be used: {error}"))
            return
        if response.failure and response.failure.code == Forbidden.code:
            self._cache.forget(call.key)
        elif call.cacheable and not response.failure:
            # One that waited in the queue while the proxy was stopped is not young.
            stored = min(now, call.asked + self.policy_of(call.service).timeout)
            request = replace(read_request(call.document), caller=call.caller)
            self._cache.keep(call.key, request, response.data, call.asked, stored)
        self._end(call, CallResult(response.failure, form_of(response.data), str(response.data)))

    def fail(self, call: Call, error: Error) -> None:
        self._end(call, CallResult(Failure.of(error)))

    def expire(self, now: float) -> None:
        """After a restart a call has its time again, since its response may be waiting in the queue."""
        for call in self.by_subject.values():
            timeout = self.policy_of(call.service).timeout
            if not call.outcome and abs(now - call.asked) > timeout and abs(now - self._opened) > timeout:
                self.fail(call, TimedOut(f"the service {call.service} did not answer the proxy in {timeout:g} s"))

    def responses(self, call: Call, now: float) -> list[tuple[ReturnPath, Response]]:
        """What the waiters of an ended call have yet to be told."""
        assert call.outcome
        failure, max_age = call.outcome.failure, self.policy_of(call.service).stale
        response = fallback = Response(call.service, call.client, FORMS[call.outcome.form](call.outcome.data), failure)
        if failure and failure.is_outage and max_age and (old := self._cache.find(call.key, now, max_age)):
            fallback = Response(call.service, call.client, old.data, stale=old.age)
        return [(each.path, fallback if each.live_time else response) for each in self._waiters[call.subject].values()]

    def is_wanted(self, call: Call, path: ReturnPath, now: float) -> bool:
        """Whether anybody can still be waiting for that response. A waiter may have joined late in the call."""
        return now < call.asked + self.policy_of(call.service).timeout + (path.ttl or _UNTOLD_SECONDS)

    def told(self, path: ReturnPath, response: Response) -> None:
        subject = self._call_of.pop(path.id)
        del self._waiters[subject][path.id]
        self._store.run("DELETE FROM waiters WHERE id = ?", path.id)
        self._store.counts["stale"] += response.stale is not None
        if not self._waiters[subject]:
            del self._waiters[subject]
            self._bytes -= len(self.by_subject.pop(subject).document)
            self._store.run("DELETE FROM calls WHERE subject = ?", subject)

    def clear(self, service: str | None, client: str | None) -> int:
        for call in self.by_subject.values():
            if service in (None, call.service) and client in (None, call.client):
                call.cacheable = False
                self._joinable.pop(call.key, None)
                self._save(call)
        return self._cache.clear(service, client)

    def _check_room(self) -> None:
        if self.waiting >= MAX_WAITERS or self._bytes >= MAX_CALL_BYTES:
            raise Full("too many requests are waiting at the proxy; ask again later")

    def _open(self, request: Request, key: bytes, policy: Policy, now: float) -> Call:
        document = write_request(
            Request(request.service, request.client, request.data, format=policy.format or request.format)
        )
        call = Call(str(Ticket.new()), key, request.service, request.client, request.caller, document, now)
        self.by_subject[call.subject] = self._joinable[key] = call
        self._waiters[call.subject] = {}
        self._bytes += len(document)
        self._save(call)
        return call

    def _end(self, call: Call, outcome: CallResult) -> None:
        call.outcome = outcome
        self._store.counts["failures"] += outcome.failure is not None
        if self._joinable.get(call.key) is call:
            del self._joinable[call.key]
        self._save(call)

    def _save(self, call: Call) -> None:
        self._store.run("REPLACE INTO calls VALUES (?, ?)", call.subject, msgspec.msgpack.encode(call))
