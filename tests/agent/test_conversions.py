"""Between two types a value is converted as the target's cast would, is rounded and counted, or is a dead letter."""

import json
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.agent.places import sends, takes
from zspa.agent.operations import status

P, M, S = "postgresql", "mariadb", "sqlite"
AS_TEXT = {P: "v::text", M: "CAST(v AS CHAR)", S: "CAST(v AS TEXT)"}


@pytest.fixture
def send(world, place):
    """Sends one value beside a null, and gives the target."""

    def send(source, target, expression="v", sender="", receiver=""):
        (source_kind, source_type, literal), (target_kind, target_type) = source, target
        a = place(source_kind, "a", [], f"{sender}\n{sends('v')}")
        b = place(target_kind, "b", [], f"{receiver}\n{takes('id', v=expression)}")
        a.execute(f"CREATE TABLE t (id INT PRIMARY KEY, v {source_type})")
        b.execute(f"CREATE TABLE t (id INT PRIMARY KEY, v {target_type})")
        a.execute(f"INSERT INTO t VALUES (1, {literal}), (2, NULL)")
        world.settle()
        assert b.execute("SELECT v FROM t WHERE id = 2") == [(None,)]
        return b

    return send


def stored(target, shown=None):
    rows = target.execute(f"SELECT {shown or AS_TEXT[target.kind]} FROM t WHERE id = 1")
    return rows[0][0] if rows else target.member.reasons


def rounded(target):
    return status.of(target.member.engine, "b", [], lambda _: set(), False).details["tables"][0]["rounded"]


CASTS = [
    ((P, "float8", "2 ^ 62"), (P, "int8"), "4611686018427387904"),
    ((P, "tstzrange", "'[2024-01-01 07:00+07,)'"), (P, "tsrange"), '["2024-01-01 00:00:00",)'),
    ((P, "xml", "'<?xml version=\"1.0\"?><a/>'"), (P, "xml"), '<?xml version="1.0"?><a/>'),
    ((P, "bytea", "'[1]'"), (P, "jsonb"), "[1]"),
    ((M, "BIT(1)", "1"), (P, "bool"), "true"),
    ((M, "BIT(9)", "258"), (P, "int"), "258"),
    ((M, "BIT(3)", "5"), (P, "bit(3)"), "101"),
    ((M, "BIT(1)", "0"), (S, "BOOLEAN"), "0"),
    ((M, "BOOLEAN", "2"), (P, "bool"), "true"),
    ((P, "bit(3)", "'101'"), (P, "int"), "5"),
    ((P, "bit(3)", "'101'"), (P, "text"), "101"),
    ((P, "bit(3)", "'001'"), (S, "INTEGER"), "1"),
    ((P, "bit(8)", "'01000001'"), (M, "BIT(8)"), "A"),
    ((P, "bool", "true"), (M, "BIT(1)"), "\1"),
    ((P, "bool", "true"), (P, "bit(1)"), "1"),
    ((P, "bool", "true"), (M, "TINYINT"), "1"),
    ((P, "int", "-2"), (P, "bit(4)"), "1110"),
    ((P, "int", "12"), (P, "money"), "$12.00"),
    ((P, "money", "1234.5"), (P, "numeric"), "1234.50"),
    ((P, "jsonb", "'null'"), (M, "JSON"), "null"),
    ((P, "jsonb", "'\"12\"'"), (M, "JSON"), '"12"'),
    ((P, "jsonb", "'\"plain\"'"), (S, "JSON"), '"plain"'),
    ((P, "jsonb", "'\"plain\"'"), (P, "text"), "plain"),
    ((P, "jsonb", "'null'"), (S, "TEXT"), "null"),
    ((P, "json", "'{\"a\":  1}'"), (M, "JSON"), '{"a":  1}'),
    ((M, "JSON", "'null'"), (P, "jsonb"), "null"),
    ((M, "JSON", "'12'"), (P, "jsonb"), "12"),
    ((S, "JSON", "'true'"), (P, "jsonb"), "true"),
    ((P, "numeric[]", "'{1,2.50}'"), (S, "TEXT"), "[1,2.50]"),
    ((S, "TEXT", "'[1, null]'"), (P, "int[]"), "{1,NULL}"),
    ((P, "int[]", "'{1,2}'"), (P, "text[]"), "{1,2}"),
    ((M, "TIME", "'-100:00:01'"), (P, "interval"), "-100:00:01"),
    ((P, "interval", "'1 day 2 hours'"), (M, "TIME"), "26:00:00"),
    ((P, "time", "'24:00'"), (M, "TIME"), "24:00:00"),
    ((P, "timestamp", "'2024-03-05 06:30'"), (P, "time"), "06:30:00"),
    ((P, "date", "'0044-03-15 BC'"), (P, "timestamp"), "0044-03-15 00:00:00 BC"),
    ((M, "DATE", "'0000-00-00'"), (M, "DATETIME"), "0000-00-00 00:00:00"),
    ((M, "DATE", "'0000-00-00'"), (S, "DATE"), "0000-00-00"),
    ((M, "FLOAT", "12345.67"), (P, "numeric"), "12345.67"),
    ((P, "float8", "0.1"), (P, "float4"), "0.1"),
    ((S, "TEXT", "'0.10000000000000001'"), (P, "float8"), "0.1"),
    ((P, "numeric", "9007199254740993"), (S, "NUMERIC"), "9007199254740993"),
    ((P, "numeric", "12345678901234567890.12"), (S, ""), "12345678901234567890.12"),
    ((P, "float8", "'Infinity'"), (S, "REAL"), "Inf"),
    ((P, "daterange", "'[2024-01-01,)'"), (S, "TEXT"), "[2024-01-01,)"),
]


