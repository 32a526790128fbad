"""Tables that are altered, files that are replaced, and servers with settings of their own."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress

import psutil
import pytest

from tests.agent.places import sends, takes
from tests.servers import DatabaseServer
from tests.sites import wait_until
from zspa.errors import Error
from zspa.kinds.mistakes import WrongSetting

TABLE = "CREATE TABLE t (id INT PRIMARY KEY, v {})"


def altered(end, declared):
    if end.kind == "sqlite":
        copy = "INSERT INTO t SELECT * FROM old; DROP TABLE old"
        return end.run("ALTER TABLE t RENAME TO old", TABLE.format(declared), copy)
    return end.run(f"ALTER TABLE t {'MODIFY v' if end.kind == 'mariadb' else 'ALTER v TYPE'} {declared}")


@pytest.mark.parametrize(
    ("kind", "before", "after", "old", "new"),
    [
        ("postgresql", "date", "timestamp", "2024-03-04", "2024-03-05 14:45:00"),
        ("postgresql", "int", "numeric", "1", "1.5"),
        ("postgresql", "float4", "float8", "1", "0.123456789012"),
        ("mariadb", "DATE", "DATETIME", "2024-03-04", "2024-03-05 14:45:00"),
        ("mariadb", "FLOAT", "DOUBLE", "1", "0.123456789012"),
        ("sqlite", "INTEGER", "TEXT", "1", "007"),
    ],
)
def test_a_column_that_is_widened_meanwhile_loses_nothing(world, place, kind, before, after, old, new):
    a, b = place(kind, "a", [TABLE.format(before)], sends("v")), place(kind, "b", [TABLE.format(before)], takes("id v"))
    # Often enough for the driver to prepare its statements.
    for key in range(1, 8):
        a.execute(f"INSERT INTO t VALUES ({key}, '{old}')")
        world.settle()
    for end in b, a:
        altered(end, after)
    a.execute(f"INSERT INTO t VALUES (0, '{new}')")
    world.settle()
    assert (str(b.execute("SELECT v FROM t WHERE id = 0")[0][0]), b.member.dead) == (new, [])


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
@pytest.mark.parametrize("more", ["", "append_only = true"])
def test_a_change_of_type_is_no_edit_and_makes_no_twin(world, place, kind, more):
    a = place(kind, "a", [TABLE.format("DATE"), "INSERT INTO t VALUES (1, '2024-03-04')"], sends("v", more=more))
    b = world.add("b", "CREATE TABLE t (n INTEGER PRIMARY KEY, v TEXT)", takes("v"))
    world.settle()
    altered(a, "TIMESTAMP" if kind == "postgresql" else "DATETIME")
    a.run(f"ALTER TABLE t {'MODIFY id' if kind == 'mariadb' else 'ALTER id TYPE'} DECIMAL(12, 2)")
    world.settle()
    assert (world.traffic, a.member.held()) == (1, [])
    b.engine.resync()
    world.settle()
    assert b.query("SELECT * FROM t") == [(1, "2024-03-04T00:00:00")]


@pytest.mark.parametrize(
    ("before", "value", "after", "published"),
    [("text", "007", "int", [7]), ("timestamp", "2024-03-04 10:00", "date", ["2024-03-04"]), ("text", "7", "int", [])],
)
def test_a_change_of_type_that_changes_a_value_is_an_edit(world, place, before, value, after, published):
    a = place("postgresql", "a", [TABLE.format(before)], sends("v"))
    a.execute(f"INSERT INTO t VALUES (1, '{value}')")
    world.settle()
    a.execute(f"ALTER TABLE t ALTER v TYPE {after} USING v::{after}")
    world.settle()
    assert [body["v"] for body in world.bodies("t")[1:]] == published


def test_a_change_of_type_in_a_child_table_is_no_edit(world, place):
    schema = [TABLE.format("INT"), "CREATE TABLE c (t INT, day DATE)", "INSERT INTO t VALUES (1, 1)"]
    a = place("postgresql", "a", schema, sends("v", more='children.c = { table = "c", on = "t", fields = "day" }'))
    a.run("INSERT INTO c VALUES (1, '2024-03-04')")
    world.settle()
    a.run("ALTER TABLE c ALTER day TYPE timestamp")
    world.settle()
    assert world.traffic == 1


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_triggers_follow_the_table_that_takes_their_tables_name(world, place, kind):
    a = place(kind, "a", [TABLE.format("INT")], sends("v", more='capture = "triggers"'))
    world.settle()
    a.run("ALTER TABLE t RENAME TO former", "CREATE TABLE t (id INT, v INT, CONSTRAINT other PRIMARY KEY (id))")
    world.settle()
    a.run("INSERT INTO t VALUES (1, 1)")
    world.settle()
    assert world.traffic == 1


def test_values_that_alter_table_rewrites_are_seen_behind_triggers(world, place):
    schema = [TABLE.format("INT"), "INSERT INTO t VALUES (1, 150)"]
    a = place("postgresql", "a", schema, sends("v", more='capture = "triggers"'))
    world.settle()
    a.run("ALTER TABLE t ALTER v TYPE numeric USING v / 100.0")
    world.settle()
    assert [body["v"] for body in world.bodies("t")] == [150, 1.5]


def look_despite_stops(member):
    """The errors, with each table looked at on its own, as an agent's duties do."""
    errors = []
    for name in member.settings.table_names:
        try:
            list(member.engine.look_at(name))
        except Error as error:
            errors.append(str(error))
    member.send()
    return errors


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("loss", ["ALTER TABLE t DROP v", "ALTER TABLE t RENAME TO gone"])
def test_a_dropped_column_or_table_stops_only_its_block(world, place, kind, loss, restarts):
    schema = [TABLE.format("INT"), "CREATE TABLE u (id INT PRIMARY KEY, v INT)"]
    a = place(kind, "a", [*schema, "INSERT INTO t VALUES (1, 1)"], sends("v") + sends("v", "u"))
    b = world.add("b", ";".join(schema), takes("id v") + takes("id v", "u"))
    world.settle()
    a.run(loss, "INSERT INTO u VALUES (1, 1)")
    if restarts:
        a.member.restart()
    [error] = look_despite_stops(a.member)
    b.receive()
    assert "publish[1]" in error and b.query("SELECT * FROM t") == b.query("SELECT * FROM u") == [(1, 1)]
    a.run(
        "ALTER TABLE t ADD v INT DEFAULT 2" if "DROP" in loss else "ALTER TABLE gone RENAME TO t", "UPDATE t SET v = 2"
    )
    world.settle()
    assert b.query("SELECT * FROM t") == [(1, 2)]


