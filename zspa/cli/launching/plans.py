"""All that a launcher needs of a file, as plain values."""

from pathlib import Path
from typing import Any

import msgspec

from zspa.cli.launching.children import running_child
from zspa.cli.launching.hangs import next_line
from zspa.cli.launching.orders import StartReport
from zspa.cli.logs import LogStyle
from zspa.errors import Error
from zspa.kinds.site import Site

_HUNG_AFTER_SECONDS = 120
"""It sends its one pulse before its answer, and may wait for a secret store until then."""


class DoorPlan(msgspec.Struct, frozen=True):
    listen: str | None
    token: str | None
    advertise: str | None = None


class ActorPlan(msgspec.Struct, frozen=True):
    table: bytes
    registration: dict[str, Any] | None
    workbench: DoorPlan | None
    outlook: Site
    """As much of the site as concerns it."""


class Plan(msgspec.Struct, frozen=True):
    site: Site
    document: bytes
    secrets: dict[str, Any]
    hung_after: float
    metrics: DoorPlan | None
    actors: dict[str, ActorPlan]
    """Those that are to run."""


class PlanningOrder(msgspec.Struct, frozen=True):
    file: str
    actors: list[str]
    """Those that the command line names."""
    log: LogStyle
    running: Plan | None


async def plan_apart(file: Path, actors: list[str], log: LogStyle, running: Plan | None = None) -> Plan:
    """From another process, so that a launcher does not carry every kind's libraries for months."""
    async with running_child("planning", PlanningOrder(str(file), actors, log, running)) as planner:
        assert planner.stdout
        try:
            await next_line(planner, _HUNG_AFTER_SECONDS)
        except Error as hang:
            raise Error(f"the process that reads {file} {hang}") from None
        answer = await planner.stdout.read()
        if await planner.wait():
            raise Error(f"the process that reads {file} failed")
    plan, outcome = msgspec.json.decode(answer, type=tuple[Plan | None, StartReport])
    if plan is None:
        raise outcome.error or Error(outcome.text)
    return plan
