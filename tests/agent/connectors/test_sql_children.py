"""Whose child a row is, where its parent's key is spelled, typed or collated in another way."""

import pytest

from tests.agent.test_searches import FAMILIES, connect, scans  # noqa: F401 - fixtures
from tests.agent.world import publishes, receives
from zspa import Rejected
from zspa.agent.connectors.base import Stale
from zspa.agent.connectors.sql import differences
from zspa.agent.connectors.sql.session import Session
from zspa.agent.model.tables import Children, Selection

TEXT = "VARCHAR(40)"
NOCASE = f"{TEXT} COLLATE NOCASE"
GENERAL, UNICODE, BINARY = (f"{TEXT} COLLATE utf8mb4_{name}" for name in ("general_ci", "unicode_520_ci", "bin"))
ICU = f"{TEXT} COLLATE letters"
LETTERS = "CREATE COLLATION letters (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
# The types of the key and of `on`; then how each parent's children spell it. None stands for no parent.
SPELLINGS = [
    ("sqlite", NOCASE, TEXT, {"ann": ["ANN", "ann"], "bob": ["Bob"], None: ["ann "]}),
    ("sqlite", TEXT, NOCASE, {"ANN": ["ANN"], "ann": ["ann"], None: ["Ann"]}),
    ("sqlite", "INT", TEXT, {"7": ["007", "7"], "8": ["8"], None: ["x"]}),
    ("sqlite", "INT", "", {"7": ["7"], "8": []}),
    ("mariadb", GENERAL, GENERAL, {"Maße": ["Mase", "MAßE "], "Masse": ["masse"], None: [" Masse"]}),
    ("mariadb", UNICODE, UNICODE, {"søn": ["son"], "tom": []}),
    ("mariadb", GENERAL, BINARY, {"ann": ["ann ", "ann"], "bob": ["bob"], None: ["ANN"]}),
    ("mariadb", BINARY, GENERAL, {"ANN": ["ANN"], "ann": ["ann"], None: ["Ann"]}),
    ("mariadb", GENERAL, UNICODE, {"ann": ["ann"], "bob": ["bob"], None: ["ANN"]}),
    ("mariadb", GENERAL, f"{TEXT} CHARSET latin1", {"ann": ["ANN"], "李": []}),
    ("mariadb", "INT", TEXT, {"7": ["007", "7"], "8": ["8"]}),
    ("mariadb", "DATE", "DATETIME", {"2024-01-01": ["2024-01-01"], "2024-01-02": []}),
    ("postgresql", "CHAR(9)", TEXT, {"ann": ["ann", "ann "], "bob": ["bob"], None: ["ANN"]}),
    ("postgresql", TEXT, "CHAR(9)", {"ann": ["ann"], "bob": ["bob"]}),
    ("postgresql", ICU, TEXT, {"søn": ["son", "SØN"], "tom": ["Tom"]}),
    ("postgresql", ICU, f'{TEXT} COLLATE "C"', {"ann": ["ann"], "bob": [], None: ["ANN"]}),
    ("postgresql", "INT", TEXT, {"7": ["7"], "8": ["8"], None: ["x"]}),
    ("postgresql", TEXT, "INT", {"7": ["7"], "x": []}),
    ("postgresql", "UUID", TEXT, {UUID: [UUID], None: ["x"]}),
    ("postgresql", "DATE", "TIMESTAMP", {"2024-01-01": ["2024-01-01"], "2024-01-02": []}),
]


def tables(key="INT", on="INT", own_key="id {serial}, "):
    return [
        f"CREATE TABLE people (id {key} PRIMARY KEY, email TEXT)",
        f"CREATE TABLE notes ({own_key}person {on}, words TEXT)",
    ]


def notes(*words):
    return [{"words": one} for one in words]


def listed(connector, selection=FAMILIES):
    return [row for page in connector.pages(selection) for row in page]


