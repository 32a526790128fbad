"""A write counts only if it happened to its row, and a record that fails stops no other."""

import logging
import secrets

import pytest

from tests.agent.places import sends, takes
from tests.agent.world import PEOPLE, insert, publishes, receives
from zspa.agent.connectors.simple import SimpleConnector
from zspa.errors import Unreachable

SOURCE = "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT);"


def rows(*values, first=1):
    return "".join(f"INSERT INTO t VALUES ({key}, '{value}');" for key, value in enumerate(values, first))


def values(target):
    return [value for (value,) in target.execute("SELECT v FROM t ORDER BY v")]


def trigger(target, events, body):
    """A BEFORE trigger in PostgreSQL."""
    function = f"BEGIN {body}; RETURN coalesce(NEW, OLD); END"
    target.execute(f"CREATE OR REPLACE FUNCTION judge() RETURNS trigger LANGUAGE plpgsql AS $$ {function} $$")
    target.execute(f"CREATE OR REPLACE TRIGGER judge BEFORE {events} ON t FOR EACH ROW EXECUTE FUNCTION judge()")


def test_row_security_that_hides_a_row_from_a_write_makes_a_dead_letter(world, place):
    source = world.add("a", SOURCE + rows("ours", "theirs", "theirs too"), sends("v"))
    target = place("postgresql", "b", [SOURCE], "")
    target.run(
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY reads ON t FOR SELECT USING (true)",
        "CREATE POLICY adds ON t FOR INSERT WITH CHECK (id < 4)",
        "CREATE POLICY edits ON t FOR UPDATE USING (id = 1)",
    )
    as_new_role(target, takes("id v"), "ALL ON t")
    world.settle()
    source.edit("UPDATE t SET v = 'edited'; DELETE FROM t WHERE id = 3;" + rows("new", first=4))
    world.settle()
    assert values(target) == ["edited", "theirs", "theirs too"]
    reasons = " ".join(target.member.reasons)
    assert all(cause in reasons for cause in ("update had no effect", "delete had no effect", "row-level security"))


@pytest.mark.parametrize("columns", ["id v", "v"])
@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_trigger_that_swallows_a_row_makes_a_dead_letter(world, place, kind, columns):
    source = world.add("a", SOURCE + rows("a", "swallowed", "c", "kept"), sends("v"))
    target = place(kind, "b", ["CREATE TABLE t (id {serial}, v TEXT)"], takes(columns))
    if kind == "sqlite":
        for event, row in ("INSERT", "NEW.v = 'swallowed'"), ("UPDATE", "NEW.v = 'swallowed'"), ("DELETE", "1"):
            target.execute(f"CREATE TRIGGER on_{event} BEFORE {event} ON t WHEN {row} BEGIN SELECT RAISE(IGNORE); END")
    else:
        trigger(target, "INSERT OR UPDATE OR DELETE", "IF NEW.v = 'swallowed' OR NEW IS NULL THEN RETURN NULL; END IF")
    world.settle()
    source.edit(
        "UPDATE t SET v = 'swallowed' WHERE id = 1; UPDATE t SET v = 'd' WHERE id = 3; DELETE FROM t WHERE id = 4"
    )
    world.settle()
    assert values(target) == ["a", "d", "kept"]
    assert [reason.split(";")[0] for reason in target.member.reasons] == [
        f"rejected: t: the {write} had no effect" for write in ("insert", "delete", "update")
    ]


