"""Two-way sync."""

import pytest

from tests.agent.world import PEOPLE, insert, people, publishes, receives, tidying
from zspa.agent.operations import conflicts
from zspa.agent.operations.hints import offers

MATCH = 'match = ["email"]\n'
TIDY = PEOPLE + tidying("name = lower(trim(name))")
ONE_PERSON = PEOPLE + insert("a")


def two(world, crm_extra="", erp_extra="", crm=ONE_PERSON, erp=PEOPLE):
    members = (
        world.add("crm", crm, publishes("from-crm") + receives("from-erp", crm_extra)),
        world.add("erp", erp, publishes("from-erp") + receives("from-crm", erp_extra)),
    )
    world.settle()
    return members


def test_either_side_adds_edits_and_deletes_and_nothing_is_published_back(world):
    crm, erp = two(world)
    for member, sql in [
        (erp, insert("b")),
        (erp, "UPDATE people SET city = 'X' WHERE email = 'a'"),
        (crm, "UPDATE people SET city = 'Y' WHERE email = 'b'"),
        (erp, "DELETE FROM people WHERE email = 'a'"),
    ]:
        traffic = world.traffic
        member.edit(sql)
        world.settle()
        assert (people(crm), world.traffic) == (people(erp), traffic + 1)
    assert people(crm) == [("b", "N", "Y")]


def test_a2_a_target_that_tidies_values_causes_no_echo(world):
    crm, erp = two(world, crm=PEOPLE + insert("a", name=" Ann "), erp=TIDY)
    crm.edit("UPDATE people SET name = ' ANNE '")
    world.settle()
    erp.edit("UPDATE people SET city = 'X'")
    world.settle()
    assert (people(crm), people(erp), world.traffic) == ([("a", " ANNE ", "X")], [("a", "anne", "X")], 3)


def test_a2_a_ring_of_three_settles_without_an_echo(world):
    ring = {"a": ("c", PEOPLE + insert("x", name=" Ann ")), "b": ("a", TIDY), "c": ("b", PEOPLE)}
    a, _, c = (world.add(name, sql, publishes(name) + receives(before)) for name, (before, sql) in ring.items())
    world.settle()
    assert (people(a), people(c), world.traffic) == ([("x", " Ann ", "C")], [("x", "ann", "C")], 2)


def test_a10_different_fields_merge(world):
    crm, erp = two(world)
    crm.edit("UPDATE people SET name = 'Crm'")
    erp.edit("UPDATE people SET city = 'Erp'")
    world.settle()
    assert people(crm) == people(erp) == [("a", "Crm", "Erp")]
    assert crm.conflicts() == erp.conflicts() == []


def clash(world, crm, erp):
    for member in crm, erp:
        member.edit(f"UPDATE people SET name = '{member.name}'")
        member.look()
    world.settle()


def test_a10_a_clash_has_one_winner_and_the_loser_is_kept(world):
    crm, erp = two(world)
    clash(world, crm, erp)
    assert people(crm) == people(erp) == [("a", "erp", "C")]
    for member in crm, erp:
        assert [(one.field, one.kept, one.lost, one.lost_by) for one in member.conflicts()] == [
            ("name", "erp", "crm", "crm")
        ]

    conflicts.resolve(erp.engine, None, use_loser=True)
    world.settle()
    assert people(crm) == people(erp) == [("a", "crm", "C")]
    assert erp.conflicts() == []


@pytest.mark.parametrize("told", ["crm", "erp", "both"])
@pytest.mark.parametrize("owner", ["crm", "erp"])
def test_a_fields_owner_wins_whichever_side_knows_of_it(world, owner, told):
    setting = f'owner = {{ name = "{owner}" }}'
    crm, erp = two(world, *(setting if told in (name, "both") else "" for name in ("crm", "erp")))
    clash(world, crm, erp)
    assert people(crm) == people(erp) == [("a", owner, "C")]


def test_sides_that_each_claim_a_field_still_agree(world):
    crm, erp = two(world, 'owner = { name = "crm" }', 'owner = { name = "erp" }')
    clash(world, crm, erp)
    assert people(crm) == people(erp)


def test_an_edit_that_was_not_captured_yet_is_not_overwritten_unseen(world):
    crm, erp = two(world)
    crm.edit("UPDATE people SET name = 'crm'")
    crm.look(), crm.send()
    erp.edit("UPDATE people SET name = 'erp'")
    erp.receive()
    world.settle()
    assert people(crm) == people(erp)
    assert {erp.conflicts()[0].kept, erp.conflicts()[0].lost} == {"crm", "erp"}


def test_a_concurrent_edit_beats_a_delete(world):
    crm, erp = two(world)
    erp.edit("UPDATE people SET city = 'X'")
    erp.look()
    crm.edit("DELETE FROM people")
    world.settle()
    assert people(crm) == people(erp) == [("a", "N", "X")]
    for member in crm, erp:
        assert [(one.lost, one.lost_by) for one in member.conflicts()] == [("deleted", "crm")]


def test_a_record_that_is_added_again_after_its_delete_is_no_conflict(world):
    by_email = "CREATE TABLE people (email TEXT PRIMARY KEY, name TEXT, city TEXT);"
    crm, erp = two(world, crm=by_email + insert("a"), erp=by_email)
    for sql in "DELETE FROM people", insert("a"):
        crm.edit(sql)
        world.settle()
    assert people(erp) == [("a", "N", "C")]
    assert crm.conflicts() == erp.conflicts() == []