@pytest.fixture
def connected(request):
    return lambda place: request.getfixturevalue("connect")(place.url)


@pytest.mark.parametrize(("kind", "key_type", "on_type", "families"), SPELLINGS)
def test_listing_finding_and_deleting_agree_on_whose_child_a_row_is(
    place, connected, kind, key_type, on_type, families
):
    erp = place(kind, "erp", [*[LETTERS] * (kind == "postgresql"), "DROP TABLE IF EXISTS people"], "")
    connector, parents = connected(erp), [parent for parent in families if parent]
    expected = {parent: notes(*families[parent]) for parent in parents}
    for key, on in (("id",), ("person",)), (("id", "shop"), ("person", "shop")):
        for index in "words", "person":
            erp.run(
                f"CREATE TABLE people (id {key_type}, shop INT, email TEXT, PRIMARY KEY ({', '.join(key)}))",
                f"CREATE TABLE notes (id {{serial}}, person {on_type}, shop INT, words {TEXT})",
                f"CREATE INDEX by_{index} ON notes ({index})",
                *[f"INSERT INTO people VALUES ('{parent}', 1, '{parent}')" for parent in parents],
                "INSERT INTO notes (person, shop, words) VALUES (NULL, 1, 'null')"
                + "".join(f", ('{one}', 1, '{one}')" for family in families.values() for one in family),
            )
            assert connector.describe("people") and connector.describe("notes")
            selection = Selection("people", key, (*key, "email"), (Children("notes", "notes", on, ("words",)),))
            rows = {row["email"]: row for row in listed(connector, selection)}
            assert {email: row["notes"] for email, row in rows.items()} == expected
            with connector.transaction():
                # The later searches use a copy where there is no index.
                for row in [*rows.values()] * 2:
                    assert connector.find(selection, key, [selection.key_of(row)]) == [row]
                connector.delete_rows(selection, [selection.key_of(rows[parents[0]])])
            others = [one for parent, family in families.items() if parent != parents[0] for one in family]
            assert [words for (words,) in erp.run("SELECT words FROM notes ORDER BY id")] == ["null", *others]
            erp.run("DROP TABLE people", "DROP TABLE notes")


def test_children_without_a_key_are_not_deleted_along_with_those_of_another_parent(place, connected):
    erp = place("sqlite", "erp", tables(TEXT, NOCASE, own_key=""), "")
    connector = connected(erp)
    connector.add_rows(FAMILIES, [{"id": name, "notes": notes(name)} for name in ("ann", "ANN", "bob")], [""] * 3)
    connector.delete_rows(FAMILIES, [("bob",)])
    with pytest.raises(Rejected, match="give it a primary key"):
        connector.delete_rows(FAMILIES, [("ann",)])
    assert erp.run("SELECT words FROM notes") == [("ann",), ("ANN",)]


def test_children_whose_key_is_null_are_replaced_and_deleted(place, connected):
    erp = place("sqlite", "erp", tables(own_key="id INT PRIMARY KEY, "), "")
    connector = connected(erp)
    connector.add_rows(FAMILIES, [{"id": 1, "notes": notes("old")}], [""])
    connector.update_rows(FAMILIES, [((1,), {"notes": notes("new")})])
    assert erp.run("SELECT words FROM notes") == [("new",)]
    connector.delete_rows(FAMILIES, [(1,)])
    assert erp.run("SELECT words FROM notes") == []


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@pytest.mark.parametrize("key", ["INT", TEXT])
def test_children_that_refer_to_each_other_go_with_their_parent(place, connected, kind, key):
    schema = [*tables(key, key, "id {serial}, answers INT REFERENCES notes, "), "CREATE INDEX theirs ON notes (person)"]
    erp = place(kind, "erp", schema, "")
    erp.run(
        "INSERT INTO people (id) VALUES ('1')",
        "INSERT INTO notes (id, answers, person) VALUES (1, NULL, '1'), (2, 1, '1')",
    )
    connected(erp).delete_rows(FAMILIES, [("1",) if key == TEXT else (1,)])
    assert erp.run("SELECT id FROM notes") == []


