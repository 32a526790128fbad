"""What is particular to SQL solutions, on each database."""

import json
import secrets
import socket
import sqlite3
from contextlib import closing
from datetime import date
from uuid import UUID

import psutil
import pytest
import sqlalchemy as sa

from tests.agent.world import DOMAIN, PEOPLE, insert, people, publishes, receives
from zspa.agent.connectors.base import Solution
from zspa.agent.connectors.sql.session import Session
from zspa.errors import ConfigError, Unreachable


def server_people():
    return ["CREATE TABLE people (id {serial}, email TEXT, name TEXT, city VARCHAR(5) CHECK (city <> 'bad'))"]


def test_two_way_sync_with_a_refused_record(world, place, kind):
    crm = world.add("crm", PEOPLE + insert("a", "b") + insert("c", city="bad"), publishes("one") + receives("two"))
    erp = place(kind, "erp", server_people(), publishes("two") + receives("one", 'match = ["email"]'))
    world.settle()
    erp.run("UPDATE people SET city = 'X' WHERE email = 'a'", "DELETE FROM people WHERE email = 'b'", insert("d")[:-1])
    crm.edit("UPDATE people SET name = 'Y' WHERE email = 'a'")
    world.settle()
    assert erp.run("SELECT email, name, city FROM people ORDER BY 1") == [("a", "Y", "X"), ("d", "N", "C")]
    assert people(crm) == [("a", "Y", "X"), ("c", "N", "bad"), ("d", "N", "C")]
    assert [reason[:17] for reason in erp.member.reasons] == ["rejected: people:"]
    assert list(erp.member.engine.look_at("people")) == []


def test_odd_names_composite_text_keys_views_and_children(world, place, kind):
    table = (
        '"Order % Details" ("shop id" VARCHAR(9), "select" INTEGER, "Größe?" TEXT, PRIMARY KEY ("shop id", "select"))'
    )
    schema = [f"CREATE TABLE {table}", 'CREATE TABLE "line s" (id {serial}, shop VARCHAR(9), no INTEGER, "a b" TEXT)']
    children = 'children.lines = { table = "line s", on = ["shop", "no"], %s }'
    publish = f"""[[publish]]\nobject = "Order"\ntable = "seen"\ntopic = "orders"\nkey = ["shop id", "select"]
        fields = ["Größe?"]\n{children % 'fields = ["a b"]'}"""
    receive = f"""[[receive]]\ntopic = "orders"\ntable = "Order % Details"\nallow = ["add", "update", "delete"]
        map = {{ "shop id" = "body['shop id']", select = "select", "Größe?" = "body['Größe?']" }}
        {children % '''map = { "a b" = "body['a b']" }'''}"""
    source = place(kind, "source", [*schema, 'CREATE VIEW seen AS SELECT * FROM "Order % Details"'], publish)
    target = place(kind, "target", schema, receive)
    source.run(
        """INSERT INTO "Order % Details" VALUES ('a,b', 1, 'x''; --'), ('a', 1, '%s'), ('a', 2, NULL)""",
        """INSERT INTO "line s" (shop, no, "a b") VALUES ('a,b', 1, 'one'), ('a', 1, 'two')""",
    )
    world.settle()
    source.run(
        """UPDATE "line s" SET "a b" = 'three' WHERE shop = 'a'""", 'DELETE FROM "Order % Details" WHERE "select" = 2'
    )
    world.settle()
    for sql in 'SELECT * FROM "Order % Details" ORDER BY 1', 'SELECT shop, no, "a b" FROM "line s" ORDER BY 1':
        assert target.run(sql) == source.run(sql) != []


def test_a_table_of_several_pages_with_a_composite_key_is_listed_whole(world, place, kind):
    rows = ", ".join(f"('k{number % 7}', {number})" for number in range(2100))
    schema = ["CREATE TABLE t (a VARCHAR(9), b INTEGER, PRIMARY KEY (a, b))", f"INSERT INTO t VALUES {rows}"]
    place(kind, "source", schema, '[[publish]]\nobject = "t"\ntopic = "t"\nfields = []')
    world.settle()
    assert sorted(body["b"] for body in world.bodies("t")) == list(range(2100))


