"""`zspa-node check` on files, secrets, ports, native domains, trust and hubs."""

import shutil
import socket
import sqlite3
from contextlib import closing

import pytest

from tests.end_to_end.companies import CRM, add, broker, printed, with_crm, with_erp
from tests.findings import faults
from tests.loopback_api import Reply, serving
from tests.sites import free_port
from zspa.cli.commands.demo.site import CONFIGURATION, DemoSite

pytestmark = pytest.mark.usefixtures("forked_commands")


@pytest.fixture
def demo(site):
    DemoSite(site.folder).create()
    return site


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def test_a_new_file_passes_and_nothing_is_written_or_published(demo):
    demo.configure(CONFIGURATION.replace('table = "orders"', 'table = "orders"\ncapture = "triggers"'))
    before = [dump(demo.folder / name) for name in ("crm.db", "erp.db")]
    shown = demo.node("check").stdout
    assert "erp, table bills: may read, add, update, delete" in shown
    assert shown.endswith("All is well.\n")
    assert [dump(demo.folder / name) for name in ("crm.db", "erp.db")] == before
    assert demo.json("status", "bus")[0]["details"]["topics"] == []


def test_every_missing_table_and_column_is_named_with_the_nearest(demo):
    wrong = CONFIGURATION.replace('"city"]', '"citty", "emial"]').replace('"debtors"', '"debtor"')
    demo.configure(wrong.replace("amount =", "amout ="))
    found = faults(demo, status=2)
    assert [(each["actor"], each["code"], each["subject"], each["advice"]) for each in found] == [
        ("crm", "missing-column", "publish[1].fields", "did you mean 'city'?"),
        ("crm", "missing-column", "publish[1].fields", "did you mean 'email'?"),
        ("erp", "missing-table", "receive[1].table", "did you mean 'debtors'?"),
        ("erp", "missing-column", "receive[2].map", "did you mean 'amount'?"),
    ]


def test_a_wrong_table_of_the_file_hides_neither_another_nor_the_faults_of_the_rest(demo):
    demo.configure(
        CONFIGURATION.replace("poll =", "pol =").replace("erp.db", "lost.db")
        + '[hub.fleet]\ntoken = "${secret:hub}${env:ZSPA_NOT_SET}"'
    )
    found = faults(demo, status=2)
    assert [(each["actor"], each["code"]) for each in found] == [
        ("crm", "configuration"),
        ("erp", "configuration"),
        ("fleet", "missing-secret"),
        ("fleet", "missing-secret"),
    ]
    assert (found[0]["subject"], found[0]["advice"]) == ("agent.crm.pol", "did you mean 'poll'?")
    assert "secrets set hub" in found[2]["advice"]
    assert not (demo.folder / "lost.db").exists()


def test_a_file_that_is_no_toml_is_a_finding_too(site):
    site.configure("[broker.bus\n")
    [finding] = faults(site, status=2)
    assert (finding["code"], finding["actor"]) == ("configuration", None)
    assert "line 1" in finding["text"]


def test_a_wrong_registration_is_a_finding_in_a_file_without_actors(site):
    site.configure("[registration]\nhub_urll = 'https://hub.internal'")
    assert [each["subject"] for each in faults(site, status=2)] == ["registration.hub_urll"]


def test_a_wrong_passphrase_is_said_once(site):
    toml = '[secrets]\npassphrase = "{}"\n[hub.a]\nlisten = "127.0.0.1:0"\ntoken = "${{secret:a}}"'
    site.configure(toml.format("right"))
    site.node("secrets", "set", "a", stdin="hunter2")
    site.configure(toml.format("wrong"))
    [finding] = faults(site, status=2)
    assert (finding["subject"], finding["advice"]) == ("secrets", "correct secrets.passphrase")


def test_a_port_that_is_taken_or_named_twice_is_found(demo):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen, hub = f'listen = "tcp://127.0.0.1:{taken.getsockname()[1]}"', f'listen = "127.0.0.1:{free_port()}"'
        demo.configure(
            CONFIGURATION.replace("[broker.bus]", f"[broker.bus]\n{listen}") + f"[hub.a]\n{hub}\n[hub.b]\n{hub}"
        )
        assert [(each["actor"], each["code"]) for each in faults(demo, status=1)] == [
            ("bus", "in-use"),
            ("b", "in-use"),
        ]


