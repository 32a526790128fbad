import shutil
import sqlite3
from contextlib import closing

import pytest

from tests.agent.world import PEOPLE, Crash, insert, people, publishes, receives
from zspa.agent.connectors.sql.connector import SqlConnector
from zspa.agent.ledger.state import Republication
from zspa.agent.publish import republish
from zspa.agent.recovery.losses import follow_history
from zspa.errors import Error, Unreachable
from zspa.kinds.mistakes import WrongSetting

MANY = [f"p{number:02}" for number in range(40)]
TRIGGERS = 'capture = "triggers"'
both_ways_of_capture = pytest.mark.parametrize("capture", ["", TRIGGERS], ids=["compare", "triggers"])


def pair(world, publish="", rows=(), **connector):
    crm = world.add("crm", PEOPLE + insert(*rows), publishes("people", publish), **connector)
    erp = world.add("erp", PEOPLE, receives("people"))
    world.settle()
    return crm, erp


def actions(world, topic="people"):
    return [body["$change"]["action"] for body in world.bodies(topic)]


@both_ways_of_capture
def test_adds_updates_and_deletes_cross(world, capture):
    crm, erp = pair(world, capture, ["a", "b", "c"])
    crm.edit(insert("d") + "UPDATE people SET city = NULL WHERE email = 'a'; DELETE FROM people WHERE email = 'b'")
    world.settle()
    assert people(erp) == people(crm) == [("a", "N", None), ("c", "N", "C"), ("d", "N", "C")]
    assert sorted(actions(world)[3:]) == ["add", "delete", "update"]


def test_only_the_chosen_fields_are_compared_and_leave(world):
    crm = world.add("crm", PEOPLE + insert("a"), publishes("people", "where = \"city != ''\"", fields='["email"]'))
    world.settle()
    crm.edit("UPDATE people SET name = 'Other', city = 'Elsewhere'")
    world.settle()
    assert [sorted(body) for body in world.bodies("people")] == [["$change", "email", "id"]]


def test_a_message_names_its_version_only_if_that_is_not_the_edit_that_it_tells_of(world):
    crm, erp = pair(world, rows=["a"])
    crm.edit("UPDATE people SET city = 'X'")
    world.settle()
    added, updated = (body["$change"] for body in world.bodies("people"))
    assert ("version" in added, updated["version"]) == (False, [[added["counter"], "crm"]])
    assert erp.engine.ledger.records.numbered([1])[1].version == ((added["counter"], "crm"),)


def test_keys_that_differ_only_in_odd_characters_are_different_records(world):
    keys = ["", "a", "a\0b", "a\0c", "a%00b", 'a"b', "a\\u0000b", "a\nb", "1", "1.0", "01", "\U0001f600"]
    schema = "CREATE TABLE people (code TEXT PRIMARY KEY, email TEXT, name TEXT, city TEXT);"
    values = ", ".join(f"(CAST(x'{key.encode().hex()}' AS TEXT), 'p{n}')" for n, key in enumerate(keys))
    crm = world.add("crm", f"{schema} INSERT INTO people (code, email) VALUES {values}", publishes("people"))
    erp = world.add("erp", PEOPLE, receives("people"))
    world.settle()
    crm.edit("UPDATE people SET city = email")
    world.settle()
    assert people(erp) == people(crm)
    assert actions(world) == ["add"] * len(keys) + ["update"] * len(keys)


def test_a_key_that_is_asked_for_many_times_yields_its_record_once(world):
    crm, _ = pair(world, rows=["a"])
    record = crm.engine.ledger.records.numbered([1])[1]
    assert crm.engine.ledger.records.ever_keyed(record.table, [record.key] * 3) == [record]


def test_an_idle_poll_reads_no_row(world):
    crm, _ = pair(world, rows=MANY)
    assert list(crm.engine.look_at("people")) == []
    crm.edit(insert("new"))
    assert sum(crm.engine.look_at("people")) == 41


def test_triggers_make_the_cost_follow_the_changes_across_restarts(world):
    crm, erp = pair(world, TRIGGERS, MANY)
    crm.edit("UPDATE people SET city = 'X' WHERE id = 7")
    crm.restart()
    assert sum(crm.engine.look_at("people")) == 1
    world.settle()
    assert people(erp) == people(crm)


def test_triggers_go_with_their_setting(world):
    crm, _ = pair(world, TRIGGERS, ["a"])
    assert len(crm.query("SELECT name FROM sqlite_master")) == 5
    crm.configure(publishes("people"))
    world.settle()
    assert crm.query("SELECT name FROM sqlite_master") == [("people",)]


