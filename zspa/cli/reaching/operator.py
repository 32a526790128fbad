"""How a command reaches actors: it asks a running one, and hosts a stopped one without letting it `begin`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from typing import Any, Self, TypeVar, TypeVarTuple

from zspa.actors.node import ActorNode
from zspa.bus.domain import Domain
from zspa.bus.engines import open_domain
from zspa.bus.names import OPERATOR
from zspa.cli.file.configuration import Configuration
from zspa.cli.reaching.delegate import Delegate
from zspa.cli.reaching.hosting import hosted
from zspa.cli.reaching.identities import make_identities
from zspa.cli.reaching.operator_key import OperatorKey
from zspa.cli.reaching.presence import POLL_SECONDS, Presence
from zspa.errors import ActorFailed, Damaged, Error, InUse, Invalid, Unreachable
from zspa.kinds.contact import CONTACT_FILE, Contact
from zspa.kinds.mistakes import suggest

Arguments = TypeVarTuple("Arguments")
Answer = TypeVar("Answer")

STARTING_SECONDS = 15
"""How long a command waits for an actor that another process is starting or stopping."""
_WATCH_SECONDS = 0.1


class Operator:
    """A command's access to the actors of a file, inside `async with`."""

    node: ActorNode

    def __init__(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self._reached: dict[str, Reached] = {}
        self._domains: dict[str, Domain] = {}
        self._closing = AsyncExitStack()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as closing:
            identity = await closing.enter_context(OperatorKey(self.configuration.state)).identity()
            closing.push_async_exit(self._leave)
            self.node = await closing.enter_async_context(ActorNode(None, identity=identity))
            self._closing = closing.pop_all()
        return self

    async def __aexit__(self, *details: Any) -> None:
        await self._closing.__aexit__(*details)

    async def reach(self, actor: str, kind: str | None = None) -> "Reached":
        """The actor, wherever it runs now and later. With `kind`, one of another kind is refused."""
        self.configuration.require(actor, kind)
        reached = self._reached.setdefault(actor, Reached(self, actor))
        await reached.arrive()
        return reached

    async def domain(self, name: str | None = None) -> Domain:
        """One of the file's own domains, with every right. Without a name, its only one."""
        name = self.own_domain(name)
        if not self.configuration.is_elsewhere(name):
            await self.reach(name)
        if name not in self._domains:
            self._domains[name] = open_domain(self.node, self.configuration.url_of(name, OPERATOR))
        await self._domains[name].connected()
        return self._domains[name]

    def own_domain(self, name: str | None) -> str:
        file, own = self.configuration.file, self.configuration.domains
        if not own:
            raise Invalid(f"{file} has no broker; run this command with the broker's file, on its machine")
        if name is None and len(own) > 1:
            raise Invalid(f"{file} has several brokers; name one of {', '.join(own)} with --domain")
        if name is not None and name not in own:
            raise Invalid(f"{file} has no broker {name!r}; {suggest(name, own)}")
        return name or own[0]

    async def _leave(self, *details: Any) -> None:
        # Domains go last, since the others may still have something to tell them.
        async with AsyncExitStack() as leaving:
            for reached in sorted(self._reached.values(), key=lambda reached: not reached.hosts_domain):
                leaving.push_async_callback(reached.leave, details)


class Reached:
    """One actor. A command that hosts it hands it over when `run` starts, and takes a domain back when that ends."""

    def __init__(self, operator: Operator, name: str) -> None:
        self.name = name
        self._operator = operator
        self._configuration = operator.configuration
        self._presence = Presence(self._configuration.folder(name))
        self._hosting: AsyncExitStack | None = None
        self._moving = asyncio.Lock()
        self._watcher: asyncio.Task[None] | None = None

    @property
    def hosts_domain(self) -> bool:
        return self._hosting is not None and self.name in self._configuration.domains

    async def ask(
        self,
        handler: Callable[[Any, *Arguments], Awaitable[Answer]],
        *arguments: *Arguments,
        timeout: float | None = 30,
    ) -> Answer:
        """Ask a handler of the actor or of its `Delegate`. A `zspa.Error` that it raises is raised as itself."""
        is_for_delegate = getattr(Delegate, handler.__name__, None) is handler
        name = Delegate.name_beside(self.name) if is_for_delegate else self.name
        while True:
            await self.arrive()
            with self._presence.asking() as asking:
                await asking.wait(shared=True)
                if self._presence.host is None:
                    continue
                if not (contact := Contact.read(self._presence.folder)):
                    lost = self._presence.folder / CONTACT_FILE
                    raise Damaged(f"{self.name} runs, but {lost} is missing or damaged; restart `zspa-node run`")
                try:
                    ref = self._operator.node.ref(f"{contact.address}/{name}")
                    return await ref.ask(handler, *arguments, timeout=timeout)
                except ActorFailed as failure:
                    raise failure.error or failure from None

    async def arrive(self) -> None:
        """Wait until some process serves the actor, if need be this one."""
        deadline = time.monotonic() + STARTING_SECONDS
        while self._presence.host is None:
            if trouble := self._presence.trouble:
                raise Unreachable(f"`run` keeps trying to start {self.name}, which fails: {trouble}")
            obstacle: Error = Unreachable(f"{self.name} has not started yet; see the log of `zspa-node run`")
            try:
                await self._host_if_stopped()
            except InUse as in_use:
                obstacle = in_use
            if time.monotonic() > deadline:
                raise obstacle
            await asyncio.sleep(0 if self._hosting else POLL_SECONDS)
        self._watcher = self._watcher or asyncio.create_task(self._watch())

    async def leave(self, details: tuple[Any, ...]) -> None:
        """`details` are those of `__aexit__`, from which a hosted actor's node learns whether to hurry."""
        async with self._moving:
            if self._watcher:
                self._watcher.cancel()
            await self._stop_hosting(details)

    async def _host_if_stopped(self) -> None:
        async with self._moving:
            if self._presence.host is not None or self._presence.launcher is not None:
                return
            configuration = self._configuration
            site = configuration.site
            await make_identities(configuration)
            if self.name not in site.domains:
                for domain in site.domains:
                    await self._operator.reach(domain)
            hosting = AsyncExitStack()
            settings, secrets = configuration.settings(self.name), configuration.secrets(self.name)
            await hosting.enter_async_context(hosted(site, self.name, settings, secrets))
            self._hosting = hosting

    async def _stop_hosting(self, details: tuple[Any, ...] = (None, None, None)) -> None:
        if self._hosting:
            hosting, self._hosting = self._hosting, None
            await hosting.__aexit__(*details)

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            if self._hosting and self._presence.launcher is not None:
                async with self._moving:
                    await self._stop_hosting()
            elif self._presence.host is None and self.name in self._configuration.domains:
                # Whoever uses the domain hears that it is unreachable if this keeps failing.
                with suppress(Error):
                    await self._host_if_stopped()
