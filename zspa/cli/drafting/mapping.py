"""Proposes which field goes into which column.

The sender's own numbering never goes into a key, a reference or `match`. A reference is translated by `link()`, or else
left out.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterator

import msgspec

from zspa.agent.mapping.spellings import day_readings, number_readings
from zspa.agent.model.tables import Column, Columns, ForeignKey, Kind, Table
from zspa.cli.drafting.identifiers import (
    NUMBERS,
    Profile,
    Relations,
    id_stem,
    identifies,
    is_role,
    is_shared,
    may_be_numbering,
)
from zspa.cli.drafting.names import meaning, squashed, thing, words

_RESERVED = {"body", "origin", "get", "true", "false", "none", "and", "or", "not", "in", "is", "if", "else"}
_FOR_THE_SENDERS_KEY = ("reference", "externalid", "sourceid")
_MOMENTS = ("date", "datetime")
_POSITION = re.compile(r"(line|position|pos|seq|sequence)(no|nr|num|number)?")


class Field(msgspec.Struct, frozen=True):
    path: tuple[str, ...]
    kind: Kind = "any"
    samples: tuple[str, ...] = ()
    """Texts from which to tell how it spells dates and numbers."""
    profile: Profile = Profile()
    is_reference: bool = False
    """The sender's schema suggests that it stands for another record."""
    unreceived_parent: str | None = None
    """The sender's table that it refers to, if no `link()` can find those records."""

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def expression(self) -> str:
        steps = [f".{step}" if _is_plain(step) else f"[{step!r}]" for step in self.path]
        return "".join(steps)[1:] if _is_plain(self.path[0]) else "body" + "".join(steps)


class Link(msgspec.Struct, frozen=True):
    """Fields that hold the key of another of the sender's records."""

    fields: tuple[Field, ...]
    """In the order of that key."""
    object: str
    parent: str
    """The sender's table of those records."""
    parent_key: Columns
    received_into: str
    """The receiver's table of those records, whose key `link()` gives."""
    remark: str = ""


class Source(msgspec.Struct, frozen=True):
    """The records that are sent."""

    name: str
    fields: list[Field]
    key: tuple[str, ...] = ()
    links: tuple[Link, ...] = ()


class Filling(msgspec.Struct, frozen=True):
    """One line of `map`."""

    expression: str
    fields: tuple[Field, ...]
    remark: str = ""
    link: Link | None = None


class Mapping(msgspec.Struct, frozen=True):
    fillings: dict[str, Filling]
    match: list[str]
    unfilled: list[str] = []
    lacking: list[str] = []
    """Those of the unfilled columns without which no row can be added."""
    unused: list[str] = []
    withheld: dict[str, Field] = {}
    """For an unfilled column, the field that is named alike but may be the sender's own numbering."""
    generated: list[str] = []
    needs: list[Link] = []
    """The links without which no row can be added."""


def propose(source: Source, name: str, table: Table, relations: Relations | None = None) -> Mapping:
    """`relations` is of the receiving solution, if more of it is known than this table."""
    return _Proposal(source, name, table, relations or Relations({name: table})).mapping()


def copy_of(source: Source) -> Mapping:
    """For a table that is made for these records, and so has no numbering of its own."""
    return Mapping({field.name: Filling(field.expression, (field,)) for field in source.fields}, list(source.key))


