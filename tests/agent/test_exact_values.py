"""Whatever a column can hold arrives unchanged in a column of the same type."""

import os
import random
import re

import pytest

from tests.agent import literals
from tests.agent.places import sends, takes

SEEDS = range(int(os.environ.get("ZSPA_TEST_SEEDS", 1)))
ROWS = {"postgresql": 40, "mariadb": 40, "sqlite": 80}


class Sample:
    """A table with a column of each type, on two databases."""

    def __init__(self, place, kind, types):
        self.kind, self.types, self.names = kind, types, [f"c{number}" for number in range(len(types))]
        columns = ", ".join(f"{name} {declared}" for name, declared in zip(self.names, types, strict=True))
        fields = " ".join(self.names)
        self.source, self.target = (
            place(kind, "a", [], f"hold_deletes = 1\n{sends(fields)}"),
            place(kind, "b", [], takes(f"id {fields}")),
        )
        for end in self.source, self.target:
            for statement in literals.POSTGRESQL_OWN_TYPES if kind == "postgresql" else ():
                end.execute(statement)
            end.execute(f"CREATE TABLE t (id INTEGER PRIMARY KEY, {columns})")

    def fill(self, columns):
        """Adds the rows, or gives them these values."""
        blanks = [blank(self.kind, declared) for declared in self.types]
        rows = list(enumerate(zip(*columns, strict=True)))
        listed = ", ".join([f"(%s, {', '.join(blanks)})"] * len(rows))
        self.source.execute("DELETE FROM t")
        self.source.execute(f"INSERT INTO t VALUES {listed}", *[one for key, row in rows for one in (key, *row)])

    def differences(self):
        shown = ", ".join(as_stored(self.kind, *column) for column in zip(self.names, self.types, strict=True))
        sent, got = (end.execute(f"SELECT {shown} FROM t ORDER BY id") for end in (self.source, self.target))
        assert (self.target.member.reasons, self.source.member.held(), len(got)) == ([], [], len(sent))
        pairs = [pair for rows in zip(sent, got, strict=True) for pair in zip(self.types, *rows, strict=True)]
        return [(declared, ours, theirs) for declared, ours, theirs in pairs if ours != theirs]


def blank(kind, declared):
    if kind == "postgresql":
        return f"%s::text::{declared}"
    return "ST_GeomFromText(%s, 4326)" if declared in literals.SHAPES else "%s"


def as_stored(kind, name, declared):
    """SQL that shows all of a value."""
    if kind == "mariadb":
        return f"CAST({name} AS DOUBLE)" if declared.startswith("FLOAT") else f"hex(CAST({name} AS BINARY))"
    return f"quote({name})" if kind == "sqlite" else f"format('%s', ROW({name}))"


def array_of(values, chance, declared):
    def element(value):
        return "NULL" if value is None else '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'

    gap = ";" if declared == "box" else ","
    first, second = ("{" + gap.join(map(element, chance.choices(values, k=2))) + "}" for _ in range(2))
    return chance.choice([first, first, "{" + first + gap + second + "}", f"[0:1]={first}", "{}"])


def round_trip(world, sample, columns):
    sample.fill(columns)
    world.settle()
    assert sample.differences() == []
    # The same values again, as updates of other values.
    sample.fill([[None] * len(values) for values in columns])
    world.settle()
    sample.fill([values[::-1] for values in columns])
    world.settle()
    assert sample.differences() == []
    assert sample.target.member.drift(repair=False).differences == []


@pytest.mark.parametrize("seed", SEEDS)
def test_every_type_arrives_unchanged(world, place, kind, seed):
    examples, chance = literals.BY_DATABASE[kind], random.Random(seed)
    sample = Sample(place, kind, list(examples))
    round_trip(world, sample, [literals.drawn(one, chance, ROWS[kind]) for one in examples.values()])


@pytest.mark.parametrize("seed", SEEDS)
def test_an_array_of_every_postgresql_type_arrives_unchanged(world, place, seed):
    chance = random.Random(seed)
    elements = {declared: literals.drawn(one, chance, 40) for declared, one in literals.POSTGRESQL.items()}
    sample = Sample(place, "postgresql", [f"{declared}[]" for declared in elements])
    round_trip(world, sample, [[array_of(v, chance, name) for _ in range(25)] for name, v in elements.items()])


def test_the_examples_cover_every_type_that_postgresql_has(postgresql):
    sql = (
        "SELECT typname FROM pg_type WHERE typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm') "
        "AND typinput <> 'array_in'::regproc AND typcategory <> 'Z' OR typname = 'char'"
    )
    built_in = {name for (name,) in postgresql.run(postgresql.new_database(), sql)}
    covered = {re.match(r'"?(\w+)', declared)[1] for declared in literals.POSTGRESQL}
    # That one is the inside of an index, and has no input.
    assert built_in - covered == {"gtsvector"}


KEYS = {
    "postgresql": [
        *("float4", "numeric", "money", "date", "timestamptz", "time", "timetz", "interval", "jsonb", "bit(9)"),
        *("inet", "tstzrange", "bytea", "pair", "mood", "hstore"),
    ],
    "mariadb": ["FLOAT", "BIT(9)", "BIT(64)", "DATE", "DATETIME(6)", "TIMESTAMP(6) NULL", "TIME(6)", "YEAR", "UUID"],
    "sqlite": ["INT", "REAL", "DATE", "BOOLEAN"],
}


@pytest.mark.parametrize(("kind", "declared"), [(kind, one) for kind, types in KEYS.items() for one in types])
def test_a_key_of_an_awkward_type_finds_its_row(world, place, kind, declared, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.sql.listing.PAGE_ROWS", 2)
    examples = [1, 1.5, "n/a", b"\xff", float("inf")] if kind == "sqlite" else literals.BY_DATABASE[kind][declared]
    # An index takes no long value, and as keys the text "null" and the word null are one.
    values = literals.drawn(examples, random.Random(0), 8)
    values = [one for one in values if one not in (None, '"null"', '"[1]"') and len(str(one)) < 999]
    source, target = place(kind, "a", [], f"hold_deletes = 1\n{sends('n')}"), place(kind, "b", [], takes("id n"))
    for end in source, target:
        for statement in literals.POSTGRESQL_OWN_TYPES if kind == "postgresql" else ():
            end.execute(statement)
        end.execute(f"CREATE TABLE t (id {declared.removesuffix(' NULL')} PRIMARY KEY, n INT)")
    insert = {"postgresql": "INSERT INTO t VALUES ({}, 0) ON CONFLICT DO NOTHING"}.get(
        kind, "REPLACE INTO t VALUES ({}, 0)"
    )
    for value in values:
        source.execute(insert.format(blank(kind, declared)), value)
    listing = f"SELECT {as_stored(kind, 'id', declared)}, n FROM t ORDER BY id"
    for change in "UPDATE t SET n = 1", "UPDATE t SET n = 2", "DELETE FROM t":
        source.execute(change)
        world.settle()
        assert (target.member.reasons, source.member.held()) == ([], [])
        assert target.execute(listing) == source.execute(listing)
