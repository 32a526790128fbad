"""An agent's page."""

from typing import Any

from zspa.agent.model.values import to_json
from zspa.agent.operations.reports import ConflictReport, HoldReport
from zspa.agent.runtime.actor import Agent
from zspa.kinds.actor import Status
from zspa.kinds.panels import Button, Field, Figures, Form, Outcome, Panel, Plot, Row, Table, rows_of
from zspa.kinds.workbench import action
from zspa.trust.workbench import TrustingWorkbench

_SHOWN_ROWS = 50


class AgentWorkbench(TrustingWorkbench):
    async def panels(self, status: Status) -> list[Panel]:
        details = status.details
        tables, outbox, incoming = details["tables"], details["outbox"], details["subscriptions"]
        totals = {event: sum(table[event] for table in tables) for event in ("published", "applied")}
        waiting = {
            "in the outbox": sum(each["messages"] for each in outbox),
            "to apply": sum(each["backlog"] for each in incoming),
        }
        lag = max((each["oldest_seconds"] or 0 for each in (*outbox, *incoming)), default=0)
        held = await self.actor.ask(Agent.held) if details["held"] else []
        conflicts = await self.actor.ask(Agent.conflicts) if details["conflicts"] else []
        more_held, more_conflicts = _rest(details["held"]), _rest(details["conflicts"])
        trace = [Field("kind", "Object or table", "Customer", required=True), Field("key", "Key", "42", required=True)]
        return [
            Figures("Figures", {**totals, **waiting, "lag_seconds": lag, "ledger_bytes": details["ledger_bytes"]}),
            Plot("Records a second", totals, per_second=True),
            Plot("Waiting", dict(waiting)),
            Table("Flows", rows_of(tables), "No record has moved yet."),
            Table("Lag", _lag(outbox, incoming), "Nothing waits to be sent, and it receives nothing."),
            Table("Held", [*map(_held, held[:_SHOWN_ROWS])], "No mass delete or uncertain add is held.", more_held),
            Table("Conflicts", [*map(_conflict, conflicts[:_SHOWN_ROWS])], "No edit has lost.", more_conflicts),
            await self.dead_letters(),
            Table("Discards", _discards(incoming), "Nothing has been discarded."),
            *([Table("Lately not applied", rows_of(details["lately"]))] if details["lately"] else []),
            Form("Trace a record", "trace", "Trace", trace, "By its key here, or by its sender's object and key."),
            *await self.trust_panels(status),
        ]

    @action
    async def trace(self, kind: str, key: str) -> Outcome:
        if events := await self.actor.ask(Agent.trace, kind.strip(), key.strip()):
            return Outcome(f"The history of {kind} {key}:", rows=rows_of(events))
        return Outcome(f"{self.actor.name} knows nothing of {kind} {key}; trace it at its publisher.")

    @action
    async def resolve(self, number: int, use_loser: bool) -> Outcome:
        await self.actor.ask(Agent.resolve, [number], use_loser, timeout=None)
        return Outcome("The value that had lost is written." if use_loser else "The conflict is closed.")

    @action
    async def rule(self, number: int, release: bool) -> Outcome:
        await self.actor.ask(Agent.rule, [number], release, None, timeout=None)
        return Outcome("Released." if release else "Dropped.")


def _rest(total: int) -> str:
    return f"The first {_SHOWN_ROWS} of {total:,}." if total > _SHOWN_ROWS else ""


def _lag(outbox: list[dict[str, Any]], incoming: list[dict[str, Any]]) -> list[Row]:
    ways = [("out", each, each["messages"]) for each in outbox] + [("in", each, each["backlog"]) for each in incoming]
    return [
        Row({"topic": each["topic"], "way": way, "waiting": count, "oldest_seconds": each["oldest_seconds"]})
        for way, each, count in ways
    ]


def _discards(incoming: list[dict[str, Any]]) -> list[Row]:
    return [
        Row({"topic": each["topic"], "reason": reason, "messages": count})
        for each in incoming
        for reason, count in each["discarded"].items()
    ]


def _held(hold: HoldReport) -> Row:
    cells = {name: getattr(hold, name) for name in ("table", "kind", "count", "description", "keys", "time")}
    what = f"the {hold.kind} of {hold.count:,} in {hold.table}"
    release = Button("Release", "rule", {"number": hold.id, "release": True}, f"Let {what} go ahead?")
    drop = Button("Drop", "rule", {"number": hold.id, "release": False}, f"Drop {what} for good?")
    return Row(cells, [release, drop], "warning")


def _conflict(conflict: ConflictReport) -> Row:
    cells = {name: getattr(conflict, name) for name in ("table", "key", "field", "kept", "kept_by", "lost", "lost_by")}
    # As text, since a browser would round a long number.
    exact = {side: to_json(cells[side]) for side in ("kept", "lost")}
    keep = Button("Keep", "resolve", {"number": conflict.id, "use_loser": False})
    question = f"Overwrite {exact['kept']} with {exact['lost']}?"
    use_lost = Button("Use the lost one", "resolve", {"number": conflict.id, "use_loser": True}, question)
    return Row(cells | exact | {"time": conflict.time}, [keep, use_lost], "warning")
