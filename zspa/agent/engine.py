"""All of an agent's work that needs no domain. It is synchronous, and runs on one thread."""

import logging
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from zspa.agent.config.binding import bind
from zspa.agent.config.flows import Stoppage, Tracked
from zspa.agent.config.settings import AgentSettings, Publish
from zspa.agent.connectors.base import Connector, Faulted, Stale
from zspa.agent.context import Context, Domains
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.ledger.state import PeerNote, Republication
from zspa.agent.model.messages import Disposition, ReceivedMessage
from zspa.agent.model.record import Entry
from zspa.agent.publish import republish
from zspa.agent.publish.capture import Capture, Decision
from zspa.agent.publish.safeguards import CUT_OFF, REPLACED, TABLE_HOLD
from zspa.agent.receive import intent
from zspa.agent.receive.intake import Intake
from zspa.agent.recovery import losses
from zspa.agent.recovery.peers import PeerNotes, ask_for_everything
from zspa.agent.recovery.respelling import respell
from zspa.bus.options import MAX_PREFETCH
from zspa.errors import Error, Unreachable
from zspa.trust.settings import split_topic

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 3600
"""How often a table with triggers is listed all the same, for changes that fire none."""
_TRIES_WHILE_STALE = 4

_BATCH = MAX_PREFETCH // 2
"""The next is fetched while one is applied."""
_SMALL_BATCH = 50
"""For a solution that takes one record at a time, so that no delivery is in hand for long."""
_VALUES_PER_BATCH = 100_000
"""So that wide rows take no more memory than narrow ones."""


