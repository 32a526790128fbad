"""Tells a record that makes the solution fail from a solution that fails at everything, by trying other records.

A failure that may be either is `Faulted`. It counts as an outage, for which the agent waits, until the solution has
taken another record since. A record that then fails again and again is at fault, and becomes a dead letter.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import suppress

from zspa.agent.config.flows import Tracked
from zspa.agent.connectors.base import Faulted
from zspa.agent.context import Context
from zspa.agent.model.messages import Arrival, Disposition
from zspa.agent.receive import intent

FURTHER_TRIES = 4
MOST_FAILURES = 16
"""So many records fail alone, with none taken, before the rest of their batch is spared."""

Attempt = Callable[[list[Arrival]], dict[int, Disposition]]


def together(context: Context, table: Tracked, arrivals: list[Arrival], attempt: Attempt) -> dict[int, Disposition]:
    """For a table with transactions. No two of `arrivals` are about the same record."""

    def recovering(batch: list[Arrival]) -> dict[int, Disposition]:
        try:
            return attempt(batch)
        except Faulted:
            # If it was the commit that failed, only the rows can tell whether it happened.
            intent.recover(context)
            raise

    # Most such faults pass at once, as a deadlock does.
    with suppress(Faulted):
        return recovering(arrivals)
    try:
        return recovering(arrivals)
    except Faulted as fault:
        outcomes = _until_one_is_taken(context, arrivals, recovering, fault)
    rest = [arrival for arrival in arrivals if arrival.position not in outcomes]
    return outcomes | _halving(context, table, rest, recovering)


def _until_one_is_taken(
    context: Context, arrivals: list[Arrival], attempt: Attempt, fault: Faulted
) -> dict[int, Disposition]:
    """Tries records alone, and raises `fault` if none is taken. They are drawn by chance, as bad ones come in runs."""
    outcomes: dict[int, Disposition] = {}
    failures, writes = 0, context.writes
    for arrival in random.sample(arrivals, len(arrivals)):
        try:
            outcomes |= attempt([arrival])
        except Faulted:
            failures += 1
        if context.writes != writes or failures == MOST_FAILURES:
            break
    if failures and context.writes == writes:
        raise fault
    return outcomes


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
