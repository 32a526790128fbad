"""Files that are exported again and again, by programs that repeat rows, respell numbers and make mistakes."""

import msgspec
import pytest

import zspa
from tests.agent.world import PEOPLE, insert, people, publishes, receives
from zspa.agent.connectors.base import Solution, open_connector
from zspa.agent.operations import held

IN_FILES = 'solution = "csv:."\n'
STATEMENT = 'key = ["email", "name"]\nappend_only = true'
HEADER = "id,email,name,city\n"


def without_waiting(solution):
    return open_connector(msgspec.structs.replace(solution, options={"settle": "1ms"}))


def save(world, *rows, name="people", header=HEADER):
    """Rows that are given as an id alone get the same values in the other columns."""
    lines = [row if "," in row else f"{row},a,N,C" for row in rows]
    (world.folder / f"{name}.csv").write_text(header + "".join(f"{line}\n" for line in lines))
    world.settle()


def publishing(world, extra="", **columns):
    file = world.add("file", "", IN_FILES + publishes("people", extra), without_waiting)
    return file, world.add("erp", PEOPLE, receives("people", **columns))


def receiving(world, extra="", rows="", **columns):
    crm = world.add("crm", PEOPLE + rows, publishes("people"))
    return crm, world.add("file", "", IN_FILES + receives("people", extra, **columns), without_waiting)


def lines(world):
    return (world.folder / "people.csv").read_text().splitlines()[1:]


def holds(member):
    return [(hold.kind, hold.count) for hold in member.held()]


def test_equal_rows_are_counted_across_overlapping_exports_in_any_order(world):
    file, erp = publishing(world, STATEMENT)
    monday, tuesday, bread = ",mon,Bus,2.80", ",tue,Bus,2.80", ",tue,Bread,4.10"
    for rows, total in [
        ([monday], 1),
        ([monday, monday, tuesday], 3),
        ([tuesday, monday, bread, monday, tuesday], 5),
        ([monday, tuesday, tuesday], 5),
        ([tuesday] * 3, 6),
        ([monday, monday, bread, *[tuesday] * 3], 6),
    ]:
        save(world, *rows)
        assert (len(people(erp)), world.traffic, holds(file)) == (total, total, [])
    erp.engine.resync()
    world.settle()
    assert len(people(erp)) == 6


def test_equal_rows_are_counted_across_pages(world):
    file, erp = publishing(world, STATEMENT)
    for count in 1500, 2100:
        save(world, *[",mon,Bus,2.80"] * count)
        assert (len(people(erp)), holds(file)) == (count, [])


def test_rows_of_an_append_only_file_that_share_a_key_but_differ_are_held(world):
    file, erp = publishing(world, STATEMENT)
    save(world, ",mon,Bus,2.80", ",mon,Bus,3.10", ",tue,Bus,2.80")
    assert (people(erp), holds(file)) == ([("tue", "Bus", "2.80")], [("duplicate key", 2)])


@pytest.mark.parametrize("extra", ["", "append_only = true"])
@pytest.mark.parametrize(
    ("before", "after"), [("1", "1.0"), ("1.0", "1"), ("-1.000000", "-1.0"), ("100000", "1e+05"), ("1e+05", "100000")]
)
def test_a_whole_number_in_another_spelling_is_the_same_key_and_no_edit(world, extra, before, after):
    file, erp = publishing(world, extra, columns='email = "id"')
    for key in before, after, before:
        save(world, key)
        assert (people(erp), world.traffic, holds(file)) == ([(before, None, None)], 1, [])


def test_a_respelled_key_still_carries_edits_and_deletes(world):
    _, erp = publishing(world)
    save(world, "1,a,A,C", "2,b,B,C", "3,c,C,C")
    save(world, "1.0,a,Anne,C", "2.0,b,B,C", "4.0,d,D,C")
    assert erp.query("SELECT email, name FROM people ORDER BY id") == [("a", "Anne"), ("b", "B"), ("d", "D")]
    assert [body["$change"]["action"] for body in world.bodies("people")[3:]] == ["add", "delete", "update"]


def test_other_columns_that_come_back_with_a_point_are_no_reused_keys(world):
    file, erp = publishing(world, "append_only = true")
    save(world, "1,a,A,7")
    save(world, "1.0,a,A,7.0")
    assert (len(people(erp)), holds(file)) == (1, [])


def test_keys_that_only_look_alike_stay_apart_and_arrive_as_they_are(world):
    _, erp = publishing(world, columns='email = "id"', allow=["add", "update"])
    save(world, "1.1", "007", "2.0")
    save(world, "1.10", "7", "2.0", "2")
    assert [email for email, _, _ in people(erp)] == ["007", "1.1", "1.10", "2", "2.0", "7"]


@pytest.mark.parametrize(("key", "reference"), [("1", "1.0"), ("1.0", "1")])
def test_a_reference_finds_its_record_in_either_spelling(world, key, reference):
    _, erp = publishing(world, columns='email = "email", city = "link(\'Person\', city)"')
    save(world, f"2,clerk,N,{reference}", f"{key},boss,N,")
    [(boss,)] = erp.query("SELECT id FROM people WHERE email = 'boss'")
    assert people(erp) == [("boss", None, None), ("clerk", None, str(boss))]