class Engine:
    def __init__(
        self, settings: AgentSettings, ledger: Ledger, domains: Domains, base: Path, connect: Callable[[], Connector]
    ) -> None:
        self.ledger = ledger
        self.settings = settings
        self._domains, self._base, self._connect = domains, base, connect
        self._is_bound = self._is_started = False

    @cached_property
    def context(self) -> Context:
        return Context(self.settings, self._connect(), self.ledger, self._domains)

    @cached_property
    def intake(self) -> Intake:
        return Intake(self.context)

    @cached_property
    def peer_notes(self) -> PeerNotes:
        return PeerNotes(self.context, self.intake)

    def close(self) -> None:
        try:
            if "context" in vars(self):
                self.context.connector.close()
        finally:
            self.ledger.close()

    def open(self) -> Context:
        """Check the settings against the solution. Raises `WrongSetting`."""
        if not self._is_bound:
            self.context.tables = [self._bind(name) for name in self.settings.table_names]
            self._is_bound = True
        return self.context

    def _bind(self, name: str) -> Tracked:
        proven = self.ledger.state.proven_blocks.get()
        return bind(self.settings, self.context.connector, self._base, name, self.ledger.tables, proven)

    def _bind_again(self, names: Collection[str]) -> None:
        """Tables may be altered while we run. Whoever holds one of the former `Tracked` must get it anew."""
        self.context.tables = [self._bind(one.name) if one.name in names else one for one in self.context.tables]

    def _table(self, name: str) -> Tracked:
        return next(table for table in self.open().tables if table.name == name)

    @contextmanager
    def at_work(self, tables: Collection[str] | None = None) -> Iterator[Context]:
        """Surrounds whatever captures from, or applies to, these tables or any."""
        context = self.open()
        try:
            intent.recover(context)
            if not self._is_started:
                self._follow_settings()
                self._is_started = True
            yield context
        except Unreachable as error:
            # A table or column may have changed or gone.
            if not isinstance(error, Faulted):
                with suppress(Unreachable):
                    self._bind_again(self.settings.table_names if tables is None else tables)
            raise
        finally:
            context.connector.rest()

    def _follow_settings(self) -> None:
        """Act on what the file says now and did not say last time."""
        context, state = self.context, self.ledger.state
        for topic in {block.topic for block in self.settings.receive}:
            blocks = [block for block in self.settings.receive if block.topic == topic]
            wordings = list(map(self.settings.wording, blocks))
            if (before := state.receiving[topic].get()) != wordings:
                if before is not None and not all(self.settings.is_unchanged(block, before) for block in blocks):
                    ask_for_everything(context, topic)
                    state.is_correcting.clear()
                state.receiving[topic].set(wordings)
        watched = sorted(table.name for table in context.tables if table.has_triggers)
        if (earlier := state.tables_with_triggers.get()) != watched:
            if not set(earlier) <= set(watched):
                log.info("removed from the solution: %s", ", ".join(context.connector.remove_triggers()) or "nothing")
            state.tables_with_triggers.set(watched)
        settings = self.settings
        proven = [*map(settings.wording, settings.publish), *map(settings.wording, settings.receive)]
        if state.proven_blocks.get() != proven:
            state.proven_blocks.set(proven)

    def look_at(self, name: str) -> Iterator[int]:
        yield from self.look(self._table(name))

    def look(self, table: Tracked, decision: Decision | None = None) -> Iterator[int]:
        """Capture one table's changes. Yields how many rows each step read. Nothing may be applied in between."""
        name = table.name
        if self._table(name).stoppages:
            self._bind_again([name])
        for tries_left in reversed(range(_TRIES_WHILE_STALE)):
            try:
                with self.at_work([name]):
                    if not self._table(name).is_stopped:
                        yield from self._look(self._table(name), decision)
                break
            except Unreachable as error:
                if not (self._table(name).is_stopped or (isinstance(error, Stale) and tries_left)):
                    raise
        _raise_if_stopped([one for one in self._table(name).stoppages if isinstance(one.block, Publish)])

    def _look(self, table: Tracked, decision: Decision | None) -> Iterator[int]:
        context, state = self.context, self.ledger.state
        yield from respell(context, table)
        blocks = [self.settings.wording(outflow.block) for outflow in table.outflows]
        is_new = state.publishing[table.number].get() != blocks or self._is_relearning(table)
        self._remember_stopped_topics(table)
        mark = state.trigger_mark[table.number]
        found = context.connector.changes(table.watched, mark.get()) if table.has_triggers else None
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
            state.relearning[table.number].clear()
            self._catch_up_stopped_topics(table)
        if is_new and not self._hold_on(table):
            state.publishing[table.number].set(blocks)
        if found and keys is None:
            state.last_listed[table.number].set(self.ledger.now())
        if found and found.keys != []:
            mark.set(found.mark)
            context.connector.forget_changes(table.watched)

    def _remember_stopped_topics(self, table: Tracked) -> None:
        """While one block is stopped and others go on, its readers miss what the ledger takes in."""
        for topic in (topic for one in table.stoppages if isinstance(one.block, Publish) for topic in one.block.topics):
            self.ledger.state.stopped_topics[table.number, topic].set(topic)

    def _catch_up_stopped_topics(self, table: Tracked) -> None:
        if any(isinstance(one.block, Publish) for one in table.stoppages):
            return
        stopped = self.ledger.state.stopped_topics
        for topic in [topic for (number, _), topic in stopped.items() if int(number) == table.number]:
            with self.ledger.transaction():
                republish.order(self.ledger, Republication(f"*/{topic}"))
                stopped[table.number, topic].clear()

    def _is_relearning(self, table: Tracked) -> bool:
        """Whether it has not been looked at since the ledger was restored."""
        return bool(table.outflows) and self.ledger.state.relearning[table.number].get()

    def _needs_listing(self, table: Tracked) -> bool:
        last_listed = self.ledger.state.last_listed[table.number].get()
        return abs(self.ledger.now() - last_listed) > _SWEEP_SECONDS or self._hold_on(table) is not None

    def _hold_on(self, table: Tracked) -> str | None:
        return self.ledger.holds.kind_of(table.number, TABLE_HOLD)

    def republish(self) -> Iterator[int]:
        with self.at_work() as context:
            # Or a backup's old values would go out first.
            for table in filter(self._is_relearning, context.tables):
                yield from self.look(table)
            republish.order_for_new_readers(context)
            for table in context.tables if self.has_orders() else ():
                yield from respell(context, table)
            yield from republish.carry_out(context)

    def has_orders(self) -> bool:
        return bool(self.ledger.state.republications.values())

    def notes_due(self, domain: str) -> list[PeerNote]:
        self.open()
        return self.peer_notes.due(domain)

    def note_sent(self, note: PeerNote) -> None:
        self.ledger.state.unsent[note.key].clear()

    def hear(self, note: PeerNote) -> None:
        self.open()
        self.peer_notes.hear(note)

    def batch_size(self, domain: str, topic: str) -> int:
        """How many of a topic's messages to take at once."""
        connector = self.open().connector
        inflows = [inflow for inflow in self.intake.inflows(domain, topic) if not inflow.table.is_stopped]
        if not (connector.transactional and all(inflow.table.is_transactional for inflow in inflows)):
            return _SMALL_BATCH
        is_costly = any(connector.costs_whole_table(one.table.selection, one.block.match) for one in inflows)
        width = max((len(one.table.selection.columns) for one in inflows), default=1)
        return min(MAX_PREFETCH if is_costly else _BATCH, _VALUES_PER_BATCH // width + 1)

    def take(
        self, domain: str, topic: str, messages: Sequence[ReceivedMessage], last_call: bool = False
    ) -> list[Disposition]:
        blocks = [
            block for block in self.settings.receive if split_topic(block.topic) in ((None, topic), (domain, topic))
        ]
        names = {block.table for block in blocks}
        self._bind_again([table.name for table in self.open().tables if table.name in names and table.stoppages])
        tries_left = _TRIES_WHILE_STALE
        while True:
            tables = [self._table(name) for name in names]
            _raise_if_stopped([one for table in tables for one in table.stoppages if one.block in blocks])
            try:
                with self.at_work(names):
                    return self._take(tables, domain, topic, messages, last_call)
            except Unreachable as error:
                tries_left -= 1
                is_stopped = any(self._table(name).is_stopped for name in names)
                if not (is_stopped or (isinstance(error, Stale) and tries_left)):
                    raise

    def _take(
        self, tables: list[Tracked], domain: str, topic: str, messages: Sequence[ReceivedMessage], last_call: bool
    ) -> list[Disposition]:
        for table in tables:
            if self._hold_on(table) in (REPLACED, CUT_OFF):
                raise Error(f"nothing is applied to {table.name} while it is held; see `zspa-node held list`")
            deque(respell(self.context, table), maxlen=0)
        return self.intake.take(domain, topic, messages, last_call=last_call)

    def check_memory(self, domain: str, completed: dict[str, int]) -> Iterator[int]:
        """It captures, and so has steps, only if the ledger `has_forgotten`."""
        ledger = self.ledger
        if losses.has_forgotten(ledger, domain, completed):
            log.warning("the ledger was lost or restored; asking peers for everything, and holding what may be a twin")
            for table in self.open().tables:
                if table.is_two_way:
                    yield from self.look(table)
            losses.doubt_everything(self.context)
        entry = Entry()
        for topic, count in completed.items():
            ledger.state.completed[domain, topic].set_with(entry, count)
        ledger.state.sure_until.set_with(entry, ledger.counter.value)
        ledger.write(entry)

    def resync(self, new_database: bool = False) -> list[str]:
        """Returns the topics whose publishers will be asked."""
        with self.ledger.transaction():
            if new_database:
                intent.withdraw(self.ledger)
                self.ledger.forget_tables()
                self.context.database, self._is_bound = self.ledger.counter.tick(), False
                self.ledger.state.database_epoch.set(self.context.database)
                self.ledger.state.counter.set(self.ledger.counter.value)
            self.ledger.state.is_correcting.set(True)
            return losses.ask_all_publishers(self.context)


def _raise_if_stopped(stoppages: list[Stoppage]) -> None:
    if stoppages:
        causes = ". ".join(dict.fromkeys(stoppage.cause for stoppage in stoppages))
        raise Error(f"{causes} (stopped until the solution or the file is corrected)")
