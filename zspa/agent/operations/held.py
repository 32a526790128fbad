"""What waits for a person: mass deletes, bad rows, reused keys, and adds that may be twins."""

from collections import deque

import msgspec

from zspa.agent.config.flows import Tracked
from zspa.agent.engine import Engine
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.ledger.outbox import TOO_LARGE
from zspa.agent.mapping.convert import converter
from zspa.agent.model.record import Hold
from zspa.agent.model.tables import Column
from zspa.agent.operations.reports import MOST_LISTED, HoldReport, moment
from zspa.agent.publish.bad_rows import DOUBTFUL_DELETE, KEYS_SHOWN, ROW_KINDS, dismiss
from zspa.agent.publish.capture import Capture, Decision
from zspa.agent.publish.listed import ROUNDED_KEY
from zspa.agent.publish.safeguards import REPLACED, TABLE_HOLD
from zspa.agent.receive.identify import UNCERTAIN_ADD, Ruling
from zspa.agent.receive.intake import HeldMessage
from zspa.errors import Error, Invalid, NotFound


def _numbers(hold: Hold) -> list[int]:
    return msgspec.msgpack.decode(hold.content, type=list[int])


def _first_keys(ledger: Ledger, hold: Hold) -> list[str]:
    if hold.kind in ROW_KINDS:
        return msgspec.msgpack.decode(hold.content, type=list[str])
    if hold.name == TABLE_HOLD or hold.kind == DOUBTFUL_DELETE:
        return [record.key for record in ledger.records.numbered(_numbers(hold)[:KEYS_SHOWN]).values()]
    return [hold.name]


def listing(ledger: Ledger) -> list[HoldReport]:
    tables, reports = ledger.tables.names(), []
    for number, (time, hold) in ledger.holds.numbered(MOST_LISTED).items():
        keys = _first_keys(ledger, hold)
        reports.append(
            HoldReport(number, moment(time), tables.get(hold.table, ""), hold.kind, hold.count, hold.description, keys)
        )
    return reports


def rule(engine: Engine, numbers: list[int] | None, release: bool, onto: str | None) -> int:
    """Returns how many holds it ended."""
    holds = engine.ledger.holds.numbered()
    if unknown := [number for number in numbers or () if number not in holds]:
        raise NotFound(f"nothing is held under the id {unknown[0]}; see `zspa-node held list`")
    chosen = list(holds) if numbers is None else list(dict.fromkeys(numbers))
    if onto is not None and [holds[number][1].kind for number in chosen] != [UNCERTAIN_ADD]:
        raise Invalid(f"--onto is for one {UNCERTAIN_ADD} at a time")
    if release and numbers is None:
        # Bad rows need correcting, so `--all` passes over them.
        chosen = [number for number in chosen if holds[number][1].kind not in ROW_KINDS]
    with engine.at_work() as context:
        for number in chosen:
            hold = holds[number][1]
            table = context.numbered(hold.table)
            if table and hold.name == TABLE_HOLD:
                deque(engine.look(table, _decision(hold, release)), maxlen=0)
                if release and hold.kind == REPLACED:
                    engine.ledger.state.often_rewritten[table.number].set(True)
                continue
            if table and table.outflows and (hold.kind == DOUBTFUL_DELETE or (release and hold.kind == ROUNDED_KEY)):
                deque(Capture(context, table, _decision(hold, release)).everywhere(), maxlen=0)
                continue
            if not release and hold.kind in ROW_KINDS:
                dismiss(engine.ledger, hold)
            elif release and hold.kind == TOO_LARGE:
                engine.ledger.outbox.put_back(hold)
            elif release and hold.content and table and hold.kind not in (*ROW_KINDS, DOUBTFUL_DELETE):
                _add(engine, table, hold, onto)
            elif release:
                raise Error(f"{number} cannot be released: {hold.description}; correct that, or drop it")
            engine.ledger.holds.remove(number)
    return len(chosen)


def _decision(hold: Hold, release: bool) -> Decision:
    if hold.kind == ROUNDED_KEY:
        return Decision("release", frozenset(), accepts_rounded_keys=True)
    return Decision("release" if release else "drop", frozenset(_numbers(hold)))


def _add(engine: Engine, table: Tracked, hold: Hold, onto: str | None) -> None:
    held, key = msgspec.msgpack.decode(hold.content, type=HeldMessage), None
    if onto is not None:
        columns = table.selection.key
        parts = onto.split(",", len(columns) - 1)
        if len(parts) != len(columns):
            raise Invalid(f"the key of {table.name} is {','.join(columns)}; give a value for each")
        pairs = zip(columns, parts, strict=True)
        key = tuple(converter(table.described.columns.get(name, Column()))(part) for name, part in pairs)
    [outcome] = engine.intake.take(held.domain, held.topic, [held.message], ruling=(table.number, Ruling(key)))
    if outcome.fate != "applied":
        raise Error(f"{hold.name} stays held: {outcome.description or outcome.reason}")
