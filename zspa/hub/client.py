"""Asking a hub, through either of its faces."""

import asyncio
import random
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec

from zspa.actors.background import in_background
from zspa.actors.transport.address import Address
from zspa.actors.transport.frames import decode, encode
from zspa.actors.transport.transport import Transport
from zspa.errors import Error, Invalid, NotAdmitted, NotFound, Stopped, Unreachable
from zspa.hub.calls import SERVICE, Call, ListAgents, ListCatalogue, Register, Remove, Reply, identity_of
from zspa.hub.records import Announcement, CatalogueEntry, ListedAgent, Receipt
from zspa.kinds.contact import Contact
from zspa.web.calling import call_json
from zspa.web.listening import check_token
from zspa.web.urls import Location

Answer = TypeVar("Answer")

_MAX_LISTING_BYTES = 256 * 2**20
_MAX_RECEIPT_BYTES = 64 * 1024
"""A hub is not trusted with the memory of those that register."""


def check_hub_url(url: str) -> str:
    """The URL without the `/hub` that people may or may not add."""
    url = url.strip().rstrip("/")
    if url.startswith("zspa+local://"):
        return url
    if url.startswith("zspa://"):
        return str(Address.parse(url)._replace(path=""))
    if "?" in url or "#" in url:
        raise Invalid("must be the hub's URL alone; give its token apart")
    return url.removesuffix("/hub") if Location.parse(url).path else url


class HubClient:
    """`url` is `http(s)://HOST:PORT`, with or without `/hub`, or `zspa://KEY@HOST:PORT` for ZeroMQ.

    Each call has a connection and a thread of its own, so a hub holds nothing open for ten thousand agents, and a slow
    name server cannot hold up the caller's loop.
    """

    def __init__(self, url: str, token: str | None = None, *, timeout: float = 10.0) -> None:
        try:
            self.url = check_hub_url(url)
        except Invalid as error:
            raise Invalid(f"the hub's URL: {error}") from None
        self._token = None if token is None else check_token(token)
        self._timeout = timeout

    async def agents(self) -> list[ListedAgent]:
        return await self._ask(ListAgents(), list[ListedAgent])

    async def catalogue(self, *tags: str) -> list[CatalogueEntry]:
        """The services of live agents that have every one of `tags`."""
        return await self._ask(ListCatalogue(list(tags)), list[CatalogueEntry])

    async def locate(self, service: str, tags: Iterable[str] = ()) -> str:
        """The address of a live actor that offers `service`: any one, if there are several."""
        entries = await self.catalogue(f"service:{service}", *tags)
        if addresses := [entry.url for entry in entries if entry.name == service and entry.url.startswith("zspa://")]:
            return random.choice(addresses)
        raise NotFound(f"no live actor offers {service!r} at the hub {self.url}; see `zspa-node catalogue`")

    async def register(self, announcement: Announcement) -> Receipt:
        return await self._ask(Register(announcement), Receipt)

    async def remove(self, agent_id: str) -> None:
        await self._ask(Remove(agent_id), type(None))

    async def _ask(self, call: Call, kind: type[Answer]) -> Answer:
        if self.url.startswith("zspa"):
            abandoned = threading.Event()
            try:
                return await in_background(lambda: asyncio.run(self._over_zeromq(call, kind, abandoned)))
            finally:
                abandoned.set()
        method, path, body = _as_http(call)
        url = f"{self.url}/hub/agents{path}"
        most = _MAX_LISTING_BYTES if method == "GET" else _MAX_RECEIPT_BYTES
        return await in_background(
            lambda: call_json(method, url, self._token, body, kind, timeout=self._timeout, max_bytes=most)
        )

    async def _over_zeromq(self, call: Call, kind: type[Answer], abandoned: threading.Event) -> Answer:
        transport = Transport(identity_of(self._token))
        try:
            reply = await _Exchange(transport, lambda: self._address(abandoned), encode(call)).reply(self._timeout)
        finally:
            transport.close()
        if reply.code:
            raise Error.from_code(reply.code, f"the hub refuses: {decode(msgspec.msgpack.Decoder(str), reply.value)}")
        return decode(msgspec.msgpack.Decoder(kind), reply.value)

    def _address(self, abandoned: threading.Event) -> Address:
        """Asked before each attempt to connect."""
        if abandoned.is_set():
            raise Stopped("nobody waits for the answer any more")
        if not self.url.startswith("zspa+local"):
            return Address.parse(self.url)
        folder = Path(unquote(urlsplit(self.url).path))
        if contact := Contact.read(folder):
            return Address.parse(contact.address)
        raise Unreachable(f"the hub {folder.name} has not run yet; start it with `zspa-node run`")


class _Exchange:
    """One call, sent again on each new connection until it is answered. Every call is safe to repeat."""

    def __init__(self, transport: Transport, locate: Callable[[], Address], payload: bytes) -> None:
        self._payload = payload
        self._reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._dialer = transport.dial(SERVICE, locate, self)

    async def reply(self, timeout: float) -> Reply:
        await asyncio.wait([self._reply], timeout=timeout)
        if self._reply.done():
            return self._reply.result()
        raise self._dialer.problem or Unreachable(f"the hub did not answer within {timeout:g} s")

    def opened(self) -> None:
        self._dialer.send(self._payload)

    def receive(self, payload: bytes | memoryview) -> None:
        if not self._reply.done():
            self._reply.set_result(decode(msgspec.msgpack.Decoder(Reply), bytes(payload)))

    def closed(self) -> None:
        if self._dialer.refused and (problem := self._dialer.problem) and not self._reply.done():
            # The transport's own words would name the key, from which a weak token could be guessed.
            self._reply.set_exception(
                NotAdmitted("the hub's token is missing or wrong") if isinstance(problem, NotAdmitted) else problem
            )


def _as_http(call: Call) -> tuple[str, str, Any]:
    match call:
        case Register(announcement):
            return "POST", "", announcement
        case Remove(agent_id):
            return "DELETE", f"/{quote(agent_id, safe='')}", None
        case ListAgents():
            return "GET", "", None
        case ListCatalogue(tags):
            return "GET", f"/catalogue?{urlencode({'tag': tags}, doseq=True)}", None
