"""Runs actors of a file, one process each, and moves them on to a changed file."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import msgspec

from zspa.actors.tasks import all_of
from zspa.cli.launching.actor_process import ActorProcess
from zspa.cli.launching.orders import Order
from zspa.cli.launching.plans import Plan
from zspa.cli.launching.workbenches import Workbenches
from zspa.cli.logs import LogStyle
from zspa.cli.reaching.operator_key import OperatorKey
from zspa.errors import Error

# For the domains' users and then for the domains, so that Ctrl-C ends everything within 2 s. Actors survive a kill.
_HURRIED_GRACE_SECONDS = {False: 1.0, True: 0.5}
_GRACE_SECONDS = 10


class Changes(msgspec.Struct, frozen=True):
    started: list[str]
    restarted: list[str]
    stopped: list[str]

    def __str__(self) -> str:
        parts = [f"{what} {', '.join(names)}" for what, names in msgspec.structs.asdict(self).items() if names]
        return "; ".join(parts) or "no actor has changed"


class Launcher:
    """Entering starts the actors, and raises if any cannot start. Leaving stops them.

    Without `begin`, entering only claims their folders: `run --once` starts each process itself, to hear every failure.
    """

    def __init__(self, plan: Plan, *, begin: bool, log: LogStyle) -> None:
        self.plan = plan
        self.processes: dict[str, ActorProcess] = {}
        self._begin, self._log = begin, log
        self._held = ExitStack()
        self._workbenches = self._held.enter_context(Workbenches(log))
        self._keepers: dict[str | None, asyncio.Task[Any]] = {}
        """What keeps each actor running and, under None, the workbenches."""
        self._keeping = asyncio.TaskGroup()

    async def __aenter__(self) -> Self:
        try:
            await self._held.enter_context(OperatorKey(Path(self.plan.site.state))).hold()
            await self._adopt(self.plan)
            if self._begin:
                await all_of(process.start() for process in self.processes.values())
        except BaseException as error:
            await self.__aexit__(type(error))
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        def stop(process: ActorProcess) -> Coroutine[Any, Any, None]:
            return process.stop(_HURRIED_GRACE_SECONDS[_serves_domain(process)] if kind else _GRACE_SECONDS)

        with self._held:
            on_purpose = not (kind and issubclass(kind, Exception))
            for process in self.processes.values():
                self._held.callback(process.release, on_purpose=on_purpose)
            await self._users_first(stop, self.processes)

    async def supervise(self, beside: Callable[[], Coroutine[Any, Any, Any]] | None = None) -> None:
        """Runs until cancelled. Only what runs `beside` it may call `reload`."""
        async with self._keeping:
            self._keep_all()
            await (beside or asyncio.Event().wait)()

    async def any_death(self) -> None:
        """Raises as soon as an actor's process ends."""
        await all_of(process.died() for process in self.processes.values())

    async def drain(self) -> None:
        await self._drain(self.processes)

    async def reload(self, plan: Plan) -> Changes:
        """Move on to another plan. If that raises, the actors of the former one run as they did."""
        former, touched = self.plan, list[str]()
        orders = {name: process.order for name, process in self.processes.items()}
        await self._stop_keeping([None])
        try:
            await self._adopt(plan)
            kept = [name for name in plan.actors if name in former.actors]
            changes = Changes(
                started=[name for name in plan.actors if name not in former.actors],
                restarted=[name for name in kept if self._differs(former, orders[name])],
                stopped=[name for name in former.actors if name not in plan.actors],
            )
            touched = [*changes.started, *changes.restarted, *changes.stopped]
            await self._stop_keeping(touched)
            await self._drain(touched)
            self._tell_of_site()
            await all_of(self._start_afresh(name) for name in touched if name in plan.actors)
        except Error:
            await self._go_back(former, touched)
            raise
        finally:
            if not _is_cancelling():
                self._keep_all()
        return changes

    async def _go_back(self, former: Plan, touched: list[str]) -> None:
        await self._drain(touched)
        try:
            await self._adopt(former)
        except Error as error:
            logging.getLogger(__name__).error("%s", error)

        async def start(name: str) -> None:
            try:
                await self._start_afresh(name)
            except Error:
                # Its keeper tries again, and says why.
                await self.processes[name].stop(_GRACE_SECONDS)

        self._tell_of_site()
        await all_of(start(name) for name in touched if name in former.actors)

    def _tell_of_site(self) -> None:
        for process in self.processes.values():
            process.tell_of_site()

    async def _adopt(self, plan: Plan) -> None:
        """Take the plan's state folders and ports, and write the orders of the next processes."""
        self.plan = plan
        for name in plan.actors:
            if name not in self.processes:
                self.processes[name] = ActorProcess(self._order(name))
                await self.processes[name].claim()
        try:
            if self._begin:
                self._workbenches.arrange(plan)
        finally:
            for name in plan.actors:
                self.processes[name].order = self._order(name)

    def _order(self, name: str) -> Order:
        plan, planned, registration = self.plan, self.plan.actors[name], None
        if self._begin and planned.registration:
            registration = {"callback_url": self._workbenches.url_of(name)} | planned.registration
        return Order(
            plan.site, name, planned.table, plan.secrets, self._begin, self._log, plan.hung_after, registration
        )

    def _differs(self, former: Plan, order: Order) -> bool:
        def essence(plan: Plan, order: Order) -> bytes:
            # Encoded, since Python takes 1, 1.0 and true for the same, and ignores the order of a table's keys.
            return msgspec.json.encode(msgspec.structs.replace(order, site=plan.actors[order.name].outlook))

        return essence(former, order) != essence(self.plan, self.processes[order.name].order)

    async def _start_afresh(self, name: str) -> None:
        await self.processes[name].start()
        self.processes[name].forget_failures()

    def _keep_all(self) -> None:
        for name in self.processes.keys() - self.plan.actors.keys():
            self.processes.pop(name).release(on_purpose=True)
        for name, process in self.processes.items():
            if name not in self._keepers:
                self._keepers[name] = self._keeping.create_task(process.keep_running())
        self._keepers[None] = self._keeping.create_task(self._workbenches.serve_on_demand())

    async def _stop_keeping(self, names: Collection[str | None]) -> None:
        for keeper in [self._keepers.pop(name) for name in names if name in self._keepers]:
            keeper.cancel()
            await asyncio.wait([keeper])

    async def _drain(self, names: Collection[str]) -> None:
        """An `[actor.NAME]` goes late, since the others may call it to finish what they have in hand."""
        sites = {name: self.processes[name].order.site for name in names}
        late = {name for name, site in sites.items() if name in site.own_actors or name in site.domains}
        await all_of(self.processes[name].drain() for name in names if name not in late)
        await self._users_first(ActorProcess.drain, late)

    async def _users_first(
        self, stop: Callable[[ActorProcess], Coroutine[Any, Any, None]], names: Collection[str]
    ) -> None:
        """The domains stop last, since the others may still have something to tell them."""
        for turn in (False, True):
            await all_of(stop(self.processes[name]) for name in names if _serves_domain(self.processes[name]) == turn)


def _serves_domain(process: ActorProcess) -> bool:
    return process.name in process.order.site.domains


def _is_cancelling() -> bool:
    return bool((task := asyncio.current_task()) and task.cancelling())