@pytest.mark.parametrize("clause", ["IGNORE", "REPLACE"])
@pytest.mark.parametrize("columns", ["id v", "v"])
def test_a_conflict_clause_neither_drops_our_row_nor_takes_anothers(world, place, clause, columns):
    world.add("a", SOURCE + rows("taken", "free"), sends("v"))
    table = f"CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT UNIQUE ON CONFLICT {clause}, note TEXT)"
    target = place("sqlite", "b", [table, "INSERT INTO t VALUES (7, 'taken', 'local')"], takes(columns))
    world.settle()
    assert target.execute("SELECT v, note FROM t ORDER BY v") == [("free", None), ("taken", "local")]
    assert target.member.reasons == ["rejected: t: UNIQUE constraint failed: t.v"]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_trigger_that_writes_in_the_statements_place_is_no_false_alarm(world, place, kind):
    source = world.add("a", SOURCE + rows("a", "b", "c"), sends("v"))
    target = place(kind, "b", [], takes("id v", more='key = "id"'))
    if kind == "sqlite":
        target.run(
            "CREATE TABLE inner_t (id INT PRIMARY KEY, v TEXT); CREATE VIEW t AS SELECT * FROM inner_t",
            "CREATE TRIGGER i INSTEAD OF INSERT ON t BEGIN INSERT INTO inner_t VALUES (NEW.id, upper(NEW.v)); END",
            "CREATE TRIGGER u INSTEAD OF UPDATE ON t BEGIN UPDATE inner_t SET v = upper(NEW.v) WHERE id = OLD.id; END",
            "CREATE TRIGGER d INSTEAD OF DELETE ON t BEGIN DELETE FROM inner_t WHERE id = OLD.id; END",
        )
    else:
        target.run(SOURCE, "CREATE TABLE part () INHERITS (t)")
        trigger(target, "INSERT", "INSERT INTO part VALUES (NEW.id, upper(NEW.v)); RETURN NULL")
    world.settle()
    source.edit("UPDATE t SET v = 'EDITED' WHERE id = 1; DELETE FROM t WHERE id = 2")
    world.settle()
    assert (values(target), target.member.reasons) == (["C", "EDITED"], [])


def test_a_key_that_two_rows_share_is_written_to_neither(world, place, kind):
    source = world.add("a", SOURCE + rows("a", "b"), sends("v"))
    target = place(
        kind, "b", ["CREATE TABLE t (id INT, v TEXT)", rows("local", first=3)], takes("id v", more='key = "id"')
    )
    world.settle()
    target.run(rows("twin"))
    source.edit("UPDATE t SET v = v || ' edited';" + rows("new", first=3))
    world.settle()
    assert (values(target), len(target.member.dead)) == (["a", "b edited", "local", "twin"], 2)


@pytest.mark.parametrize(
    ("kind", "key", "following"),
    [
        ("postgresql", "serial", 8),
        ("postgresql", "int GENERATED ALWAYS AS IDENTITY", 8),
        ("postgresql", "int GENERATED BY DEFAULT AS IDENTITY (START 2 INCREMENT 2)", 8),
        ("postgresql", "int GENERATED BY DEFAULT AS IDENTITY (START 100)", 100),
        ("mariadb", "INT AUTO_INCREMENT", 8),
        ("mariadb", "INT DEFAULT NEXT VALUE FOR numbers", 8),
        ("sqlite", "INTEGER", 8),
    ],
)
def test_kept_keys_land_and_the_sequence_moves_past_them(world, place, kind, key, following):
    world.add("a", SOURCE + rows("minus", "zero", "one", first=-1) + rows("seven", first=7), sends("v"))
    schema = ["CREATE SEQUENCE numbers"] * (kind == "mariadb") + [f"CREATE TABLE t (id {key} PRIMARY KEY, v TEXT)"]
    target = place(kind, "b", schema, takes("id v"))
    world.settle()
    target.execute("INSERT INTO t (v) VALUES ('local')")
    assert target.execute("SELECT id FROM t ORDER BY id") == [(-1,), (0,), (1,), (7,), (following,)]


def test_a_sequence_is_never_moved_back(world, place):
    world.add("a", SOURCE + rows("a", "b"), sends("v"))
    schema = ["CREATE TABLE t (id {serial}, v TEXT)", "ALTER SEQUENCE t_id_seq RESTART 1000"]
    target = place("postgresql", "b", schema, takes("id v"))
    world.settle()
    assert target.execute("INSERT INTO t (v) VALUES ('local') RETURNING id")[0][0] >= 1000