def test_another_block_of_the_same_table_goes_on_and_the_stopped_one_catches_up(world):
    other = '[[publish]]\nobject = "t"\ntopic = "u"\nfields = ["w"]\n'
    script = "CREATE TABLE t (id INT PRIMARY KEY, v, w); INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)"
    a = world.add("a", script, sends("v") + other)
    tables = "CREATE TABLE t (id INT PRIMARY KEY, v); CREATE TABLE u (id INT PRIMARY KEY, w)"
    b = world.add("b", tables, takes("id v") + takes("id w", "u"))
    world.settle()
    a.edit("ALTER TABLE t DROP v; UPDATE t SET w = 9; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 3)")
    assert len(look_despite_stops(a)) == 1
    b.receive()
    assert (b.query("SELECT * FROM t"), b.query("SELECT * FROM u ORDER BY 1")) == ([(1, 1), (2, 2)], [(1, 9), (3, 3)])
    a.edit("ALTER TABLE t ADD v DEFAULT 7")
    world.settle()
    assert b.query("SELECT * FROM t ORDER BY id") == [(1, 7), (3, 7)]


def test_messages_wait_while_a_column_that_they_fill_is_gone(world):
    a = world.add("a", TABLE.format("INT"), sends("v"))
    b = world.add("b", TABLE.format("INT"), takes("id v"))
    world.settle()
    a.edit("INSERT INTO t VALUES (1, 1)")
    b.edit("ALTER TABLE t DROP v")
    with pytest.raises(Error, match=r"receive\[1\].map: the table t has no column 'v'"):
        world.settle()
    b.edit("ALTER TABLE t ADD v INT")
    world.settle()
    assert (b.query("SELECT * FROM t"), b.dead) == ([(1, 1)], [])


