"""Messages of producers that are not agents."""

import json

import pytest

from tests.agent.world import PEOPLE, insert, people, receives
from zspa.kinds.mistakes import WrongSetting

OPEN = 'accept_unsealed = true\nsource_key = ["ref"]\n'


def receiver(world, extra="", schema=PEOPLE, **keywords):
    return world.add("erp", schema, receives("people", OPEN + extra, **keywords))


def send(world, *bodies, **keywords):
    for body in bodies:
        world.publish("people", body, **keywords)
    world.settle()


def test_a12_an_absent_field_leaves_its_column_and_a_null_clears_it(world):
    erp = receiver(world)
    send(world, {"ref": 1, "email": "a", "name": "N", "city": "C"}, {"ref": "1", "city": None})
    assert people(erp) == [("a", "N", None)]


def test_a13_what_does_not_conform_is_discarded_and_counted_by_reason(world):
    (world.folder / "person.json").write_text(json.dumps({"properties": {"email": {"type": "string"}}}))
    erp = receiver(world, 'subject = "Thing.*"\nschema = "person.json"\nwhen = "city != \'Nowhere\'"')
    good = {"ref": 1, "email": "a", "city": "C"}
    send(world, b"\xff{", b"[" * 100_000, [], good | {"email": 5}, good | {"city": "Nowhere"}, {"city": "C"}, good)
    send(world, good, subject="Other.outsider")
    assert people(erp) == [("a", None, "C")]
    assert erp.discarded == {
        "not json": 2,
        "not an object": 1,
        "does not fit the schema": 1,
        "when is false": 1,
        "no source key": 1,
        "other subject": 1,
    }


def test_a_schema_may_not_send_the_agent_to_another_address(world):
    (world.folder / "person.json").write_text(json.dumps({"$ref": "file:///no/such/part.json"}))
    with pytest.raises(WrongSetting, match="same file"):
        receiver(world, 'schema = "person.json"').look()


def test_the_content_decides_between_add_update_and_delete(world):
    rules = """add_when = "kind == 'new'"\nupdate_when = "kind == 'edit'"\ndelete_when = "kind == 'gone'" """
    erp = receiver(world, rules)
    story = ["1 edit early", "1 new a", "1 new again", "2 new b", "2 edit b2", "3 new c", "3 gone c"]
    send(world, *(dict(zip(["ref", "kind", "email"], line.split(), strict=True)) for line in story))
    assert [email for email, _, _ in people(erp)] == ["a", "b2"]
    assert erp.discarded == {"add-when is false": 1, "update-when is false": 1}


def test_match_alone_identifies_a_record(world):
    erp = world.add("erp", PEOPLE + insert("a"), receives("people", 'accept_unsealed = true\nmatch = ["email"]'))
    send(world, {"email": "a", "city": "X"}, {"email": "b", "city": "Y"}, {"email": "b", "city": "Z"})
    assert people(erp) == [("a", "N", "X"), ("b", None, "Z")]


def test_a_message_without_any_key_lands_once_however_often_it_comes(world):
    erp = world.add("erp", PEOPLE, receives("people", "accept_unsealed = true"))
    send(world, {"email": "a"}, {"email": "a"})
    erp.cursors.clear()
    world.settle()
    assert len(people(erp)) == 2


def test_defaults_lookups_and_add_only(world):
    toml = "[lookups.cities]\nB = 'Berlin'\n" + receives(
        "people",
        OPEN + 'defaults = { name = "Nameless" }\nadd_only = ["email"]',
        columns="""email = "email", name = "name", city = "city | lookup('cities')" """,
    )
    erp = world.add("erp", PEOPLE, toml)
    send(world, {"ref": 1, "email": "a"}, {"ref": 1, "email": "b", "city": "B"}, {"ref": 2, "city": "Q"})
    assert people(erp) == [("a", "Nameless", "Berlin")]
    assert erp.reasons == ["cannot be mapped: city: 'Q' is not in the lookup table 'cities'; add it there"]


@pytest.mark.parametrize("later", [{"city": "Newer"}, {"gone": True}])
def test_a9_another_producers_old_dead_letter_changes_nothing_either(world, later):
    guard = "CREATE TRIGGER guard BEFORE INSERT ON people WHEN NEW.city = 'Old' BEGIN SELECT raise(ABORT, 'no'); END;"
    erp = receiver(world, 'delete_when = "gone"', PEOPLE + guard)
    send(world, {"ref": 1, "city": "Old"}, {"ref": 1} | later)
    before = people(erp)
    erp.edit("DROP TRIGGER guard")
    assert len(erp.dead) == 1
    erp.replay()
    world.settle()
    assert (people(erp), erp.dead) == (before, [])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format": 2}, "newer format"),
        ("add", "malformed change"),
        (
            {"format": 1, "action": "add", "id": "crm/Person/1", "incarnation": "", "counter": 1, "version": []},
            "malformed change",
        ),
        ({"format": 1, "action": "add", "id": "outsider/P/\0", "incarnation": "", "counter": 1}, "malformed change"),
    ],
)
def test_a_change_that_cannot_be_believed_is_a_dead_letter(world, change, reason):
    erp = receiver(world)
    send(world, {"email": "a", "$change": change})
    assert ([outcome.reason for _, _, outcome in erp.dead], people(erp)) == ([reason], [])


def test_accept_unsealed_holds_for_its_own_block_only(world):
    blocks = receives("people", OPEN + 'subject = "Open.*"') + receives("people", 'subject = "Closed.*"')
    erp = world.add("erp", PEOPLE, blocks)
    send(world, {"ref": 1, "email": "a"}, subject="Closed.outsider")
    assert (people(erp), erp.reasons[0].partition(":")[0]) == ([], "unsealed")


@pytest.mark.parametrize(
    "odd",
    [
        b'{"ref": 1, "email": [[1], {"a": 2}], "name": {}}',
        b'{"ref": [1], "email": "x"}',
        b'{"ref": 1, "email": 1e999999999, "city": 1e-999999999}',
        b'{"ref": 1, "email": {"$bytes": "/w=="}}',
        b'{"ref": 1, "name": ' + b"[" * 700 + b"]" * 700 + b"}",
        b'{"ref": 1, "name": ' + b"9" * 5000 + b"}",
        b'{"email": "x", "$change": {"format": 1, "action": "add", "id": "outsider", "incarnation": "", "counter": 1,'
        b' "version": [[99999999999999999999999, "x"]]}}',
    ],
    ids=range(7),
)
@pytest.mark.parametrize("schema", [PEOPLE, PEOPLE.replace(" TEXT", "")], ids=["typed", "typeless"])
def test_no_shape_of_message_stops_its_topic(world, odd, schema):
    erp = receiver(world, 'match = ["email"]', schema)
    send(world, odd, {"ref": 2, "email": "good"})
    assert ("good", None, None) in people(erp)


def test_sqlite_converts_for_a_numeric_column_and_not_for_a_type_that_it_lacks(world):
    erp = receiver(world, schema="CREATE TABLE people (id INTEGER PRIMARY KEY, email STRING, name UUID, city NUMERIC);")
    send(world, {"ref": 1, "email": "a", "name": "b", "city": "12,50"})
    assert people(erp) == [("a", "b", 12.5)]
