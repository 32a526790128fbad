"""Works out the plan of a file. Run as a module, it does so for a launcher."""

import asyncio
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from zspa.cli.file.configuration import Configuration
from zspa.cli.launching.hangs import PULSE
from zspa.cli.launching.orders import StartReport, pipe_to_launcher
from zspa.cli.launching.plans import ActorPlan, DoorPlan, Plan, PlanningOrder
from zspa.cli.launching.tables import pack_table
from zspa.cli.logs import log_to_standard_error
from zspa.cli.reaching.identities import make_identities
from zspa.cli.reaching.operator_key import OperatorKey
from zspa.errors import Error
from zspa.hub.environment import enabled_hubs


async def prepare(configuration: Configuration, actors: Sequence[str] = ()) -> Plan:
    """The plan for running the named actors, or all, which get their identities. Raises what is wrong with the file."""
    chosen, site, metrics = _chosen(configuration, actors), configuration.site, configuration.fleet.metrics()
    plan = Plan(
        site,
        pack_table(configuration.document),
        configuration.secrets_table,
        configuration.fleet.run().hung_after,
        DoorPlan(metrics.listen, metrics.token) if metrics else None,
        {name: _actor_plan(configuration, name) for name in chosen},
    )
    with OperatorKey(configuration.state):
        await make_identities(configuration)
    return plan


def _chosen(configuration: Configuration, named: Sequence[str]) -> list[str]:
    return list(dict.fromkeys([*configuration.chosen(named), *enabled_hubs(configuration.kinds)]))


def _actor_plan(configuration: Configuration, name: str) -> ActorPlan:
    registration, workbench = configuration.fleet.registration(name), configuration.fleet.workbench(name)
    return ActorPlan(
        pack_table(configuration.table(name)),
        registration.model_dump(exclude_none=True) if registration else None,
        DoorPlan(workbench.listen, workbench.token, workbench.advertise) if workbench.enabled else None,
        configuration.settings(name).outlook(configuration.site, name),
    )


async def _answer(order: PlanningOrder) -> tuple[Plan | None, StartReport]:
    try:
        configuration = Configuration(Path(order.file))
        if order.running:
            from zspa.cli.launching.preflight import try_changes

            await try_changes(configuration, _chosen(configuration, order.actors), order.running)
        return await prepare(configuration, order.actors), StartReport()
    except (Error, OSError) as error:
        return None, StartReport(error.code if isinstance(error, Error) else Error.code, str(error))


if __name__ == "__main__":
    launcher = pipe_to_launcher()
    # The launcher may be killed at any moment.
    if not (line := sys.stdin.buffer.readline()).endswith(b"\n"):
        sys.exit(1)
    given = msgspec.json.decode(line, type=PlanningOrder)
    log_to_standard_error("zspa-node", given.log)
    with suppress(BrokenPipeError):
        launcher.write(PULSE + msgspec.json.encode(asyncio.run(_answer(given))))
    # The launcher waits, and tidying up the imports would take a tenth of a second.
    os._exit(0)
