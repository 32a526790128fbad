"""Checks an agent's settings against its solution, and binds each block to its table."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from zspa.agent.config.flows import Inflow, Outflow, Stoppage, Tracked
from zspa.agent.config.settings import Action, AgentSettings, Publish, Receive
from zspa.agent.connectors.base import Connector
from zspa.agent.mapping.convert import converter
from zspa.agent.mapping.expressions import Expression, Scope
from zspa.agent.mapping.map import RowMap
from zspa.agent.mapping.schemas import load_schema
from zspa.agent.mapping.times import name_of_zone, zone_named
from zspa.agent.model.tables import Children, Column, Selection, Table
from zspa.errors import Invalid
from zspa.kinds.mistakes import Key, WrongSetting, spell, suggest

Numbering = Callable[[str, tuple[str, ...]], int | None]
"""Gives a table's number in the ledger, or None if the ledger knows it under another key."""


class KnownTables(Protocol):
    """What the ledger remembers of tables."""

    def number(self, name: str, key: tuple[str, ...]) -> int | None:
        """See `Numbering`."""

    def key(self, name: str) -> tuple[str, ...]: ...


class MissingTable(WrongSetting):
    pass


class MissingColumn(WrongSetting):
    def __init__(self, key: Key, table: str, column: str, known: Iterable[str]) -> None:
        super().__init__(key, f"the table {table} has no column {column!r}; {suggest(column, known)}")
        self.table, self.column = table, column


def bind(
    settings: AgentSettings, connector: Connector, base: Path, name: str, known: KnownTables, proven: list[str]
) -> Tracked:
    """Bind the blocks of one table.

    A block that names something which the solution lacks is stopped, if its wording is among the `proven` ones,
    which have worked before. Otherwise the file is at fault, and this raises `WrongSetting`.
    """
    missing: list[WrongSetting] = []
    binder = Binder(settings, connector, base, name, missing.append)
    try:
        tracked = binder.bind(known.number)
        faults = {wrong.key[:2]: wrong for wrong in reversed(missing)}
    except WrongSetting as wrong:
        # The table or its key has gone. What the ledger holds can still be published again, and linked to.
        faults = dict.fromkeys(binder.blocks, missing[0] if missing else wrong)
        tracked = None
    for at, fault in faults.items():
        if not settings.is_unchanged(binder.blocks[at], proven):
            raise fault
    if tracked and not faults:
        return tracked
    working = [block for at, block in binder.blocks.items() if at not in faults]
    # Without capture, a message could overwrite a local edit unseen.
    captures = any(isinstance(block, Publish) for block in working) or not (tracked and tracked.outflows)
    lacks_key = any(wrong.key[2:] == ("key",) for wrong in missing)
    if tracked and working and captures and not lacks_key:
        tracked = binder.bind(known.number, without=faults.keys())
    else:
        faults = dict.fromkeys(binder.blocks, next(iter(faults.values()))) | faults
        stand_in = Table(key=known.key(name), open=True)
        tracked = tracked or Binder(settings, connector, base, name, missing.append, stand_in).bind(known.number)
        tracked.is_stopped = True
    tracked.stoppages = [Stoppage(binder.blocks[at], f"{spell(one.key)}: {one}") for at, one in faults.items()]
    return tracked


