"""`zspa-node status` as a person and a monitor use it."""

import json
import shutil
import signal
from types import SimpleNamespace

import psutil
import pytest
from click.testing import CliRunner

from tests.findings import faults
from tests.sites import wait_until
from zspa.cli.commands.demo.site import DemoSite
from zspa.cli.diagnosis import health
from zspa.cli.main import main
from zspa.cli.reaching.presence import Presence

pytestmark = pytest.mark.usefixtures("forked_commands")


def here(site, *arguments):
    """Runs a command in this process, where a test can stand in for the disk or shorten a wait."""
    return CliRunner().invoke(main, ["-c", str(site.file), *arguments])


def test_a_dead_letter_shows_on_the_screen_and_in_check(site):
    DemoSite(site.folder).create()
    site.edit("crm.db", "INSERT INTO orders VALUES (9, 1, 'Refund', -5)")
    site.node("run", "--once", status=3)
    lines = site.node("status", status=3).stdout.splitlines()
    assert lines[0].startswith("NEEDS A PERSON: bus. Nothing runs")
    row = next(line for line in lines if line.startswith("erp"))
    assert (row[lines[2].index("DEAD")], row[lines[2].index("WAITING")], row.endswith(" ago")) == ("1", "0", True)
    assert "subscriptions:" in site.node("status", "--details", status=3).stdout
    for status in site.json("status", status=3):
        series = [(each["name"], str(each["labels"])) for each in status["measures"]]
        assert len(set(series)) == len(series)
    [finding] = faults(site, status=3)
    assert (finding["code"], finding["advice"]) == ("needs-a-person", "see `zspa-node dead-letters list`")


def test_a_monitor_hears_of_a_site_that_hangs_was_killed_or_is_stopped(site, monkeypatch):
    site.configure("[broker.bus]")
    site.node("status")
    assert "not running" in site.node("status", "--running", status=1).stdout
    launcher = site.run()
    assert site.node("status", "--running").stdout.startswith("ALL IS WELL")

    monkeypatch.setattr(health, "ANSWER_SECONDS", 0.2)
    broker = psutil.Process(site.pid("bus"))
    broker.suspend()
    try:
        hung = here(site, "status")
    finally:
        broker.resume()
    assert (hung.exit_code, f"its process {broker.pid} does not answer" in hung.output) == (1, True)

    launcher.stop(signal.SIGKILL)
    assert "lost power" in site.node("status", status=1).stdout
    assert [each["code"] for each in faults(site, status=1)] == ["failing"]
    site.run().stop()
    assert site.node("status").stdout.startswith("STOPPED")


def test_a_hang_is_told_of_once_the_launcher_suspects_it_and_no_longer_than_it_lasts(site, monkeypatch):
    monkeypatch.setattr(health, "ANSWER_SECONDS", 1000)
    site.configure("[broker.bus]")
    site.run()
    broker, presence = psutil.Process(site.pid("bus")), Presence(site.folder / "state/bus")
    broker.suspend()
    try:
        hung = here(site, "status")
        assert presence.is_silent
    finally:
        broker.resume()
    assert (hung.exit_code, f"its process {broker.pid} does not answer" in hung.output) == (1, True)
    wait_until(lambda: not presence.is_silent)
    assert site.json("status")[0]["pid"] == broker.pid


def test_watching_follows_a_start_and_survives_a_broken_file(site):
    site.configure("[broker.bus]")
    watch = site.start("status", "--watch", "--json")
    watch.wait_for('"running":false')
    site.run()
    watch.wait_for('"running":true')
    site.configure("[broker.bus")
    watch.wait_for("not valid TOML")
    assert watch.stop(signal.SIGINT) == 130
    assert {json.loads(line)[0]["name"] for line in watch.stdout.splitlines()} == {"bus"}


def test_little_disk_needs_a_person(site, monkeypatch):
    site.configure("[broker.bus]")
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=90 * 10**6, total=8 * 10**9))
    status, check = here(site, "status"), here(site, "check", "--json")
    assert (status.exit_code, "nearly full" in status.output, "90 MB free of 8 GB" in status.output) == (3, True, True)
    assert (check.exit_code, {each["code"] for each in json.loads(check.stdout)}) == (3, {"ok", "note", "little-disk"})
