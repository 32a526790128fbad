"""Drafts a whole configuration file from the tables of two solutions."""

import re
from collections import defaultdict
from collections.abc import Collection

import msgspec
from msgspec.structs import replace

from zspa.agent.model.tables import Column, Columns, Table
from zspa.cli.drafting.identifiers import Profile, Relations
from zspa.cli.drafting.mapping import Field, Link, Mapping, Source, copy_of, in_key_order, propose
from zspa.cli.drafting.pairing import Pairing, pair, select
from zspa.cli.drafting.survey import Side, key_of, shareable
from zspa.cli.drafting.text import Value, comment, quoted, receive_block, setting, switched_off, why_lacking
from zspa.errors import Invalid

_HEAD = """\
# A draft. Read it, see what it would do with `zspa-node plan AGENT`, then start it with `zspa-node run`.
# Paths are relative to this file. Any text may hold ${env:NAME} or ${secret:NAME}.
"""
_BROKER = """\
[broker.store]
# listen = "tcp://0.0.0.0:7400"  # to let agents on other machines join"""
_NO_BROKER = """\
# There is no broker here: join the publisher's with `zspa-node join`, and pair with `zspa-node trust accept --topic`.
# After a `zspa-node run --once`, `zspa-node learn` proposes a receive block from what the publisher offers."""

_EXAMPLE = (
    Side("crm", "sqlite:///crm.db", {"Customer": Table(dict.fromkeys(["id", "Name", "Email"], Column()), ("id",))}),
    Side(
        "erp", "sqlite:///erp.db", {"contacts": Table(dict.fromkeys(["id", "name", "email"], Column()), ("id",), True)}
    ),
)


class Route(msgspec.Struct, frozen=True):
    """Where the records of one table go."""

    target: str
    key: Columns
    mapping: Mapping


