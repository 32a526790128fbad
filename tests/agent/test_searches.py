"""Searches by columns that have no index: they miss no row, and a load does not scan once for each batch."""

import random
import secrets
from contextlib import suppress

import pytest

from tests.agent.world import Crash, tidying
from zspa import Rejected, Unreachable
from zspa.agent.connectors.base import Solution, open_connector
from zspa.agent.connectors.sql import listing
from zspa.agent.connectors.sql.search_copies import base
from zspa.agent.connectors.sql.session import Session
from zspa.agent.connectors.sql.statements import Statements
from zspa.agent.model.tables import Children, Selection

PEOPLE = Selection("people", ("id",), ("id", "email"))
NOTES = Selection("notes", ("id",), ("id", "words"))
FAMILIES = Selection("people", ("id",), ("id", "email"), (Children("notes", "notes", ("person",), ("words",)),))
SCHEMA = [
    "CREATE TABLE people (id {serial}, email TEXT CHECK (email <> 'bad'))",
    "CREATE TABLE notes (id {serial}, person INT, words TEXT)",
]
ADD_PERSON = "INSERT INTO people (email) VALUES (NEW.words)"
NOTES_ADD_PEOPLE = {
    "sqlite": [f"CREATE TRIGGER adds AFTER INSERT ON notes BEGIN {ADD_PERSON}; END"],
    "mariadb": [f"CREATE TRIGGER adds AFTER INSERT ON notes FOR EACH ROW {ADD_PERSON}"],
    "postgresql": [
        f"CREATE FUNCTION adds() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {ADD_PERSON}; RETURN NULL; END $$",
        "CREATE TRIGGER adds AFTER INSERT ON notes FOR EACH ROW EXECUTE FUNCTION adds()",
    ],
}


@pytest.fixture
def connect(world, monkeypatch):
    """Its connectors copy after one scan, however little they look for."""
    monkeypatch.setattr(base, "LOAD_FROM_VALUES", 1)
    monkeypatch.setattr(base, "SCANS_PER_COPY", 1)
    connectors = []

    def connect(url):
        connectors.append(open_connector(Solution(url, world.folder)))
        return connectors[-1]

    yield connect
    for connector in connectors:
        connector.close()


@pytest.fixture
def scans(monkeypatch):
    """A statement for each time that a whole table is searched, or read into a copy."""
    found, select_among, query = [], Statements.select_among, Session.query

    def selecting(self, columns, by, count, order, scanning):
        found.extend([by] * scanning)
        return select_among(self, columns, by, count, order, scanning)

    def querying(self, sql, *rest):
        found.extend([sql] * (sql.startswith("CREATE TEMP") and "TABLE" in sql and "SELECT" in sql))
        return query(self, sql, *rest)

    monkeypatch.setattr(Statements, "select_among", selecting)
    monkeypatch.setattr(Session, "query", querying)
    return found


def emails(connector, *wanted):
    with connector.transaction():
        return sorted(row["email"] for row in connector.find(PEOPLE, ("email",), [(one,) for one in wanted]))


def load(connector, batches):
    for batch in range(batches):
        with suppress(Rejected), connector.transaction():
            assert emails(connector, "first", f"p{batch}") == ["first"] * (batch > 0)
            connector.add_rows(PEOPLE, [{"email": f"p{batch}" if batch else "first"}], [""])
            connector.add_rows(NOTES, [{"words": "of another table"}], [""])
            if batch % 7 == 6:
                connector.add_rows(PEOPLE, [{"email": "bad"}], [""])


def test_a_load_that_nobody_disturbs_scans_only_at_first(place, kind, connect, scans):
    load(connect(place(kind, "erp", SCHEMA, "").url), 40)
    # One scan and one copy. PostgreSQL's own upkeep may disturb it now and then.
    assert 2 <= len(scans) <= (20 if kind == "postgresql" else 2)


def test_a_copy_serves_several_columns_with_odd_names_and_a_composite_key(place, kind, connect, scans):
    table = (
        'CREATE TABLE "a % b" ("shop id" VARCHAR(9), no INT, "100%" TEXT, "select" INT, PRIMARY KEY ("shop id", no))'
    )
    selection, by = Selection("a % b", ("shop id", "no"), ("shop id", "no", "100%", "select")), ("100%", "select")
    connector = connect(place(kind, "erp", [table], "").url)
    for number in range(20):
        with connector.transaction():
            found = connector.find(selection, by, [("%s", number - 1), ("%s", number), ("old", number - 1)])
            assert [row["no"] for row in found] == [-number] * (number > 0)
            connector.add_rows(selection, [{"shop id": "x", "no": 1, "100%": "old", "select": number}], [""])
            connector.update_rows(selection, [(("x", 1), {"no": -number - 1, "100%": "%s"})])
    assert len(scans) < 15