def test_a_misspelled_column_is_still_a_mistake_in_the_file(world):
    a = world.add("a", TABLE.format("INT"), sends("v"))
    world.settle()
    a.configure(sends("v w"))
    with pytest.raises(WrongSetting, match="no column 'w'"):
        a.look()


@pytest.mark.parametrize("capture", ["compare", "triggers"])
@pytest.mark.parametrize("replace", [os.rename, shutil.copyfile])
@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_a_sqlite_file_that_is_put_in_place_is_noticed_and_stays_whole(world, journal, replace, capture):
    def script(value):
        return f"PRAGMA journal_mode = {journal}; {TABLE.format('TEXT')}; INSERT INTO t VALUES (1, '{value}');"

    a = world.add("a", script("old"), sends("v", more=f'capture = "{capture}"'))
    b = world.add("b", TABLE.format("TEXT"), takes("id v"))
    other = world.folder / "other.db"
    with closing(sqlite3.connect(other)) as connection:
        connection.executescript(script("new") + "UPDATE t SET v = 'NEW'")
    world.settle()
    a.edit("UPDATE t SET v = 'OLD'")
    world.settle()
    assert not any(file.path.startswith(str(a.database)) for file in psutil.Process().open_files())
    replace(other, a.database)
    world.settle()
    assert a.query("PRAGMA integrity_check") == [("ok",)]
    assert a.query("SELECT v FROM t") == b.query("SELECT v FROM t") == [("NEW",)]


def test_a_commit_that_is_still_in_sqlites_log_is_noticed(world):
    a = world.add("a", f"PRAGMA journal_mode = WAL; {TABLE.format('INT')}", sends("v"))
    with closing(sqlite3.connect(a.database, isolation_level=None)) as application:
        for number in range(5):
            application.execute("REPLACE INTO t VALUES (1, ?)", (number,))
            if number % 2:
                application.execute("PRAGMA wal_checkpoint(RESTART)")
            world.settle()
            assert world.bodies("t")[-1]["v"] == number
        assert list(a.engine.look_at("t")) == []


def test_a_table_with_triggers_is_listed_hourly_across_restarts(world):
    a = world.add("a", TABLE.format("INT") + "; INSERT INTO t VALUES (1, 1)", sends("v", more='capture = "triggers"'))
    world.settle()
    triggers = a.query("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'")
    unseen = "".join(f"DROP TRIGGER {name};" for name, _ in triggers) + "UPDATE t SET v = 2;"
    a.edit(unseen + "".join(f"{sql};" for _, sql in triggers))
    for seconds, expected in (1800, 1), (1900, 2):
        world.time += seconds
        a.restart()
        world.settle()
        assert world.bodies("t")[-1]["v"] == expected


@pytest.fixture
def standby(postgresql):
    """A second server that follows the first."""
    with closing(DatabaseServer("postgresql", "psycopg", "postgres", "postgres")) as server:
        copy = "-h", "127.0.0.1", "-p", str(postgresql.port), "-U", "postgres", "-D", "data", "-R", "-c", "fast", "-N"
        server.prepare(postgresql.programs / "pg_basebackup", *copy)
        server.start_postgresql(postgresql.programs)
        yield server


def test_a_commit_on_a_hot_standby_is_noticed(world, place, standby):
    primary = place("postgresql", "primary", [TABLE.format("INT")], "")
    url = primary.url.replace(f":{primary.server.port}/", f":{standby.port}/")

    def has(count):
        with suppress(Exception):
            return standby.run(url, "SELECT count(*) FROM t") == [(count,)]

    world.add("a", "", f'solution = "{url}"\n{sends("v")}')
    # The standby's snapshot is the same before and after the commit of a transaction that has older ones around it.
    with primary.server.connected(primary.url) as oldest, primary.server.connected(primary.url) as late:
        oldest.cursor().execute("INSERT INTO t VALUES (0, 0)")
        late.cursor().execute("INSERT INTO t VALUES (1, 1)")
        primary.run("INSERT INTO t VALUES (2, 2)")
        wait_until(lambda: has(1))
        world.settle()
        late.commit()
        wait_until(lambda: has(2))
        world.settle()
    assert [body["id"] for body in world.bodies("t")] == [2, 1]


