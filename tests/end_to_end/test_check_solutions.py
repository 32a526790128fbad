"""`zspa-node check` on each kind of solution, and on other engines."""

import secrets
import socket
import ssl
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import sqlalchemy as sa
import trustme

from tests.end_to_end.companies import CRM, with_crm
from tests.engine_servers import Nats
from tests.findings import faults
from tests.loopback_api import Reply, serving
from tests.sites import free_port

pytestmark = pytest.mark.usefixtures("forked_commands")


def publishing(name, solution, table="people", fields=("name",), more=""):
    return f"""
        [agent.{name}]
        solution = "{solution}"
        [[agent.{name}.publish]]
        object = "{table}"
        topic = "people"
        fields = {list(fields)}
        {more}
        """


def receiving(name, solution, table="people"):
    return f"""
        [agent.{name}]
        solution = "{solution}"
        [[agent.{name}.receive]]
        topic = "people"
        table = "{table}"
        accept_unsealed = true
        allow = ["add", "update", "delete"]
        map = {{ name = "name", city = "city" }}
        """


def outcome(site, *agents, arguments=(), status=1):
    site.configure("[broker.bus]" + "".join(agents))
    return faults(site, *arguments, status=status)


def codes(found):
    return [(each["actor"], each["code"]) for each in found]


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_the_grants_that_it_advises_are_just_those_that_are_missing_and_then_the_agent_works(site, request, kind):
    server, user = request.getfixturevalue(kind), f"user_{secrets.token_hex(4)}"
    account = user if kind == "postgresql" else f"{user}@localhost"
    root = server.new_database(
        "CREATE TABLE people (id SERIAL PRIMARY KEY, name TEXT, city TEXT, salary INT)",
        "INSERT INTO people (name) VALUES ('Ada')",
        f"CREATE USER {account}",
        f"GRANT SELECT (id, name), INSERT (name) ON people TO {account}",
    )
    url = sa.make_url(root).set(username=user)
    advice = [each["advice"].partition("run: ")[2] for each in outcome(site, receiving("erp", url))]
    assert advice == [
        f"GRANT SELECT (city), INSERT (city), UPDATE (name, city), DELETE ON people TO {account};",
        *[f"GRANT USAGE ON SEQUENCE people_id_seq TO {user};"] * (kind == "postgresql"),
    ]
    server.run(root, *advice)
    assert faults(site) == []
    site.node("publish", "people", '{"id": 7, "name": "Bo", "city": "Oslo"}', "--subject", "Person.shop")
    site.node("run", "--once")
    # The second number: trying has used none up.
    assert server.run(root, "SELECT id, name FROM people ORDER BY id") == [(1, "Ada"), (2, "Bo")]


@pytest.mark.parametrize("kind", ["postgresql", "mariadb"])
def test_the_ways_in_which_a_database_refuses_are_told_apart(site, request, kind):
    root = sa.make_url(request.getfixturevalue(kind).new_database("CREATE TABLE people (id INT PRIMARY KEY)"))
    urls = {
        "down": root.set(port=free_port(), password="hunter2"),
        "stranger": root.set(username="nobody_at_all", password="hunter2"),
        "misnamed": root.set(database="nowhere"),
        "narrow": root,
    }
    found = outcome(site, *(publishing(name, url.render_as_string(False)) for name, url in urls.items()), status=2)
    assert [each["code"] for each in found] == ["unreachable", "not-admitted", "configuration", "missing-column"]
    assert "hunter2" not in str(found)


def test_the_rights_for_triggers_are_tried_without_installing_any(site, postgresql):
    user = f"user_{secrets.token_hex(4)}"
    root = postgresql.new_database(
        "CREATE TABLE people (id INT PRIMARY KEY, name TEXT)",
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC",
        f"CREATE USER {user}",
        f"GRANT SELECT ON people TO {user}",
    )
    found = outcome(site, publishing("crm", root.replace("postgres@", f"{user}@"), more='capture = "triggers"'))
    assert [each["text"].partition(" lacks ")[2] for each in found] == ["TRIGGER ON people", "CREATE ON SCHEMA public"]


def test_sqlite_that_cannot_be_written_is_no_right(site):
    site.edit("a.db", "CREATE TABLE people (id INTEGER PRIMARY KEY, name, city); CREATE VIEW v AS SELECT * FROM people")
    view = receiving("view", "sqlite:///a.db", "v") + 'key = ["id"]'
    found = outcome(site, receiving("locked", "sqlite:///a.db?mode=ro"), view)
    assert codes(found) == [("locked", "no-right"), ("view", "no-right")]


def test_csv_files_are_read_and_none_is_made(site):
    (site.folder / "people.csv").write_text("id,name\n1,Ada\n")
    (site.folder / "twins.csv").write_text("id,name\n1,Ada\n1,Bo\n")
    agents = [
        publishing("right", "csv:."),
        publishing("narrow", "csv:.", fields=["nme", "town"]),
        publishing("absent", "csv:.", table="peeple"),
        publishing("doubled", "csv:.", table="twins"),
        receiving("writer", "csv:out/"),
    ]
    assert codes(outcome(site, *agents, status=2)) == [
        ("narrow", "missing-column"),
        ("narrow", "missing-column"),
        ("absent", "missing-table"),
        ("doubled", "failing"),
    ]
    assert not (site.folder / "out").exists()


