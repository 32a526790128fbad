import json
import sqlite3
from contextlib import closing, nullcontext

import msgspec
import pytest

from tests.agent.world import PEOPLE, Crash, insert, people, publishes, receives
from zspa.agent.connectors.base import Uncertain
from zspa.agent.connectors.sql.connector import SqlConnector
from zspa.agent.operations import trace
from zspa.agent.operations.hints import hints
from zspa.agent.receive import intent
from zspa.agent.receive.apply import Batch
from zspa.errors import Unreachable

MATCH = 'match = ["email"]'
UNIQUE = PEOPLE.replace("email TEXT", "email TEXT UNIQUE")
BILLS = "CREATE TABLE bills (id INTEGER PRIMARY KEY, person INTEGER REFERENCES people (id), amount INTEGER);"
PUBLISH_BILLS = '[[publish]]\nobject = "Bill"\ntable = "bills"\ntopic = "bills"\nfields = ["person", "amount"]\n'
RECEIVE_BILLS = """[[receive]]\ntopic = "bills"\ntable = "bills"\nallow = ["add", "update", "delete"]
map = { person = "link('Person', person)", amount = "amount" }\n"""
HUNDRED = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 100)"


@pytest.fixture
def tries(monkeypatch):
    """Fails a test in which messages are tried more than 1,500 times in all."""
    decide, tried = Batch.decide, []

    def counting(batch, arrivals, ruling):
        tried.extend(arrivals)
        assert len(tried) <= 1500
        return decide(batch, arrivals, ruling)

    monkeypatch.setattr(Batch, "decide", counting)


def pair(world, source="", target=PEOPLE, receive="", **connector):
    crm = world.add("crm", PEOPLE + source, publishes("people"))
    return crm, world.add("erp", target, receives("people", receive), **connector)


def crash_at(monkeypatch, member, name, afterwards):
    original = getattr(intent, name)

    def die(*arguments):
        if afterwards:
            original(*arguments)
        raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(intent, name, die)
        member.receive()
    member.restart()


def test_an_update_writes_only_the_columns_that_read_a_changed_field(world):
    crm, erp = pair(world, insert("a"))
    world.settle()
    erp.edit("UPDATE people SET name = 'Local'")
    crm.edit("UPDATE people SET city = 'X'")
    world.settle()
    assert people(erp) == [("a", "Local", "X")]


def test_a4_an_existing_row_is_linked(world):
    crm, erp = pair(world, insert("a", "b"), PEOPLE + "INSERT INTO people VALUES (9, 'a', 'Old', NULL);", MATCH)
    world.settle()
    crm.edit("UPDATE people SET email = 'a2' WHERE email = 'a'")
    world.settle()
    assert erp.query("SELECT * FROM people") == [(9, "a2", "N", "C"), (10, "b", "N", "C")]


def test_a4_two_rows_that_match_are_ambiguous_until_one_is_left(world):
    _, erp = pair(world, insert("a"), PEOPLE + insert("a", "a", name="Old"), MATCH)
    world.settle()
    assert erp.reasons == ["ambiguous: 2 rows of people match on email (keys 1, 2); leave one, then replay"]
    erp.edit("DELETE FROM people WHERE id = 1")
    erp.replay()
    world.settle()
    assert erp.query("SELECT * FROM people") == [(2, "a", "N", "C")]


def test_a4_two_records_of_one_sender_never_share_a_row(world):
    _, erp = pair(world, insert("a", name="First") + insert("a", name="Second"), receive=MATCH)
    world.settle()
    assert people(erp) == [("a", "First", "C")]
    assert "another record of crm" in erp.reasons[0]


def test_null_and_empty_never_match(world):
    blanks = "INSERT INTO people (email) VALUES (NULL), ('');"
    _, erp = pair(world, blanks, PEOPLE + blanks, MATCH)
    world.settle()
    assert len(people(erp)) == 4


@pytest.mark.parametrize(("collation", "rows"), [("NOCASE", 2), ("BINARY", 3)])
def test_match_takes_the_solutions_idea_of_equality(world, collation, rows):
    target = PEOPLE.replace("email TEXT", f"email TEXT COLLATE {collation}") + insert("Ann")
    _, erp = pair(world, insert("ann", "bob"), target, MATCH)
    world.settle()
    assert len(people(erp)) == rows