TYPED = {
    "postgresql": (
        "id UUID PRIMARY KEY, a NUMERIC(30, 10), b BIGINT, c TIMESTAMPTZ, d BYTEA, e JSONB, f DATE, g TIME, h BOOLEAN, "
        "i FLOAT, j INT[], k INTERVAL",
        "'8f14e45f-ceea-4672-9a1b-5f1a3c2d4e6f', 12345678901234567890.0123456789, 9223372036854775807, "
        """'2026-01-02 03\\:04\\:05.5+09', '\\x00ff', '{"x"\\: [1.10, null, "é"]}', '2026-01-02',  """
        "'03\\:04', true, 'NaN', '{1,2}', '1 day 2 hours'",
    ),
    "mariadb": (
        "id BINARY(2) PRIMARY KEY, a DECIMAL(30, 10), b BIGINT UNSIGNED, c TIMESTAMP(6), d BLOB, e JSON, f DATE, "
        "g TIME, h BOOLEAN, i DOUBLE, j ENUM('x', 'y'), k DATETIME",
        "x'00ff', 12345678901234567890.0123456789, 18446744073709551615, '2026-01-02 03\\:04\\:05.5', x'00ff', "
        """'{"x"\\: [1.10, "😀"]}', '2026-01-02', '03\\:04', true, 0.1, 'y', '2026-01-02 03\\:04\\:05'""",
    ),
}


@pytest.mark.parametrize("kind", TYPED)
def test_a12_a_servers_types_arrive_unchanged(world, place, kind):
    columns, values = TYPED[kind]
    mapping = ", ".join(f'{name} = "{name}"' for name in ["id", *"abcdefghijk"])
    publish = f'[[publish]]\nobject = "t"\ntopic = "t"\nfields = {list("abcdefghijk")}'
    source = place(kind, "source", [f"CREATE TABLE t ({columns})", f"INSERT INTO t VALUES ({values})"], publish)
    target = place(
        kind, "target", [f"CREATE TABLE t ({columns})"], f'[[receive]]\ntopic = "t"\ntable = "t"\nmap = {{ {mapping} }}'
    )
    world.settle()
    source.run("UPDATE t SET b = b - 1")
    world.settle()
    listing = "SELECT t\\:\\:text FROM t" if kind == "postgresql" else "SELECT * FROM t"
    assert (target.member.reasons, target.run(listing)) == ([], source.run(listing))
    assert target.member.drift(repair=False).drifted == 0


def test_a12_endless_dates_and_months_arrive_unchanged(world, place):
    table = "CREATE TABLE t (id INT PRIMARY KEY, a DATE, b TIMESTAMPTZ, c INTERVAL)"
    rows = "INSERT INTO t VALUES (1, 'infinity', '-infinity', '1 mon -2 days 3 hours'), (2, '2024-01-31', now(), NULL)"
    source = place(
        "postgresql", "source", [table, rows], '[[publish]]\nobject = "t"\ntopic = "t"\nfields = ["a", "b", "c"]'
    )
    receive = '[[receive]]\ntopic = "t"\ntable = "t"\nmap = { id = "id", a = "a", b = "b", c = "c" }'
    target = place("postgresql", "target", [table], receive)
    world.settle()
    listing = "SELECT t\\:\\:text FROM t ORDER BY id"
    assert (target.member.reasons, target.run(listing)) == ([], source.run(listing))


def test_json_that_its_sender_keeps_as_text_becomes_a_document_and_a_json_string_stays_one(world, place):
    documents = [{"sizes": [1, 2]}, ["a"], "plain", '{"twice": "encoded"}', '"quoted"', "[not json"]
    rows = ", ".join(f"({at}, $${json.dumps(one)}$$)" for at, one in enumerate(documents))
    mapping = 'map = { id = "id", kept = "kept", text = "text" }'
    source = place(
        "postgresql",
        "source",
        ["CREATE TABLE t (id INT PRIMARY KEY, kept JSONB, text TEXT)"],
        '[[publish]]\nobject = "t"\ntopic = "t"\nfields = ["kept", "text"]',
    )
    source.run(f"INSERT INTO t (id, text) VALUES {rows}", "UPDATE t SET kept = CAST(text AS JSONB)")
    table = "CREATE TABLE t (id INT PRIMARY KEY, kept JSONB, text JSONB)"
    target = place("postgresql", "target", [table], f'[[receive]]\ntopic = "t"\ntable = "t"\n{mapping}')
    world.settle()
    assert target.run("SELECT kept, text FROM t ORDER BY id") == [(one, one) for one in documents]
    assert target.member.drift(repair=False).drifted == 0