def test_an_api_is_only_read_and_its_refusals_are_told_apart(site):
    def answer(call):
        return Reply(int(status)) if (status := call.path.split("/")[1]).isdigit() else [{"id": 1, "name": "Ada"}]

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    with serving(answer) as api, serving(answer, tls) as stranger:
        urls = {f"is{status}": f"{api.url}/{status}" for status in (401, 403, 404, 503)} | {"forged": stranger.url}
        found = outcome(site, receiving("right", api.url), *(publishing(*each) for each in urls.items()), status=2)
    assert [each["code"] for each in found] == ["not-admitted", "no-right", "missing-table", "unreachable", "wrong-key"]
    assert {call.method for call in api.calls} == {"GET"}


def test_a_solution_that_never_answers_holds_up_nothing(site):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        agent = publishing("shop", f"http://127.0.0.1:{mute.getsockname()[1]}")
        assert codes(outcome(site, agent, arguments=["--timeout", "200ms"])) == [("shop", "timed-out")]


def test_an_engine_that_never_answers_is_unreachable(site):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        site.configure(f'[domain.office]\nurl = "nats://127.0.0.1:{mute.getsockname()[1]}"')
        assert codes(faults(site, status=1)) == [("office", "unreachable")]


def test_a_class_of_ones_own_is_tried(site):
    (site.folder / "own.py").write_text(
        "import zspa\n"
        "class Reader(zspa.SimpleConnector):\n"
        "    def rows(self, table, columns): return [{'id': 1, 'name': 'Ada', 'city': None}]\n"
        "    def add(self, table, values): raise SystemError('written')\n"
        "    def update(self, table, key, values): raise SystemError('written')\n"
        "class Buggy(zspa.SimpleConnector):\n"
        "    def rows(self, table, columns): return 1 / 0\n"
    )
    found = outcome(site, receiving("reader", "python:own:Reader"), publishing("buggy", "python:own:Buggy"))
    assert [(each["code"], each["text"]) for each in found] == [
        ("no-right", "Reader cannot delete records"),
        ("failing", "ZeroDivisionError: division by zero (own.py, line 7)"),
    ]


def on_engine(site, url):
    site.configure(f'[domain.office]\nurl = "{url}"\n{CRM}seal = false')
    return site


def test_nats_tells_a_wrong_password_from_a_missing_permission(site):
    with closing(Nats()) as server:
        denied = '{user: shut, password: right, permissions: {publish: {deny: "$JS.API.*.*.zspa-customers"}}}'
        server.launch(f"authorization {{ users: [{{user: shop, password: right}}, {denied}] }}")
        url = f"nats://{{}}@127.0.0.1:{server.port}".format
        assert faults(on_engine(with_crm(site), url("shop:right"))) == []
        assert codes(faults(on_engine(site, url("shut:right")), status=1)) == [("crm", "forbidden")]
        assert {each["code"] for each in faults(on_engine(site, url("shop:wrong")), status=1)} == {"not-admitted"}


def test_rabbitmq_permissions_are_tried_without_making_the_topic(site, rabbitmq):
    host, user = urlsplit(rabbitmq.new_url()).path, f"user_{secrets.token_hex(4)}"
    rabbitmq.administer("PUT", f"users/{user}", password="right", tags="")
    on_engine(with_crm(site), f"amqp://{user}:right@127.0.0.1:{rabbitmq.port}{host}")

    def permit(publishable):
        own = r"^zspa\.-:|^zspa\.(backplane|customers)(:|$)"
        write = rf"^zspa\.(-|backplane|customers):|^zspa\.({publishable})$"
        rabbitmq.administer("PUT", f"permissions{host}/{user}", configure=own, read=own, write=write)

    permit("backplane")
    assert [(each["code"], each["subject"]) for each in faults(site, status=1)] == [("forbidden", "topic customers")]
    permit("backplane|customers")
    assert faults(site) == []
    assert "customers" not in rabbitmq.administer("GET", f"exchanges{host}").text


def narrower(site, *arguments):
    return [each["text"] for each in site.json("check", *arguments) if " is narrower than " in each["text"]]


def test_a_narrower_column_is_named_whether_its_sender_is_in_the_file_or_has_told_of_it(site, postgresql, mariadb):
    source = postgresql.new_database("CREATE TABLE people (id int PRIMARY KEY, name text, city numeric(9, 4))")
    target = mariadb.new_database("CREATE TABLE people (id SERIAL PRIMARY KEY, name VARCHAR(9), city DECIMAL(12, 2))")
    receiver = receiving("b", target).replace("[[", 'trust = ["a"]\n[[')
    site.configure("[broker.bus]" + publishing("a", source, fields=("name", "city")) + receiver)
    expected = [
        "name (varchar(9)) is narrower than name of people.a (text): longer values become dead letters",
        "city (decimal(12,2)) is narrower than city of people.a (numeric(9,4)): further decimals are rounded",
    ]
    assert narrower(site) == expected
    site.node("run", "--once")
    postgresql.run(source, "DROP TABLE people")
    assert narrower(site, "b") == expected