def test_a5_customer_42_of_two_shops_are_two_records(world):
    row = "INSERT INTO people VALUES (42, 'same', 'N', 'C');"
    north, _ = (world.add(shop, PEOPLE + row, publishes("people")) for shop in ("north", "south"))
    office = world.add("office", PEOPLE, receives("people"))
    world.settle()
    north.edit("UPDATE people SET city = 'North'")
    world.settle()
    assert people(office) == [("same", "N", "C"), ("same", "N", "North")]


@pytest.mark.parametrize(("step", "afterwards"), [("declare", True), ("fulfil", False), ("fulfil", True)])
def test_a6_a_crash_around_the_targets_commit_makes_no_twin(world, monkeypatch, step, afterwards):
    crm, erp = pair(world, insert("a", "b"))
    crm.look(), crm.send()
    crash_at(monkeypatch, erp, step, afterwards)
    world.settle()
    crm.edit("UPDATE people SET city = 'X'")
    world.settle()
    assert people(erp) == people(crm)


def test_a6_a_rolled_back_id_that_another_row_took_is_not_linked(world, monkeypatch):
    crm, erp = pair(world, insert("a"))
    crm.look(), crm.send()
    crash_at(monkeypatch, erp, "declare", afterwards=True)
    erp.edit(insert("stranger"))
    world.settle()
    assert [hold.kind for hold in erp.held()] == ["uncertain add"]
    erp.rule("release")
    assert erp.query("SELECT id, email FROM people") == [(1, "stranger"), (2, "a")]


class Api(SqlConnector):
    """A solution without transactions, whose next add fails as the test says."""

    transactional = False
    trouble = None

    def transaction(self):
        return nullcontext()

    def add_rows(self, selection, rows, tokens):
        trouble, self.trouble = self.trouble, None
        keys = super().add_rows(selection, rows, tokens) if trouble in (None, "answer lost") else []
        if trouble:
            raise Unreachable("down") if trouble == "down" else Uncertain(trouble)
        return keys


@pytest.mark.parametrize(("trouble", "rows", "held"), [("down", 2, 0), ("answer lost", 2, 0), ("request lost", 1, 1)])
def test_a6_without_transactions_an_add_is_found_again_or_held(world, trouble, rows, held):
    _, erp = pair(world, insert("a", "b"), connector=Api)
    erp.engine.open().connector.trouble = trouble
    with pytest.raises(Unreachable):
        world.settle()
    world.settle()
    assert (len(people(erp)), len(erp.held())) == (rows, held)


def test_a_held_add_can_be_linked_to_the_row_that_a_person_names(world):
    crm, erp = pair(world, insert("a"), PEOPLE + insert("A."), connector=Api)
    erp.engine.open().connector.trouble = "request lost"
    with pytest.raises(Unreachable):
        world.settle()
    world.settle()
    erp.rule("release", onto="1")
    crm.edit("UPDATE people SET city = 'X'")
    world.settle()
    assert (people(erp), erp.held()) == ([("a", "N", "X")], [])