@pytest.mark.parametrize("engine", ["MyISAM", "Aria", "MEMORY"])
@pytest.mark.parametrize("through_view", [False, True])
def test_a_table_without_transactions_gets_no_doubles(world, place, engine, through_view):
    source = world.add("a", SOURCE + rows("a", "b", "too long", "c"), sends("v"))
    schema = [f"CREATE TABLE {'kept' if through_view else 't'} (id {{serial}}, n INT, v VARCHAR(3)) ENGINE = {engine}"]
    schema += ["CREATE VIEW t AS SELECT n, v FROM kept"] * through_view
    target = place("mariadb", "b", schema, takes("v", n="id", more='key = "n"' * through_view))
    world.settle()
    source.edit("UPDATE t SET v = 'ok' WHERE id = 3")
    target.member.replay()
    world.settle()
    assert values(target) == ["a", "b", "c", "ok"]


def test_a_record_whose_child_a_table_without_transactions_refuses_leaves_nothing(world, place):
    lines = "CREATE TABLE lines_ (t INT, w VARCHAR(3))"
    children = 'children.lines = {{ table = "lines_", on = "t", {} }}'
    script = f"{SOURCE}{lines}; {rows('a', 'b')} INSERT INTO lines_ VALUES (1, 'ok'), (1, 'too long'), (2, 'ok')"
    world.add("a", script, sends("v", more=children.format('fields = "w"')))
    schema = ["CREATE TABLE t (id {serial}, v TEXT) ENGINE = MyISAM", f"{lines} ENGINE = MyISAM"]
    target = place("mariadb", "b", schema, takes("v", more=children.format('map = { w = "w" }')))
    world.settle()
    assert (values(target), target.execute("SELECT w FROM lines_"), len(target.member.dead)) == (["b"], [("ok",)], 1)


POISONS = [
    ("postgresql", "RAISE EXCEPTION 'no' USING ERRCODE = '40001'"),
    ("postgresql", "RAISE EXCEPTION 'no' USING ERRCODE = '08006'"),
    ("postgresql", "PERFORM * FROM no_such_table"),
    ("postgresql", "PERFORM pg_terminate_backend(pg_backend_pid()); PERFORM pg_sleep(5)"),
    ("mariadb", "SIGNAL SQLSTATE '45000' SET MYSQL_ERRNO = 1205"),
    ("mariadb", "SIGNAL SQLSTATE '08S01' SET MYSQL_ERRNO = 2013"),
    ("mariadb", "CALL no_such_procedure()"),
    ("sqlite", "SELECT abs(-9223372036854775807 - 1)"),
    ("sqlite", "SELECT json('{')"),
]


def poison(target, condition, statement):
    if target.kind == "postgresql":
        trigger(target, "INSERT", f"IF {condition} THEN {statement}; END IF")
    elif target.kind == "mariadb":
        target.execute(f"CREATE TRIGGER judge BEFORE INSERT ON t FOR EACH ROW IF {condition} THEN {statement}; END IF")
    else:
        target.execute(f"CREATE TRIGGER judge BEFORE INSERT ON t WHEN {condition} BEGIN {statement}; END")


@pytest.mark.parametrize("bad", [0, 9])
@pytest.mark.parametrize(("kind", "statement"), POISONS)
def test_a_record_that_fails_with_any_code_stops_no_other(world, place, kind, statement, bad, caplog):
    world.add("a", SOURCE + rows(*range(10)), sends("v"))
    target = place(kind, "b", ["CREATE TABLE t (id {serial}, v TEXT)"], takes("v"))
    poison(target, f"NEW.v = '{bad}'", statement)
    world.settle()
    assert (values(target), len(target.member.dead)) == ([str(n) for n in range(10) if n != bad], 1)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.parametrize("earlier", [0, 3])
