"""How an agent is doing."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from zspa.agent.engine import Engine
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.operations.hints import hints
from zspa.agent.operations.reports import moment
from zspa.bus.names import BACKPLANE
from zspa.bus.reports import SubscriptionReport
from zspa.errors import Error
from zspa.kinds.actor import LAST_SYNC, OLDEST, OUTBOX, Measure, Status
from zspa.kinds.backlogs import backlog_measures, measures
from zspa.trust.domain import SealedDomain

_ANSWER_SECONDS = 3
_LONG_WAIT_SECONDS = 600
_CAUSES_SHOWN = 5


class Subscribed(msgspec.Struct, frozen=True):
    domain: str
    report: SubscriptionReport
    is_served_here: bool


def own_subscriptions(domain: SealedDomain, reports: list[SubscriptionReport]) -> list[SubscriptionReport]:
    return [report for report in reports if report.name == domain.member and report.topic != BACKPLANE]


async def subscriptions(domains: Iterable[SealedDomain]) -> list[Subscribed]:
    """On the domains that answer. The others are reported as problems elsewhere."""

    async def ask(domain: SealedDomain) -> list[Subscribed]:
        try:
            reports = await asyncio.wait_for(domain.subscriptions(), _ANSWER_SECONDS)
        except (Error, TimeoutError):
            return []
        is_local = domain.url.startswith("zspa+local")
        return [Subscribed(domain.label, report, is_local) for report in own_subscriptions(domain, reports)]

    return [one for answer in await asyncio.gather(*map(ask, list(domains))) for one in answer]


def of(
    engine: Engine, name: str, subscribed: list[Subscribed], wanted: Callable[[str], set[str]], has_heard_all: bool
) -> Status:
    ledger, backlogs = engine.ledger, engine.ledger.outbox.backlogs()
    tables, measured = _tables(ledger)
    reports = [one.report for one in subscribed]
    figures = {
        "published": sum(table["published"] for table in tables),
        "applied": sum(table["applied"] for table in tables),
        "rounded": sum(table["rounded"] for table in tables),
        "in the outbox": sum(backlog.messages for backlog in backlogs),
        "waiting": sum(report.backlog for report in reports),
        "discarded": sum(n for report in reports for why, n in report.discarded.items() if why != "own message"),
        "in conflict": ledger.conflicts.count_open(),
    }
    summary = ", ".join(f"{n:,} {what}" for what, n in figures.items() if n) or "nothing so far"
    held = ledger.holds.count()
    details = {
        "tables": tables,
        "outbox": msgspec.to_builtins(backlogs),
        "subscriptions": [_subscription(one) for one in subscribed],
        "lately": _lately(ledger),
        "conflicts": figures["in conflict"],
        "held": held,
        "ledger_bytes": ledger.size(),
    }
    measured += [each for one in subscribed for each in backlog_measures(one.report, domain=one.domain)]
    outbox = {
        OUTBOX: figures["in the outbox"],
        OLDEST: max((backlog.oldest_seconds for backlog in backlogs), default=0),
    }
    measured += measures(outbox | {"open_conflicts": figures["in conflict"], "held_changes": held})
    attention = [*_held(ledger, name), *_unattended(subscribed, wanted)]
    return Status(summary, details, [], attention, measured, list(hints(engine.settings, ledger, has_heard_all)))


def _tables(ledger: Ledger) -> tuple[list[dict[str, Any]], list[Measure]]:
    tables, measured = [], []
    for number, name in ledger.tables.names().items():
        events = ledger.journal.totals(number, ["captured", "published", "applied", "rounded"])
        last = max(total.last_time for total in events.values())
        counts = {event: total.records for event, total in events.items()}
        rounded, last_sync = counts.pop("rounded"), moment(last) if last else None
        records = ledger.records.living(number)
        tables.append({"table": name, "records": records, **counts, "rounded": rounded, "last_sync": last_sync})
        totals = {f"{event}_total": count for event, count in counts.items()}
        measured += measures({**totals, LAST_SYNC: last} if last else totals, table=name)
    return tables, measured


def _subscription(one: Subscribed) -> dict[str, Any]:
    report = one.report
    return {
        "domain": one.domain,
        "topic": report.topic,
        "backlog": report.backlog,
        "deferred": sum(report.deferred.values()),
        "oldest_seconds": report.oldest_seconds,
        "dead": report.dead,
        "discarded": report.discarded,
    }


def _lately(ledger: Ledger) -> list[dict[str, Any]]:
    """Why messages were last not applied."""
    latest = ledger.journal.latest(["discarded", "waiting"], _CAUSES_SHOWN)
    return [{"time": moment(one.time), "event": one.event, "why": one.detail} for one in latest]


def _held(ledger: Ledger, name: str) -> list[str]:
    rows = ledger.holds.records_by_kind().items()
    return [f"held: {kind} ({count:,}); see `zspa-node held list {name}`" for kind, count in rows]


def _unattended(subscribed: list[Subscribed], wanted: Callable[[str], set[str]]) -> list[str]:
    matters = []
    for one in subscribed:
        report = one.report
        # A broker of the same file reports its dead letters itself.
        if report.dead and not one.is_served_here:
            matters.append(f"dead letters on {report.topic}: {report.dead}; see `zspa-node dead-letters list`")
        if report.deferred and (report.oldest_seconds or 0) > _LONG_WAIT_SECONDS:
            matters.append(
                f"messages on {report.topic} that have waited long: {sum(report.deferred.values())}; "
                "`status --details` shows for what, under `lately`. If a record that they refer to does not exist, "
                "correct that at the sender"
            )
        if report.topic not in wanted(one.domain) and (report.backlog or report.dead):
            matters.append(
                f"no receive block needs the subscription to {report.topic}, which has {report.backlog} unsettled and "
                f"{report.dead} dead messages; put the block back, or run `zspa-node subscriptions delete`"
            )
    return matters