def test_a7_a_locked_target_is_an_outage_and_no_dead_letter(world, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.sql.databases.sqlite.LOCK_SECONDS", 0.01)
    crm, erp = pair(world, insert("a"))
    with closing(sqlite3.connect(erp.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(Unreachable, match="locked"):
            world.settle()
    world.settle()
    assert (people(erp), erp.dead) == (people(crm), [])


def test_a8_a_record_that_breaks_a_constraint_is_dead_alone(world):
    strict = PEOPLE.replace("city TEXT", "city TEXT CHECK (city <> 'bad')")
    _, erp = pair(world, insert(*"abcde") + insert("f", city="bad") + insert(*"ghi"), strict)
    world.settle()
    assert len(people(erp)) == 8
    assert erp.reasons == ["rejected: people: CHECK constraint failed: city <> 'bad'"]
    assert erp.dead[0][2].description.endswith("(record crm/Person/6)")


def test_a8_a_value_that_fits_no_column_is_dead_with_the_column_named(world):
    _, erp = pair(world, insert("a") + insert("b", city="7"), PEOPLE.replace("city TEXT", "city INTEGER"))
    world.settle()
    assert people(erp) == [("b", "N", 7)]
    assert erp.reasons[0].startswith("cannot be mapped: city: 'C' is not")


def test_a_unique_value_that_passes_to_a_new_record_lands(world):
    crm, erp = pair(world, insert("a", "z"), UNIQUE)
    world.settle()
    crm.edit("DELETE FROM people WHERE email = 'a';" + insert("a", name="Again"))
    world.settle()
    assert (people(erp), erp.dead) == (people(crm), [])


@pytest.mark.parametrize("later", ["UPDATE people SET city = 'Newer'", "DELETE FROM people"])
def test_a9_an_old_dead_letter_overwrites_and_revives_nothing(world, later):
    guard = "CREATE TRIGGER guard BEFORE INSERT ON people WHEN NEW.city = 'C' BEGIN SELECT raise(ABORT, 'no'); END;"
    crm, erp = pair(world, insert("a"), PEOPLE + guard)
    world.settle()
    crm.edit(later)
    world.settle()
    erp.edit("DROP TRIGGER guard")
    assert len(erp.dead) == 1
    erp.replay()
    world.settle()
    assert (people(erp), erp.dead) == (people(crm), [])


def invoicing(world):
    rows = insert("a", "b") + "INSERT INTO bills VALUES (1, 2, 10), (2, NULL, 20);"
    crm = world.add("crm", PEOPLE + BILLS + rows, publishes("people") + PUBLISH_BILLS)
    return crm, world.add("erp", PEOPLE + BILLS + insert("own"), receives("people") + RECEIVE_BILLS)


def test_a11_an_invoice_waits_for_its_customer_and_blocks_no_other(world):
    crm, erp = invoicing(world)
    crm.look(), crm.send()
    erp.receive("bills")
    assert (erp.query("SELECT amount FROM bills"), len(erp.deferred)) == ([(20,)], 1)
    world.settle()
    assert erp.query("SELECT email, amount FROM bills JOIN people ON people.id = person") == [("b", 10)]


def test_a11_a_customers_delete_waits_for_those_of_its_invoices(world):
    crm, erp = invoicing(world)
    world.settle()
    crm.edit("DELETE FROM bills WHERE id = 1; DELETE FROM people WHERE id = 2")
    world.settle()
    assert (len(people(erp)), erp.dead) == (2, [])


def test_a_waiting_record_is_overtaken_by_its_correction(world):
    crm, erp = invoicing(world)
    crm.edit("UPDATE bills SET person = 99 WHERE id = 1")
    world.settle()
    crm.edit("UPDATE bills SET person = 1 WHERE id = 1")
    world.settle()
    assert (erp.query("SELECT person FROM bills WHERE amount = 10"), erp.deferred) == ([(2,)], [])


@pytest.mark.parametrize("shop_publishes_people", [True, False])
def test_link_finds_a_record_that_was_born_here(world, shop_publishes_people):
    back = (receives("back"), publishes("back")) if shop_publishes_people else ("", "")
    office = world.add("office", PEOPLE + BILLS + insert("a"), publishes("people") + RECEIVE_BILLS + back[0])
    shop = world.add("shop", PEOPLE + BILLS + insert("own"), receives("people") + PUBLISH_BILLS + back[1])
    world.settle()
    shop.edit("INSERT INTO bills SELECT 1, id, 10 FROM people WHERE email = 'a'")
    world.settle()
    assert office.query("SELECT person, amount FROM bills") == [(1, 10)]


def test_a_record_and_its_children_are_one_message_and_one_transaction(world):
    lines = "CREATE TABLE lines (id INTEGER PRIMARY KEY, owner INTEGER, what TEXT{}, note TEXT);"
    rows = insert("a", "b") + "INSERT INTO lines (owner, what) VALUES (1, 'x'), (1, 'y'), (2, 'x'), (2, 'bad');"
    children = 'children.lines = { table = "lines", on = "owner", %s }'
    crm = world.add("crm", PEOPLE + lines.format("") + rows, publishes("people", children % 'fields = ["what"]'))
    target = PEOPLE + insert("own") + lines.format(" CHECK (what <> 'BAD')")
    erp = world.add("erp", target, receives("people", children % 'map = { what = "what | upper" }'))
    world.settle()
    assert world.bodies("people")[0]["lines"] == [{"what": "x"}, {"what": "y"}]
    assert (erp.query("SELECT owner, what FROM lines"), len(people(erp))) == ([(2, "X"), (2, "Y")], 2)

    erp.edit("UPDATE lines SET note = 'kept'")
    crm.edit("UPDATE lines SET what = 'z' WHERE what = 'y'")
    world.settle()
    assert erp.query("SELECT what, note FROM lines") == [("X", "kept"), ("Z", None)]
    crm.edit("DELETE FROM people WHERE id = 1")
    world.settle()
    assert erp.query("SELECT * FROM lines") == []


def test_a12_values_arrive_unchanged(world):
    table = """CREATE TABLE t (
        k TEXT PRIMARY KEY, money NUMERIC(10, 2), code TEXT, big BIGINT, at DATETIME, raw BLOB, f REAL);"""
    rows = """INSERT INTO t VALUES
        ('東京/#,%', 19.99, '00530', 9223372036854775807, '2026-01-02T03:04:05+09:00', x'00ff', 0.1),
        ('', -0.01, '', -9223372036854775808, '2026-01-02 03:04:05.000001', 'text', 9e999),
        ('n', NULL, NULL, NULL, NULL, x'', 1e-320);"""
    columns = ["money", "code", "big", "at", "raw", "f"]
    crm = world.add("crm", table + rows, f'[[publish]]\nobject = "t"\ntopic = "t"\nfields = {json.dumps(columns)}')
    mapping = ", ".join(f'{column} = "{column}"' for column in ["k", *columns])
    erp = world.add("erp", table, f'[[receive]]\ntopic = "t"\ntable = "t"\nmap = {{ {mapping} }}')
    world.settle()
    assert (erp.query("SELECT * FROM t ORDER BY k"), erp.reasons) == (crm.query("SELECT * FROM t ORDER BY k"), [])
    assert erp.drift(repair=False).drifted == 0


@pytest.mark.parametrize("lost", ["wholly", "to a backup"])
@pytest.mark.parametrize("skew", [0, -3.2e7], ids=["clock right", "clock a year back"])
def test_a15_a_publishers_new_changes_are_not_taken_for_old_ones(world, lost, skew):
    crm, erp = pair(world, insert("a", "b"))
    world.settle()
    backup = crm.back_up() if lost == "to a backup" else b""
    for city in "XYZ":
        crm.edit(f"UPDATE people SET city = '{city}'")
        world.settle()
    crm.skew = skew
    crm.replace_ledger(backup)
    crm.edit("UPDATE people SET city = 'C' WHERE id = 1; UPDATE people SET city = 'New' WHERE id = 2")
    world.settle()
    assert people(erp) == people(crm)


@pytest.mark.parametrize("lost", ["wholly", "to a backup"])
def test_a15_a_receiver_catches_up_and_holds_what_may_be_a_twin(world, lost):
    crm, erp = pair(world, insert("old"))
    world.settle()
    backup = erp.back_up() if lost == "to a backup" else b""
    crm.edit(insert("same", "changed"))
    world.settle()
    erp.replace_ledger(backup)
    crm.edit("UPDATE people SET city = 'X' WHERE email = 'changed';" + insert("new"))
    world.settle()
    assert [email for email, _, _ in people(erp)] == ["changed", "new", "old", "same"]
    assert [hold.keys for hold in erp.held()] == [["crm/Person/3"]]
    erp.rule("release", onto="3")
    crm.edit("UPDATE people SET name = 'Linked'")
    world.settle()
    assert people(erp) == people(crm)


def test_drift_finds_and_repairs_edits_and_missing_rows(world):
    crm, erp = pair(world, insert("a", "b", "c"))
    world.settle()
    erp.edit("UPDATE people SET city = 'Wrong' WHERE id = 1; DELETE FROM people WHERE id = 2")
    found = erp.drift(repair=False)
    assert [(one.key, one.field, one.now) for one in found.differences] == [("1", "city", "Wrong"), ("2", None, None)]
    assert erp.drift(repair=True).repaired == 2
    assert erp.query("SELECT * FROM people") == crm.query("SELECT * FROM people")
    assert erp.drift(repair=False).drifted == 0


def test_resync_brings_back_a_missing_row_and_doubles_none(world):
    crm, erp = pair(world, insert("a", "b"))
    world.settle()
    erp.edit("DELETE FROM people WHERE id = 1")
    erp.engine.resync()
    world.settle()
    assert people(erp) == people(crm)


def test_trace_tells_a_records_history_by_either_sides_key(world):
    crm, erp = pair(world, insert("a"), PEOPLE.replace("city TEXT", "city TEXT CHECK (city <> 'bad')") + insert("own"))
    world.settle()
    crm.edit("UPDATE people SET city = 'bad'")
    world.settle()
    events = [(event.event, event.detail) for event in trace.history(crm.engine, "Person", "1")]
    assert events == [
        ("captured", "add"),
        ("published", "people"),
        ("captured", "update of city"),
        ("published", "people"),
    ]
    history = trace.history(erp.engine, "Person", "1")
    assert [(event.event, event.record) for event in history] == [("applied", "people 2"), ("dead", "crm/Person/1")]
    assert "CHECK constraint" in history[1].detail
    assert trace.history(erp.engine, "people", "2") == history


def test_a5_namesakes_in_two_domains_are_two_senders(world):
    crm = world.add("crm", PEOPLE + insert("a"), publishes("people"))
    erp = world.add("erp", PEOPLE, receives("ours/people") + receives("theirs/people"))
    erp.membership = lambda domain: (domain, "erp")
    crm.look(), crm.send()
    [letter] = world.topics["people"]
    for domain in "ours", "theirs", "theirs":
        erp.engine.take(domain, "people", [msgspec.structs.replace(letter, sender_id=domain)])
    assert len(people(erp)) == 2


def test_a_row_that_would_get_no_key_is_dead_and_links_to_no_other(world):
    _, erp = pair(world, insert("a"), PEOPLE.replace("INTEGER", "INT") + "INSERT INTO people (id) VALUES (2);")
    world.settle()
    assert erp.reasons == ["rejected: people: the row would have no key; have `map` fill id"]
    assert len(people(erp)) == 1


def test_a_replaced_database_matches_the_rows_of_its_forerunner(world):
    crm, erp = pair(world, insert("a"), receive=MATCH)
    world.settle()
    crm.edit("UPDATE people SET id = 5, city = 'X'")
    crm.engine.resync(new_database=True)
    world.settle()
    assert (people(erp), erp.dead) == (people(crm), [])


def test_a_local_row_that_took_a_deleted_rows_id_is_left_alone(world):
    crm, erp = pair(world, insert("a"))
    world.settle()
    erp.edit("DELETE FROM people;" + insert("local", name="Other", city="Else"))
    crm.edit("UPDATE people SET city = 'X'")
    world.settle()
    assert people(erp) == [("local", "Other", "Else")]
    erp.rule("release")
    crm.edit("UPDATE people SET city = 'Y'")
    world.settle()
    assert (people(erp), erp.held()) == ([("a", "N", "Y"), ("local", "Other", "Else")], [])


@pytest.mark.parametrize("order", [("staff", "teams"), ("teams", "staff")])
def test_records_that_refer_to_themselves_and_each_other_land(world, order):
    schema = """CREATE TABLE teams (id INTEGER PRIMARY KEY, name TEXT, head INTEGER REFERENCES staff);
        CREATE TABLE staff (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES staff, team INTEGER NOT NULL);"""
    rows = "INSERT INTO teams VALUES (7, 'T', 5); INSERT INTO staff VALUES (4, 5, 7), (5, 5, 7);"
    fields = {"staff": ["boss", "team"], "teams": ["name", "head"]}
    maps = {
        "staff": """boss = "link('staff', boss)", team = "link('teams', team)" """,
        "teams": """name = "name", head = "link('staff', head)" """,
    }
    publish = "".join(f'[[publish]]\nobject = "{t}"\ntopic = "{t}"\nfields = {fields[t]}\n' for t in order)
    receive = "".join(f'[[receive]]\ntable = "{t}"\ntopic = "{t}"\nmap = {{ {maps[t]} }}\n' for t in order)
    world.add("crm", schema + rows, publish)
    erp = world.add("erp", schema, receive)
    world.settle()
    assert (erp.deferred, erp.dead) == ([], [])
    assert (erp.query("SELECT * FROM teams"), erp.query("SELECT * FROM staff")) == (
        [(1, "T", 1)],
        [(1, 1, 1), (2, 1, 1)],
    )


def test_a_padded_reference_finds_the_key_that_is_padded_alike_or_else_the_bare_one(world):
    schema = "CREATE TABLE staff (id {} PRIMARY KEY, name TEXT, boss {});"
    rows = "INSERT INTO staff VALUES ('a', 'Ann', 'a  '), ('b', 'Bo', 'a  '), ('b ', 'Cy', 'a'), ('c', 'Di', 'b ');"
    publish = '[[publish]]\nobject = "staff"\ntopic = "staff"\nfields = ["name", "boss"]\n'
    receive = """[[receive]]\ntable = "staff"\ntopic = "staff"\nmap = { name = "name", boss = "link('staff', boss)" }"""
    world.add("crm", schema.format("TEXT", "TEXT") + rows, publish)
    erp = world.add("erp", schema.format("INTEGER", "INTEGER"), receive + "\n")
    world.settle()
    bosses = erp.query("SELECT one.name, boss.name FROM staff one JOIN staff boss ON boss.id = one.boss ORDER BY 1")
    assert bosses == [("Ann", "Ann"), ("Bo", "Ann"), ("Cy", "Ann"), ("Di", "Cy")]


def test_a_reference_in_a_column_of_fractions_finds_the_whole_number(world):
    schema = "CREATE TABLE staff (id INTEGER PRIMARY KEY, name TEXT, boss REAL);"
    publish = '[[publish]]\nobject = "staff"\ntopic = "staff"\nfields = ["name", "boss"]\n'
    receive = """[[receive]]\ntable = "staff"\ntopic = "staff"\nmap = { name = "name", boss = "link('staff', boss)" }"""
    world.add("crm", schema + "INSERT INTO staff VALUES (10, 'Ann', NULL), (20, 'Bo', 10);", publish)
    erp = world.add("erp", schema, receive + "\n")
    world.settle()
    assert erp.query("SELECT * FROM staff") == [(1, "Ann", None), (2, "Bo", 1)]


def test_text_that_is_not_utf8_costs_only_its_row(world):
    _, erp = pair(world, insert("a") + "INSERT INTO people (name) VALUES (CAST(x'4dfc6c6c6572' AS TEXT));")
    world.settle()
    assert people(erp) == [("a", "N", "C")]
    assert erp.reasons[0].startswith("cannot be mapped: name:")


@pytest.mark.parametrize(
    ("block", "hint"),
    [
        (receives("people"), None),
        (receives("peple"), None),
        (receives("people", 'subject = "person.crm"'), "did you mean 'Person.crm'?"),
        (receives("people", columns="""name = "link('Persn', id)" """), "did you mean 'Person'?"),
    ],
    ids=["right", "topic", "subject", "link"],
)
def test_a_name_that_no_peer_publishes_is_pointed_out(world, block, hint):
    world.add("crm", PEOPLE, publishes("people"))
    erp = world.add("erp", PEOPLE, block)
    world.settle()
    assert [hint in said for said in hints(erp.settings, erp.engine.ledger, True)] == [True] * bool(hint)


def test_batches_of_every_size_share_a_few_prepared_statements(world):
    crm, erp = pair(world, "")
    ledger, inserts = erp.engine.ledger, []
    ledger._database._connection.set_trace_callback(
        lambda sql: sql.startswith("REPLACE INTO records") and inserts.append(sql)
    )
    for size in range(1, 21):
        crm.edit(insert(*(f"{size}-{number}" for number in range(size))))
        world.settle()
    assert people(erp) == people(crm)
    assert {sql.count("),(") + 1 for sql in inserts} == {1, 2, 4, 8, 16}


@pytest.mark.parametrize("key", ["id INTEGER PRIMARY KEY", "id INT PRIMARY KEY DEFAULT 1"])
@pytest.mark.parametrize("back", ["", publishes("back")], ids=["one-way", "published"])
def test_a_record_that_comes_back_finds_the_row_that_was_entered_anew_under_its_old_key(world, tries, key, back):
    crm = world.add("crm", PEOPLE + insert("a"), publishes("people", "where = \"city != 'Gone'\""))
    erp = world.add("erp", PEOPLE.replace("id INTEGER PRIMARY KEY", key), receives("people", MATCH) + back)
    world.settle()
    crm.edit("UPDATE people SET city = 'Gone'")
    world.settle()
    erp.edit(insert("a"))
    crm.edit("UPDATE people SET city = 'C'")
    crm.look(), crm.send(), erp.receive()
    world.settle()
    crm.edit("UPDATE people SET name = 'New'")
    world.settle()
    assert (people(erp), erp.dead, erp.deferred) == ([("a", "New", "C")], [], [])


@pytest.mark.parametrize("step", [-1, 1])
def test_a_chain_of_links_costs_a_few_tries_for_each_record(world, tries, step):
    bills = BILLS.replace("people (id)", "bills (id)")
    rows = f"INSERT INTO bills {HUNDRED} SELECT i, nullif((i + {step}) % 101, 0), i FROM n;"
    crm = world.add("crm", bills + rows, PUBLISH_BILLS)
    erp = world.add("erp", bills, RECEIVE_BILLS.replace("'Person'", "'Bill'"))
    world.settle()
    chain = "SELECT one.amount, other.amount FROM bills one LEFT JOIN bills other ON other.id = one.person ORDER BY 1"
    assert erp.query(chain) == crm.query(chain)


def test_records_that_all_match_one_row_cost_a_few_tries_each(world, tries):
    crm, erp = pair(world, insert(*["n/a"] * 100), receive=MATCH)
    crm.look(), crm.send(), erp.receive()
    assert (len(people(erp)), len(erp.deferred)) == (1, 99)


def test_unique_values_that_all_move_up_by_one_cost_a_few_tries_each(world, tries):
    crm, erp = pair(world, insert(*range(100)), UNIQUE)
    world.settle()
    crm.edit("UPDATE people SET email = email + 1")
    world.settle()
    assert (people(erp), erp.dead) == (people(crm), [])


def test_resync_leaves_a_default_in_place(world):
    _, erp = pair(world, "INSERT INTO people (email) VALUES ('a')", receive='defaults = { city = "Unknown" }')
    world.settle()
    erp.engine.resync()
    world.settle()
    assert people(erp) == [("a", None, "Unknown")]


def test_an_edit_to_a_column_that_is_written_once_is_no_drift(world):
    _, erp = pair(world, insert("a"), receive='add_only = ["name"]')
    world.settle()
    erp.edit("UPDATE people SET name = 'Ours'")
    assert (erp.drift(repair=True).drifted, people(erp)) == (0, [("a", "Ours", "C")])


def test_a_link_waits_for_the_first_of_two_tables_that_a_record_goes_to(world):
    crm, erp = invoicing(world)
    erp.edit("""CREATE TABLE places (id INTEGER PRIMARY KEY, city TEXT);
        CREATE TRIGGER guard BEFORE INSERT ON people WHEN NEW.email = 'b' BEGIN SELECT raise(ABORT, 'no'); END;""")
    places = receives("people", columns='city = "city"').replace('table = "people"', 'table = "places"')
    erp.configure(receives("people") + places + RECEIVE_BILLS)
    world.settle()
    assert erp.query("SELECT amount FROM bills") == [(20,)]
    erp.edit("DROP TRIGGER guard")
    erp.replay()
    world.settle()
    billed = "SELECT email FROM bills JOIN people ON people.id = person"
    assert erp.query(billed) == crm.query(billed)


def test_a_link_in_when_is_to_a_record_of_the_messages_sender(world):
    crm, erp = invoicing(world)
    erp.configure(receives("people") + RECEIVE_BILLS + "when = \"link('Person', person)\"")
    crm.look(), crm.send(), erp.receive("bills"), erp.receive("people")
    erp.restart()
    world.settle()
    assert (erp.query("SELECT amount FROM bills"), erp.deferred) == ([(10,)], [])


def test_messages_that_keep_waiting_do_not_fill_the_journal(world):
    world.add("crm", BILLS + f"INSERT INTO bills {HUNDRED} SELECT i, i, i FROM n;", PUBLISH_BILLS)
    erp = world.add("erp", PEOPLE + BILLS, RECEIVE_BILLS)
    world.settle()
    for _ in range(5):
        erp.receive()
    assert erp.engine.ledger._database.one("SELECT count(*) FROM journal") < 120
    assert [event.event for event in trace.history(erp.engine, "Bill", "50")] == ["waiting"]


def test_records_that_come_back_find_rows_that_were_entered_anew_under_each_others_keys(world, tries):
    crm = world.add("crm", PEOPLE + insert("a", "b"), publishes("people", "where = \"city != 'Gone'\""))
    erp = world.add("erp", PEOPLE, receives("people", MATCH))
    world.settle()
    crm.edit("UPDATE people SET city = 'Gone'")
    world.settle()
    erp.edit(insert("b", "a"))
    crm.edit("UPDATE people SET city = 'C'")
    world.settle()
    crm.edit("UPDATE people SET name = email")
    world.settle()
    assert (people(erp), erp.dead, erp.deferred) == (people(crm), [], [])
