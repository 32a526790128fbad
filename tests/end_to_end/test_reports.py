"""What `run --once`, `status` and `check` say is true, whole, and quotes no record unasked."""

import signal
import sqlite3
import subprocess

import pytest
from click.testing import CliRunner

from tests import toy
from tests.findings import faults
from tests.sites import free_port, wait_until
from zspa.cli.main import main

pytestmark = pytest.mark.usefixtures("forked_commands")

SECRET = "ann.private"
# A solution of the user's own, so that each table fails in a way that no connector could turn into a hold.
SHOP = f"""
from pathlib import Path
import zspa

class Shop(zspa.SimpleConnector):
    def rows(self, table, columns):
        if Path(__file__).with_name(table + ".broken").exists():
            raise zspa.Unreachable(f"{{table}} is locked by {SECRET}").hiding("{SECRET}")
        return [{{"id": 1, "name": "Ann"}}]
"""
TABLES = "people", "orders", "towns"


def pair(site, publish="", receive="", topic="people"):
    """Two SQLite solutions, of which crm publishes and erp receives."""
    for database in "crm.db", "erp.db":
        site.edit(database, "CREATE TABLE IF NOT EXISTS people (id INTEGER PRIMARY KEY, name TEXT)")
    site.edit("crm.db", f"INSERT INTO people (name) VALUES ('{SECRET}')")
    site.configure(f"""
        [broker.bus]
        [agent.crm]
        solution = "sqlite:///crm.db"
        [[agent.crm.publish]]
        object = "people"
        fields = ["name"]
        {publish if "topic" in publish else 'topic = "people"'}
        {"" if "topic" in publish else publish}
        [agent.erp]
        solution = "sqlite:///erp.db"
        trust = ["crm"]
        [[agent.erp.receive]]
        topic = "{topic}"
        table = "people"
        map = {{ name = "name" }}
        {receive}
    """)


@pytest.fixture
def shop(site):
    """A shop publishes three tables to an ERP. Two of them cannot be read."""
    (site.folder / "shop.py").write_text(SHOP)
    text = '[broker.bus]\n[agent.shop]\nsolution = "python:shop:Shop"\npoll = "100ms"\n'
    text += '[agent.erp]\nsolution = "sqlite:///erp.db"\ntrust = ["shop"]\n'
    for table in TABLES:
        site.edit("erp.db", f"CREATE TABLE {table} (id INTEGER PRIMARY KEY, name TEXT)")
        text += f'[[agent.shop.publish]]\nobject = "{table}"\ntopic = "{table}"\nkey = "id"\nfields = ["name"]\n'
        text += f'[[agent.erp.receive]]\ntopic = "{table}"\ntable = "{table}"\nmap = {{ name = "name" }}\n'
    site.configure(text)
    for table in TABLES[:2]:
        (site.folder / f"{table}.broken").touch()
    return site


@pytest.fixture
def toys(site):
    toy.offer_to(site)
    # A forked command would not find the new kind.
    site.execute = subprocess.run
    return site


def problems(site, *arguments, status=None):
    return [problem for actor in site.json(*arguments, status=status) for problem in actor["problems"]]


def failing_tables(site, *arguments, status=None):
    said = " ".join(problems(site, *arguments, status=status))
    return [table for table in TABLES if f"capturing {table}" in said]


def test_a_run_names_every_failure_does_the_rest_and_is_remembered_until_a_run_succeeds(shop):
    assert failing_tables(shop, "run", "--once", status=1) == ["people", "orders"]
    assert shop.query("erp.db", "SELECT name FROM towns") == [("Ann",)]
    assert failing_tables(shop, "status", status=1) == ["people", "orders"]

    (shop.folder / "people.broken").unlink()
    shop.node("run", "--once", "bus", "erp")
    assert failing_tables(shop, "status", status=1) == ["people", "orders"]
    shop.node("run", "--once", status=1)
    assert failing_tables(shop, "status", status=1) == ["orders"]

    (shop.folder / "orders.broken").unlink()
    assert "`run --once` failed" in shop.node("check").stdout
    shop.node("run", "--once")
    shop.node("status")


def test_a_lasting_run_puts_right_just_the_work_at_which_it_succeeds(shop):
    shop.node("run", "--once", status=1)
    (shop.folder / "people.broken").unlink()
    launcher = shop.run()
    wait_until(lambda: failing_tables(shop, "status") == ["orders"])
    assert SECRET not in shop.node("status", "--json", status=1).stdout
    assert SECRET in shop.node("status", "--details", status=1).stdout
    launcher.stop()
    assert failing_tables(shop, "status", status=1) == ["orders"]

    (shop.folder / "orders.broken").unlink()
    shop.run()
    wait_until(lambda: not problems(shop, "status"))


def test_a_record_is_quoted_only_to_those_who_ask(shop):
    for command in "run --once", "run --once --json", "status", "status --json", "status shop":
        done = shop.node(*command.split(), status=1)
        assert "is locked by" in done.stdout
        assert SECRET not in done.stdout + done.stderr
    for command in "run --once --log-records", "status --details", "status --details --json":
        assert SECRET in shop.node(*command.split(), status=1).stdout
    assert SECRET not in shop.node("status", status=1).stdout