def test_a_search_follows_every_write_of_ours_of_others_and_of_triggers(place, kind, connect, scans):
    erp, chance = place(kind, "erp", SCHEMA + NOTES_ADD_PEOPLE[kind], ""), random.Random(3)
    connector = connect(erp.url)
    for _ in range(70):
        email, key = chance.choice("abcdABCD"), chance.randrange(1, 20)
        if chance.random() < 0.15:
            theirs = f"INSERT INTO people (email) VALUES ('{email}')", f"UPDATE people SET email = 'a' WHERE id = {key}"
            erp.run(chance.choice(theirs))
        with suppress(Crash, Rejected), connector.transaction():
            emails(connector, email)
            match chance.randrange(7):
                case 0 | 1:
                    connector.add_rows(PEOPLE, [{"email": email}], [""])
                case 2 | 3:
                    connector.update_rows(PEOPLE, [((key,), {"email": email})])
                case 4 | 5:
                    connector.delete_rows(PEOPLE, [(key,)])
                case 6:
                    connector.add_rows(NOTES, [{"words": email}], [""])
            if chance.random() < 0.2:
                raise Crash
        found = emails(connector, "a", "B", "c")
        assert found == sorted(one for (one,) in erp.run("SELECT email FROM people WHERE email IN ('a', 'B', 'c')"))
    assert len(scans) < 100 and connector.tables() == ["notes", "people"]


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_row_that_was_written_before_the_copy_and_committed_after_is_found(place, kind, connect):
    erp = place(kind, "erp", SCHEMA, "")
    connector, other = connect(erp.url), connect(erp.url)
    with other.transaction():
        other.add_rows(PEOPLE, [{"email": "late"}], [""])
        for _ in range(3):
            assert connector.find(PEOPLE, ("email",), [("late",)]) == []
    assert emails(connector, "late") == ["late"]


@pytest.mark.parametrize(
    ("declared", "triggers", "stored"),
    [("TEXT COLLATE NOCASE", "", "ANN"), ("TEXT", tidying("email = lower(email)"), "ann")],
)
def test_a_search_compares_and_sees_values_as_sqlite_has_them(place, connect, declared, triggers, stored):
    schema = [f"CREATE TABLE people (id {{serial}}, email {declared})", triggers]
    connector = connect(place("sqlite", "erp", schema, "").url)
    assert [emails(connector, "ann") for _ in range(3)] == [[]] * 3
    connector.add_rows(PEOPLE, [{"email": "ANN"}], [""])
    assert emails(connector, "ann") == [stored]


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_user_who_may_make_no_temporary_table_scans_instead(place, kind, connect, scans):
    erp, user = place(kind, "erp", SCHEMA, ""), f"user_{secrets.token_hex(4)}"
    if kind == "postgresql":
        revoke = f"REVOKE TEMPORARY ON DATABASE {erp.url.rpartition('/')[2]} FROM PUBLIC"
        erp.run(
            f"CREATE ROLE {user} LOGIN", revoke, f"GRANT ALL ON people, notes, people_id_seq, notes_id_seq TO {user}"
        )
    else:
        erp.run(f"CREATE USER {user}@localhost", f"GRANT SELECT, INSERT ON * TO {user}@localhost")
    load(connect(f"{erp.url.partition(':')[0]}://{user}@{erp.url.partition('@')[2]}"), 5)
    assert scans == [("email",)] * 5


def test_a_value_that_is_too_long_for_an_index_is_not_refused(place, connect):
    connector, long = connect(place("postgresql", "erp", SCHEMA, "").url), secrets.token_hex(4000)
    load(connector, 3)
    with suppress(Unreachable):
        connector.add_rows(PEOPLE, [{"email": long}], [""])
    if not emails(connector, long):
        connector.add_rows(PEOPLE, [{"email": long}], [""])
    assert [emails(connector, long) for _ in range(3)] == [[long]] * 3