def test_agents_of_one_file_that_do_not_trust_each_other_need_a_person(demo):
    demo.configure(CONFIGURATION.replace('trust = ["crm"]', ""))
    found = faults(demo, status=3)
    assert [(each["code"], each["subject"]) for each in found] == [
        ("not-trusted", "topic customers"),
        ("not-trusted", "topic orders"),
    ]
    assert "trust = [" in found[0]["advice"]


def test_c3_each_way_in_which_a_remote_broker_fails_has_its_own_code(make_site):
    office, shop = with_erp(make_site("office")), with_crm(make_site("shop"))
    office.configure(broker("office") + office.file.read_text())

    def codes(status):
        found = faults(shop, status=status)
        return [each["code"] for each in found], " ".join(each["advice"] for each in found)

    found, advice = codes(1)
    assert (found, "zspa-node join crm" in advice) == (["not-admitted"], True)
    running = office.run()
    assert [each["code"] for each in faults(office, status=3)] == ["not-trusted"]
    shop.node("join", "crm", printed(office, "invite", "crm", "--publish", "orders"))
    found, advice = codes(1)
    assert (found, "members grant crm --publish customers" in advice) == (["forbidden", "not-trusted"], True)
    office.node("members", "grant", "crm", "--publish", "customers")
    assert codes(3)[0] == ["not-trusted"]
    shop.node("trust", "accept", "crm", printed(office, "trust", "code", "erp"))
    add(shop, "A")
    shop.node("run", "--once")
    assert codes(0)[0] == faults(office) == []

    office.node("members", "revoke", "crm")
    found, advice = codes(1)
    assert (found, "zspa-node invite crm" in advice) == (["not-admitted"], True)
    running.stop()
    assert codes(1)[0] == ["unreachable"]
    shutil.rmtree(office.folder / "state")
    office.run("office")
    assert codes(1)[0] == ["wrong-key"]


def test_a_hub_is_tried_with_the_token_and_nobody_is_registered(make_site):
    office, shop, port = make_site("office"), make_site("shop"), free_port()
    office.configure(f'[hub.fleet]\nlisten = "127.0.0.1:{port}"\ntoken = "right-one"')
    toml = f'[broker.bus]\n[registration]\nhub_url = "http://127.0.0.1:{port}"\ntoken = "{{}}"'
    shop.configure(toml.format("right-one"))
    assert [(each["code"], each["subject"]) for each in faults(shop, status=1)] == [("unreachable", "hub")]
    office.run()
    assert faults(shop) == faults(office) == []
    assert office.json("status")[0]["details"]["live"] == 0
    shop.configure(toml.format("wrong-one"))
    assert [each["code"] for each in faults(shop, status=1)] == ["not-admitted"]


def test_services_are_tried_without_a_request(site):
    (site.folder / "bank.py").write_text("print('loading')\nclass Plain: pass")
    with serving(lambda call: Reply(500)) as api:
        site.configure(
            f"""[broker.bus]\n[router.router]\n[service.up]\nurl = "{api.url}/pay"
            [service.down]\nurl = "http://127.0.0.1:{free_port()}/pay?key=hunter2"
            [service.plain]\nclass = "bank:Plain"
            """
        )
        found = faults(site, status=2)
    assert [(each["actor"], each["code"]) for each in found] == [("down", "unreachable"), ("plain", "configuration")]
    assert (api.calls, "hunter2" in str(found)) == ([], False)


def test_the_screen_ends_with_what_is_wrong_and_what_to_do(site):
    with_crm(site, "[broker.bus]" + CRM.replace('["name"]', '["nam\\u001b[2Je"]'))
    assert site.node("check", status=2).stdout.splitlines()[-4:] == [
        "MISSING COLUMN  crm, publish[1].fields: the table customers has no column 'nam\\x1b[2Je'",
        "    -> did you mean 'name'?",
        "",
        "1 thing to put right.",
    ]