@pytest.mark.parametrize(("source", "target", "expected"), CASTS, ids=str)
def test_a_value_is_converted_as_by_a_cast(send, source, target, expected):
    received = send(source, target)
    assert (stored(received), rounded(received)) == (expected, 0)


ROUNDINGS = [
    ((P, "interval", "'1 day 02:03'"), (P, "interval day"), "1 day"),
    ((P, "numeric", "1.255"), (P, "numeric(5,2)"), "1.26"),
    ((P, "numeric[]", "'{1,1.255}'"), (P, "numeric(5,2)[]"), "{1.00,1.26}"),
    ((S, "REAL", "0.1 + 0.2"), (M, "DECIMAL(5,2)"), "0.30"),
    ((P, "numeric", "1.23456789012345678901"), (M, "FLOAT(7,2)"), "1.23"),
    ((P, "timestamp", "'2024-03-05 06:30:00.75'"), (P, "timestamp(0)"), "2024-03-05 06:30:01"),
    ((P, "timestamp", "'2024-03-05 06:30:00.75'"), (M, "DATETIME"), "2024-03-05 06:30:00"),
    ((P, "interval", "'1.26 s'"), (P, "interval(1)"), "00:00:01.3"),
]


@pytest.mark.parametrize(("source", "target", "expected"), ROUNDINGS, ids=str)
def test_rounding_to_a_declared_scale_is_counted(send, source, target, expected):
    received = send(source, target)
    assert (stored(received), rounded(received)) == (expected, 1)


LOSSES = [
    ((P, "text", "'007'"), (S, "STRING")),
    ((P, "float8", "'NaN'"), (S, "REAL")),
    ((P, "float8", "'NaN'"), (M, "DOUBLE")),
    ((P, "numeric", "'Infinity'"), (M, "DECIMAL(9,2)")),
    ((P, "numeric", "12345678901234567890.12"), (S, "DECIMAL(38,2)")),
    ((P, "numeric", "12345678901234567890.12"), (P, "float8")),
    ((P, "text", "'123456789012345678901234'"), (S, "STRING")),
    ((P, "int8", "9007199254740993"), (M, "DOUBLE")),
    ((P, "int", "16777217"), (P, "float4")),
    ((P, "float8", "0.123456789012"), (M, "FLOAT")),
    ((P, "float8", "1e300"), (P, "float4")),
    ((P, "numeric", "1e-400"), (S, "REAL")),
    ((P, "numeric", "1.5"), (P, "int")),
    ((M, "BIGINT UNSIGNED", "18446744073709551615"), (S, "INTEGER")),
    ((P, "int", "70000"), (P, "int2")),
    ((P, "int", "-1"), (M, "INT UNSIGNED")),
    ((P, "int", "8"), (P, "bit(3)")),
    ((P, "int", "8"), (M, "BIT(3)")),
    ((P, "int", "2"), (M, "ENUM('a', 'b')")),
    ((P, "text", "'too long'"), (P, "varchar(3)")),
    ((P, "text", "'too long'"), (M, "VARCHAR(3)")),
    ((P, "text", "repeat('x', 64)"), (P, "name")),
    ((P, "text", "'no uuid'"), (P, "uuid")),
    ((S, "TEXT", "'a' || char(0) || 'b'"), (P, "text")),
    ((P, "text", "'Łukasz'"), (M, "VARCHAR(9) CHARSET latin1")),
    ((M, "DATE", "'0000-00-00'"), (P, "date")),
    ((P, "date", "'infinity'"), (M, "DATE")),
    ((P, "date", "'0044-03-15 BC'"), (M, "DATE")),
    ((P, "timestamptz", "'1960-01-01Z'"), (M, "TIMESTAMP NULL")),
    ((M, "TIME", "'100:00:00'"), (P, "time")),
    ((P, "interval", "'1 mon'"), (M, "TIME")),
    ((P, "interval", "'900 hours'"), (M, "TIME")),
    ((S, "TEXT", "'2024-02-30'"), (S, "DATE")),
]