def test_keys_that_a_spreadsheet_has_rounded_add_and_delete_nothing(world):
    file, erp = publishing(world)
    whole = "123456789012,a,A,C", "123456789013,b,B,C", "987654321098,c,C,C"
    save(world, *whole, "5,d,D,C")
    save(world, "1.23457E+11,a,A,C", "1.23457E+11,b,B,C", "9.87654E+11,c,Edited,C", "5,d,Dora,C")
    assert (world.traffic, holds(file)) == (5, [("rounded key", 3), ("doubtful delete", 3)])
    save(world, *whole, "5,d,Dora,C")
    assert (world.traffic, holds(file), len(people(erp))) == (5, [], 4)


def test_a_key_that_only_looks_rounded_can_be_released(world):
    file, erp = publishing(world)
    save(world, "1.5E+12")
    held.rule(file.engine, [file.held()[0].id], True, None)
    save(world, "1.5E+12,a,Edited,C")
    assert (people(erp), holds(file)) == ([("a", "Edited", "C")], [])


@pytest.mark.parametrize(
    ("row", "kind", "cause"),
    [
        (",b,B,C", "no key", "line 3, column id"),
        ("1,b,B,C", "duplicate key", "line 3, column id"),
        ("2,b,Smith, B,C", "unreadable", "line 3, column id: the header has 4 cells, but this row has 5"),
        ("2,b,B", "unreadable", "line 3, column id: the header has 4 cells, but this row has 3"),
        ("2,b,B,Far\naway", "unreadable", "line 3, column id: the next line may be the rest of this row"),
    ],
)
def test_one_bad_line_is_held_and_its_record_kept_while_the_rest_of_the_file_flows(world, row, kind, cause):
    file, erp = publishing(world)
    save(world, "1,a,A,C", "2,b,B,C", "3,c,C,C", "4,d,D,C")
    save(world, "1,a,A,C", row, "3,c,Edited,C", "5,e,E,C")
    assert people(erp) == [("a", "A", "C"), ("b", "B", "C"), ("c", "Edited", "C"), ("e", "E", "C")]
    assert [hold.kind for hold in file.held()] == [kind, "doubtful delete"] and cause in file.held()[0].description
    save(world, "1,a,A,C", "2,b,Bo,C", "3,c,Edited,C", "5,e,E,C")
    assert (people(erp)[1], len(people(erp)), holds(file)) == (("b", "Bo", "C"), 4, [])


def test_a_file_that_was_saved_with_points_is_still_written_to_in_place(world):
    crm, file = receiving(world, rows=insert("a", "b"))
    save(world)
    save(world, "1.0,a,N,C", "2.0,b,N,C")
    crm.edit("UPDATE people SET name = 'Ann' WHERE id = 1;" + insert("c") + "DELETE FROM people WHERE id = 2")
    world.settle()
    assert (lines(world), file.dead, file.drift(False).drifted) == (["1.0,a,Ann,C", "3,c,N,C"], [], 0)


def test_match_finds_a_row_whose_number_has_a_point(world):
    receiving(world, 'match = ["id"]', insert("a"), columns='id = "id", name = "name"')
    save(world, "1.0,a,Old,C")
    assert lines(world) == ["1,a,N,C"]


def test_a_two_way_file_that_was_saved_with_points_doubles_nothing(world):
    crm = world.add("crm", PEOPLE + insert("a", "b"), publishes("out") + receives("back"))
    file = world.add("file", "", IN_FILES + publishes("back") + receives("out"), without_waiting)
    save(world)
    save(world, "1.0,a,N,C", "2.0,b,Bo,C")
    crm.edit("UPDATE people SET name = 'Ann' WHERE id = 1")
    world.settle()
    assert people(crm) == [("a", "Ann", "C"), ("b", "Bo", "C")]
    assert (lines(world), holds(file), file.dead) == (["1.0,a,Ann,C", "2.0,b,Bo,C"], [], [])


@pytest.mark.parametrize(
    "bad", [["123456789012,a,Smith, A,C"], ["123456789012,a,N,C", "123456789012,x,N,C"], ["1.23457E+11,a,N,C"]]
)
def test_a_bad_line_in_a_file_that_is_written_to_refuses_only_its_own_record(world, bad):
    rows = "INSERT INTO people VALUES (123456789012, 'a', 'N', 'C'), (2, 'b', 'N', 'C')"
    crm, file = receiving(world, rows=rows, columns='id = "id", name = "name"')
    save(world)
    save(world, *bad, ",no key,N,C", "2,b,N,C")
    crm.edit("UPDATE people SET name = 'New'")
    world.settle()
    assert (lines(world), len(file.dead)) == ([*bad, ",no key,N,C", "2,b,New,C"], 1)


def test_a_file_that_is_half_written_from_the_start_stops_no_other(world):
    (world.folder / "broken.csv").write_bytes(HEADER.encode() + b"1,a,N,Zo\xc3")
    (world.folder / "people.csv").write_text(HEADER + "1,a,N,C\n")
    solution = Solution("csv:.", world.folder, published=frozenset({"people", "broken"}))
    blocks = publishes("people").replace("people", "broken").replace("Person", "Broken") + publishes("people")
    file = world.add("file", "", blocks, lambda _: without_waiting(solution))
    assert sum(file.engine.look_at("people")) == 1
    with pytest.raises(zspa.Unreachable, match="half-written"):
        list(file.engine.look_at("broken"))
