"""A row that cannot be published is held, and stops no other."""

import pytest

from tests.agent.world import PEOPLE, insert, people, publishes, receives
from zspa import Error, SimpleConnector
from zspa.agent.connectors.sql.connector import SqlConnector
from zspa.agent.model.tables import Unreadable
from zspa.agent.operations import held

BY_EMAIL = 'key = ["email"]\n'
TRIGGERS = 'capture = "triggers"\n'
both_ways_of_capture = pytest.mark.parametrize("capture", ["", TRIGGERS], ids=["compare", "triggers"])


def named(*emails):
    return "".join(insert(email, name=email.upper()) for email in emails)


def many(count, email="'p' || i"):
    numbers = f"WITH RECURSIVE n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT {count})"
    return f"{numbers} INSERT INTO people (email, name) SELECT {email}, 'P' || i FROM n;"


def pair(world, publish, rows, **connector):
    crm = world.add("crm", PEOPLE + rows, publishes("people", publish), **connector)
    erp = world.add("erp", PEOPLE, receives("people"))
    world.settle()
    return crm, erp


def emails(member):
    return [email for email, _, _ in people(member)]


def holds(member):
    return [(hold.kind, hold.count, hold.keys) for hold in member.held()]


class Spoiling(SqlConnector):
    """Gives what no database would, in place of certain words."""

    def pages(self, selection):
        return map(self._spoiled, super().pages(selection))

    def find(self, *arguments):
        return self._spoiled(super().find(*arguments))

    def _spoiled(self, value):
        if isinstance(value, list):
            return [{name: self._spoiled(inner) for name, inner in row.items()} for row in value]
        if value == "deep":
            for _ in range(5000):
                value = [value]
            return value
        return {"unreadable": Unreadable("it is damaged"), "surrogate": "\ud800"}.get(value, value)


@both_ways_of_capture
def test_a_row_without_a_key_is_held_until_it_has_one_while_the_others_flow(world, capture):
    crm, erp = pair(world, BY_EMAIL + capture, named("a", "b"))
    crm.edit("INSERT INTO people (name) VALUES ('X'); DELETE FROM people WHERE email = 'a';" + named("c"))
    world.settle()
    assert (emails(erp), holds(crm)) == (["b", "c"], [("no key", 1, [])])
    assert crm.held()[0].description.startswith("people, column email: ")
    crm.edit("UPDATE people SET email = 'x' WHERE email IS NULL")
    world.settle()
    assert (people(erp), holds(crm)) == (people(crm), [])


@both_ways_of_capture
@pytest.mark.parametrize("wrong", ["NULL", "'a'", "'unreadable'", "'surrogate'"])
def test_a_row_that_gets_a_wrong_key_is_not_deleted_even_if_it_is_edited_later(world, capture, wrong):
    crm, erp = pair(world, BY_EMAIL + capture, named("a", "b", "c"), connector=Spoiling)
    for edit in f"email = {wrong}", "name = 'Edited'":
        crm.edit(f"UPDATE people SET {edit} WHERE id = 2")
        world.settle()
        assert (world.traffic, holds(crm)[1:]) == (3, [("doubtful delete", 1, ["b"])])
    crm.edit("UPDATE people SET email = 'b' WHERE id = 2")
    world.settle()
    assert (people(erp), holds(crm), world.traffic) == (people(crm), [], 4)


@both_ways_of_capture
def test_a_doubtful_delete_can_be_released_but_a_bad_row_cannot(world, capture):
    crm, erp = pair(world, BY_EMAIL + capture, named("a", "b"))
    crm.edit("UPDATE people SET email = NULL WHERE id = 2")
    world.settle()
    crm.rule("release")
    world.settle()
    assert (emails(erp), holds(crm)) == (["a"], [("no key", 1, [])])
    with pytest.raises(Error, match="cannot be released"):
        held.rule(crm.engine, [crm.held()[0].id], True, None)


def test_a_bad_row_that_was_there_before_holds_up_no_delete_of_a_row_like_it(world):
    crm, erp = pair(world, BY_EMAIL, insert("a", "b", "twin", "twin"))
    crm.edit("DELETE FROM people WHERE email = 'a'")
    world.settle()
    assert (emails(erp), holds(crm)) == (["b"], [("duplicate key", 2, ["twin"])])


def test_neither_of_two_new_rows_with_one_key_wins_however_far_apart_they_are(world):
    crm, erp = pair(world, BY_EMAIL, insert("twin", name="First") + many(2500) + insert("twin", name="Last"))
    assert (len(emails(erp)), "twin" in emails(erp), holds(crm)) == (2500, False, [("duplicate key", 2, ["twin"])])
    assert "twin" not in crm.held()[0].description


@both_ways_of_capture
@pytest.mark.parametrize("name", ["A", "Other"])
def test_a_second_row_with_a_published_key_changes_nothing_until_one_is_left(world, capture, name):
    crm, erp = pair(world, BY_EMAIL + capture, named("a", "b"))
    crm.edit(insert("a", name=name))
    world.settle()
    crm.edit("UPDATE people SET city = 'X' WHERE id < 3")
    world.settle()
    assert (people(erp), holds(crm)) == ([("a", "A", "C"), ("b", "B", "X")], [("duplicate key", 2, ["a"])])
    crm.edit("DELETE FROM people WHERE id = 3")
    world.settle()
    assert (people(erp), holds(crm)) == (people(crm), [])