def with_copy(connector):
    assert [emails(connector, "nobody") for _ in range(3)] == [[]] * 3
    return connector


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_row_that_we_add_through_a_view_or_under_the_tables_full_name_is_found(place, kind, connect):
    erp = place(kind, "erp", [*SCHEMA, "CREATE VIEW everyone AS SELECT id, email FROM people"], "")
    connector, schema = connect(erp.url), "public" if kind == "postgresql" else erp.url.rpartition("/")[2]
    for key, table in enumerate(["everyone", f"{schema}.people"], 1):
        selection = Selection(table, PEOPLE.key, PEOPLE.columns)
        with_copy(connector).add_rows(selection, [{"id": key, "email": table}], [""])
        assert emails(connector, table) == [table]


def test_a_row_is_found_that_a_trigger_adds_on_an_update_which_changes_nothing(place, connect):
    trigger = f"CREATE TRIGGER adds AFTER UPDATE ON notes FOR EACH ROW {ADD_PERSON}"
    connector = connect(place("mariadb", "erp", [*SCHEMA, trigger], "").url)
    [key] = connector.add_rows(NOTES, [{"words": "ann"}], [""])
    with_copy(connector).update_rows(NOTES, [(key, {"words": "ann"})])
    assert emails(connector, "ann") == ["ann"]


def test_a_row_whose_key_a_cascade_has_changed_is_found(place, kind, connect):
    people = (
        "CREATE TABLE people (id INT PRIMARY KEY, email TEXT, FOREIGN KEY (id) REFERENCES notes (id) ON UPDATE CASCADE)"
    )
    connector = connect(place(kind, "erp", [SCHEMA[1], people], "").url)
    connector.add_rows(NOTES, [{"id": 1}], [""])
    connector.add_rows(PEOPLE, [{"id": 1, "email": "ann"}], [""])
    with_copy(connector).update_rows(NOTES, [((1,), {"id": 2})])
    assert emails(connector, "ann") == ["ann"]


def test_a_search_behind_a_pooler_never_uses_a_copy_of_another_server_process(place, connect):
    url = place("postgresql", "erp", SCHEMA, "").url
    connector, other = with_copy(connect(url)), with_copy(connect(url))
    with_copy(connector).add_rows(PEOPLE, [{"email": "ann"}], [""])
    # What a pooler does between two transactions.
    ours, theirs = connector._session, other._session
    ours._connection, theirs._connection = theirs._connection, ours._connection
    assert emails(connector, "ann") == ["ann"]


@pytest.mark.parametrize(("logged", "copies"), [("MIXED", False), ("ROW", True)])
def test_a_copy_never_reaches_mariadbs_binary_log(place, connect, scans, logged, copies):
    erp = place("mariadb", "erp", SCHEMA, "")
    erp.run("FLUSH BINARY LOGS")
    load(connect(f"{erp.url}?init_command=SET binlog_format={logged}"), 5)
    events = str(erp.run(f"SHOW BINLOG EVENTS IN '{erp.run('SHOW MASTER STATUS')[0][0]}'"))
    assert "people" in events and "zspa_search" not in events and (len(scans) < 5) == copies


def families(connector, count):
    rows = [{"email": f"p{n}", "notes": [{"words": f"{n} {word}"} for word in "ba"[: n % 3]]} for n in range(count)]
    with connector.transaction():
        keys = connector.add_rows(FAMILIES, rows, [""] * count)
    return [{"id": key} | row for (key,), row in zip(keys, rows, strict=True)]


