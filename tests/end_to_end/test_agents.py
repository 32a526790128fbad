"""Agents as users run them: real processes, a real broker, and the commands."""

import json
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from tests.sites import free_port, wait_until

PEOPLE = "CREATE TABLE people (id INTEGER PRIMARY KEY, email TEXT, city TEXT CHECK (city <> 'bad'));"
ROWS = """WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT {})
          INSERT INTO people SELECT i, 'p' || i, 'Oslo' FROM n;"""
LISTING = "SELECT email, city FROM people ORDER BY 1"


def publishes(agent, topic, extra=""):
    return f"""[[agent.{agent}.publish]]\nobject = "Person"\ntable = "people"\ntopic = "{topic}"
        fields = ["email", "city"]\n{extra}\n"""


def receives(agent, topic, extra=""):
    return f"""[[agent.{agent}.receive]]\ntopic = "{topic}"\ntable = "people"\nallow = ["add", "update", "delete"]
        map = {{ email = "email", city = "city" }}\n{extra}\n"""


def file(crm=publishes("crm", "people"), erp=receives("erp", "people"), broker=""):  # noqa: B008
    agent = '[agent.{0}]\nsolution = "sqlite:///{0}.db"\npoll = "50ms"\n'.format
    return f'[broker.store]\n{broker}\n{agent("crm")}{crm}{agent("erp")}trust = ["crm"]\n{erp}'


TWO_WAY = file(
    publishes("crm", "people") + receives("crm", "people"), publishes("erp", "people") + receives("erp", "people")
)


@pytest.fixture
def start(site, forked_commands):
    def start(toml=None, rows=3):
        site.configure(toml or file())
        site.edit("crm.db", PEOPLE + ROWS.format(rows))
        site.edit("erp.db", PEOPLE)

    return start


def in_step(site):
    return site.query("erp.db", LISTING) == site.query("crm.db", LISTING)


def status_of(site, agent, status=0):
    [found] = site.json("status", agent, status=status)
    return found


def test_plan_shows_both_sides_and_changes_nothing(site, start):
    start(file(erp=receives("erp", "people", 'match = ["email"]')))
    site.edit("erp.db", "INSERT INTO people VALUES (9, 'p1', 'Rome')")
    assert site.json("plan", "crm")["publish"] == [{"where": "people", "action": "add", "count": 3}]
    assert {one["action"]: one["count"] for one in site.json("plan", "erp")["write"]} == {
        "link and update": 1,
        "add": 2,
    }
    assert len(site.query("erp.db", LISTING)) == 1

    site.node("run", "--once")
    assert in_step(site)
    assert "Nothing to publish" in site.node("plan", "erp").stderr


def test_trace_drift_and_resync_answer_for_stopped_agents(site, start):
    start()
    site.node("run", "--once")
    assert [event["event"] for event in site.json("trace", "crm", "Person", "2")] == ["captured", "published"]
    assert "add from crm" in site.node("trace", "erp", "Person", "2").stdout
    assert "knows nothing" in site.node("trace", "erp", "Person", "42", status=1).stderr

    site.edit("erp.db", "UPDATE people SET city = 'Rome' WHERE id = 1")
    assert site.json("drift", "erp", status=3) == [
        {"table": "people", "key": "1", "field": "city", "received": "Oslo", "now": "Rome"}
    ]
    site.node("drift", "erp", "--repair")
    site.edit("erp.db", "DELETE FROM people WHERE id = 2")
    site.node("resync", "erp")
    site.node("run", "--once")
    assert in_step(site)


def test_a10_conflicts_are_listed_and_resolved(site, start):
    start(TWO_WAY)
    site.node("run", "--once")
    for name in "crm", "erp":
        site.edit(f"{name}.db", f"UPDATE people SET city = '{name}' WHERE email = 'p1'")
    site.node("run", "--once")
    [conflict] = site.json("conflicts", "list", "erp")
    assert in_step(site)
    assert {conflict["kept"], conflict["lost"]} == {"crm", "erp"}

    site.node("conflicts", "resolve", "erp", str(conflict["id"]), "--keep", "loser")
    site.node("run", "--once")
    assert site.query("crm.db", LISTING)[0] == site.query("erp.db", LISTING)[0] == ("p1", conflict["lost"])