def test_why_a_message_waits_quotes_it_only_to_those_who_ask(site):
    pair(site)
    site.configure(site.file.read_text().replace('name = "name"', """name = "link('people', name)" """))
    for command in "run --once --json", "status erp", "status --json":
        shown = site.node(*command.split()).stdout
        assert ("link unknown" in shown, SECRET in shown) == (True, False)
    assert SECRET in site.node("status", "--details").stdout


def test_every_wrong_setting_and_death_is_named_and_remembered(toys):
    toys.configure("[toy.a]\nflaw = 'wrong'\n[toy.b]\nflaw = 'dies'\n[toy.c]\nflaw = 'unreachable'\n[toy.d]")
    causes = "the shop has no", "b ended with exit status 7", "the toy shop is closed"
    done = toys.node("run", "--once", status=2)
    assert [cause for cause in causes if cause not in done.stdout + done.stderr] == []
    toys.configure("[toy.a]\n[toy.b]\n[toy.c]\n[toy.d]")
    remembered = problems(toys, "status", status=1)
    assert [cause in problem for cause, problem in zip(causes, remembered, strict=True)] == [True] * 3
    toys.node("run", "--once")
    toys.node("status")


def test_a_variable_that_only_the_run_lacked_is_remembered_until_a_lasting_run_works(site):
    pair(site)
    site.node("run", "--once")
    site.configure(site.file.read_text().replace("erp.db", "${env:ERP_FILE}"))
    site.node("run", "--once", status=2)
    site.env["ERP_FILE"] = "erp.db"
    assert "ERP_FILE" in site.node("status", status=1).stdout
    site.run()
    wait_until(lambda: not problems(site, "status"))


def test_a_run_that_was_killed_is_remembered_but_not_one_that_was_refused_as_a_second(toys):
    toys.configure("[toy.a]\nrounds = 1_000_000_000")
    endless = toys.start("run", "--once")
    wait_until(lambda: (toys.folder / "state/a/contact.json").exists())
    toys.node("run", "--once", status=1)
    toys.node("status")
    endless.stop(signal.SIGKILL)
    assert "was killed" in toys.node("status", status=1).stdout
    toys.configure("[toy.a]")
    toys.node("run", "--once")
    toys.node("status")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"receive": "allow = []"}, "`allow` is empty"),
        ({"receive": 'subject = "person.*"'}, "no subject on people fits"),
        ({"publish": "seal = false"}, "takes only sealed messages"),
    ],
    ids=["allow", "subject", "seal"],
)
def test_a_block_that_can_never_write_is_found_before_any_run(site, settings, cause):
    pair(site, **settings)
    [finding] = faults(site, status=3)
    assert (finding["code"], finding["subject"], cause in finding["text"]) == ("does-nothing", "receive[1]", True)


def test_all_is_not_well_with_an_agent_without_blocks_or_topics_that_never_meet(site):
    pair(site, publish="seal = false", receive="accept_unsealed = true", topic="peple")
    assert "no agent receives a topic that another publishes" in site.node("check").stdout
    site.configure('[broker.bus]\n[agent.crm]\nsolution = "sqlite:///crm.db"')
    assert [each["code"] for each in faults(site, status=3)] == ["does-nothing"]


def test_a_broker_alone_is_well_once_others_can_use_it(site):
    site.configure(f'[broker.bus]\nlisten = "tcp://127.0.0.1:{free_port()}"')
    assert site.node("check").stdout.endswith("All is well.\n")
    site.configure("[broker.bus]")
    assert "it does nothing yet" in site.node("check").stdout
    site.node("invite", "till", "--publish", "sales")
    assert site.node("check").stdout.endswith("All is well.\n")


def test_all_is_well_with_unsealed_topics_that_meet(site):
    pair(site, publish="seal = false", receive="accept_unsealed = true")
    assert site.node("check").stdout.endswith("All is well.\n")


def remarks(statuses):
    return [remark for actor in statuses for remark in actor["remarks"]]


def test_a_peer_that_has_not_said_what_it_publishes_is_no_cause_for_a_note(site):
    pair(site, publish="topic_by = \"'people.' ~ id\"", topic="people.1")
    assert remarks(site.json("run", "--once", "bus", "erp")) == []
    assert remarks(site.json("run", "--once")) == []
    assert site.query("erp.db", "SELECT count(*) FROM people") == [(1,)]


def test_a_misspelled_topic_is_noted(site):
    pair(site, topic="peple")
    [remark] = remarks(site.json("run", "--once"))
    assert "nobody is trusted on peple" in remark


def test_a_sqlite_that_is_too_old_is_named_before_any_store_is_made(site, monkeypatch):
    site.configure("[broker.bus]")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    for command in "check", "status":
        done = CliRunner().invoke(main, ["-c", str(site.file), command])
        assert (done.exit_code, "zspa needs 3.35 or later" in done.output) == (1, True)
    assert not (site.folder / "state/bus/store.sqlite").exists()