class _Proposal:
    def __init__(self, source: Source, name: str, table: Table, relations: Relations) -> None:
        self._source, self._name, self._table, self._relations = source, name, table, relations
        self._foreign_keys = relations.declared(name) + relations.undeclared(name)
        self._referring = {column for key in self._foreign_keys for column in key.columns}
        # A key that refers to another table is never left to the solution, though SQLite would number it too.
        numbers_rows = table.reuses_keys or (table.open and table.key == ("id",))
        serial = set(table.key) - self._referring if numbers_rows else set()
        self._columns = {
            column: described
            for column, described in table.columns.items()
            if column not in serial and not described.generated
        }
        self._found: dict[str, Filling] = {}
        self._withheld: dict[str, Field] = {}

    def mapping(self) -> Mapping:
        self._fill_links()
        self._fill_by_name()
        for column in self._unfilled():
            if guess := self._guess(column):
                self._found[column] = guess
        fillings = {column: self._found[column] for column in self._columns if column in self._found}
        unfilled, used = self._unfilled(), self._used()
        return Mapping(
            fillings,
            self._match(),
            unfilled,
            lacking=[column for column in unfilled if self._is_required(column)],
            unused=[f.name for f in self._source.fields if f.name not in used and f.name not in self._source.key],
            withheld={column: field for column, field in self._withheld.items() if column in unfilled},
            generated=[column for column, described in self._table.columns.items() if described.generated],
            needs=[one.link for column, one in fillings.items() if one.link and self._is_required(column)],
        )

    def _unfilled(self) -> list[str]:
        return [column for column in self._columns if column not in self._found]

    def _used(self) -> set[str]:
        return {field.name for filling in self._found.values() for field in filling.fields}

    def _is_required(self, column: str) -> bool:
        return self._columns[column].required or (column in self._table.key and column in self._referring)

    def _fill_links(self) -> None:
        """A link goes where the receiver refers to the same records in the same role: no payer becomes a payee."""
        links = list(self._source.links)
        for signature in _by_column_names, _by_role:
            offers: dict[Columns, list[Link]] = defaultdict(list)
            for link in links:
                wanted = signature(tuple(field.name for field in link.fields), link, link.parent_key)
                parent_key = self._relations.tables[link.received_into].key
                places = [place for place in self._places(link) if signature(place, link, parent_key) == wanted]
                if len(places) == 1:
                    offers[places[0]].append(link)
            # A column that is also part of a composite foreign key gets the simpler expression.
            for place in sorted(offers, key=len):
                if len(offers[place]) == 1:
                    self._put_link(offers[place][0], place)
                    links.remove(offers[place][0])

    def _places(self, link: Link) -> Iterator[Columns]:
        """The columns that could take the link's result, each time in the order of the parent's key."""
        parent = link.received_into
        parent_key = self._relations.tables[parent].key
        declared = (in_key_order(key, parent_key) for key in self._foreign_keys if key.table == parent)
        for columns in dict.fromkeys(filter(None, declared)):
            if set(columns) <= self._columns.keys() and not set(columns) <= self._found.keys():
                yield columns
        for column in self._unfilled():
            is_namesake = [squashed(column)] == [squashed(field.name) for field in link.fields]
            if not is_namesake or column in self._referring or self._table.key == (column,):
                continue
            names_another = set(self._relations.tables_named_by(self._name, column)) - {parent}
            if not names_another and self._relations.can_hold_key(self._name, column, parent):
                yield (column,)

    def _put_link(self, link: Link, columns: Columns) -> None:
        call = f"link({link.object!r}, {', '.join(field.expression for field in link.fields)})"
        for position, column in enumerate(columns):
            expression = call if len(columns) == 1 else f"{call}[{position}]"
            self._found.setdefault(column, Filling(expression, link.fields, link.remark, link))

    def _fill_by_name(self) -> None:
        """From the surest likeness to the least sure. One that several fields have equally decides nothing."""
        for level in range(len(_likenesses((self._name,), self._name))):
            alike: dict[str, list[Field]] = defaultdict(list)
            used = self._used()
            for field in self._source.fields:
                if field.name not in used:
                    alike[_likenesses(field.path, self._source.name)[level]].append(field)
            for column in self._unfilled():
                likeness = _likenesses((column,), self._name)[level]
                fitting = [field for field in alike.pop(likeness, ()) if _fits(field, self._columns[column])]
                if not likeness or len(fitting) != 1:
                    continue
                if self._may_copy(fitting[0], column):
                    self._found[column] = _converted(fitting[0], self._columns[column])
                else:
                    self._withheld.setdefault(column, fitting[0])

    def _may_copy(self, field: Field, column: str) -> bool:
        kind = self._columns[column].kind
        if kind in _MOMENTS or self._is_shared(field, column):
            return True
        if column in self._referring or self._relations.tables_named_by(self._name, column):
            return False
        is_numbering = kind in NUMBERS or may_be_numbering(field.name, field.kind, field.profile)
        if self._is_key(column):
            return not is_numbering or self._is_position(column)
        is_reference = field.is_reference or self._relations.looks_like_reference(self._name, column, kind)
        return not (is_reference and is_numbering)

    def _is_key(self, column: str) -> bool:
        return column in self._table.key or self._relations.is_referred_to(self._name, column)

    def _is_shared(self, field: Field, column: str) -> bool:
        ours = is_shared(column, self._columns[column].kind, field.profile, self._name)
        return ours and is_shared(field.path[-1], field.kind, field.profile, self._source.name)

    def _is_position(self, column: str) -> bool:
        """Whether it counts the lines of one linked parent, as the second half of an order line's key does."""
        others = [other for other in self._table.key if other != column]
        is_under_parent = bool(others) and all(other in self._found and self._found[other].link for other in others)
        return is_under_parent and bool(_POSITION.fullmatch(squashed(column)))

    def _guess(self, column: str) -> Filling | None:
        source, described, wanted = self._source, self._columns[column], meaning(column, self._name)
        if column in self._referring or self._is_key(column):
            return None
        by_meaning = {meaning(field.path[-1], source.name): field for field in reversed(source.fields)}
        if wanted == "name" and {"firstname", "lastname"} <= by_meaning.keys():
            first, last = by_meaning["firstname"], by_meaning["lastname"]
            return Filling(f"({first.expression} ~ ' ' ~ {last.expression}) | trim", (first, last))
        candidates = []
        if wanted in _FOR_THE_SENDERS_KEY:
            # A number in `source_id` or `reference` may well stand for one of the receiver's own records.
            if wanted == "externalid" or described.kind not in NUMBERS:
                candidates = [field for field in source.fields if (field.name,) == source.key]
        elif described.required and described.kind in _MOMENTS:
            used = self._used()
            dated = [field for field in source.fields if field.kind in _MOMENTS or "date" in words(field.name)]
            candidates = [field for field in dated if field.name not in used and _fits(field, described)]
        if len(candidates) != 1:
            return None
        filling = _converted(candidates[0], described)
        return msgspec.structs.replace(filling, remark=filling.remark or "a guess")

    def _match(self) -> list[str]:
        """Only columns whose equal values prove that two records are one, since a match overwrites the row."""
        key = self._table.key
        if key and all(map(self._means_the_same, key)):
            return list(key)
        for column, filling in self._found.items():
            field = filling.fields[0]
            is_of_another_record = any(map(is_role, field.path[:-1]))
            proves_nothing = field.profile.repeats or field.profile.has_placeholders
            if filling.link or proves_nothing or is_of_another_record or not self._is_shared(field, column):
                continue
            if identifies(column, self._name) or identifies(field.path[-1], self._source.name):
                return [column]
        return []

    def _means_the_same(self, column: str) -> bool:
        if not (filling := self._found.get(column)):
            return False
        field = filling.fields[0]
        if field.profile.repeats and len(self._table.key) == 1:
            return False
        return bool(filling.link) or field.profile.shape == "uuid" or self._is_shared(field, column)


