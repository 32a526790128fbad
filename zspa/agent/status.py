"""How an agent is doing."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from zspa.agent.engine import Engine
from zspa.agent.hints import hints
from zspa.agent.ledger import Ledger
from zspa.agent.reports import moment
from zspa.agent.sending import own_subscriptions
from zspa.bus.reports import SubscriptionReport
from zspa.errors import Error
from zspa.kinds.actor import LAST_SYNC, OLDEST, OUTBOX, Measure, Status
from zspa.kinds.backlogs import backlog_measures, measures
from zspa.trust.domain import SealedDomain

_ANSWER_SECONDS = 3
_LONG_WAIT_SECONDS = 600
_RECENT_EVENTS = 1000


class Subscribed(msgspec.Struct, frozen=True):
    domain: str
    report: SubscriptionReport
    is_served_here: bool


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
    ledger, backlogs = engine.ledger, engine.outbox.backlogs()
    tables, measured = _tables(ledger)
    reports = [one.report for one in subscribed]
    figures = {
        "published": sum(table["published"] for table in tables),
        "applied": sum(table["applied"] for table in tables),
        "rounded": sum(table["rounded"] for table in tables),
        "in the outbox": sum(backlog.messages for backlog in backlogs),
        "waiting": sum(report.backlog for report in reports),
        "discarded": sum(n for report in reports for why, n in report.discarded.items() if why != "own message"),
        "in conflict": ledger.one("SELECT count(*) FROM conflicts WHERE open"),
    }
    summary = ", ".join(f"{n:,} {what}" for what, n in figures.items() if n) or "nothing so far"
    held = ledger.one("SELECT count(*) FROM holds")
    details = {
        "tables": tables,
        "outbox": msgspec.to_builtins(backlogs),
        "subscriptions": [_subscription(one) for one in subscribed],
        "lately": _lately(ledger),
        "conflicts": figures["in conflict"],
        "held": held,
        "ledger_bytes": ledger.one("PRAGMA page_count") * ledger.one("PRAGMA page_size"),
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
    tally, tables, measured = ledger.fact("tally", dict[str, tuple[int, float]], {}), [], []
    for number, name in ledger.table_names().items():
        events = {event: tally.get(f"{number} {event}", (0, 0.0)) for event in ("captured", "published", "applied")}
        last = max(time for _, time in events.values())
        counts = {event: count for event, (count, _) in events.items()}
        rounded, last_sync = tally.get(f"{number} rounded", (0, 0.0))[0], moment(last) if last else None
        records = ledger.living(number)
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
    recent = f"SELECT id, time, event, detail FROM journal ORDER BY id DESC LIMIT {_RECENT_EVENTS}"
    rows = ledger.run(
        f"SELECT max(time), event, detail FROM ({recent}) WHERE event IN ('discarded', 'waiting') "
        "GROUP BY 2, 3 ORDER BY max(id) DESC LIMIT 5"
    )
    return [{"time": moment(time), "event": event, "why": detail} for time, event, detail in rows]


def _held(ledger: Ledger, name: str) -> list[str]:
    rows = ledger.run("SELECT kind, sum(count) FROM holds GROUP BY kind")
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
