"""The actor of a `[bridge.NAME]` table."""

import asyncio

import msgspec

from zspa.actors.handlers import handler
from zspa.bridge.crossing import Crossing
from zspa.bridge.settings import BridgeSettings
from zspa.bus.domain import Domain
from zspa.bus.names import BACKPLANE
from zspa.errors import Error
from zspa.kinds.actor import Measure, Status
from zspa.kinds.backlogs import backlog_measures, backlog_status, counted
from zspa.kinds.failures import Failure
from zspa.kinds.site import Place
from zspa.trust.actor import TrustingActor
from zspa.trust.memberships import Joined

_STATUS_SECONDS = 3.0


class Bridge(TrustingActor):
    """It joins domains as an agent does, but uses them unsealed and never speaks on the backplane itself."""

    def __init__(self, place: Place, settings: BridgeSettings) -> None:
        super().__init__(place, settings)
        self._crossings = [Crossing(way, self._find, place) for way in settings.ways()]
        self._failed: list[Failure] = []

    @handler
    async def begin(self) -> None:
        for crossing in self._crossings:
            self.start_task(crossing.keep_up())

    @handler
    async def run_round(self, first: bool) -> bool:
        before = self._carried
        ends = await asyncio.gather(*(each.cross(forever=False) for each in self._crossings), return_exceptions=True)
        errors = [end for end in ends if end]
        self._failed = [Failure.of(error) for error in errors]
        if errors:
            raise errors[0]
        return self._carried > before

    def failed_work(self) -> list[Failure]:
        return self._failed

    @handler
    async def status(self) -> Status:
        reports, problems = [], [each.problem for each in self._crossings if each.problem]
        measured = [Measure("carried_total", self._carried)]
        for label in dict.fromkeys(each.way.source for each in self._crossings):
            try:
                found = await asyncio.wait_for(self._find(label).subscriptions(), _STATUS_SECONDS)
                reports += found
                measured += [one for report in found for one in backlog_measures(report, domain=label)]
            except (Error, TimeoutError) as error:
                problems.append(f"the domain {label}: {str(error) or self._find(label).problem or 'no answer'}")
        status = backlog_status(reports)
        ways = [each.way._asdict() | {"carried": each.carrier.carried} for each in self._crossings]
        summary = f"{counted(self._carried, 'message')} carried since it started, {status.summary}"
        return Status(summary, {"ways": ways} | status.details, problems, status.attention, measured)

    @handler
    async def join(self, invitation: str, label: str | None) -> Joined:
        # A URL may hold a password.
        return msgspec.structs.replace(await self._as_operator().join(invitation, label), url="")

    @property
    def _carried(self) -> int:
        return sum(each.carrier.carried for each in self._crossings)

    def _find(self, label: str) -> Domain:
        return self.route(f"{label}/{BACKPLANE}")[0].plain
