"""Waits for the fleet to come to rest by itself, and asks it what an operator would."""

import asyncio
import time

from tests.chaos.audit import disagreements
from tests.chaos.fleet import DOWN, OFFICE, SITES, UP
from tests.chaos.machine import Finding
from zspa.agent.operations.reports import MOST_LISTED

PATIENCE_SECONDS = 150
"""A launcher may take 30 s each to notice a hang, to back off, and to believe that a crash loop is over."""
_SILENT_SECONDS = 2
"""Four polls of every table."""


async def come_to_rest(machines, databases):
    """Returns the rows by site and the messages by topic, once databases agree, nothing is sent, and all are well."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        rows = _rows(databases)
        if not (unrest := [*_absences(machines), *disagreements(rows)]):
            try:
                traffic = await _traffic(machines[OFFICE])
                await asyncio.gather(*map(_check_health, machines.values()), asyncio.sleep(_SILENT_SECONDS))
                if (later := await _traffic(machines[OFFICE])) == traffic and _rows(databases) == rows:
                    return rows, traffic
                unrest = [f"echoing: nobody edits, and the messages went from {traffic} to {later}"]
            except Finding as finding:
                unrest = [str(finding)]
        if time.monotonic() > deadline:
            raise Finding("\n".join([f"no rest {PATIENCE_SECONDS} s after the last fault:", *unrest]))
        await asyncio.sleep(0.3)


async def all_subscribed(office):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while len(subscriptions := await _subscriptions(office)) < len(SITES):
        if time.monotonic() > deadline:
            raise Finding(f"not every site has subscribed: {subscriptions}")


async def collect_losers(machine, rows, losers):
    """The list shows only so many, so a full one is resolved to make way for the rest."""
    tags = {(row.table, str(row.key)): row.tag for row in rows}
    while conflicts := await machine.json("conflicts", "list", machine.name):
        for conflict in conflicts:
            if conflict["field"]:
                losers.values.add(conflict["lost"])
            elif tag := tags.get((conflict["table"], conflict["key"])):
                losers.deletes.add(tag)
        if len(conflicts) < MOST_LISTED:
            return
        await machine.node("conflicts", "resolve", machine.name, *(str(conflict["id"]) for conflict in conflicts))


def _rows(databases):
    return {database.site: database.rows() for database in databases}


def _absences(machines):
    for site, machine in machines.items():
        running = machine.processes()
        yield from (f"{site}: {actor} is not running" for actor in machine.actors if actor not in running)
        yield from (f"{site}: process {orphan.pid} has outlived its launcher" for orphan in machine.orphans())


async def _check_health(machine):
    """`status` fails on whatever is held, dead or out of reach."""
    for actor in await machine.json("status"):
        if not actor["running"]:
            raise Finding(f"{machine.name}: {actor['name']} is not running")


async def _subscriptions(office):
    return [one for one in await office.json("subscriptions", "list") if one["topic"] in (UP, DOWN)]


async def _traffic(office):
    """How many messages each topic has carried. Raises while any is unsettled."""
    subscriptions = await _subscriptions(office)
    if any(one["backlog"] or not one["consumers"] for one in subscriptions):
        raise Finding(f"not every site has caught up: {subscriptions}")
    return {one["topic"]: one["completed"] + sum(one["discarded"].values()) for one in subscriptions}