def test_a_delete_that_was_not_captured_yet_is_kept_under_conflicts_when_an_edit_beats_it(world):
    crm, erp = two(world)
    crm.edit("UPDATE people SET city = 'X'")
    crm.look(), crm.send()
    erp.edit("DELETE FROM people")
    erp.receive()
    world.settle()
    assert people(crm) == people(erp) == [("a", "N", "X")]
    assert [(one.kept_by, one.lost, one.lost_by) for one in erp.conflicts()] == [("crm", "deleted", "erp")]

    conflicts.resolve(erp.engine, None, use_loser=True)
    world.settle()
    assert people(crm) == people(erp) == []


def test_a_record_that_both_sides_deleted_stays_deleted_though_an_edit_came_before_capture(world):
    crm, erp = two(world)
    for member, sql in (erp, "UPDATE people SET name = 'X'"), (crm, "UPDATE people SET city = 'X'"):
        member.edit(sql)
        member.look(), member.send()
    for member in crm, erp:
        member.edit("DELETE FROM people")
    erp.receive()
    world.settle()
    assert people(crm) == people(erp) == []


def test_rows_that_both_had_become_one_record_and_fill_each_others_blanks(world):
    crm_row, erp_row = (
        "INSERT INTO people VALUES " + row for row in ("(1, 'a', 'Ann', NULL)", "(7, 'a', NULL, 'Oslo')")
    )
    crm, erp = two(world, MATCH, MATCH, PEOPLE + crm_row, PEOPLE + erp_row)
    assert people(crm) == people(erp) == [("a", "Ann", "Oslo")]
    assert crm.conflicts() == erp.conflicts() == []


def test_a_later_reader_gets_what_was_not_published_back(world):
    crm, _ = two(world)
    late = world.add("late", PEOPLE, receives("from-erp"))
    world.settle()
    assert people(late) == people(crm)


def test_fields_joined_into_one_column_are_not_spoiled_on_their_way_back(world):
    joined = """email = "email", name = "name ~ ' ' ~ city" """
    split = """email = "email", name = "name.split()[0]", city = "name.split()[-1]" """
    crm = world.add("crm", PEOPLE + insert("a", name="Mary Ann"), publishes("one") + receives("two", columns=split))
    world.add("erp", PEOPLE, publishes("two", fields='["email", "name"]') + receives("one", columns=joined))
    third = world.add("third", PEOPLE, receives("two"))
    world.settle()
    crm.edit("UPDATE people SET city = 'Lee'")
    world.settle()
    assert (people(crm), people(third)) == ([("a", "Mary Ann", "Lee")], [("a", "Mary Ann Lee", None)])


@pytest.mark.parametrize("lost", ["wholly", "to a backup"])
@pytest.mark.parametrize("extra", [MATCH, ""], ids=["match", "no match"])
def test_a15_both_sides_edits_survive_a_lost_ledger_without_twins(world, lost, extra):
    crm, erp = two(world, extra, extra)
    backup = erp.back_up() if lost == "to a backup" else b""
    crm.edit(insert("b", "c") + "UPDATE people SET city = 'Later'")
    world.settle()
    for member in crm, erp:
        member.edit(f"UPDATE people SET name = 'Known' WHERE email = '{'a' if member is crm else 'b'}'")
        world.settle()
    crm.edit("UPDATE people SET city = 'By crm' WHERE email = 'a'")
    crm.look()
    erp.replace_ledger(backup)
    erp.edit("UPDATE people SET city = 'By erp' WHERE email = 'b'")
    world.settle()
    assert [email for email, _, _ in people(crm)] == [email for email, _, _ in people(erp)] == ["a", "b", "c"]
    assert people(crm)[1:] == people(erp)[1:] == [("b", "Known", "By erp"), ("c", "N", "Later")]
    if extra or lost == "to a backup":
        assert people(crm)[0] == people(erp)[0] == ("a", "Known", "By crm")
    else:
        assert crm.held() and erp.held()


def rename_city(erp):
    erp.edit("ALTER TABLE people RENAME COLUMN city TO town")
    erp.configure(
        (publishes("from-erp") + receives("from-crm")).replace('"city"]', '"town"]').replace("city =", "town =")
    )


def follow_the_renaming(crm):
    crm.configure(publishes("from-crm") + receives("from-erp").replace('= "city"', '= "town"'))


def test_renaming_a_column_is_no_edit_that_could_beat_a_real_one(world):
    crm, erp = two(world, crm=PEOPLE + insert("a", "b", "c"))
    crm.edit("UPDATE people SET city = 'Edited' WHERE email = 'a'; DELETE FROM people WHERE email = 'b'")
    crm.look()
    erp.edit("UPDATE people SET city = 'Own' WHERE email = 'c'")
    rename_city(erp)
    world.settle()
    follow_the_renaming(crm)
    world.settle()
    expected = [("a", "N", "Edited"), ("c", "N", "Own")]
    assert people(crm) == erp.query("SELECT email, name, town FROM people ORDER BY 1") == expected
    assert not crm.conflicts() + erp.conflicts()


def test_a_row_that_came_while_the_map_read_a_former_name_is_filled_in_afterwards(world):
    crm, erp = two(world)
    erp.edit(insert("b", city="New"))
    rename_city(erp)
    world.settle()
    follow_the_renaming(crm)
    world.settle()
    assert people(crm) == [("a", "N", "C"), ("b", "N", "New")]


def test_a_peer_that_lost_its_ledger_is_told_again_what_we_publish(world):
    _, erp = two(world, MATCH, MATCH)
    erp.replace_ledger()
    world.settle()
    assert [offer.subject for offer in offers(erp.engine.ledger)] == ["Person.crm"]