class Binder:
    """Of one table. It tells `on_missing` of each column that the table lacks, and goes on if that does not raise."""

    def __init__(
        self,
        settings: AgentSettings,
        connector: Connector,
        base: Path,
        name: str,
        on_missing: Callable[[MissingColumn], object],
        stand_in: Table | None = None,
    ) -> None:
        """A `stand_in` takes the place of whatever the solution would say of its tables."""
        self._on_missing, self._stand_in = on_missing, stand_in
        self._settings, self._connector, self._base, self._name = settings, connector, base, name
        self._publishes = {("publish", n): b for n, b in enumerate(settings.publish) if b.table_name == name}
        self._receives = {("receive", n): b for n, b in enumerate(settings.receive) if b.table == name}
        self.blocks: dict[Key, Publish | Receive] = dict([*self._publishes.items(), *self._receives.items()])
        self._first = next(iter(self.blocks))

    def bind(self, numbering: Numbering, without: Collection[Key] = ()) -> Tracked:
        """`without` names blocks to leave out."""
        self._table = self._describe((*self._first, "table"), self._name)
        key = self._key()
        publishes = {at: block for at, block in self._publishes.items() if at not in without}
        receives = {at: block for at, block in self._receives.items() if at not in without}
        outflows = [self._outflow(at, block, key) for at, block in publishes.items()]
        watched = [column for outflow in outflows for column in _columns_read(outflow)]
        written = [column for block in receives.values() for column in block.map | block.defaults]
        published_children = self._children(publishes.items(), key)
        children = self._children([*publishes.items(), *receives.items()], key) | published_children
        if (number := numbering(self._name, key)) is None:
            raise WrongSetting(
                (*self._first, "key"),
                f"the records of {self._name} were known by another key until now; put that back, "
                "or run `zspa-node resync AGENT --new-database` to start afresh",
            )
        tracked = Tracked(
            number,
            self._table,
            Selection(self._name, key, tuple(dict.fromkeys([*key, *watched, *written])), tuple(children.values())),
            Selection(self._name, key, tuple(dict.fromkeys([*key, *watched])), tuple(published_children.values())),
        )
        tracked.child_tables = {name: self._describe(self._first, one.table) for name, one in children.items()}
        for outflow in outflows:
            tracked.publish(outflow)
        tracked.append_only = any(block.append_only for block in self._publishes.values())
        tracked.has_triggers = any(block.capture == "triggers" for block in self._publishes.values())
        tables = [self._table, *tracked.child_tables.values()]
        tracked.is_transactional = self._connector.transactional and all(table.transactional for table in tables)
        tracked.inflows = [self._inflow(at, block, tracked) for at, block in receives.items()]
        tracked.time_zone = self._settings.time_zone or (_own_zone(tracked) if tracked.is_two_way else "")
        return tracked

    def _describe(self, at: Key, name: str) -> Table:
        if (table := self._stand_in or self._connector.describe(name)) is None:
            raise MissingTable(at, f"the solution has no table {name!r}; {suggest(name, self._connector.tables())}")
        if not self._settings.time_zone:
            return table
        # A connector that knows nothing of zones leaves it to us.
        zone = zone_named(self._settings.time_zone)
        return replace(table, columns={n: replace(one, zone=one.zone or zone) for n, one in table.columns.items()})

    def _require(self, at: Key, columns: Iterable[str], child_table: str | None = None) -> Table:
        table = self._describe((*at[:-1], "table"), child_table) if child_table else self._table
        for column in columns:
            if not table.open and column not in table.columns:
                self._on_missing(MissingColumn(at, child_table or self._name, column, table.columns))
        return table

    def _key(self) -> tuple[str, ...]:
        named = {at: tuple(block.key) for at, block in self.blocks.items() if block.key}
        key = next(iter(named.values()), self._table.key)
        for at, columns in named.items():
            self._require((*at, "key"), columns)
            if columns != key:
                raise WrongSetting((*at, "key"), f"another block gives {self._name} the key {list(key)}; use one key")
        if not key:
            fix = 'name the columns that tell its rows apart, as in key = ["id"]'
            raise WrongSetting((*self._first, "key"), f"{self._name} has no primary key; {fix}")
        return key

    def _children(self, blocks: Iterable[tuple[Key, Publish | Receive]], key: tuple[str, ...]) -> dict[str, Children]:
        found: dict[str, Children] = {}
        for where, block in blocks:
            for name, part in block.children.items():
                at = (*where, "children", name)
                if not self._connector.takes_children:
                    raise WrongSetting(at, "only SQL solutions have children; use the nested list as a field")
                if name in self._table.columns:
                    raise WrongSetting(at, f"{self._name} has a column of that name; call the children something else")
                if len(part.on) != len(key):
                    raise WrongSetting((*at, "on"), f"name one column for each of the parent's key {list(key)}")
                setting = "fields" if isinstance(block, Publish) else "map"
                self._require((*at, "on"), part.on, part.table)
                self._require((*at, setting), getattr(part, setting), part.table)
                columns = [*(found[name].columns if name in found else ()), *getattr(part, setting)]
                found[name] = Children(name, part.table, tuple(part.on), tuple(dict.fromkeys(columns)))
        return found

    def _expression(self, at: Key, source: str) -> Expression:
        expression = Expression(source)
        for name in expression.lookups:
            if name not in self._settings.lookups:
                raise WrongSetting(at, f"`lookups` has no table {name!r}; {suggest(name, self._settings.lookups)}")
        return expression

    def _outflow(self, at: Key, block: Publish, key: tuple[str, ...]) -> Outflow:
        self._require((*at, "fields"), block.fields)
        for setting in "where", "topic_by":
            if source := getattr(block, setting):
                read = self._expression((*at, setting), source).fields
                self._require((*at, setting), [field for field in read if field not in block.children])
        return Outflow(block, key, Scope(self._settings.lookups))

    def _map(self, at: Key, sources: dict[str, str], child_table: str | None = None) -> RowMap:
        columns = self._require((*at, "map"), sources, child_table).columns
        return RowMap.of({name: self._expression((*at, "map", name), sources[name]) for name in sources}, columns)

    def _inflow(self, at: Key, block: Receive, tracked: Tracked) -> Inflow:
        children = {name: self._map((*at, "children", name), c.map, c.table) for name, c in block.children.items()}
        conditions: dict[Action, str | None] = {
            "add": block.add_when,
            "update": block.update_when,
            "delete": block.delete_when,
        }
        rules = {name: self._expression((*at, f"{name}_when"), source) for name, source in conditions.items() if source}
        columns = self._require((*at, "defaults"), block.defaults).columns
        try:
            setting = "defaults"
            defaults = {name: converter(columns.get(name, Column()))(value) for name, value in block.defaults.items()}
            setting = "schema"
            schema = load_schema(self._base / block.schema_file) if block.schema_file else None
        except Invalid as error:
            raise WrongSetting((*at, setting), str(error)) from None
        when = self._expression((*at, "when"), block.when) if block.when else None
        return Inflow(block, tracked, self._map(at, block.map).with_children(children), when, rules, schema, defaults)


def _columns_read(outflow: Outflow) -> list[str]:
    consulted = [field for one in (outflow.where, outflow.topic_by) if one for field in one.fields]
    return [column for column in (*outflow.block.fields, *consulted) if column not in outflow.block.children]


def _own_zone(table: Tracked) -> str:
    """What comes back to a plain column is converted in its database's zone, so it must leave in that zone too."""
    columns = [table.described.columns.get(name, Column()) for name in table.exported]
    zones = [column.zone for column in columns if column.kind == "datetime" and not column.zoned]
    return name_of_zone(zones[0]) if zones and zones[0] else ""
