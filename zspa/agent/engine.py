"""All of an agent's work that needs no domain. It is synchronous, and runs on one thread."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from zspa.agent import intent, losses, republish
from zspa.agent.accidents import CUT_OFF, REPLACED, TABLE_HOLD
from zspa.agent.binding import bind
from zspa.agent.capture import Capture, Decision
from zspa.agent.connectors.base import Connector
from zspa.agent.context import Circle, Context
from zspa.agent.correspondence import Correspondence, Memo, ask_for_everything
from zspa.agent.flows import Tracked
from zspa.agent.intake import Intake, completed_fact
from zspa.agent.ledger import Ledger
from zspa.agent.outbox import Outbox
from zspa.agent.record import Entry
from zspa.agent.select import Letter, Outcome
from zspa.agent.settings import AgentSettings
from zspa.bus.options import MAX_PREFETCH
from zspa.errors import Error, Unreachable

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 3600
"""How often a table with triggers is listed all the same, for changes that fire none."""

_BATCH = MAX_PREFETCH // 2
"""The next is fetched while one is applied."""
_SMALL_BATCH = 50
"""For a solution that takes one record at a time, so that no delivery is in hand for long."""
_VALUES_PER_BATCH = 100_000
"""So that wide rows take no more memory than narrow ones."""


class Engine:
    def __init__(
        self, settings: AgentSettings, ledger: Ledger, circle: Circle, base: Path, connect: Callable[[], Connector]
    ) -> None:
        self.ledger = ledger
        self.outbox = Outbox(ledger)
        self.settings = settings
        self._circle, self._base, self._connect = circle, base, connect
        self._is_bound = self._is_started = False
        self._swept: dict[int, float] = {}

    @cached_property
    def context(self) -> Context:
        return Context(self.settings, self._connect(), self.ledger, self._circle)

    @cached_property
    def intake(self) -> Intake:
        return Intake(self.context)

    @cached_property
    def correspondence(self) -> Correspondence:
        return Correspondence(self.context, self.intake)

    def close(self) -> None:
        try:
            if "context" in vars(self):
                self.context.connector.close()
        finally:
            self.ledger.close()

    def open(self) -> Context:
        """Check the settings against the solution. Raises `WrongSetting`."""
        if not self._is_bound:
            self.context.tables = self._bind()
            self._is_bound = True
        return self.context

    def _bind(self) -> list[Tracked]:
        return bind(self.settings, self.context.connector, self._base, self.ledger.table_number)

    @contextmanager
    def at_work(self) -> Iterator[Context]:
        """Surrounds whatever captures or applies."""
        context = self.open()
        try:
            intent.recover(context)
            if not self._is_started:
                self._follow_settings()
                self._is_started = True
            yield context
        except Unreachable:
            # If a table or column has gone, that is the clearer thing to say.
            with suppress(Unreachable):
                self._bind()
            raise

    def _follow_settings(self) -> None:
        """Act on what the file says now and did not say last time."""
        context, ledger = self.context, self.ledger
        for topic in {block.topic for block in self.settings.receive}:
            blocks = [self.settings.wording(block) for block in self.settings.receive if block.topic == topic]
            if (before := ledger.fact(f"receiving {topic}", list[str], None)) != blocks:
                if before is not None and not set(blocks) <= set(before):
                    ask_for_everything(context, topic)
                ledger.note(f"receiving {topic}", blocks)
        watched = sorted(table.name for table in context.tables if table.has_triggers)
        if (earlier := ledger.fact("triggers", list[str], [])) != watched:
            if not set(earlier) <= set(watched):
                log.info("removed from the solution: %s", ", ".join(context.connector.remove_triggers()) or "nothing")
            ledger.note("triggers", watched)

    def look_at(self, name: str) -> Iterator[int]:
        yield from self.look(next(table for table in self.open().tables if table.name == name))

    def look(self, table: Tracked, decision: Decision | None = None) -> Iterator[int]:
        """Capture one table's changes. Yields how many rows each step read. Nothing may be applied in between."""
        with self.at_work() as context:
            blocks = [self.settings.wording(outflow.block) for outflow in table.outflows]
            is_new = self.ledger.fact(f"publishing {table.number}", list[str], None) != blocks
            is_new = is_new or self._is_relearning(table)
            mark = f"mark {table.number}"
            found = (
                context.connector.changes(table.watched, self.ledger.fact(mark, str, None))
                if table.has_triggers
                else None
            )
            keys = found.keys if found and not (is_new or self._needs_listing(table)) else None
            if keys == []:
                return
            fingerprint = context.connector.fingerprint(table.watched) if keys is None else None
            if decision or fingerprint is None or fingerprint != table.fingerprint:
                table.fingerprint = None
                capture = Capture(context, table, decision)
                yield from capture.everywhere(place_again=is_new) if keys is None else capture.at(keys)
                table.fingerprint = fingerprint
            if is_new:
                self.ledger.note(f"relearning {table.number}", None)
            if is_new and not self._hold_on(table):
                self.ledger.note(f"publishing {table.number}", blocks)
            if found and found.keys != []:
                self.ledger.note(mark, found.mark)
                context.connector.forget_changes(table.watched)

    def _is_relearning(self, table: Tracked) -> bool:
        """Whether it has not been looked at since the ledger was restored."""
        return bool(table.outflows) and self.ledger.fact(f"relearning {table.number}", bool, False)

    def _needs_listing(self, table: Tracked) -> bool:
        now = self.ledger.now()
        if abs(now - self._swept.setdefault(table.number, now)) > _SWEEP_SECONDS:
            self._swept[table.number] = now
            return True
        return self._hold_on(table) is not None

    def _hold_on(self, table: Tracked) -> str | None:
        kind: str | None = self.ledger.one(
            "SELECT kind FROM holds WHERE tbl = ? AND name = ?", table.number, TABLE_HOLD
        )
        return kind

    def republish(self) -> Iterator[int]:
        with self.at_work() as context:
            # Or a backup's old values would go out first.
            for table in filter(self._is_relearning, context.tables):
                yield from self.look(table)
            republish.order_for_new_readers(context)
            yield from republish.carry_out(context)

    def has_orders(self) -> bool:
        return bool(self.ledger.facts("republish", republish.Republication))

    def memos_due(self, domain: str) -> list[Memo]:
        self.open()
        return self.correspondence.due(domain)

    def memo_sent(self, memo: Memo) -> None:
        self.ledger.note(memo.fact, None)

    def hear(self, memo: Memo) -> None:
        self.open()
        self.correspondence.hear(memo)

    def batch_size(self, domain: str, topic: str) -> int:
        """How many of a topic's messages to take at once."""
        connector = self.open().connector
        if not connector.transactional:
            return _SMALL_BATCH
        inflows = list(self.intake.inflows(domain, topic))
        is_costly = any(connector.costs_whole_table(one.table.selection, one.block.match) for one in inflows)
        width = max((len(one.table.selection.columns) for one in inflows), default=1)
        return min(MAX_PREFETCH if is_costly else _BATCH, _VALUES_PER_BATCH // width + 1)

    def take(self, domain: str, topic: str, letters: Sequence[Letter], last_call: bool = False) -> list[Outcome]:
        with self.at_work():
            for inflow in self.intake.inflows(domain, topic):
                if self._hold_on(inflow.table) in (REPLACED, CUT_OFF):
                    raise Error(
                        f"nothing is applied to {inflow.table.name} while it is held; see `zspa-node held list`"
                    )
            return self.intake.take(domain, topic, letters, last_call=last_call)

    def check_memory(self, domain: str, completed: dict[str, int]) -> Iterator[int]:
        """It captures, and so has steps, only if the ledger `has_forgotten`."""
        ledger, facts = self.ledger, {completed_fact(domain, topic): count for topic, count in completed.items()}
        if losses.has_forgotten(ledger, domain, completed):
            log.warning("the ledger was lost or restored; asking peers for everything, and holding what may be a twin")
            for table in self.open().tables:
                if table.is_two_way:
                    yield from self.look(table)
            losses.doubt_everything(self.context, self.outbox)
        ledger.write(Entry(facts={**facts, "sure until": ledger.counter.value}))

    def resync(self, new_database: bool = False) -> list[str]:
        """Returns the topics whose publishers will be asked."""
        with self.ledger.transaction():
            if new_database:
                intent.withdraw(self.ledger)
                self.ledger.forget_tables()
                self.context.database, self._is_bound = self.ledger.counter.tick(), False
                self.ledger.write(Entry(facts={"database": self.context.database}))
            return losses.ask_all_publishers(self.context)
