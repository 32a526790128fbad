"""The process that serves a launcher's workbenches and metrics. It keeps nothing, and ends when nobody calls."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

import msgspec
from aiohttp import web

from zspa.actors.tasks import alongside
from zspa.bus.reports import DeadLetter
from zspa.cli.file.configuration import Configuration
from zspa.cli.launching.hangs import send_pulses
from zspa.cli.launching.orders import WorkbenchOrder, pipe_to_launcher
from zspa.cli.launching.tables import unpack_table
from zspa.cli.logs import log_to_standard_error
from zspa.cli.reaching.delegate import Delegate, dead_queues
from zspa.cli.reaching.operator import Operator
from zspa.kinds.registry import settings_class
from zspa.kinds.workbench import DeadQueue
from zspa.trust.remarks import without_seal
from zspa.web.serving import Handler, serving
from zspa.web.workbench import workbench_application

Arguments = TypeVarTuple("Arguments")
Answer = TypeVar("Answer")

IDLE_SECONDS = 120


class OperatorAccess:
    """As much of the operator's power as concerns one actor."""

    def __init__(self, operator: Operator, name: str) -> None:
        self.name = name
        self._operator = operator
        self._serves_domain = name in operator.configuration.domains

    async def ask(
        self,
        handler: Callable[[Any, *Arguments], Awaitable[Answer]],
        *arguments: *Arguments,
        timeout: float | None = 30,
    ) -> Answer:
        return await (await self._operator.reach(self.name)).ask(handler, *arguments, timeout=timeout)

    async def dead_queues(self, letters: int) -> list[DeadQueue]:
        if self._serves_domain:
            domains = {self.name: await self._operator.domain(self.name)}
            return await dead_queues(domains, letters, _left_sealed)
        return await self.ask(Delegate.dead_queues, letters)

    async def replay(self, domain: str, topic: str, subscription: str, ids: list[str] | None) -> int:
        if self._serves_domain:
            return await (await self._operator.domain(self.name)).replay(topic, subscription, ids)
        return await self.ask(Delegate.replay, domain, topic, subscription, ids)


async def _left_sealed(domain: str, letter: DeadLetter) -> DeadLetter:
    """The token of a broker's page must not open what the broker itself cannot read."""
    return msgspec.structs.replace(letter, description=without_seal(letter.description))


class _Visitors:
    def __init__(self) -> None:
        self._present = 0
        self._seen = asyncio.Event()

    @web.middleware
    async def count(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self._present += 1
        try:
            return await handler(request)
        finally:
            self._present -= 1
            self._seen.set()

    async def gone(self, seconds: float) -> None:
        while True:
            self._seen.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._seen.wait(), seconds)
            if not (self._present or self._seen.is_set()):
                return


async def _serve(order: WorkbenchOrder) -> None:
    configuration, visitors = Configuration(Path(order.file), unpack_table(order.document)), _Visitors()
    async with Operator(configuration) as operator, AsyncExitStack() as servers:
        for door in order.doors:
            if door.actor and door.token:
                kind = configuration.kinds[door.actor]
                workbench = settings_class(kind).workbench()(OperatorAccess(operator, door.actor))
                application = workbench_application(workbench, kind, door.token)
            else:
                from zspa.cli.launching.metrics import metrics_application

                application = metrics_application(operator, order.actors, door.token)
            application.middlewares.append(visitors.count)  # type: ignore[arg-type]
            await servers.enter_async_context(serving(application, socket.socket(fileno=door.descriptor)))
        await visitors.gone(IDLE_SECONDS)


def _outlive_no_launcher() -> None:
    """At once, or the operator would begin to host the actors that have stopped."""
    while os.read(0, 1):
        pass
    os._exit(0)


if __name__ == "__main__":
    launcher = pipe_to_launcher()
    given = msgspec.json.decode(sys.stdin.buffer.readline(), type=WorkbenchOrder)
    threading.Thread(target=_outlive_no_launcher, daemon=True).start()
    log_to_standard_error("workbenches", given.log)
    asyncio.run(alongside(_serve(given), send_pulses(launcher, given.hung_after)))