@pytest.mark.parametrize(("kind", "statement"), [POISONS[1], POISONS[2], POISONS[6], POISONS[7]])
def test_a_fault_that_every_record_meets_is_waited_out(world, place, kind, statement, earlier):
    source = world.add("a", SOURCE + rows(*range(earlier)), sends("v"))
    target = place(kind, "b", ["CREATE TABLE t (id {serial}, v TEXT)"], takes("v"))
    world.settle()
    source.edit(rows(*range(earlier, 40), first=earlier + 1))
    poison(target, "1 = 1", statement)
    with pytest.raises(Unreachable):
        world.settle()
    target.execute("DROP TRIGGER judge" + " ON t" * (kind == "postgresql"))
    world.settle()
    assert (len(values(target)), target.member.dead) == (40, [])


@pytest.mark.parametrize(("kind", "statement"), [POISONS[2], POISONS[6], POISONS[7]])
def test_a_failing_record_that_comes_alone_is_told_from_an_outage_by_a_known_row(world, place, kind, statement):
    source = world.add("a", SOURCE + rows("good"), sends("v"))
    target = place(kind, "b", ["CREATE TABLE t (id {serial}, v TEXT)"], takes("v"))
    poison(target, "NEW.v = 'bad'", statement)
    world.settle()
    source.edit(rows("bad", first=2))
    world.settle()
    assert (values(target), len(target.member.dead)) == (["good"], 1)


@pytest.mark.parametrize(
    "edit", [rows("new", first=3), "UPDATE t SET v = 'edited' WHERE id = 1", "DELETE FROM t WHERE id = 1"]
)
def test_a_lone_record_waits_out_a_fault_that_comes_only_after_a_real_write(world, place, edit):
    source = world.add("a", SOURCE + rows("a", "b"), sends("v"))
    target = place("sqlite", "b", [SOURCE, "CREATE TABLE audit (v)"], takes("id v"))
    for event in "INSERT", "UPDATE", "DELETE":
        changes = "WHEN NEW.v IS NOT OLD.v" * (event == "UPDATE")
        auditing = "BEGIN INSERT INTO audit SELECT json(v) FROM mode; END"
        target.execute(f"CREATE TRIGGER on_{event} AFTER {event} ON t {changes} {auditing}")
    target.run("CREATE TABLE mode (v)")
    world.settle()
    target.run("INSERT INTO mode VALUES ('{')")
    source.edit(edit)
    with pytest.raises(Unreachable):
        world.settle()
    target.run("DELETE FROM mode")
    world.settle()
    assert (target.execute("SELECT * FROM t"), target.member.dead) == (source.query("SELECT * FROM t"), [])


def test_the_correction_of_a_failing_record_is_not_stuck_behind_it(world, place):
    source = world.add("a", SOURCE + rows("bad"), sends("v"))
    target = place("sqlite", "b", ["CREATE TABLE t (id {serial}, v TEXT)"], takes("v"))
    poison(target, "NEW.v = 'bad'", POISONS[7][1])
    with pytest.raises(Unreachable):
        world.settle()
    source.edit("UPDATE t SET v = 'good'")
    world.settle()
    assert (values(target), target.member.dead) == (["good"], [])


def test_one_good_record_among_many_failing_ones_lands(world, place):
    world.add("a", SOURCE + rows(*["bad"] * 200, "good"), sends("v"))
    target = place("sqlite", "b", ["CREATE TABLE t (id {serial}, v TEXT)"], takes("v"))
    poison(target, "NEW.v = 'bad'", POISONS[7][1])
    world.settle()
    assert (values(target), len(target.member.dead)) == (["good"], 200)


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_a_row_that_a_trigger_renumbers_is_followed_under_its_new_key(world, place, kind):
    source = world.add("a", SOURCE + rows("ours"), sends("v"))
    target = place(kind, "b", [SOURCE, rows("local")], takes("id v"))
    poison(target, "1 = 1", "NEW.id := NEW.id + 100" if kind == "postgresql" else "SET NEW.id = NEW.id + 100")
    world.settle()
    source.edit("UPDATE t SET v = 'edited'")
    world.settle()
    assert target.execute("SELECT * FROM t ORDER BY id") == [(1, "local"), (101, "edited")]


