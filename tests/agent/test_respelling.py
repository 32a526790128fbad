"""A ledger of format 1 has the drivers' spellings of values. The better ones are no edits."""

import pytest

from tests.agent.places import sends, takes

# The type, a value as SQL, and its JSON in a ledger of format 1.
FORMER = [
    ("postgresql", "xml", """'<?xml version="1.0" encoding="UTF-8"?><a/>'""", '"<a/>"'),
    ("mariadb", "FLOAT", "12345.67", "12345.7"),
    ("mariadb", "TIME", "'-100:00:01'", '"-P4DT14401S"'),
    ("mariadb", "BIT(3)", "5", '{"$bytes":"BQ=="}'),
    ("mariadb", "JSON", "'null'", '"null"'),
    ("postgresql", "jsonb", "'null'", "null"),
    ("postgresql", "jsonb", """'"[1]"'""", '"\\"[1]\\""'),
    ("postgresql", "jsonb", """'{"a": {"$bytes": "QQ=="}}'""", '{"a":{"$bytes":"QQ=="}}'),
    ("postgresql", "json", """'{"a":  1}'""", '{"a":1}'),
    ("postgresql", "daterange", "'[2024-01-01,)'", '"[2024-01-01, None)"'),
    ("postgresql", "int[]", "'[0:1]={1,2}'", "[1,2]"),
    ("postgresql", "bit(3)", "'101'", '"101"'),
    ("sqlite", "INTEGER", "'n/a'", '"n/a"'),
]


def downgrade(member, seen):
    """Make its ledger, which has one record, one of format 1."""
    member.downgrade("UPDATE records SET seen = ?", seen.encode())


@pytest.mark.parametrize(("kind", "declared", "literal", "former"), FORMER)
def test_a_better_spelling_is_not_published(world, place, kind, declared, literal, former):
    a = place(kind, "a", [f"CREATE TABLE t (id INT PRIMARY KEY, v {declared}, n INT)"], sends("v n"))
    a.execute(f"INSERT INTO t VALUES (1, {literal}, 0)")
    world.settle()
    [first] = world.bodies("t")
    downgrade(a.member, f'{{"id":1,"v":{former},"n":0}}')
    world.settle()
    assert world.traffic == 1
    a.execute("UPDATE t SET n = 1")
    world.settle()
    second = world.bodies("t")[1]
    assert (second["v"], list(second["$change"]["fields"])) == (first["v"], ["n"])


def two_sites(world, place):
    table = "CREATE TABLE t (id INT PRIMARY KEY, v FLOAT)"
    return [place("mariadb", name, [table], sends("v") + takes("id v")) for name in "ab"]


def amounts(*sites):
    return [float(site.execute("SELECT CAST(v AS DECIMAL(9, 2)) FROM t")[0][0]) for site in sites]


def test_a_better_spelling_overwrites_nobodys_edit_and_a_real_edit_still_travels(world, place):
    a, b = two_sites(world, place)
    a.execute("INSERT INTO t VALUES (1, 12345.67)")
    world.settle()
    for site in a, b:
        downgrade(site.member, '{"id":1,"v":12345.7}')
    b.execute("UPDATE t SET v = 5")
    b.member.look()
    world.time += 10
    world.settle()
    assert (amounts(a, b), a.member.conflicts(), b.member.conflicts()) == ([5, 5], [], [])


def test_resync_puts_right_what_was_stored_wrongly_in_a_two_way_table(world, place):
    a, b = two_sites(world, place)
    a.execute("INSERT INTO t VALUES (1, 12345.67)")
    world.settle()
    b.execute("UPDATE t SET v = 12345.7")
    for site in a, b:
        downgrade(site.member, '{"id":1,"v":12345.7}')
    world.settle()
    assert amounts(a, b) == [12345.67, 12345.7]
    for site in a, b:
        site.member.engine.resync()
    world.settle()
    assert amounts(a, b) == [12345.67, 12345.67]


def test_resync_fills_in_a_json_null_that_was_taken_for_a_blank(world, place):
    a, b = (
        place("postgresql", name, ["CREATE TABLE t (id int PRIMARY KEY, v jsonb)"], sends("v") + takes("id v"))
        for name in "ab"
    )
    a.execute("INSERT INTO t VALUES (1, NULL)")
    world.settle()
    a.execute("UPDATE t SET v = 'null'")
    downgrade(a.member, '{"id":1,"v":null}')
    b.member.engine.resync()
    world.settle()
    assert b.execute("SELECT v::text FROM t") == [("null",)]
