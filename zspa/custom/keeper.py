"""The actor that a file launches for `[actor.NAME]`. It runs the user's class, and answers commands in its stead."""

import asyncio
from typing import Any

import msgspec

from zspa.actors.actor import Actor
from zspa.actors.cell import Condition
from zspa.actors.handlers import handler
from zspa.actors.ref import Ref
from zspa.custom.making import maker_of
from zspa.custom.node import SiteNode
from zspa.custom.settings import ActorSettings
from zspa.discretion import HIDDEN_IN_A_REPORT, discreet
from zspa.errors import Error, TimedOut
from zspa.kinds.actor import DRAIN_SECONDS, WAITING, Measure, Offer, Status
from zspa.kinds.backlogs import counted, measures
from zspa.kinds.classes import describe_failure
from zspa.kinds.contact import Contact
from zspa.kinds.site import Place, Site
from zspa.services.party import PartyActor

_ROUND_SECONDS = 0.2
_LOOK_SECONDS = 5.0


class Keeper(PartyActor):
    """None of the user's code runs before `begin` or the first round, so asking a stopped actor runs none."""

    def __init__(self, place: Place, settings: ActorSettings) -> None:
        super().__init__(place, settings)
        self._settings = settings
        self._own_node: SiteNode | None = None
        self._instance: Actor | None = None
        self._settled = 0

    @handler
    async def begin(self) -> None:
        await super().begin()
        await self._launch()

    @handler
    async def run_round(self, first: bool) -> bool:
        """It has done what it can once its mailbox is empty and its subscriptions stand still."""
        paired = await super().run_round(first)
        if not self._own_node:
            await self._launch()
        await asyncio.sleep(_ROUND_SECONDS)
        reports = [report for sealed in self.sealed.values() for report in await sealed.subscriptions()]
        before, self._settled = self._settled, sum(each.completed + each.dead for each in reports)
        condition = self._condition()
        return paired or self._settled != before or bool(condition and not condition.idle)

    @handler
    async def drain(self) -> None:
        """The user's actor finishes its mailbox as its node closes, which comes next."""
        if self._own_node:
            self._own_node.patience = max(self._own_node.patience, DRAIN_SECONDS)

    @handler
    async def meet(self, site: Site) -> None:
        if self._own_node:
            self._own_node.meet(site)

    @handler
    async def offer(self) -> Offer:
        return Offer(address=self._address())

    @handler
    async def status(self) -> Status:
        status, condition = await super().status(), self._condition()
        if condition and condition.crash:
            text = f"it crashed, and will start again: {self._describe(condition.crash)}"
            status.problems.append(text)
            status.without_records[text] = discreet(text, condition.crash, HIDDEN_IN_A_REPORT)
        elif self._own_node and not condition:
            status.remarks.append("it has stopped itself; restart `zspa-node run` to start it again")
        return status

    def describe(self) -> Status:
        name, details = self._settings.class_, {"public_key": self.node.public_key}
        if not (condition := self._condition()):
            return Status(name, details)
        counts = {"waiting": condition.waiting, "children": condition.children, "restarts": condition.restarts}
        figures = self._figures()
        numbers = {key: value for key, value in figures.items() if type(value) in (int, float)}
        return Status(
            f"{name}, {counted(condition.waiting, 'message')} waiting, {counted(condition.restarts, 'restart')}",
            figures | counts | details | {"address": self._address()},
            measures=[
                *measures({WAITING: condition.waiting, "actor_crashes_total": condition.restarts}),
                *(Measure("actor_figure", value, {"figure": key}) for key, value in numbers.items()),
            ],
        )

    async def _launch(self) -> None:
        settings, site = self._settings, self.place.site
        make = maker_of(self.place, settings.class_, settings.settings)

        def remake() -> Actor:
            self._instance = make()
            return self._instance

        # Nothing here lets the loop turn, so the first caller finds the actor's mailbox.
        await self.node.enclose(node := SiteNode(self, settings))
        node.meet(site)
        Contact(node.local_address).write(node.folder)
        restart = settings.restart.policy() if settings.restart else None
        try:
            async with asyncio.timeout(settings.timeout) as limit:
                ref = await node.spawn(remake, name=self.place.name, restart=restart)
        except Exception as error:
            cause = f"on_start took over {settings.timeout:g} s" if limit.expired() else self._describe(error)
            raise Error(f"{settings.class_} could not start: {cause}") from None
        self._own_node = node
        self.start_task(self._share_a_crash(ref))
        self.start_task(self._end_if_it_hangs())

    async def _share_a_crash(self, ref: Ref) -> None:
        """A final one ends the process, which the launcher then starts again."""
        if error := (await ref.ended()).error:
            raise Error(f"{self._settings.class_} crashed: {self._describe(error)}").hiding(str(error))

    async def _end_if_it_hangs(self) -> None:
        timeout = self._settings.timeout
        while condition := self._condition():
            if condition.busy_seconds > timeout:
                raise TimedOut(
                    f"{self._settings.class_} has been on one message or hook for {timeout:g} s; "
                    f"if it needs longer, raise `timeout` in [actor.{self.place.name}]"
                )
            await asyncio.sleep(min(timeout / 4, _LOOK_SECONDS))

    def _address(self) -> str | None:
        return f"{self._own_node.address}/{self.place.name}" if self._own_node else None

    def _condition(self) -> Condition | None:
        return self._own_node.condition(self.place.name) if self._own_node else None

    def _figures(self) -> dict[str, Any]:
        try:
            figures = self._instance.figures() if self._instance else {}
            return dict(msgspec.to_builtins(figures, str_keys=True, enc_hook=str))
        except Exception as error:
            return {"figures": f"failed with {self._describe(error)}"}

    def _describe(self, error: BaseException) -> str:
        return describe_failure(error, self.place.site.base) if isinstance(error, Exception) else repr(error)