@pytest.mark.parametrize(
    ("body", "dead"),
    [("RETURN OLD", 1), ("NEW.v := replace(lower(NEW.v), ' ', '')", 0), ("IF NEW = OLD THEN RETURN NULL; END IF", 0)],
)
def test_an_update_that_a_trigger_undoes_is_dead_and_one_that_it_tidies_is_not(world, place, body, dead):
    source = world.add(
        "a", "CREATE TABLE t (id INT PRIMARY KEY, v, n); INSERT INTO t VALUES (1, 'ab', 1.251)", sends("v n")
    )
    target = place("postgresql", "b", ["CREATE TABLE t (id int PRIMARY KEY, v text, n numeric(5, 2))"], takes("id v n"))
    trigger(target, "UPDATE", body)
    world.settle()
    for edit in "n = 1.252", "v = 'A B'", "v = 'other'":
        source.edit(f"UPDATE t SET {edit}")
        world.settle()
    assert len(target.member.dead) == dead


def test_ordinary_tidying_is_no_dead_letter_in_an_edit_or_a_resync(world, place):
    script = "CREATE TABLE t (id INT PRIMARY KEY, v, n); INSERT INTO t VALUES (1, NULL, 1.501), (2, 'x', 1)"
    source = world.add("a", script, sends("v n"))
    target = place("postgresql", "b", ["CREATE TABLE t (id int PRIMARY KEY, v text, n numeric)"], takes("id v n"))
    trigger(
        target, "INSERT OR UPDATE", "NEW.v := coalesce(md5(nullif(NEW.v, '')), 'unknown'); NEW.n := round(NEW.n, 2)"
    )
    world.settle()
    for edit in "v = ''", "n = 1.502":
        source.edit(f"UPDATE t SET {edit} WHERE id = 1")
        world.settle()
    target.member.engine.resync()
    world.settle()
    assert target.member.reasons == []


def as_new_role(target, toml, *grants):
    role = f"role_{secrets.token_hex(4)}"
    target.run(f"CREATE ROLE {role} LOGIN", *(f"GRANT {grant} TO {role}" for grant in grants))
    target.member.configure(f'solution = "{target.url.replace("postgres@", f"{role}@")}"\n{toml}')


def test_a_row_that_row_security_has_hidden_is_neither_doubled_nor_counted_as_deleted(world, place):
    source = world.add("a", SOURCE + rows("a", "b"), sends("v"))
    schema = [
        "CREATE TABLE t (id {serial}, v text, hidden bool DEFAULT false)",
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY",
        "CREATE POLICY shown ON t USING (NOT hidden)",
    ]
    target = place("postgresql", "b", schema, "")
    as_new_role(target, takes("v"), "ALL ON t, t_id_seq")
    world.settle()
    target.run("UPDATE t SET hidden = true")
    source.edit("UPDATE t SET v = 'edited' WHERE id = 1; DELETE FROM t WHERE id = 2")
    world.settle()
    assert (values(target), len(target.member.held()), len(target.member.dead)) == (["a", "b"], 1, 1)


def test_row_security_that_hides_nothing_raises_no_alarm_for_a_row_that_is_gone(world, place):
    source = world.add("a", SOURCE + rows("a", "b"), sends("v"))
    schema = [SOURCE, "ALTER TABLE t ENABLE ROW LEVEL SECURITY", "CREATE POLICY everything ON t USING (true)"]
    target = place("postgresql", "b", schema, "")
    as_new_role(target, takes("id v"), "ALL ON t")
    world.settle()
    target.run("DELETE FROM t")
    source.edit("UPDATE t SET v = 'edited' WHERE id = 1; DELETE FROM t WHERE id = 2")
    world.settle()
    assert (values(target), target.member.held(), target.member.dead) == (["edited"], [], [])


@pytest.mark.parametrize("right", ["USAGE", "UPDATE"])
def test_a_sequence_moves_with_either_right_even_behind_a_view_and_in_a_closed_schema(world, place, right):
    world.add("a", SOURCE + rows("a", first=500), sends("v"))
    schema = [
        "CREATE SCHEMA closed",
        "CREATE TABLE closed.base (id {serial}, v text)",
        "CREATE VIEW t AS SELECT * FROM closed.base",
    ]
    target = place("postgresql", "b", schema, "")
    as_new_role(target, takes("id v", more='key = "id"'), "ALL ON t", f"{right} ON closed.base_id_seq")
    world.settle()
    assert target.execute("INSERT INTO t (v) VALUES ('local') RETURNING id") == [(501,)]