def test_a_rebuilt_table_that_lost_its_triggers_is_listed_and_watched_again(world):
    crm, erp = pair(world, TRIGGERS, ["a"])
    crm.edit("DROP TABLE people;" + PEOPLE + insert("a", "b"))
    world.settle()
    crm.edit(insert("c"))
    assert sum(crm.engine.look_at("people")) == 1
    world.settle()
    assert people(erp) == people(crm)


@both_ways_of_capture
def test_a1_a_transaction_that_commits_late_is_captured(world, capture):
    crm, erp = pair(world, capture, ["a"])
    crm.edit("PRAGMA journal_mode = WAL")
    with closing(sqlite3.connect(crm.database)) as slow:
        slow.execute("INSERT INTO people VALUES (-5, 'late', 'N', 'C')")
        world.settle()
        assert len(people(erp)) == 1
        slow.commit()
    world.settle()
    assert people(erp) == people(crm)


def test_a3_a_listing_that_breaks_off_deletes_nothing(world):
    class Flaky(SqlConnector):
        is_broken = False

        def pages(self, selection):
            for page in super().pages(selection):
                yield page[:30] if self.is_broken else page
            if self.is_broken:
                raise Unreachable("page 3 failed")

    crm, erp = pair(world, rows=MANY, connector=Flaky)
    crm.engine.context.connector.is_broken = True
    crm.edit("DELETE FROM people WHERE id = 1")
    with pytest.raises(Unreachable):
        world.settle()
    crm.send()
    erp.receive()
    assert len(people(erp)) == 40


@both_ways_of_capture
@pytest.mark.parametrize(("verdict", "left"), [("release", 0), ("drop", 40)])
def test_a3_an_emptied_table_is_held_for_a_person(world, capture, verdict, left):
    crm, erp = pair(world, capture, MANY)
    crm.edit("DELETE FROM people")
    world.settle()
    assert [(hold.kind, hold.count) for hold in crm.held()] == [("mass delete", 40)]
    assert len(people(erp)) == 40
    crm.rule(verdict)
    world.settle()
    assert (len(people(erp)), crm.held()) == (left, [])


@both_ways_of_capture
def test_a_hold_lifts_itself_when_the_rows_come_back_and_stops_nothing_else(world, capture):
    crm, erp = pair(world, capture, MANY)
    crm.edit("CREATE TABLE aside AS SELECT * FROM people WHERE id <= 20; DELETE FROM people WHERE id <= 20")
    crm.edit("UPDATE people SET city = 'X' WHERE id = 30")
    world.settle()
    assert len(crm.held()) == 1
    assert ("p29", "N", "X") in people(erp)
    crm.edit("INSERT INTO people SELECT * FROM aside")
    world.settle()
    assert crm.held() == []
    assert "delete" not in actions(world)


def test_a_mistaken_where_is_held_like_a_mass_delete(world):
    crm, erp = pair(world, rows=MANY)
    crm.configure(publishes("people", "where = \"city == 'c'\""))
    world.settle()
    assert (len(people(erp)), len(crm.held())) == (40, 1)


def test_a_row_that_leaves_where_is_deleted_there_and_comes_back(world):
    crm, erp = pair(world, "where = \"city != 'Away'\"", ["a", "b"])
    crm.edit("UPDATE people SET city = 'Away' WHERE email = 'a'")
    world.settle()
    assert people(erp) == [("b", "N", "C")]
    crm.edit("UPDATE people SET city = 'Home' WHERE email = 'a'")
    world.settle()
    assert people(erp) == people(crm)


def test_a_row_that_moves_topic_is_deleted_on_the_old_one(world):
    crm = world.add("crm", PEOPLE + insert("a", city="north"), publishes("in-*", "topic_by = \"'in-' ~ city\""))
    north, south = (world.add(side, PEOPLE, receives(f"in-{side}")) for side in ("north", "south"))
    both = world.add("both", PEOPLE, receives("in-south") + receives("in-north"))
    world.settle()
    crm.edit("UPDATE people SET city = 'south'")
    world.settle()
    assert people(north) == []
    assert people(south) == people(both) == people(crm)


def test_a_row_without_a_fit_topic_is_held_alone_until_it_is_corrected(world):
    rows = insert("a", city="no such/topic") + insert("b", city="north")
    crm = world.add("crm", PEOPLE + rows, publishes("in-*", "topic_by = \"'in-' ~ city\""))
    world.settle()
    assert [hold.keys for hold in crm.held()] == [["1"]]
    crm.edit("UPDATE people SET city = 'north'")
    world.settle()
    assert (len(world.bodies("in-north")), crm.held()) == (2, [])