def test_a3_a_mass_delete_waits_for_a_person_while_the_agents_run(site, start):
    start(rows=50)
    site.run()
    wait_until(lambda: in_step(site))
    site.edit("crm.db", "DELETE FROM people WHERE id > 5")
    [hold] = wait_until(lambda: site.json("held", "list"))
    assert "mass delete" in status_of(site, "crm", status=3)["attention"][0]
    assert (hold["count"], len(site.query("erp.db", LISTING))) == (45, 50)
    site.node("held", "release", str(hold["id"]))
    wait_until(lambda: in_step(site))


def test_a7_a_locked_target_is_waited_for_and_shown(site, start):
    start()
    with closing(sqlite3.connect(site.folder / "erp.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        launcher = site.run()
        launcher.wait_for("database is locked")
    wait_until(lambda: in_step(site))
    assert site.json("dead-letters", "list") == []


def test_a13_a_stock_producer_feeds_an_agent_and_discards_are_on_view(site, start):
    start(file(erp=receives("erp", "people", 'accept_unsealed = true\nmatch = ["email"]\nschema = "person.json"')))
    (site.folder / "person.json").write_text(json.dumps({"required": ["email"]}))
    site.node(
        "publish",
        "people",
        "--subject",
        "Person.web",
        stdin='{"email": "p1", "city": "Web"}\n{"city": "X"}\nnot json\n',
    )
    site.node("run", "--once")
    details = site.json("status", "erp", "--details")[0]["details"]
    assert details["subscriptions"][0]["discarded"] == {"does not fit the schema": 1, "not json": 1}
    assert any('"email" is a required property' in one["why"] for one in details["lately"])
    assert len(site.query("erp.db", LISTING)) == 3


def test_a14_a_column_renamed_under_a_running_agent_is_named(site, start):
    start()
    launcher = site.run()
    wait_until(lambda: in_step(site))
    site.edit("crm.db", "ALTER TABLE people RENAME email TO mail")
    launcher.wait_for("crm: capturing people: publish[1].fields: the table people has no column 'email'; did you mean")


def test_a6_a_first_load_survives_kills_without_twins(site, start):
    start(rows=1500)
    site.run()
    for agent, least in ("erp", 1), ("crm", 1), ("erp", 1200):
        wait_until(lambda least=least: site.query("erp.db", "SELECT count(*) FROM people")[0][0] >= least)
        os.kill(site.pid(agent), signal.SIGKILL)
    wait_until(lambda: site.query("erp.db", "SELECT count(*) FROM people")[0][0] >= 1500)
    site.edit("crm.db", "UPDATE people SET city = 'Last' WHERE id = 1")
    wait_until(lambda: site.query("erp.db", "SELECT 1 FROM people WHERE city = 'Last'"))
    assert in_step(site)


LISTS_UNTIL_ONE_ARRIVES = """
import sqlite3, time, zspa

class Endless(zspa.SimpleConnector):
    def rows(self, table, columns):
        return []

    def pages(self, selection):
        erp = sqlite3.connect(self.solution.base / "erp.db")
        for number in range(1000):
            yield [{"id": number, "email": f"p{number}", "city": "Oslo"}]
            if erp.execute("SELECT 1 FROM people").fetchall():
                return
            time.sleep(0.03)
        raise zspa.Unreachable("nothing arrived during the listing")
"""


def test_a_first_load_arrives_while_it_is_still_being_captured(site, start):
    start(file().replace("sqlite:///crm.db", "python:endless:Endless"))
    (site.folder / "endless.py").write_text(LISTS_UNTIL_ONE_ARRIVES)
    site.node("run", "--once")
    assert ("p0", "Oslo") in site.query("erp.db", LISTING)


def test_an_agent_with_no_domain_in_reach_keeps_capturing(site, start):
    start()
    alone = site.run("crm")
    wait_until(lambda: site.query("state/crm/ledger.sqlite", "SELECT 1 FROM outbox"))
    site.edit("crm.db", "UPDATE people SET city = 'Rome' WHERE id = 1")
    wait_until(lambda: site.query("state/crm/ledger.sqlite", "SELECT sum(count) FROM outbox") == [(4,)])
    alone.stop()
    site.node("run", "--once")
    assert in_step(site)


def test_once_without_its_broker_captures_and_says_what_is_out_of_reach(site, start):
    start()
    assert "has not run yet" in site.node("run", "--once", "crm", status=1).stdout
    assert site.query("state/crm/ledger.sqlite", "SELECT sum(count) FROM outbox") == [(3,)]


@pytest.mark.parametrize("lost", ["state/erp/ledger.sqlite", "state/crm"])
def test_a15_a_lost_ledger_makes_no_twin(site, start, lost):
    start(TWO_WAY)
    site.node("run", "--once")
    (os.unlink if lost.endswith("sqlite") else shutil.rmtree)(site.folder / lost)
    site.node("run", "--once")
    site.edit("erp.db", "UPDATE people SET city = 'Rome' WHERE id = 1")
    site.edit("crm.db", "UPDATE people SET city = 'Bern' WHERE id = 2")
    site.node("run", "--once")
    assert (
        site.query("crm.db", LISTING)
        == site.query("erp.db", LISTING)
        == [("p1", "Rome"), ("p2", "Bern"), ("p3", "Oslo")]
    )


def test_a_broker_restored_from_a_backup_gets_everything_again(site, start):
    start()
    site.node("run", "--once")
    store, backup = site.folder / "state" / "store", site.folder / "backup"
    shutil.copytree(store, backup)
    site.edit("crm.db", "UPDATE people SET city = 'Rome'")
    site.node("run", "--once", "store", "crm")
    shutil.rmtree(store)
    backup.rename(store)
    site.node("run", "--once")
    assert in_step(site)


def test_a_subscription_that_is_not_needed_goes_only_once_it_is_empty(site, start, make_site):
    def receiving(topic):
        return '[agent.erp]\nsolution = "sqlite:///erp.db"\n' + receives("erp", topic, "accept_unsealed = true")

    hub = make_site("hub")
    hub.configure(f'[broker.store]\nlisten = "tcp://127.0.0.1:{free_port()}"')
    hub.run()
    start(receiving("people"))
    site.node("join", "erp", hub.node("invite", "erp", "--subscribe", "*").stdout.strip())
    site.node("run", "--once")
    hub.node("publish", "people", '{"email": "p1"}')
    site.configure(receiving("others"))
    assert "no receive block needs the subscription to people" in site.node("run", "--once", status=3).stdout

    for topic in "people", "others":
        site.configure(receiving(topic))
        site.node("run", "--once")
    assert [one["topic"] for one in status_of(site, "erp")["details"]["subscriptions"]] == ["others"]
    assert site.query("erp.db", LISTING) == [("p1", None)]


def test_a_record_that_the_broker_finds_too_large_is_held_alone(site, start):
    start(file(broker='max_body = "4KB"'))
    site.edit("crm.db", "UPDATE people SET city = hex(zeroblob(5000)) WHERE id = 2")
    site.node("run", "--once", status=3)
    assert [(hold["kind"], hold["keys"]) for hold in site.json("held", "list")] == [("too large", ["2"])]
    assert len(site.query("erp.db", LISTING)) == 2


def test_a_misspelled_field_shows_through_the_publishers_schema(site, start):
    start(file(erp=receives("erp", "people").replace('city = "city"', 'city = "cty"')))
    assert "reads cty, which Person.crm lacks" in site.node("run", "--once").stdout


def test_triggers_carry_an_edit_and_are_removed_by_a_command(site, start):
    start(file(publishes("crm", "people", 'capture = "triggers"')))
    launcher = site.run()
    wait_until(lambda: in_step(site))
    site.edit("crm.db", "UPDATE people SET city = 'Rome'")
    wait_until(lambda: in_step(site))
    launcher.stop()
    site.node("triggers", "remove", "crm")
    assert site.query("crm.db", "SELECT name FROM sqlite_master") == [("people",)]


def test_an_unsealed_message_is_plain_json_by_the_conventions(site, start):
    start(file(publishes("crm", "people", "seal = false"), receives("erp", "people", "accept_unsealed = true")), rows=1)
    site.node("run", "--once")
    message = json.loads(site.node("tail", "people", "--count", "1", "--json").stdout)
    body = json.loads(message["body"])
    assert (message["subject"], message["content_type"]) == ("Person.crm", "application/json")
    assert sorted(message["properties"]) == ["agentid", "origincode"]
    assert (body.pop("$change")["id"], body) == ("crm/Person/1", {"id": 1, "email": "p1", "city": "Oslo"})
    assert in_step(site)


def test_a_subscription_goes_even_though_its_block_took_the_right_to_it_along(site, start):
    start()
    site.node("run", "--once")
    site.configure(file(erp=receives("erp", "others")))
    site.node("run", "--once")
    assert [one["topic"] for one in status_of(site, "erp")["details"]["subscriptions"]] == ["others"]