def test_a_child_goes_whether_it_holds_the_key_as_a_number_or_as_text(place, connected):
    erp = place("sqlite", "erp", [*tables(on=""), "CREATE INDEX theirs ON notes (person)"], "")
    erp.run("INSERT INTO people (id) VALUES (7)", "INSERT INTO notes (person) VALUES (7), ('7')")
    connected(erp).delete_rows(FAMILIES, [(7,)])
    assert erp.run("SELECT id FROM notes") == []


def test_a_batch_that_changes_keys_does_not_scan_the_children_for_each_parent(place, connected, request, monkeypatch):
    erp = place("sqlite", "erp", tables(TEXT, TEXT), "")
    connector, counted = connected(erp), request.getfixturevalue("scans")
    monkeypatch.setattr("zspa.agent.connectors.sql.search_copies.base.LOAD_FROM_VALUES", 100)
    connector.add_rows(FAMILIES, [{"id": name, "notes": notes(name)} for name in "bcdef"], [""] * 5)
    moved = [((name,), {"id": new}) for name, new in ("ba", "cb")]
    rewritten = [(("d",), {"id": "c", "notes": notes("d", "y")}), (("e",), {"notes": notes("z")})]
    connector.update_rows(FAMILIES, moved + rewritten)
    rows = erp.run("SELECT person || words FROM notes ORDER BY id")
    assert rows == [("ab",), ("bc",), ("cd",), ("ff",), ("cy",), ("ez",)] and len(counted) == 2


