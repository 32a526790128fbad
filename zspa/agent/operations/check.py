"""Holds an agent's settings against its solution, for `zspa-node check`. It writes nothing."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import product
from pathlib import Path

from zspa.agent.config.binding import Binder, MissingColumn, MissingTable
from zspa.agent.config.flows import Tracked
from zspa.agent.config.settings import AgentSettings
from zspa.agent.connectors.base import Connector, open_connector
from zspa.agent.connectors.check import SOLUTION, Examiner, Use, examiner_of
from zspa.agent.ledger.ledger import LEDGER_FILE, read_peer_schemas
from zspa.agent.mapping.expressions import Expression
from zspa.agent.mapping.narrowing import what_is_lost
from zspa.agent.mapping.schemas import column_in
from zspa.agent.model.tables import Selection, Table
from zspa.agent.operations.hints import Offer, offers_in
from zspa.bus.patterns import matches
from zspa.errors import Error, Unreachable
from zspa.kinds.classes import describe_failure
from zspa.kinds.examination import Examination
from zspa.kinds.findings import Code, Finding
from zspa.kinds.mistakes import WrongSetting, spell
from zspa.kinds.site import Place
from zspa.trust.settings import split_topic


def examine(settings: AgentSettings, examination: Examination) -> Iterator[Finding]:
    base = examination.place.site.base
    try:
        connector = open_connector(settings.solution_at(examination.place))
    except Exception as error:
        yield Finding.of(SOLUTION, _as_ours(error, base))
        return
    examiner = examiner_of(connector)
    with closing(connector):
        try:
            yield from examiner.reach(examination)
        except Exception as error:
            yield examiner.explain(SOLUTION, _as_ours(error, base))
            return
        bound = []
        for name in settings.table_names:
            try:
                bound.append((yield from _table(settings, connector, examiner, base, name)))
            except WrongSetting as wrong:
                yield _wrong("missing-table" if isinstance(wrong, MissingTable) else "configuration", wrong)
            except Exception as error:
                yield examiner.explain(f"table {name}", _as_ours(error, base))
    offers = _senders_offers(settings, examination) if settings.receive else []
    for tracked in bound:
        yield from _narrower_columns(tracked, offers)


def _table(
    settings: AgentSettings, connector: Connector, examiner: Examiner, base: Path, name: str
) -> Generator[Finding, None, Tracked]:
    missing: dict[str, WrongSetting] = {}

    def note(wrong: MissingColumn) -> None:
        if not examiner.hides(wrong.table, wrong.column):
            missing.setdefault(str(wrong), wrong)

    try:
        tracked = Binder(settings, connector, base, name, note).bind(lambda *_: 0)
    finally:
        yield from (_wrong("missing-column", wrong) for wrong in missing.values())
    if tracked.has_triggers and not examiner.has_triggers():
        text = 'capture = "triggers" needs SQLite or PostgreSQL'
        yield Finding("configuration", f"table {name}", text, "remove the setting")
    for use, table in () if missing else _uses(tracked):
        findings = [*examiner.examine(use), *_unfilled(use, table)]
        if not any(finding.is_fault for finding in findings):
            yield Finding("ok", use.subject, examiner.passed(use))
        yield from findings
    return tracked


def _senders_offers(settings: AgentSettings, examination: Examination) -> list[Offer]:
    """What peers have said that they publish, and what this file's agents would say now."""
    site = examination.place.site
    told = offers_in(read_peer_schemas(examination.place.folder / LEDGER_FILE))
    offers = {(offer.topic, offer.subject): offer for offer in told}
    wanted = [split_topic(block.topic)[1] for block in settings.receive]
    for name, sender in examination.others.items():
        if not isinstance(sender, AgentSettings):
            continue
        blocks = [one for one in sender.publish if any(matches(own, topic) for own in one.topics for topic in wanted)]
        # What is wrong with that agent is found when its own turn comes.
        with suppress(Exception), closing(open_connector(sender.solution_at(Place(site, name, "")))) as connector:
            for block in blocks if connector.declares_types else ():
                table = Binder(sender, connector, site.base, block.table_name, lambda _: None).bind(lambda *_: 0)
                subject, schema = f"{block.object}.{name}", table.schema(block)
                offers |= {(topic, subject): Offer("", topic, subject, schema) for topic in block.topics}
    return list(offers.values())


def _narrower_columns(tracked: Tracked, offers: list[Offer]) -> Iterator[Finding]:
    """Of those that take a field as it is."""
    for block in (inflow.block for inflow in tracked.inflows):
        topic = split_topic(block.topic)[1]
        senders = [one for one in offers if matches(one.topic, topic) and matches(block.subject, one.subject)]
        maps: list[tuple[tuple[str, ...], str, Table, dict[str, str]]] = [
            ((), tracked.name, tracked.described, block.map)
        ]
        maps += [((name,), one.table, tracked.child_tables[name], one.map) for name, one in block.children.items()]
        for sender, (path, name, table, sources) in product(senders, maps):
            for column, source in sources.items():
                field, ours = Expression(source).field, table.columns.get(column)
                theirs = column_in(sender.schema, *path, field) if field else None
                if ours and theirs and (loss := what_is_lost(theirs, ours)):
                    text = (
                        f"{column} ({ours.declared}) is narrower than {field} of {sender.subject} ({theirs.declared})"
                    )
                    yield Finding("note", f"table {name}", f"{text}: {loss}", "widen the column if that matters")


def _uses(tracked: Tracked) -> Iterator[tuple[Use, Table]]:
    blocks, selection = [inflow.block for inflow in tracked.inflows], tracked.selection
    adding, updating = ([block for block in blocks if action in block.allow] for action in ("add", "update"))
    own = Use(
        Selection(selection.table, selection.key, selection.columns),
        added=_distinct(column for block in adding for column in block.map | block.defaults),
        updated=_distinct(
            column for block in updating for column in block.map if column not in (*block.add_only, *selection.key)
        ),
        deletes=any("delete" in block.allow for block in blocks),
        published=bool(tracked.outflows),
        triggers=tracked.has_triggers,
        append_only=tracked.append_only,
        excludes=tracked.excludes,
    )
    yield own, tracked.described
    for children in selection.children:
        table = tracked.child_tables[children.name]
        writing = [block for block in blocks if children.name in block.children]
        written = [column for block in writing for column in block.children[children.name].map]
        replacing = any(block in updating and children.name not in block.add_only for block in writing)
        use = Use(
            Selection(children.table, children.on, _distinct([*children.on, *table.key, *children.columns])),
            added=_distinct([*children.on, *written]) if written else (),
            deletes=own.deletes or replacing,
            triggers=own.triggers and any(each.name == children.name for each in tracked.watched.children),
        )
        yield use, table


def _unfilled(use: Use, table: Table) -> Iterator[Finding]:
    unfilled = [name for name, column in table.columns.items() if column.required and name not in use.added]
    if use.added and unfilled:
        text = f"a new row needs {', '.join(unfilled)}, so every add would become a dead letter"
        yield Finding("note", use.subject, text, "give it a value in `map` or `defaults`")


def _distinct(columns: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(columns))


def _wrong(code: Code, wrong: WrongSetting) -> Finding:
    return Finding.worded(code, spell(wrong.key), str(wrong), "correct the file")


def _as_ours(error: Exception, base: Path) -> Error:
    """A class of the user's own may raise anything."""
    if isinstance(error, Error):
        return error
    text = describe_failure(error, base).replace("; ", ", ")
    if isinstance(error, ConnectionError | TimeoutError):
        return Unreachable(text)
    return Error(f"{text}; correct that, and run `check` again")