def test_a_new_row_under_a_deleted_rows_id_is_a_new_record(world):
    crm = world.add("crm", PEOPLE + insert("a", "b"), publishes("people"))
    erp = world.add("erp", PEOPLE, receives("people", allow=["add", "update"]))
    world.settle()
    crm.edit("DELETE FROM people WHERE id = 2")
    world.settle()
    crm.edit(insert("c"))
    world.settle()
    assert crm.query("SELECT id FROM people WHERE email = 'c'") == [(2,)]
    assert [email for email, _, _ in people(erp)] == ["a", "b", "c"]
    assert erp.discarded == {"delete not allowed": 1}


def test_a_first_load_resumes_after_a_crash_without_publishing_twice(world):
    rows = """WITH RECURSIVE n (i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 2500)
              INSERT INTO people (id) SELECT i FROM n"""
    crm = world.add("crm", PEOPLE + rows, publishes("people"))
    with closing(crm.engine.look_at("people")) as steps, pytest.raises(Crash):
        next(steps)
        steps.throw(Crash)
    crm.restart()
    world.settle()
    assert [body["id"] for body in world.bodies("people")] == list(range(1, 2501))


def test_a_renamed_column_stops_its_block_and_is_named(world):
    crm, erp = pair(world, rows=["a"])
    crm.edit("ALTER TABLE people RENAME city TO town")
    with pytest.raises(Error, match=r"publish\[1\].fields: the table people has no column 'city'"):
        world.settle()
    assert people(erp) == [("a", "N", "C")]


@pytest.mark.parametrize("first", ["publisher", "receiver"])
def test_a14_a_new_field_is_filled_in_for_existing_records(world, first):
    crm = world.add("crm", PEOPLE + insert("a"), publishes("people", fields='["email"]'))
    erp = world.add("erp", PEOPLE, receives("people", columns='email = "email"'))
    world.settle()
    changes = [(crm, publishes("people")), (erp, receives("people"))]
    for member, toml in changes if first == "publisher" else reversed(changes):
        member.configure(toml)
        world.settle()
    assert people(erp) == [("a", "N", "C")]


def test_a_changed_expression_is_applied_to_existing_records(world):
    _, erp = pair(world, rows=["a"])
    erp.configure(receives("people", columns='email = "email | upper", name = "name", city = "city"'))
    world.settle()
    assert people(erp) == [("A", "N", "C")]


def test_a_changed_key_is_refused_rather_than_doubling_every_record(world):
    crm, _ = pair(world, rows=["a"])
    crm.configure(publishes("people", 'key = ["email"]'))
    with pytest.raises(WrongSetting, match="known by another key"):
        crm.look()


@pytest.mark.parametrize("extra", ["", "append_only = true"], ids=["ordinary", "append-only"])
def test_a16_a_replaced_till_neither_overwrites_nor_deletes_history(world, extra):
    till, office = pair(world, extra, MANY)
    history = people(office)
    fresh = world.folder / "fresh.db"
    with closing(sqlite3.connect(fresh)) as database:
        database.executescript(PEOPLE + insert("x", "y"))
    shutil.move(fresh, till.database)
    world.settle()
    assert people(office) == history
    assert len(till.held()) == 1

    till.engine.resync(new_database=True)
    world.settle()
    assert people(office) == [*history, ("x", "N", "C"), ("y", "N", "C")]
    till.replace_ledger()
    world.settle()
    assert (len(people(office)), till.held(), office.held()) == (42, [], [])
    assert people(office)[:40] == history


@pytest.mark.parametrize("sales", [38, 40, 60])
def test_a16_a_replaced_till_that_has_caught_up_in_length_overwrites_nothing(world, sales):
    till, office = pair(world, rows=MANY)
    history = people(office)
    till.edit("DELETE FROM people;" + insert(*(f"x{number}" for number in range(sales)), name="Other"))
    world.settle()
    assert people(office)[:40] == history and [hold.kind for hold in till.held()] == ["replaced table"]

    till.engine.resync(new_database=True)
    world.settle()
    assert people(office)[:40] == history and len(people(office)) == 40 + sales


def test_a_table_that_is_rewritten_on_purpose_is_asked_about_once(world):
    crm, erp = pair(world, rows=MANY)
    crm.edit("UPDATE people SET city = 'One field is no sign'")
    world.settle()
    assert people(erp) == people(crm)
    crm.edit("UPDATE people SET name = 'A', city = 'A';" + insert("new"))
    world.settle()
    assert crm.rule("release") == 1
    world.settle()
    assert people(erp) == people(crm)
    crm.edit("UPDATE people SET name = 'B', city = 'B'")
    world.settle()
    assert people(erp) == people(crm) and not crm.held()


