"""Tells a record that makes the solution fail from a solution that fails at everything, by trying other records.

A failure that may be either is `Faulted`. It counts as an outage, for which the agent waits, until the solution has
taken another write since. A record that then fails again and again is at fault, and becomes a dead letter.
"""

import random
from collections.abc import Callable, Sequence

from zspa.agent.config.flows import Inflow, Tracked
from zspa.agent.connectors.base import Faulted
from zspa.agent.context import Context
from zspa.agent.model.messages import Arrival, Disposition
from zspa.agent.receive import intent
from zspa.agent.receive.rehearsal import takes_such_writes
from zspa.agent.receive.retries import by_record

FURTHER_TRIES = 4
MOST_FAILURES = 16
"""Once so many records have failed alone, with none taken, those that have failed before are spared."""

Attempt = Callable[[list[Arrival]], dict[int, Disposition]]


def together(context: Context, inflow: Inflow, arrivals: list[Arrival], attempt: Attempt) -> dict[int, Disposition]:
    """For a table with transactions."""

    def recovering(batch: list[Arrival]) -> dict[int, Disposition]:
        try:
            return attempt(batch)
        except Faulted:
            # If it was the commit that failed, only the rows can tell whether it happened.
            intent.recover(context)
            raise

    outcomes: dict[int, Disposition] = {}
    failed: list[list[Arrival]] = []
    outage, writes = None, context.writes
    # A record's later message is tried even after its earlier one has failed, since it may be the correction.
    for batch in by_record(arrivals):
        try:
            outcomes |= recovering(batch)
        except Faulted as fault:
            if not failed:
                outage, writes = fault, context.writes
            failed.append(batch)
    if outage and context.writes == writes:
        outcomes |= _rule_out_outage(context, inflow, [one for batch in failed for one in batch], recovering, outage)
    for batch in failed:
        outcomes |= _halving(context, inflow.table, [one for one in batch if one.position not in outcomes], recovering)
    return outcomes


def _rule_out_outage(
    context: Context, inflow: Inflow, arrivals: list[Arrival], attempt: Attempt, outage: Faulted
) -> dict[int, Disposition]:
    """Raises `outage` unless the solution takes some write. Returns what became of the records that it tried."""
    if len(arrivals) <= MOST_FAILURES and takes_such_writes(context, inflow, arrivals):
        return {}
    outcomes: dict[int, Disposition] = {}
    failures, writes = set[str](), context.writes
    for arrival in random.sample(arrivals, len(arrivals)):
        # Bad records come in runs, so each gets one try of its own. While the outage lasts, only a few get another.
        if len(failures) >= MOST_FAILURES and arrival.message.id in context.failed_alone:
            continue
        try:
            outcomes |= attempt([arrival])
        except Faulted:
            failures.add(arrival.message.id)
        if context.writes != writes:
            return outcomes
    if not failures:
        return outcomes
    context.failed_alone = failures | context.failed_alone.intersection(one.message.id for one in arrivals)
    raise outage


def _halving(context: Context, table: Tracked, arrivals: list[Arrival], attempt: Attempt) -> dict[int, Disposition]:
    if len(arrivals) < 2:
        return _retry(context, table, arrivals[0], attempt) if arrivals else {}
    try:
        return attempt(arrivals)
    except Faulted:
        half = len(arrivals) // 2
    return _halving(context, table, arrivals[:half], attempt) | _halving(context, table, arrivals[half:], attempt)


def one_by_one(
    context: Context, table: Tracked, arrivals: Sequence[Arrival], attempt: Attempt
) -> dict[int, Disposition]:
    """For a table without transactions. A record is blamed only after the solution has taken a later one."""
    outcomes: dict[int, Disposition] = {}
    failing: list[Arrival] = []
    outage, writes = None, context.writes
    for arrival in arrivals:
        try:
            outcomes |= attempt([arrival])
        except Faulted as fault:
            if not failing:
                outage, writes = fault, context.writes
            failing.append(arrival)
    # The first that failed decides for all, since raising gives the whole batch back.
    if outage and context.writes == writes:
        raise outage
    for arrival in failing:
        outcomes |= _retry(context, table, arrival, attempt)
    return outcomes


def _retry(context: Context, table: Tracked, arrival: Arrival, attempt: Attempt) -> dict[int, Disposition]:
    for _ in range(FURTHER_TRIES):
        try:
            return attempt([arrival])
        except Faulted as fault:
            cause = f"{table.name}: {fault}, again and again, while other records are taken"
    context.ledger.doubts.mark_dead(table.number, arrival.change.id)
    return {arrival.position: Disposition("dead", "rejected", cause)}