@both_ways_of_capture
@pytest.mark.parametrize(
    ("word", "cause"), [("unreadable", "it is damaged"), ("surrogate", "not valid Unicode"), ("deep", "too deeply")]
)
def test_a_value_that_cannot_travel_holds_its_row_alone(world, capture, word, cause):
    crm, erp = pair(world, capture, named("a", "b"), connector=Spoiling)
    crm.edit(f"UPDATE people SET name = 'New', city = iif(id = 1, '{word}', city);" + insert("c", city=word))
    world.settle()
    assert (people(erp), holds(crm)) == ([("a", "A", "C"), ("b", "New", "C")], [("unreadable", 2, ["1", "3"])])
    assert "column city" in crm.held()[0].description and cause in crm.held()[0].description
    crm.edit("UPDATE people SET city = 'C'")
    world.settle()
    assert (people(erp), holds(crm)) == (people(crm), [])


def test_an_unreadable_value_of_a_child_holds_its_parent(world):
    phones = "CREATE TABLE phones (person INTEGER, number TEXT); INSERT INTO phones VALUES (1, 'unreadable'), (2, '5');"
    children = 'children.phones = { table = "phones", on = "person", fields = ["number"] }'
    crm, erp = pair(world, children, named("a", "b") + phones, connector=Spoiling)
    assert (emails(erp), holds(crm)) == (["b"], [("unreadable", 1, ["1"])])
    assert "column phones.number" in crm.held()[0].description


@both_ways_of_capture
def test_rows_that_where_leaves_out_need_no_key_and_no_readable_values(world, capture):
    left_out = insert("a", "b", "b", city="Away") + insert("c", name="unreadable", city="Away")
    rows = left_out + "INSERT INTO people (city) VALUES ('Away');" + named("a")
    crm, erp = pair(world, BY_EMAIL + capture + "where = \"city != 'Away'\"", rows, connector=Spoiling)
    assert (people(erp), holds(crm)) == ([("a", "A", "C")], [])
    crm.edit("UPDATE people SET city = 'Away' WHERE email = 'a'; UPDATE people SET city = 'Home' WHERE id = 3")
    world.settle()
    assert (people(erp), holds(crm)) == ([("b", "N", "Home")], [])


def test_a_row_that_was_held_when_where_changed_is_placed_once_it_is_corrected(world):
    crm, erp = pair(world, "where = \"email == 'b'\"", named("a", "b"), connector=Spoiling)
    crm.edit("UPDATE people SET city = 'unreadable' WHERE id = 1")
    crm.configure(publishes("people"))
    world.settle()
    crm.edit("UPDATE people SET city = 'C'")
    world.settle()
    assert people(erp) == people(crm)


def test_a_held_row_does_not_make_triggers_list_the_table_for_other_changes(world):
    crm, _ = pair(world, BY_EMAIL + TRIGGERS, many(40) + insert("a", "a") + "INSERT INTO people (id) VALUES (99);")
    crm.edit("UPDATE people SET city = 'X' WHERE id = 7")
    assert (sum(crm.engine.look_at("people")), len(crm.held())) == (1, 2)


@both_ways_of_capture
def test_any_number_of_bad_rows_makes_one_small_hold_for_each_flaw(world, capture):
    crm, erp = pair(world, BY_EMAIL + capture, many(1500) * 2 + many(1500, "NULL") + named("a"))
    counts = sorted((kind, count, len(keys)) for kind, count, keys in holds(crm))
    assert (emails(erp), counts) == (["a"], [("duplicate key", 3000, 10), ("no key", 1500, 0)])
    crm.edit("DELETE FROM people WHERE id = 3000")
    world.settle()
    assert emails(erp) == ["a", "p1500"]


def test_a_dropped_hold_stays_away_until_the_bad_rows_change(world):
    crm, _ = pair(world, BY_EMAIL, insert("a", "a"))
    crm.rule("drop")
    crm.edit(named("b"))
    world.settle()
    assert holds(crm) == []
    crm.edit(named("b"))
    world.settle()
    assert holds(crm) == [("duplicate key", 4, ["a", "b"])]


@both_ways_of_capture
def test_equal_rows_of_an_append_only_table_are_separate_records(world, capture):
    crm, erp = pair(world, BY_EMAIL + capture + "append_only = true", insert("a"))
    crm.edit(insert("a", "a"))
    world.settle()
    assert (emails(erp), holds(crm)) == (["a", "a", "a"], [])


def test_a_class_of_the_users_own_may_leave_out_a_key_repeat_one_or_turn_it_into_a_float(world):
    class Sheet(SimpleConnector):
        content = ({"id": 1, "email": "a"}, {"email": "none"}, {"id": 2, "email": "b"}, {"id": 2, "email": "c"})

        def rows(self, table, columns):
            return self.content

    crm, erp = pair(world, "", "", connector=Sheet)
    assert (emails(erp), holds(crm)) == (["a"], [("no key", 1, []), ("duplicate key", 2, ["2"])])
    Sheet.content = ({"id": 1.0, "email": "a"}, {"id": 2.0, "email": "b"})
    world.settle()
    assert (emails(erp), holds(crm), world.traffic) == (["a", "b"], [], 2)


def test_no_depth_of_nesting_stops_the_table(world):
    class Nesting(SimpleConnector):
        def rows(self, table, columns):
            value = b"bytes make decoding recurse"
            for depth in range(1, 601):
                value = [value]
                yield {"id": depth, "email": value, "city": "C"}

    crm = world.add("crm", "", publishes("people", 'where = "city"'), Nesting)
    world.settle()
    assert (world.traffic, crm.held()[0].count) == (400, 200)