def test_a16_a_till_replaced_along_with_its_ledger_is_held_at_head_office(world):
    till, office = pair(world, "append_only = true", ["a", "b"])
    till.edit("DELETE FROM people;" + insert("x"))
    till.replace_ledger()
    world.settle()
    assert [email for email, _, _ in people(office)] == ["a", "b"]
    assert [hold.kind for hold in office.held()] == ["repeated id"]
    office.rule("release")
    assert [email for email, _, _ in people(office)] == ["a", "b", "x"]


def test_append_only_publishes_no_deletes_and_a_released_key_is_a_new_record(world):
    till, office = pair(world, "append_only = true", ["a", "b"])
    till.edit("DELETE FROM people")
    world.settle()
    till.edit(insert("x"))
    world.settle()
    assert [(hold.kind, hold.keys) for hold in till.held()] == [("reused keys", ["1"])]
    till.rule("release")
    world.settle()
    assert [email for email, _, _ in people(office)] == ["a", "b", "x"]


def test_everything_is_published_again_when_the_domain_has_lost_messages(world):
    crm, _ = pair(world, rows=["a", "b"])
    crm.edit("DELETE FROM people WHERE id = 1")
    for history in "first", "first", "second":
        follow_history(crm.engine.ledger, "bus", history)
        world.settle()
    assert actions(world) == ["add", "add", "delete", "delete", "resync"]
    assert not crm.engine.has_orders()


def test_an_append_only_row_may_change_until_where_lets_it_out(world):
    till, office = pair(world, "append_only = true\nwhere = \"city == 'Paid'\"", ["a"])
    till.edit("UPDATE people SET name = 'Final', city = 'Paid'")
    world.settle()
    assert (people(office), till.held()) == (people(till), [])


def test_a_changed_map_reaches_a_column_whose_former_field_was_edited_later(world):
    crm, erp = pair(world, rows=["a"])
    crm.edit("UPDATE people SET name = 'Edited'")
    world.settle()
    erp.configure(receives("people", columns='email = "email", name = "city", city = "city"'))
    world.settle()
    assert people(erp) == [("a", "C", "C")]


def test_a_resync_from_before_an_edit_does_not_undo_it(world):
    crm, erp = pair(world, rows=["a"])
    erp.engine.resync()
    world.settle()
    crm.edit("UPDATE people SET name = 'Edited'")
    world.settle()
    world.topics["people"].append(world.topics["people"][1])
    world.settle()
    assert (actions(world)[-1], people(erp)) == ("resync", people(crm))


def test_a_request_for_everything_that_comes_during_another_gets_everything(world):
    crm, _ = pair(world, rows=["a"])
    republish.order(crm.engine.ledger, Republication())
    under_way = crm.engine.republish()
    next(under_way)
    republish.order(crm.engine.ledger, Republication())
    list(under_way)
    world.settle()
    assert actions(world) == ["add", "resync", "resync"]


def test_the_hold_of_an_unpublishable_row_goes_with_the_row(world):
    crm = world.add("crm", PEOPLE + insert("a", city="no such/topic"), publishes("in-*", "topic_by = \"'in-' ~ city\""))
    world.settle()
    assert len(crm.held()) == 1
    crm.edit("DELETE FROM people")
    world.settle()
    assert crm.held() == []


def test_a_changed_lookup_table_counts_as_a_change_to_the_blocks_that_use_it(world):
    publish = publishes("people", "where = \"email | lookup('wanted', false)\"") + "[lookups.wanted]\na = true\n"
    receive = receives("people", columns='email = "email", city = "city | lookup(\'towns\')"') + "[lookups.towns]\n"
    crm = world.add("crm", PEOPLE + insert("a", "b"), publish)
    erp = world.add("erp", PEOPLE, receive + "C = 'Old'")
    world.settle()
    crm.configure(publish + "b = true")
    erp.configure(receive + "C = 'New'")
    world.settle()
    assert people(erp) == [("a", None, "New"), ("b", None, "New")]


def test_rows_that_a_mistaken_delete_when_removed_come_back_once_it_is_corrected(world):
    crm, erp = pair(world, rows=["a", "b", "c"])
    erp.configure(receives("people", "delete_when = \"email != 'c'\""))
    crm.edit("DELETE FROM people WHERE email = 'c'")
    world.settle()
    assert people(erp) == []
    erp.edit(insert("b"))
    erp.configure(receives("people", 'match = ["email"]'))
    world.settle()
    assert people(erp) == people(crm)