@pytest.mark.parametrize(("source", "target"), LOSSES, ids=str)
def test_any_other_loss_is_a_dead_letter_that_names_the_column(send, source, target):
    [reason] = stored(send(source, target))
    assert any(spelling in reason for spelling in (" v: ", "'v'", "`v`")), reason


def test_a_quotient_goes_into_a_float(send):
    assert stored(send((S, "INT", "1"), (S, "REAL"), "v / 3"), "v") == 1 / 3


def test_programs_and_expressions_see_plain_values(world, send):
    text = '{"size":  {"$bytes": "QQ=="}, "tags": ["a", "b"]}'
    assert stored(send((P, "json", f"'{text}'"), (S, "TEXT"), "v and v.size['$bytes'] ~ v.tags | join")) == "QQ==ab"
    assert world.bodies("t")[0]["v"] == json.loads(text)


def test_another_producers_object_that_is_no_marker_stays_an_object(world, place):
    target = place(P, "b", [], takes("v", more='accept_unsealed = true\nsource_key = "id"'))
    target.execute("CREATE TABLE t (id serial PRIMARY KEY, v jsonb)")
    documents = [{"$bytes": "12 kB"}, {"$exact": "json", "value": "null"}]
    for key, document in enumerate(documents):
        world.publish("t", {"id": key, "v": document})
    world.settle()
    assert target.execute("SELECT v FROM t ORDER BY id") == [(one,) for one in documents]


@pytest.mark.parametrize(("before", "after"), [("1", "true"), ('{"a": 0}', '{"a": false}'), ("null", '"null"')])
def test_an_edit_between_documents_that_python_holds_equal_travels(world, send, before, after):
    target = send((P, "jsonb", f"'{before}'"), (P, "jsonb"))
    target.server.execute(world.members["a"].settings.solution, f"UPDATE t SET v = '{after}' WHERE id = 1")
    world.settle()
    assert stored(target) == after


BANGKOK, NEW_YORK = 'time_zone = "Asia/Bangkok"', 'time_zone = "America/New_York"'
ZONES = [
    ((P, "timestamptz", "'2024-03-04 23:30Z'"), (P, "timestamp"), "", BANGKOK, "2024-03-05 06:30:00"),
    ((P, "timestamptz", "'2024-03-04 23:30Z'"), (M, "DATETIME"), "", BANGKOK, "2024-03-05 06:30:00"),
    ((P, "timestamptz", "'2024-03-04 23:30Z'"), (M, "DATE"), "", BANGKOK, "2024-03-05"),
    ((P, "timestamptz", "'2024-03-04 23:30Z'"), (S, "DATETIME"), "", BANGKOK, "2024-03-05 06:30:00"),
    ((P, "timestamptz", "'2024-03-04 23:30Z'"), (S, "DATETIME"), "", "", "2024-03-04T23:30:00Z"),
    ((P, "timestamptz", "'9999-12-31 23:30Z'"), (P, "timestamp"), "", BANGKOK, "10000-01-01 06:30:00"),
    ((S, "DATETIME", "'2024-03-05 06:30'"), (P, "timestamptz"), "", BANGKOK, "2024-03-04 23:30:00+00"),
    ((S, "DATETIME", "'2024-03-05 06:30'"), (P, "timestamptz"), BANGKOK, NEW_YORK, "2024-03-04 23:30:00+00"),
    ((S, "DATETIME", "'2024-03-05 06:30'"), (P, "timestamp"), BANGKOK, NEW_YORK, "2024-03-05 06:30:00"),
    ((S, "DATETIME", "'2024-07-05 06:30'"), (M, "TIMESTAMP NULL"), "", NEW_YORK, "2024-07-05 10:30:00"),
    ((S, "DATETIME", "'2024-01-05 06:30'"), (M, "TIMESTAMP NULL"), "", NEW_YORK, "2024-01-05 11:30:00"),
    # The hour that is repeated, and the one that is skipped, as PostgreSQL's own cast reads them.
    ((P, "timestamp", "'2024-11-03 01:30'"), (P, "timestamptz"), "", NEW_YORK, "2024-11-03 06:30:00+00"),
    ((P, "timestamp", "'2024-03-10 02:30'"), (P, "timestamptz"), "", NEW_YORK, "2024-03-10 07:30:00+00"),
    ((P, "timestamp", "'9999-12-31 23:59:59'"), (P, "timestamptz"), "", NEW_YORK, "10000-01-01 04:59:59+00"),
]