def in_key_order(foreign_key: ForeignKey, parent_key: Columns) -> Columns | None:
    """Its columns in the order of the parent's key. None if it refers to other columns, which `link()` cannot do."""
    if not parent_key or sorted(foreign_key.referred) != sorted(parent_key):
        return None
    return tuple(foreign_key.columns[foreign_key.referred.index(column)] for column in parent_key)


def _by_column_names(columns: Columns, link: Link, parent_key: Columns) -> Hashable:
    return frozenset(map(squashed, columns))


def _by_role(columns: Columns, link: Link, parent_key: Columns) -> Hashable:
    """What the names say beside the parent's own: `billing` for `billing_address_id`, nothing for `CustomerId`."""
    parents = {thing(link.parent), thing(link.received_into)}
    role: list[str] = []
    for column in columns:
        stem = id_stem(column) or column.replace(".", " ")
        if thing(stem) not in parents and squashed(column) not in map(squashed, parent_key):
            role += [word for word in words(stem) if thing(word) not in parents]
    return meaning(" ".join(role))


def _likenesses(path: tuple[str, ...], table: str) -> tuple[str, ...]:
    name = ".".join(path)
    return name, squashed(name), meaning(name, table), meaning(path[-1], table)


def _fits(field: Field, column: Column) -> bool:
    kinds = {field.kind, column.kind}
    return not (kinds & set(_MOMENTS) and kinds & set(NUMBERS))


def _converted(field: Field, column: Column) -> Filling:
    """Names the spelling of dates and numbers where the samples leave only one."""
    if column.kind in _MOMENTS and field.samples:
        spellings = sorted(set.intersection(*(set(day_readings(sample[:100])) for sample in field.samples)))
        if len(spellings) == 1 and not spellings[0].startswith("%Y"):
            return Filling(f"{field.expression} | date({spellings[0]!r})", (field,))
        if len(spellings) > 1 and not any("%b" in spelling for spelling in spellings):
            choice = " or ".join(f"| date({spelling!r})" for spelling in spellings)
            return Filling(field.expression, (field,), f"day or month first? Add {choice}")
    if column.kind in NUMBERS and field.samples:
        marks = set.intersection(*(set(number_readings(sample)) for sample in field.samples))
        if marks == {","}:
            return Filling(f"{field.expression} | decimal(',')", (field,))
    return Filling(field.expression, (field,))


def _is_plain(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and name.lower() not in _RESERVED