def test_a_listing_asks_nothing_for_each_parent_and_keeps_the_children_of_one_that_goes(
    place, kind, connected, monkeypatch
):
    monkeypatch.setattr("zspa.agent.connectors.sql.listing.PAGE_ROWS", 1)
    erp = place(kind, "erp", ["CREATE TABLE people (id INT, email INT)", tables(on="DECIMAL(9, 2)")[1]], "")
    erp.run(*["PRAGMA journal_mode = WAL"] * (kind == "sqlite"), "INSERT INTO people VALUES (1, 1), (2, 2), (3, 3)")
    erp.run("INSERT INTO notes (person, words) VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    pages = connected(erp).pages(FAMILIES)
    next(pages)
    erp.run("DELETE FROM people", "DELETE FROM notes")
    monkeypatch.delattr(Session, "query")
    assert [row["notes"] for page in pages for row in page] == [notes("b"), notes("c")]


@pytest.mark.parametrize("text", [TEXT, "VARCHAR(400)", "TEXT"])
def test_mariadb_does_not_compare_each_child_with_each_parent_where_neither_has_an_index(place, connected, text):
    erp = place("mariadb", "erp", [f"CREATE TABLE people (id {text}, email TEXT)", tables(on=text)[1]], "")
    erp.run("INSERT INTO people (id) SELECT seq FROM seq_1_to_500", "INSERT INTO notes (person) SELECT id FROM people")
    parentage = connected(erp)._families.parentage(FAMILIES, FAMILIES.children[0])
    plan = erp.run(f"EXPLAIN {parentage.source.select(parentage.to_read(('words',)), ('id',))}")
    assert "ref" in [step[3] for step in plan]


def test_mariadb_joins_by_the_whole_of_a_long_key_and_by_its_collation(place, connected):
    text = "TEXT COLLATE utf8mb4_unicode_ci"
    erp = place("mariadb", "erp", [f"CREATE TABLE people (id {text}, email TEXT)", tables(on=text)[1]], "")
    spellings = {"ß" * 100: "SS" * 100, "ß" * 100 + "a": "ß" * 100 + "A", "ss" * 60: "ß" * 60, "ann": "ANN" + " " * 200}
    for key, on in spellings.items():
        erp.run(f"INSERT INTO people (id) VALUES ('{key}')", f"INSERT INTO notes VALUES (NULL, '{on}', '{key}')")
    connector, rows = connected(erp), [{"id": key, "email": None, "notes": notes(key)} for key in spellings]
    assert listed(connector) == connector.find(FAMILIES, ("id",), [(key,) for key in spellings]) == rows


@pytest.mark.parametrize("index", ["words", "person"])
def test_parents_without_an_index_are_not_scanned_for_each_page_of_children(place, connected, monkeypatch, index):
    monkeypatch.setattr("zspa.agent.connectors.sql.among.PAGE_ROWS", 1)
    schema = ["CREATE TABLE people (id TEXT, email TEXT)", tables(on=TEXT)[1], f"CREATE INDEX one ON notes ({index})"]
    connector, asked, query = connected(place("sqlite", "erp", schema, "")), [], Session.query
    keys = connector.add_rows(FAMILIES, [{"id": name, "notes": notes(name)} for name in "abcd"], [""] * 4)
    monkeypatch.setattr(Session, "query", lambda self, sql, *rest: asked.append(sql) or query(self, sql, *rest))
    for _ in range(3):
        assert [row["notes"] for row in connector.find(FAMILIES, ("id",), keys)] == list(map(notes, "abcd"))
    assert sum("JOIN" in sql for sql in asked) == 3


def test_postgresql_looks_up_the_whole_of_each_key_in_a_table_that_has_grown(place, connected):
    # Without statistics, as during a first load.
    table = "CREATE TABLE people (shop TEXT, id TEXT, PRIMARY KEY (shop, id)) WITH (autovacuum_enabled = false)"
    erp = place("postgresql", "erp", [table, "INSERT INTO people SELECT 'x', generate_series(1, 1000)"], "")
    connector, key = connected(erp), ("shop", "id")
    search = Selection("people", key, key), key, [("x", str(number)) for number in range(1, 65)]
    for _ in range(20):
        connector.find(*search)
    erp.run("INSERT INTO people SELECT 'x', generate_series(1001, 40000)")
    rows_read = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'people'"
    with connector.transaction():
        [(before,)] = connector._session.query(rows_read)
        assert len(connector.find(*search)) == 64
        assert connector._session.query(rows_read)[0][0] - before < 100


def test_a_load_with_text_keys_does_not_scan_the_children_for_each_batch(place, connected, request):
    connector, counted = connected(place("sqlite", "erp", tables(TEXT, TEXT), "")), request.getfixturevalue("scans")
    for name in "abcdefgh":
        keys = connector.add_rows(FAMILIES, [{"id": name, "notes": notes(name)}], [""])
        assert connector.find(FAMILIES, ("id",), keys)[0]["notes"] == notes(name)
    assert len(counted) == 2


def test_many_children_are_not_compared_each_with_each_and_the_unchanged_keep_their_rows(place, connected, monkeypatch):
    erp, compared, same = place("sqlite", "erp", tables(), ""), [], differences.same
    connector, after = connected(erp), [*map(str, range(600, 200, -1)), "201"]
    connector.add_rows(FAMILIES, [{"id": 1, "notes": notes(*map(str, range(1, 401)))}], [""])
    monkeypatch.setattr(differences, "same", lambda *values: compared.append(values) or same(*values))
    connector.update_rows(FAMILIES, [((1,), {"notes": notes(*after)})])
    assert sorted(words for (words,) in erp.run("SELECT words FROM notes")) == sorted(after)
    assert erp.run("SELECT count(*) FROM notes WHERE id <= 400 AND id = words") == [(200,)] and len(compared) == 200


def test_children_without_a_key_may_have_json_and_keep_one_order(place, connected):
    erp = place("postgresql", "erp", [tables()[0], "CREATE TABLE notes (person INT, words JSON)"], "")
    erp.run("INSERT INTO people (id) VALUES (1)", "INSERT INTO notes VALUES (1, '[2]'), (1, '[1]')")
    connector, row = connected(erp), {"id": 1, "email": None, "notes": notes([1], [2])}
    assert listed(connector) == connector.find(FAMILIES, ("id",), [(1,)]) == [row]


def test_a_listing_by_an_enum_misses_no_row(place, connected, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.sql.listing.PAGE_ROWS", 1)
    erp = place("mariadb", "erp", tables("ENUM('west', 'east', 'north')", TEXT), "")
    erp.run("INSERT INTO people (id) VALUES ('west'), ('east'), ('north')")
    assert len(listed(connected(erp), Selection("people", ("id",), ("id",)))) == 3


@pytest.mark.parametrize("own_key", ["id {serial}, ", ""])
@pytest.mark.parametrize("constraint", ["", ", FOREIGN KEY (person) REFERENCES people (email) ON UPDATE CASCADE"])
def test_children_follow_a_parent_whose_key_changes(world, place, kind, own_key, constraint):
    children = 'children.notes = { table = "notes", on = "person", %s }'
    crm = place("sqlite", "crm", tables(), publishes("people", children % 'fields = ["words"]', '["email"]'))
    schema = [
        "CREATE TABLE people (email CHAR(9) PRIMARY KEY)",
        f"CREATE TABLE notes ({own_key}person CHAR(9), words TEXT{constraint})",
    ]
    erp = place(kind, "erp", schema, receives("people", children % 'map = { words = "words" }', 'email = "email"'))
    crm.run("INSERT INTO people VALUES (1, 'a'), (2, 'b')", "INSERT INTO notes VALUES (1, 1, 'x'), (2, 2, 'y')")
    world.settle()
    crm.run(
        "UPDATE people SET email = CASE id WHEN 1 THEN 'c' ELSE 'a' END",
        "INSERT INTO notes VALUES (3, 1, 'z')",
    )
    world.settle()
    assert erp.run("SELECT trim(person), words FROM notes ORDER BY 2") == [("c", "x"), ("a", "y"), ("c", "z")]


@pytest.mark.parametrize(("key", "on"), [("INT", "TEXT"), ("INT", "BIGINT"), ("VARCHAR(3)", "TEXT")])
def test_triggers_never_fail_the_write_of_a_child_whose_column_is_wider_than_the_key(place, connected, key, on):
    erp = place("postgresql", "erp", tables(key, on), "")
    connector = connected(erp)
    mark = connector.changes(FAMILIES, None).mark
    erp.run("INSERT INTO notes (person) VALUES ('1'), ('99999999999'), (NULL)", "UPDATE notes SET person = '2'")
    assert [str(parent) for (parent,) in connector.changes(FAMILIES, mark).keys] == ["1", "2"]


def test_triggers_never_fail_the_write_of_a_child_that_holds_no_number(place, connected):
    erp = place("postgresql", "erp", tables(on="NUMERIC"), "")
    connector = connected(erp)
    mark = connector.changes(FAMILIES, None).mark
    erp.run("INSERT INTO notes (person) VALUES ('NaN'), (1)")
    assert connector.changes(FAMILIES, mark).keys == [(1,)]


def test_triggers_fail_no_write_and_miss_none_once_the_key_is_widened(place, connected):
    erp, wide = place("postgresql", "erp", tables(), ""), 2**40
    connector = connected(erp)
    mark = connector.changes(FAMILIES, None).mark
    erp.run("ALTER TABLE people ALTER id TYPE BIGINT", "ALTER TABLE notes ALTER person TYPE BIGINT")
    erp.run(f"INSERT INTO people (id) VALUES ({wide})")
    with pytest.raises(Stale):
        connector.changes(FAMILIES, mark)
    everywhere = connector.changes(FAMILIES, mark)
    erp.run(f"INSERT INTO notes (person) VALUES ({wide})")
    assert everywhere.keys is None and connector.changes(FAMILIES, everywhere.mark).keys == [(wide,)]