def as_role(place, toml, *grants):
    role = f"role_{secrets.token_hex(4)}"
    place.run(f"CREATE ROLE {role} LOGIN", *(f"GRANT {grant} TO {role}" for grant in grants))
    url = place.url.replace("postgres@", f"{role}@")
    place.member.configure(f'solution = "{url}"\n{toml}')
    return url


def test_a_postgresql_role_needs_only_the_chosen_columns(world, place):
    schema = [
        "CREATE TABLE people (id INT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, "
        "email TEXT, name TEXT, city TEXT, salary INT)"
    ]
    source, target = (place("postgresql", name, schema, "") for name in ("source", "target"))
    as_role(source, publishes("people"), "SELECT (id, email, name, city) ON people")
    columns = "email, name, city"
    as_role(
        target,
        receives("people", 'match = ["email"]'),
        f"SELECT (id, {columns}), INSERT ({columns}), UPDATE ({columns}), DELETE ON people",
    )
    source.run(insert("a")[:-1], insert("b")[:-1])
    world.settle()
    source.run("UPDATE people SET city = 'X' WHERE email = 'a'", "DELETE FROM people WHERE email = 'b'")
    world.settle()
    assert target.run(f"SELECT {columns} FROM people") == [("a", "N", "X")]

    as_role(source, publishes("people", fields='["salary"]'), "SELECT (id) ON people")
    with pytest.raises(Unreachable, match="permission denied for table people"):
        source.member.look()


@pytest.mark.parametrize("capture", ["compare", "triggers"])
def test_a1_a_postgresql_transaction_that_commits_after_a_later_one_is_captured(world, place, capture):
    source = place("postgresql", "source", server_people(), publishes("people", f'capture = "{capture}"'))
    erp = world.add("erp", PEOPLE, receives("people"))
    world.settle()
    with closing(
        sa.create_engine(source.url.replace(":", "+psycopg:", 1), poolclass=sa.NullPool).raw_connection()
    ) as slow:
        slow.cursor().execute(insert("late"))
        source.run(insert("prompt")[:-1])
        world.settle()
        assert len(people(erp)) == 1
        slow.commit()
    world.settle()
    assert len(people(erp)) == 2


def test_postgresql_triggers_need_no_right_of_the_solutions_users_and_leave_no_trace(world, place):
    source = place("postgresql", "source", server_people(), "")
    user = as_role(source, "", "ALL ON people", "ALL ON people_id_seq")
    objects = (
        "SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_proc), (SELECT count(*) FROM pg_trigger)"
    )
    before = source.run(objects)
    as_role(source, publishes("people", 'capture = "triggers"'), "SELECT, TRIGGER ON people", "CREATE ON SCHEMA public")
    erp = world.add("erp", PEOPLE, receives("people"))
    source.run(insert("old")[:-1])
    world.settle()
    source.server.run(user, insert("a")[:-1])
    assert sum(source.member.engine.look_at("people")) == 1
    source.server.run(user, "TRUNCATE people", insert("b")[:-1])
    world.settle()
    assert people(erp) == [("b", "N", "C")]
    assert source.member.engine.context.connector.remove_triggers()
    assert source.run(objects) == before


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a7_a_server_that_is_down_is_waited_for(world, place, kind):
    crm = world.add("crm", PEOPLE + insert("a"), publishes("people"))
    erp = place(kind, "erp", server_people(), receives("people"))
    world.settle()
    crm.edit(insert("b"))
    with erp.server.down():
        for _ in range(2):
            with pytest.raises(Unreachable):
                world.settle()
    world.settle()
    assert (len(erp.run("SELECT * FROM people")), erp.member.dead) == (2, [])


def test_a_missing_sqlite_file_is_an_error_and_stays_missing(world):
    crm = world.add("crm", PEOPLE, publishes("people"))
    crm.database.unlink()
    with pytest.raises(ConfigError, match="solution: there is no SQLite file"):
        crm.look()
    assert not crm.database.exists()


def test_a_batch_is_larger_where_it_scans_the_table(place, kind):
    table = "CREATE TABLE people (id {serial}, email VARCHAR(50) UNIQUE, name VARCHAR(50), city VARCHAR(50))"
    blocks = "".join(receives(column, f'match = ["{column}"]') for column in ("email", "name", "city"))
    engine = place(kind, "erp", [table, "CREATE INDEX by_name ON people (name, city)"], blocks).member.engine
    assert [engine.batch_size(DOMAIN, topic) for topic in ("email", "name", "city")] == [5000, 5000, 10_000]