def test_a_triggers_own_conflict_clause_is_left_alone(world, place):
    world.add("a", SOURCE + rows("x", "x", "x"), sends("v"))
    schema = [
        "CREATE TABLE t (id INT PRIMARY KEY ON CONFLICT REPLACE, v TEXT); CREATE TABLE tags (v TEXT PRIMARY KEY)",
        "CREATE TRIGGER tag AFTER INSERT ON t BEGIN INSERT OR IGNORE INTO tags VALUES (NEW.v); END",
        rows("local", first=3),
    ]
    target = place("sqlite", "b", schema, takes("id v"))
    world.settle()
    assert (values(target), len(target.member.dead)) == (["local", "x", "x"], 1)


def test_a_null_does_not_become_the_present_time(world, place):
    world.add("a", SOURCE + "INSERT INTO t VALUES (1, NULL)", sends("v"))
    target = place("mariadb", "b", ["CREATE TABLE t (id INT PRIMARY KEY, v TIMESTAMP NOT NULL)"], takes("id v"))
    world.settle()
    assert (values(target), target.member.reasons[0][:16]) == ([], "rejected: t: v: ")


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_a_value_that_cannot_be_read_holds_its_row_alone(world, place, kind):
    failing = "abs(-9223372036854775807 - 1 + n)" if kind == "sqlite" else "1 / n"
    schema = [
        "CREATE TABLE numbers (id INT PRIMARY KEY, n INT)",
        f"CREATE VIEW t AS SELECT id, n, {failing} AS v FROM numbers",
        "INSERT INTO numbers VALUES (1, 1), (2, 0), (3, 1), (4, 1)",
    ]
    source = place(kind, "a", schema, sends("n v", more='key = "id"'))
    target = world.add("b", "CREATE TABLE t (id INT PRIMARY KEY, n INT)", takes("id n"))
    world.settle()
    source.run("UPDATE numbers SET n = 0 WHERE id = 3", "UPDATE numbers SET n = 2 WHERE id = 4")
    world.settle()
    assert target.query("SELECT * FROM t ORDER BY id") == [(1, 1), (3, 1), (4, 2)]
    [hold] = source.member.held()
    assert (hold.keys, hold.description.startswith("t, column v: ")) == (["2", "3"], True)
    source.run("UPDATE numbers SET n = 5")
    world.settle()
    assert (target.query("SELECT count(*) FROM t WHERE n = 5"), source.member.held()) == ([(4,)], [])


def test_rows_without_a_key_do_not_end_a_listing(world, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.sql.listing.PAGE_ROWS", 2)
    script = "CREATE TABLE t (id TEXT PRIMARY KEY, v); INSERT INTO t VALUES (NULL, 1), (NULL, 2), (NULL, 3), ('k', 4)"
    source = world.add("a", script, sends("v"))
    world.settle()
    assert ([body["v"] for body in world.bodies("t")], source.held()[0].count) == ([4], 3)


@pytest.mark.parametrize(("hours", "added", "held"), [(1, 2, 0), (25, 1, 1)])
def test_an_idempotency_key_is_trusted_for_less_than_a_day(world, hours, added, held):
    tries = []

    class Forgetful(SimpleConnector):
        idempotent_adds = True

        def rows(self, table, columns):
            return []

        def add(self, table, values):
            tries.append(values)
            if len(tries) == 1:
                raise TimeoutError
            return {"id": 1}

    world.add("crm", PEOPLE + insert("a"), publishes("people"))
    api = world.add("api", "", receives("people"), Forgetful)
    with pytest.raises(TimeoutError):
        world.settle()
    world.time += hours * 3600
    api.restart()
    world.settle()
    assert (len(tries), len(api.held())) == (added, held)
