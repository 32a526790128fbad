"""An agent's publish and receive blocks, bound to the tables of its solution."""

from collections.abc import Callable

import msgspec

from zspa.agent.config.settings import Action, Publish, Receive
from zspa.agent.mapping.convert import to_text
from zspa.agent.mapping.expressions import ABSENT, Expression, Scope
from zspa.agent.mapping.map import RowMap
from zspa.agent.mapping.schemas import Schema, schema_of
from zspa.agent.model.tables import Row, Selection, Table, Unreadable
from zspa.bus.names import check_name
from zspa.bus.patterns import matches
from zspa.errors import Invalid
from zspa.trust.settings import split_topic


def outflow_name(block: Publish) -> str:
    """Under which a record remembers where the block has placed it."""
    return f"{block.object} {block.topic or ''}"


class Outflow:
    """One publish block."""

    def __init__(self, block: Publish, key: tuple[str, ...], scope: Scope) -> None:
        self.block = block
        self.name = outflow_name(block)
        self.fields = tuple(dict.fromkeys([*key, *block.fields, *block.children]))
        self.exported = frozenset(self.fields)
        self.where = Expression(block.where) if block.where else None
        self.topic_by = Expression(block.topic_by) if block.topic_by else None
        self._patterns = block.topics
        self.topic = split_topic(block.topic or "*")[1]
        self._scope = scope

    def excludes(self, row: Row) -> bool:
        """Whether `where` surely leaves the row out. It cannot tell if it fails, or reads an `Unreadable` value."""
        if not self.where:
            return False
        consulted = row.values() if self.where.reads_all else map(row.get, self.where.fields)
        if any(isinstance(value, Unreadable) for value in consulted):
            return False
        try:
            return not self.where.holds(row, self._scope)
        except Invalid:
            return False

    def topic_for(self, row: Row) -> str | None:
        """None if `where` leaves the row out. The row must be as `decode` gives it."""
        if self.where and not self.where.holds(row, self._scope):
            return None
        if not self.topic_by:
            return self.topic
        chosen = self.topic_by.evaluate(row, self._scope)
        topic = self.topic if chosen is ABSENT or chosen is None else to_text(chosen)
        if not any(matches(pattern, check_name("topic", topic)) for pattern in self._patterns):
            raise Invalid(f"topic_by gives {topic!r}, which does not fit {' or '.join(self._patterns)}")
        return topic


class Inflow(msgspec.Struct):
    """One receive block."""

    block: Receive
    table: "Tracked"
    map: RowMap
    when: Expression | None
    rules: dict[Action, Expression]
    """The conditions on each action."""
    nonconformity: Callable[[Row], str | None] | None
    """Says how a body breaks the schema."""
    defaults: Row

    @property
    def adds_all(self) -> bool:
        """Whether every record of its subjects is to get a row."""
        return "add" in self.block.allow and not (self.when or self.nonconformity or "add" in self.rules)


class Stoppage(msgspec.Struct, frozen=True):
    """A block that used to work, and now lacks a column or its table."""

    block: Publish | Receive
    cause: str


class Tracked:
    """One table with the blocks that use it. They share its records."""

    def __init__(self, number: int, described: Table, selection: Selection, watched: Selection) -> None:
        self.number = number
        self.name = selection.table
        self.described = described
        self.selection = selection
        """All that the agent reads or writes."""
        self.watched = watched
        """What capture compares."""
        self.child_tables: dict[str, Table] = {}
        self.outflows: list[Outflow] = []
        self.inflows: list[Inflow] = []
        self.published: tuple[str, ...] = ()
        """The columns and children of `watched`, or none if the table is only received into."""
        self.exported: frozenset[str] = frozenset()
        """Those that leave in messages."""
        self.append_only = False
        self.has_triggers = False
        self.fingerprint: object = None
        """Of the last listing, while that still holds."""
        self.is_transactional = False
        self.time_zone = ""
        """The zone that receivers are told for its times that have none."""
        self.stoppages: list[Stoppage] = []
        """Unless the whole table `is_stopped`, these blocks are not among its outflows and inflows."""
        self.is_stopped = False
        """Nothing can be read from it or written to it."""

    def publish(self, outflow: Outflow) -> None:
        self.outflows.append(outflow)
        self.published = (*self.watched.columns, *(children.name for children in self.watched.children))
        self.exported |= outflow.exported

    def excludes(self, row: Row) -> bool:
        """Whether the table is published, and every block's `where` leaves the row out."""
        return bool(self.outflows) and all(outflow.excludes(row) for outflow in self.outflows)

    def schema(self, block: Publish) -> Schema:
        """Of the records that one of its blocks publishes."""
        children = {
            name: schema_of(self.child_tables[name], (), one.fields, {}) for name, one in block.children.items()
        }
        return schema_of(self.described, self.selection.key, block.fields, children)

    def fitted(self, stored: Row) -> Row:
        """Those of some values out of the ledger that a receive block writes, fit to be written again."""
        return {name: value for inflow in self.inflows for name, value in inflow.map.fitted(stored).items()}

    @property
    def objects(self) -> list[str]:
        return list(dict.fromkeys(outflow.block.object for outflow in self.outflows))

    @property
    def is_two_way(self) -> bool:
        return bool(self.outflows and self.inflows)
