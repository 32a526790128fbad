"""What a newcomer is told after a slip."""

import pytest

from tests.end_to_end.companies import CRM, ERP, add, broker, printed, with_crm, with_erp
from tests.findings import faults
from tests.forked import run_forked
from tests.sites import wait_until


@pytest.fixture
def site(site):
    site.execute = run_forked
    return site


def test_the_file_named_after_the_command_is_pointed_to_its_place(site):
    assert "zspa-node -c FILE status" in site.node("status", "-c", "other.toml", status=2).stderr


def test_an_invitation_without_rights_says_so_and_a_second_one_names_the_option(site):
    site.configure(broker("hq"))
    assert "members grant till" in site.node("invite", "till").stderr
    assert "--replace" in site.node("invite", "till", "--publish", "sales", status=1).stderr
    assert site.node("invite", "till", "--publish", "sales", "--replace").stderr == ""


def test_a_sqlite_url_with_two_slashes_is_told_of_the_third(site):
    with_crm(site, broker("hq") + CRM.replace(":///", "://"))
    [fault] = faults(site, status=2)
    assert (fault["subject"], fault["advice"]) == ("solution", 'write "sqlite:///crm.db", with three slashes')
    assert not fault["text"].startswith("solution")


def test_dead_letters_are_logged_once_and_a_stopped_agent_tells_of_a_field_that_nobody_publishes(site):
    erp = ERP.replace('erp.db"', 'erp.db"\ntrust = ["crm"]')
    with_erp(with_crm(site), broker("hq") + CRM + erp)
    add(site, "Bad one")
    add(site, "Bad two")
    log = site.node("run", "--once", status=3).stderr
    assert (log.count("became a dead letter (rejected)"), "Bad" in log) == (1, False)

    site.node("dead-letters", "purge", "--all")
    site.configure(broker("hq") + CRM + erp.replace('= "name"', '= "nmae"'))
    shown = site.node("check").stdout
    assert "the map of debtors reads nmae, which Customer.crm lacks" in shown
    assert shown.endswith("Nothing fails, but see 1 note above.\n")


def test_dead_letters_behind_a_stopped_broker_are_not_said_to_be_none(site, make_site):
    office = make_site("office")
    office.configure(broker("hq"))
    launcher = office.run()
    with_erp(site).node("join", "erp", printed(office, "invite", "erp", "--subscribe", "customers"))
    launcher.stop()
    said = site.node("dead-letters", "list", status=1).stderr
    assert "left out the domain hq: nobody answers" in said
    assert "No dead letters." not in said


def test_a_block_that_has_lost_its_column_is_one_fault(site):
    with_crm(site, broker("hq") + CRM).run()
    site.edit("crm.db", "ALTER TABLE customers RENAME COLUMN name TO title")
    wait_until(lambda: "has no column 'name'" in site.node("status", "crm", status=None).stdout)
    assert [fault["code"] for fault in faults(site, status=2)] == ["missing-column"]