def test_a_listing_does_not_scan_the_children_for_each_page(place, kind, connect, scans, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.sql.listing.PAGE_ROWS", 5)
    connector = connect(place(kind, "erp", SCHEMA, "").url)
    added = families(connector, 100)
    assert [row for page in connector.pages(FAMILIES) for row in page] == added
    assert len(scans) <= 2


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_record_that_is_added_during_a_listing_never_lacks_its_children(place, kind, connect, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.sql.listing.PAGE_ROWS", 5)
    url = place(kind, "erp", SCHEMA, "").url
    connector, other = connect(url), connect(url)
    added, pages = families(connector, 12), connector.pages(FAMILIES)
    listed = next(pages)
    added += families(other, 3)
    listed += [row for page in pages for row in page]
    assert len(listed) >= 12 and listed == added[: len(listed)]


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_record_that_is_deleted_during_a_listing_never_lacks_its_indexed_children(place, kind, connect, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.sql.listing.PAGE_ROWS", 1)
    erp = place(kind, "erp", [*SCHEMA, "CREATE TABLE tags (person INT PRIMARY KEY, tag TEXT)"], "")
    erp.run("INSERT INTO people (id) VALUES (1), (2)", "INSERT INTO tags VALUES (1, 'new'), (2, 'new')")
    children = (*FAMILIES.children, Children("tags", "tags", ("person",), ("tag",)))
    pages = connect(erp.url).pages(Selection("people", PEOPLE.key, PEOPLE.columns, children))
    next(pages)
    erp.run("DELETE FROM people", "DELETE FROM tags")
    assert [row["tags"] for page in pages for row in page] == [[{"tag": "new"}]]


def test_a_listing_sees_each_record_whole_though_mariadb_is_set_to_read_committed(place, connect, monkeypatch):
    url, spooled = place("mariadb", "erp", SCHEMA, "").url, listing.spooled
    other, added = connect(url), []

    def disturbed(rows):
        rows = list(rows)
        added.extend(families(other, 3))
        return spooled(rows)

    monkeypatch.setattr(listing, "spooled", disturbed)
    connector = connect(f"{url}?init_command=SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    assert [row for page in connector.pages(FAMILIES) for row in page] == [] and added


def test_children_without_a_parent_do_not_belong_to_the_key_null(place, kind, connect):
    schema = [
        "CREATE TABLE people (id VARCHAR(9) PRIMARY KEY, email TEXT)",
        "CREATE TABLE notes (person TEXT, words TEXT)",
    ]
    erp = place(kind, "erp", schema, "")
    erp.run("INSERT INTO people (id) VALUES ('null')", "INSERT INTO notes VALUES (NULL, 'stray'), ('null', 'own')")
    assert [row["notes"] for page in connect(erp.url).pages(FAMILIES) for row in page] == [[{"words": "own"}]]


@pytest.mark.parametrize("index", ["", ", UNIQUE (person, words)"])
def test_children_belong_to_the_parent_that_the_database_holds_equal(place, kind, connect, monkeypatch, index):
    monkeypatch.setattr("zspa.agent.connectors.sql.listing.PAGE_ROWS", 1)
    text = "VARCHAR(9)" + " COLLATE NOCASE" * (kind == "sqlite")
    schema = [
        f"CREATE TABLE people (id {text} PRIMARY KEY, email TEXT)",
        f"CREATE TABLE notes (id {{serial}}, person {text}, words VARCHAR(9){index})",
    ]
    erp = place(kind, "erp", schema, "")
    erp.run(
        "INSERT INTO people (id) VALUES ('ann'), ('bob')",
        "INSERT INTO notes (person, words) VALUES ('ANN', 'a'), ('bob', 'b'), ('ann', 'c'), ('ann ', 'd'), ('x', 'e')",
    )
    connector = connect(erp.url)

    def joined(person):
        sql = f"SELECT words FROM people p JOIN notes n ON p.id = n.person WHERE p.id = '{person}' ORDER BY n.id"
        return [{"words": words} for (words,) in erp.run(sql)]

    assert len(joined("ann")) == {"postgresql": 1, "sqlite": 2, "mariadb": 3}[kind]
    listed = {row["id"]: row["notes"] for page in connector.pages(FAMILIES) for row in page}
    assert listed == {"ann": joined("ann"), "bob": joined("bob")}
    with connector.transaction():
        connector.update_rows(FAMILIES, [(("ann",), {"notes": [{"words": "a"}]})])
    assert joined("ann") == [{"words": "a"}]


def test_a_child_whose_key_a_trigger_has_rewritten_is_found(place, connect):
    erp = place("postgresql", "erp", [SCHEMA[0], "CREATE TABLE notes (words TEXT PRIMARY KEY, person INT)"], "")
    body = "BEGIN NEW.words = upper(NEW.words); RETURN NEW; END"
    erp.run(f"CREATE FUNCTION shouts() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    erp.run("CREATE TRIGGER shouts BEFORE INSERT ON notes FOR EACH ROW EXECUTE FUNCTION shouts()")
    connector = connect(erp.url)
    for word in "abcde":
        keys = connector.add_rows(FAMILIES, [{"email": word, "notes": [{"words": word}]}], [""])
        assert connector.find(FAMILIES, ("id",), keys)[0]["notes"] == [{"words": word.upper()}]


def test_deleting_records_scans_their_children_once(place, kind, connect, scans):
    erp = place(kind, "erp", SCHEMA, "")
    connector = connect(erp.url)
    connector.delete_rows(FAMILIES, [(row["id"],) for row in families(connector, 30)[:-1]])
    assert (scans, erp.run("SELECT words FROM notes ORDER BY id")) == ([("person",)], [("29 b",), ("29 a",)])