@pytest.mark.parametrize(("source", "target", "sender", "receiver", "expected"), ZONES, ids=str)
def test_times_cross_in_the_zone_that_an_agent_names(send, source, target, sender, receiver, expected):
    received = send(source, target, sender=sender, receiver=receiver)
    in_utc = {"timestamptz": "(v AT TIME ZONE 'UTC')::text || '+00'"}
    in_utc["TIMESTAMP NULL"] = "CAST(TIMESTAMP '1970-01-01 00:00:00' + INTERVAL unix_timestamp(v) SECOND AS CHAR)"
    assert stored(received, in_utc.get(target[1])) == expected


@pytest.mark.parametrize("zone", ["'Asia/Bangkok'", "'<+07>-07'", "7", "'EST5EDT'", "'CET-1CEST,M3.5.0,M10.5.0/3'"])
def test_times_cross_in_postgresqls_own_zone_whatever_its_style_of_dates(world, place, zone):
    a, b = place(P, "a", [], sends("zoned plain")), place(P, "b", [], takes("id", zoned="plain", plain="zoned"))
    for end in a, b:
        for setting in f"timezone = {zone}", "datestyle = 'German'", "intervalstyle = 'sql_standard'":
            end.execute(f"ALTER DATABASE {end.url.rpartition('/')[2]} SET {setting}")
        end.execute(
            "CREATE TABLE t (id int PRIMARY KEY, zoned timestamptz, plain timestamp, made timestamp DEFAULT now())"
        )
    a.execute("INSERT INTO t VALUES (1, '2024-01-02 03:04', '2024-07-02 03:04')")
    world.settle()
    sql = (
        "SELECT {}::timestamptz::text, {}::timestamp::text, abs(extract(epoch FROM localtimestamp - made)) < 600 FROM t"
    )
    assert b.execute(sql.format("zoned", "plain")) == a.execute(sql.format("plain", "zoned"))


@pytest.mark.parametrize("zone", ["'Asia/Bangkok'", "7"])
def test_a_plain_time_comes_back_from_a_database_in_another_zone_as_it_left(world, place, zone):
    a, b = (place(P, name, [], sends("v") + takes("id v")) for name in "ab")
    a.execute(f"ALTER DATABASE {a.url.rpartition('/')[2]} SET timezone = {zone}")
    for end, declared in (a, "timestamp"), (b, "timestamptz"):
        end.execute(f"CREATE TABLE t (id int PRIMARY KEY, v {declared})")
    a.execute("INSERT INTO t VALUES (1, '2024-03-04 06:30')")
    world.settle()
    b.execute("UPDATE t SET v = v + '1 min'")
    world.settle()
    assert stored(a) == "2024-03-04 06:31:00"


def test_mariadb_works_in_its_machines_zone_and_keeps_the_repeated_hour_apart(world, place, mariadb_in_berlin):
    def in_berlin(name, toml):
        url = mariadb_in_berlin.new_database(
            "CREATE TABLE t (id TIMESTAMP DEFAULT 0 PRIMARY KEY, n INT, plain DATETIME, made DATETIME DEFAULT now())"
        )
        world.add(name, "", f'solution = "{url}"\n{toml}')
        return lambda *statements: mariadb_in_berlin.run(url, *statements)

    a, b = in_berlin("a", sends("n")), in_berlin("b", takes("id n", plain="id"))
    moments = [datetime(2024, 10, 26, 23, 30) + timedelta(hours=hours) for hours in (0, 1, 2, 3, 3000)]
    rows = ", ".join(f"('{moment:%Y%m%d%H%M%S}', 0)" for moment in moments)
    a("SET time_zone = '+00\\:00'", f"INSERT INTO t (id, n) VALUES {rows}")
    world.settle()
    a("UPDATE t SET made = now(), n = unix_timestamp(id) % 10000")
    world.settle()
    sql = (
        "SELECT unix_timestamp(id), n, CAST({} AS CHAR), abs(timestampdiff(MINUTE, made, now())) < 10 FROM t ORDER BY 1"
    )
    assert b(sql.format("plain")) == a(sql.format("id")) and len(a(sql.format("id"))) == len(moments)


@pytest.mark.parametrize("kind", [P, M])
def test_the_zone_that_an_agent_names_holds_for_defaults_too(world, place, kind):
    world.add("a", "CREATE TABLE t (id INT PRIMARY KEY, v); INSERT INTO t VALUES (1, 1)", sends("v"))
    b = place(kind, "b", [], f"{BANGKOK}\n{takes('id v')}")
    b.execute(
        f"CREATE TABLE t (id INT PRIMARY KEY, v INT, made {'timestamp' if kind == P else 'DATETIME'} DEFAULT now())"
    )
    world.settle()
    [(made,)] = b.execute("SELECT made FROM t")
    assert abs(made - datetime.now(ZoneInfo("Asia/Bangkok")).replace(tzinfo=None)) < timedelta(minutes=10)