class SiteDraft:
    """Each of the sender's tables ends up published, commented out or left out, the last two with a reason."""

    def __init__(self, source: Side | None, target: Side | None, tables: Collection[str] = ()) -> None:
        """`tables` are the values of `--table`."""
        self._source, self._target = source, target
        self._pairing = pair(source, target, tables) if source else Pairing()
        self._listed = _listed_tables(target, () if source else tables) if target else []
        self._senders, self._receivers = _relations(source), _relations(target)
        self._objects = _object_names(self._senders.tables)
        self._routes: dict[str, Route] = {}
        self._obstacles: dict[str, str] = {}
        """By table, why its blocks are commented out."""
        self._drafted = [name for name in self._pairing.chosen if name not in self._pairing.left_out]
        for name in self._drafted:
            self._check_key(name)
        keyed = [name for name in self._drafted if name not in self._obstacles]
        if target and target.makes_tables and not target.tables:
            self._route_to_new_files(keyed)
        elif target:
            self._route(keyed)

    def text(self) -> str:
        return "\n".join([_HEAD, _NO_BROKER if self._target and not self._source else _BROKER, *self._agents(), ""])

    def report(self) -> list[str]:
        """What became of each table, and of each column that does not arrive."""
        lines = []
        for name in self._drafted:
            route = self._routes.get(name)
            title = f"{name} -> {route.target}" if route else name
            if name in self._obstacles:
                lines.append(f"{title}: commented out, as {self._obstacles[name]}")
                continue
            lines.append(f"{title}: {', '.join(route.mapping.fillings) if route else 'published'}")
            remarks = {"not sent": self._unpublished(name)}
            if route:
                remarks |= {"not filled": route.mapping.unfilled, "generated": route.mapping.generated}
            lines += [f"  {label}: {', '.join(columns)}" for label, columns in remarks.items() if columns]
            if route and not route.mapping.match:
                lines.append(f"  no `match`: each record gets a new row, even if {route.target} has it already")
        lines += self._left_out()
        if self._source and (idle := self._not_received()):
            lines.append(f"Nothing is received into {', '.join(idle)}")
        return lines

    def is_idle(self) -> bool:
        """Whether it has a sender, and yet publishes nothing."""
        return bool(self._source) and len(self._obstacles) == len(self._drafted)

    def _check_key(self, name: str) -> None:
        key = self._senders.tables[name].key
        if not key:
            self._obstacles[name] = "no column looks like a key; name one in `key`, then try `zspa-node learn`"
        elif self._source and not self._source.tables[name].key and self._profile(name, key[0]).repeats:
            self._obstacles[name] = f"it has no primary key, and values repeat in {key[0]}; correct `key`"

    def _route_to_new_files(self, names: list[str]) -> None:
        for name in names:
            file = self._pairing.pairs.get(name, self._topic(name))
            if file.casefold() in (route.target.casefold() for route in self._routes.values()):
                raise Invalid(f"--table: a new file takes one table, but two would go to {file}; choose another name")
            records = self._records(name, ())
            self._routes[name] = Route(file, records.key, copy_of(records))

    def _route(self, names: list[str]) -> None:
        self._routes = {name: self._propose(name, set(names)) for name in names}
        for name, route in self._routes.items():
            if obstacle := self._obstacle(route):
                self._obstacles[name] = obstacle

        # A table works once all those that its rows require do. That leaves tables that require each other, too.
        working: set[str] = set()
        waiting = {
            name: {link.parent for link in route.mapping.needs}
            for name, route in self._routes.items()
            if name not in self._obstacles
        }
        while ready := [name for name, parents in waiting.items() if parents <= working]:
            working.update(ready)
            waiting = {name: parents for name, parents in waiting.items() if name not in working}
        for name, parents in waiting.items():
            missing = ", ".join(sorted(parents - working))
            if _requires_itself(name, waiting):
                self._obstacles[name] = f"its rows and those of {missing} require each other, so none can come first"
            else:
                self._obstacles[name] = f"its rows require those of {missing}, whose blocks are commented out"
        # A link to records that never arrive would keep a row waiting, so the optional ones go.
        self._routes |= {name: self._propose(name, working) for name in working}

    def _propose(self, name: str, linkable: Collection[str]) -> Route:
        target = self._pairing.pairs[name]
        table = self._receivers.tables[target]
        return Route(target, table.key, propose(self._records(name, linkable), target, table, self._receivers))

    def _obstacle(self, route: Route) -> str | None:
        assert self._target
        table, mapping = self._target.tables[route.target], route.mapping
        if mapping.lacking:
            return why_lacking(mapping)
        if not mapping.fillings:
            return f"nothing fills any column of {route.target}"
        # An update by a key that was only guessed could hit other rows too. `match` would notice those first.
        is_key_safe = table.key or (route.key and (table.open or mapping.match == list(route.key)))
        if not is_key_safe:
            return f"{route.target} has no primary key; make sure that `key` tells its rows apart"
        return None

    def _records(self, name: str, linkable: Collection[str]) -> Source:
        senders = self._senders
        table, declared, undeclared = senders.tables[name], senders.declared(name), senders.undeclared(name)
        referring = {column for key in declared + undeclared for column in key.columns}
        unreceived = {c: key.table for key in declared + undeclared if key.table not in linkable for c in key.columns}
        fields = {}
        for column in shareable(table):
            kind = table.columns[column].kind
            is_own_key = table.key == (column,)
            is_reference = column in referring or (not is_own_key and senders.looks_like_reference(name, column, kind))
            fields[column] = Field(
                (column,), kind, (), self._profile(name, column), is_reference, unreceived.get(column)
            )
        links = []
        for key in declared + undeclared:
            if key.table not in linkable:
                continue
            parent_key = senders.tables[key.table].key
            columns = in_key_order(key, parent_key)
            if columns and set(columns) <= fields.keys():
                remark = "" if key in declared else f"a guess: no foreign key says that it refers to {key.table}"
                parts, target = tuple(fields[column] for column in columns), self._pairing.pairs[key.table]
                links.append(Link(parts, self._objects[key.table], key.table, parent_key, target, remark))
        return Source(name, list(fields.values()), table.key, tuple(dict.fromkeys(links)))

    def _profile(self, name: str, column: str) -> Profile:
        profiles = self._source.profiles if self._source else {}
        return profiles.get(name, {}).get(column, Profile())

    def _unpublished(self, name: str) -> list[str]:
        table = self._senders.tables[name]
        unused = self._routes[name].mapping.unused if name in self._routes else []
        published = set(shareable(table)).difference(unused)
        return [column for column in table.columns if column not in published]

    def _left_out(self) -> list[str]:
        by_reason = defaultdict(list)
        for name, reason in sorted(self._pairing.left_out.items()):
            by_reason[reason].append(name)
        return [f"Left out {', '.join(names)}: {reason}" for reason, names in by_reason.items()]

    def _not_received(self) -> list[str]:
        filled = {route.target for route in self._routes.values()}
        return [name for name in self._listed if name not in filled]

    def _agents(self) -> list[str]:
        if not self._source and not self._target:
            return switched_off(SiteDraft(*_EXAMPLE)._agents())
        publisher = self._publisher(self._source) if self._source else []
        receiver = self._receiver(self._target) if self._target else []
        return publisher + receiver

    def _publisher(self, side: Side) -> list[str]:
        lines, idle = _agent(side), []
        for name in self._drafted:
            table, unpublished = self._senders.tables[name], self._unpublished(name)
            fields = [column for column in table.columns if column not in (*table.key, *unpublished)]
            block = [f"[[agent.{side.agent}.publish]]", setting("object", self._objects[name])]
            block += [setting("topic", self._topic(name)), setting("table", name)]
            block.append(_key_line(table.key, side.tables[name]))
            block.append(setting("fields", fields, "only these and the key leave"))
            if unpublished:
                block += comment(f"It also has: {', '.join(unpublished)}")
            if name in self._obstacles:
                idle += ["", *comment(f"Commented out, as {self._obstacles[name]}."), *switched_off(block)]
            else:
                lines += ["", *block]
        for line in self._left_out():
            idle += ["", *comment(line)]
        return lines + idle

    def _receiver(self, side: Side) -> list[str]:
        lines = _agent(side)
        if self._source:
            lines.append(setting("trust", [self._source.agent]))
            for name, route in self._routes.items():
                subject = f"{self._objects[name]}.{self._source.agent}"
                settings: dict[str, Value] = {"topic": self._topic(name), "subject": subject, "table": route.target}
                block = receive_block(side.agent, settings | {"key": list(route.key)}, route.mapping)
                if name in self._obstacles:
                    advice = f"Commented out, as {self._obstacles[name]}. Use it together with its publish block."
                    block = [*comment(advice), *switched_off(block)]
                lines += ["", *block]
        for name in self._not_received():
            table = side.tables[name]
            title = f"the view {name}" if table.is_view else name
            columns = side.unreadable.get(name, ", ".join(table.columns))
            lines += ["", *comment(f"Nothing is received into {title}: {columns}")]
        return lines

    def _topic(self, table: str) -> str:
        return self._objects[table].lower()