def test_a_change_in_a_foreign_table_is_noticed(world, place, tmp_path):
    source = place("postgresql", "a", [], sends("v", more='key = "id"'))
    file = source.server.folder / f"{tmp_path.name}.csv"
    source.run(
        "CREATE EXTENSION file_fdw",
        "CREATE SERVER files FOREIGN DATA WRAPPER file_fdw",
        "CREATE TABLE t (id int, v int) PARTITION BY RANGE (id)",
        f"CREATE FOREIGN TABLE part PARTITION OF t DEFAULT SERVER files OPTIONS (filename '{file}', format 'csv')",
    )
    for value in 1, 2, 3:
        file.write_text(f"1,{value}\n")
        world.settle()
        assert world.bodies("t")[-1]["v"] == value


@pytest.mark.parametrize("capture", ["compare", "triggers"])
def test_behind_pgbouncer_nothing_of_ours_reaches_other_clients(world, place, pgbouncer, capture):
    table = "CREATE TABLE t (id int PRIMARY KEY, v interval, w timestamptz)"
    a, b = place("postgresql", "a", [table, "CREATE VIEW u AS TABLE t"], ""), place("postgresql", "b", [table], "")
    blocks = sends("v w", more=f'capture = "{capture}"') + sends("v", "u", 'key = "id"')
    a.member.configure(f'solution = "{pgbouncer(a.url)}"\n{blocks}')
    b.member.configure(f'solution = "{pgbouncer(b.url)}"\ntime_zone = "Asia/Bangkok"\n{takes("id v w")}')
    session = (
        "SELECT name, setting FROM pg_settings WHERE NOT name ^@ 'plpgsql.' "
        "UNION ALL SELECT name, statement FROM pg_prepared_statements "
        "UNION ALL SELECT relname, '' FROM pg_class WHERE relpersistence = 't' ORDER BY 1"
    )
    before = [end.server.execute(pgbouncer(end.url), session) for end in (a, b)]
    for key in range(8):
        a.execute(f"INSERT INTO t VALUES ({key}, '1 mon -2 days', now())")
        world.settle()
        assert [end.server.execute(pgbouncer(end.url), session) for end in (a, b)] == before
    assert b.execute("SELECT t::text FROM t ORDER BY id") == a.execute("SELECT t::text FROM t ORDER BY id")


@pytest.mark.parametrize("encoding", ["LATIN1", "WIN1252", "EUC_JP", "SQL_ASCII"])
def test_a_database_in_any_encoding_sends_and_takes_what_it_can_hold(world, postgresql, encoding):
    url = postgresql.new_database(made_with=f"ENCODING '{encoding}' TEMPLATE template0")
    postgresql.run(f"{url}?client_encoding=utf8", TABLE.format("TEXT"))
    world.add("a", TABLE.format("TEXT") + "; INSERT INTO t VALUES (1, '§ é'), (2, '👩')", sends("v"))
    passing_on = '[[publish]]\nobject = "t"\ntopic = "on"\nfields = ["v"]\n'
    b = world.add("b", "", f'solution = "{url}"\n{takes("id v")}{passing_on}')
    world.settle()
    held = ["§ é", "👩"] if encoding == "SQL_ASCII" else ["§ é"]
    assert [body["v"] for body in world.bodies("on")] == held
    assert [reason[:16] for reason in b.reasons] == ["rejected: t: v: "] * (2 - len(held))


def test_text_that_is_not_in_the_databases_encoding_holds_its_row_alone(world, postgresql):
    url = postgresql.new_database(made_with="ENCODING 'SQL_ASCII' TEMPLATE template0")
    rows = "INSERT INTO t VALUES (1, 'fine'), (2, E'caf\\xe9'), (3, 'fine too')"
    postgresql.run(f"{url}?client_encoding=utf8", TABLE.format("TEXT"), rows)
    a = world.add("a", "", f'solution = "{url}"\n{sends("v")}')
    world.settle()
    assert (sorted(body["id"] for body in world.bodies("t")), a.held()[0].keys) == ([1, 3], ["2"])