def test_one_scan_matches_a_whole_batch_on_several_columns_as_the_database_compares_them(place, kind, monkeypatch):
    name, code = {"sqlite": ("TEXT COLLATE NOCASE", "TEXT"), "postgresql": ("CHAR(9)", "UUID")}.get(kind, ["TEXT"] * 2)
    rows = [(f"n{number % 7}", str(UUID(int=number)), date(2020, 1, 1 + number % 3)) for number in range(300)]
    schema = [
        f'CREATE TABLE people (id {{serial}}, name {name}, "100%" {code}, born DATE)',
        'INSERT INTO people (name, "100%", born) VALUES '
        + ", ".join("('{}', '{}', '{}')".format(*row) for row in rows),
    ]
    block = receives("people", columns='name = "name", "100%" = "code", born = "born"')
    context = place(kind, "erp", schema, block).member.engine.open()
    respelled = "{} ".format if kind == "postgresql" else str.upper
    wanted = [(respelled(name), code, born) for name, code, born in rows[::2]]
    wanted += [("n7", code, born) for _, code, born in rows] + [(name, code, date.max) for name, code, _ in rows]
    statements, query = [], Session.query
    monkeypatch.setattr(Session, "query", lambda self, sql, *rest: statements.append(sql) or query(self, sql, *rest))
    found = context.connector.find(context.tables[0].selection, ("name", "100%", "born"), wanted)
    assert sorted(row["id"] for row in found) == list(range(1, 301, 2))
    assert sum("people" in sql and " IN " in sql for sql in statements) == 1


def test_a_mariadb_server_has_only_so_long_to_greet_but_a_query_may_take_longer(mariadb, tmp_path, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.sql.databases.base.CONNECT_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(Unreachable, match="timed out"):
        Session(Solution(f"mariadb://erp@127.0.0.1:{mute.getsockname()[1]}/erp", tmp_path)).query("SELECT 1")
    with closing(Session(Solution(mariadb.new_database(), tmp_path))) as session:
        assert session.query("SELECT sleep(1.2)") == [(0,)]


def test_an_error_that_is_kept_keeps_no_sqlite_file_open(world, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.sql.databases.sqlite.LOCK_SECONDS", 0.01)
    world.add("crm", PEOPLE + insert("a"), publishes("people"))
    erp, kept = world.add("erp", PEOPLE, receives("people")), []
    with closing(sqlite3.connect(erp.database)) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(3):
            with pytest.raises(Unreachable, match="locked") as error:
                world.settle()
            kept.append(error)
    assert str(erp.database) not in [file.path for file in psutil.Process().open_files()]


@pytest.mark.parametrize(
    ("server", "column", "ours", "theirs"),
    [
        ("postgresql", "TIMESTAMPTZ", "2024-01-15T08:00:00Z", "2024-01-15T10:00:00+02:00"),
        ("mariadb", "VARCHAR(30) COLLATE utf8mb4_unicode_520_ci", "Søren", "Soren"),
    ],
)
def test_match_finds_a_row_that_only_the_solution_holds_equal(world, place, server, column, ours, theirs):
    world.add("crm", PEOPLE + insert("2020-01-01", theirs, "2021-01-01"), publishes("people"))
    schema = [
        f"CREATE TABLE people (id {{serial}}, email {column}, name TEXT, city TEXT)",
        f"INSERT INTO people (email) VALUES ('{ours}')",
    ]
    erp = place(server, "erp", schema, receives("people", 'match = ["email"]'))
    world.settle()
    assert erp.run("SELECT name FROM people") == [("N",)] * 3


def test_mariadb_reads_each_row_once_in_a_listing_by_a_composite_key(world, place, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.sql.listing.PAGE_ROWS", 100)
    rows = "INSERT INTO t SELECT seq DIV 1500, seq FROM seq_1_to_3000"
    schema = ["CREATE TABLE t (a INT, b INT, PRIMARY KEY (a, b))", rows, "ANALYZE TABLE t"]
    source = place("mariadb", "source", schema, '[[publish]]\nobject = "t"\ntopic = "t"\nfields = []')
    world.settle()
    session = source.member.engine.context.connector._session
    [(_, read)] = session.query("SHOW SESSION STATUS LIKE 'Handler_read_next'")
    # The listing reads the table once, and each of the two looks once more for its checksum.
    assert (world.traffic, int(read) < 4 * 3000) == (3000, True)