def plain_name(text: str, otherwise: str) -> str:
    """Fit for an agent, an object or a topic."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:50].strip("_-") or otherwise


def _listed_tables(target: Side, patterns: Collection[str]) -> list[str]:
    if any("=" in pattern and pattern not in target.tables for pattern in patterns):
        raise Invalid("--table: a pair needs both --from and --to; add --from, or name one table")
    names = {name for pattern in patterns for name in select(pattern, target)}
    return sorted(names or target.tables)


def _relations(side: Side | None) -> Relations:
    tables = side.tables if side else {}
    return Relations({name: replace(table, key=key_of(name, table)) for name, table in tables.items()})


def _requires_itself(name: str, parents: dict[str, set[str]]) -> bool:
    reached: set[str] = set()
    frontier = parents[name]
    while frontier:
        reached |= frontier
        frontier = {parent for one in frontier for parent in parents.get(one, ())} - reached
    return name in reached


def _object_names(tables: dict[str, Table]) -> dict[str, str]:
    names, taken = {}, {"backplane"}
    for number, table in enumerate(tables, 1):
        name = plain_name(table, "table")
        names[table] = f"{name}_{number}" if name.lower() in taken else name
        taken.add(names[table].lower())
    return names


def _key_line(key: Columns, described: Table) -> str:
    if not key:
        return "key = [...]  # what tells its rows apart"
    return setting("key", list(key), "" if described.key else "a guess")


def _agent(side: Side) -> list[str]:
    options = [f"options.{setting(name, value)}" for name, value in side.options.items()]
    return ["", f"[agent.{side.agent}]", f"solution = {quoted(side.solution)}", *options]
