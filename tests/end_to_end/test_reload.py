"""SIGHUP."""

import signal
import socket

import psutil

from tests import toy
from tests.sites import free_port, wait_until
from zspa.cli.commands.demo.site import CONFIGURATION, DemoSite
from zspa.cli.file.configuration import Configuration

SHOP = """
[agent.shop]
solution = "sqlite:///shop.db"
trust = ["crm"]
receive = [{ topic = "customers", table = "people", map = { name = "last_name" } }]
"""


def reload(site, launcher, text):
    """Returns the line of the log that tells the outcome."""

    def outcomes():
        return [line.partition("zspa-node: ")[2] for line in launcher.stderr.splitlines() if "reloaded" in line]

    before = len(outcomes())
    site.configure(text)
    launcher.process.send_signal(signal.SIGHUP)
    return wait_until(lambda: outcomes()[before:])[0]


def processes(launcher):
    return {child.cmdline()[-1]: child.pid for child in psutil.Process(launcher.process.pid).children()}


def test_only_what_changed_restarts_and_a_bad_file_changes_nothing(site):
    toy.offer_to(site)
    site.configure("[toy.same]\n[toy.changed]\n[toy.gone]")
    launcher = site.run()
    first = processes(launcher)

    good = "[toy.new]\n[toy.changed]\nword = 'second'\n[toy.same] # but for this"
    assert reload(site, launcher, good) == "reloaded: started new; restarted changed; stopped gone"
    second = processes(launcher)
    assert second.keys() == {"same", "changed", "new"}
    assert (second["same"] == first["same"], second["changed"] == first["changed"]) == (True, False)
    assert (site.folder / "gone.drained").exists()

    for bad, cause in ("[toy.same", "not valid TOML"), (f"state = 'other'\n{good}", "state: cannot change"):
        assert cause in reload(site, launcher, bad)
    assert processes(launcher) == second
    assert not (site.folder / "other").exists()

    refusal = reload(site, launcher, "[toy.same]\n[toy.changed]\nflaw = 'wrong'\n[toy.extra]")
    assert refusal.startswith("not reloaded") and "the shop has no such part" in refusal
    assert processes(launcher).keys() == second.keys()
    assert processes(launcher)["same"] == first["same"]
    site.configure(good)
    assert site.json("status", "changed")[0]["details"]["word"] == "second"


def test_signals_in_the_middle_of_a_reload_are_not_lost(site):
    def begin_a_slow_reload(word):
        (site.folder / "a.draining").unlink(missing_ok=True)
        in_hand.touch()
        site.configure(f"[toy.a]\nword = '{word}'")
        launcher.process.send_signal(signal.SIGHUP)
        wait_until((site.folder / "a.draining").exists)

    toy.offer_to(site)
    site.configure("[toy.a]")
    launcher, in_hand = site.run(), site.folder / "a.in-hand"
    begin_a_slow_reload("second")
    site.configure("[toy.a]\nword = 'second'\n[toy.b]")
    launcher.process.send_signal(signal.SIGHUP)
    in_hand.unlink()
    launcher.wait_for("reloaded: started b")

    begin_a_slow_reload("third")
    children = psutil.Process(launcher.process.pid).children()
    (site.folder / "a.drained").unlink()
    launcher.process.send_signal(signal.SIGTERM)
    launcher.wait_for("stopping once")
    in_hand.unlink()
    assert launcher.wait() == 0
    assert (site.folder / "a.drained").exists()
    assert not any(child.is_running() for child in children)


def test_a_new_agent_gets_its_rights_and_trust_and_what_cannot_work_is_refused_beforehand(site):
    demo = DemoSite(site.folder)
    demo.create()
    site.edit("shop.db", "CREATE TABLE people (id INTEGER PRIMARY KEY, name TEXT)")
    launcher = site.run()
    before = processes(launcher)

    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"[broker.bus]\nlisten = 'tcp://127.0.0.1:{taken.getsockname()[1]}'"
        refusal = reload(
            site, launcher, CONFIGURATION.replace('"debtors"', '"debitors"').replace("[broker.bus]", listen)
        )
    assert "no table 'debitors'" in refusal and "another program" in refusal
    assert processes(launcher) == before

    assert reload(site, launcher, CONFIGURATION + SHOP) == "reloaded: started shop; restarted bus, crm"
    assert processes(launcher)["erp"] == before["erp"]
    demo.edit("crm", "UPDATE customers SET last_name = 'Eze' WHERE id = 1")
    wait_until(lambda: ("Eze",) in site.query("shop.db", "SELECT name FROM people"))
    wait_until(demo.in_step)


def affected(tmp_path, before, after):
    """The actors whose view of the others differs between two files."""
    outlooks = []
    for text in before, after:
        (tmp_path / "zspa.toml").write_text(text)
        file = Configuration(tmp_path / "zspa.toml")
        outlooks.append({name: file.settings(name).outlook(file.site, name) for name in file.kinds})
    return {name for name, outlook in outlooks[0].items() if outlooks[1].get(name, outlook) != outlook}


def test_a_change_reaches_the_actors_that_it_concerns(tmp_path):
    fleet = CONFIGURATION + SHOP
    assert affected(tmp_path, fleet, fleet.replace('"200ms"', '"5s"')) == set()
    assert affected(tmp_path, fleet, CONFIGURATION + SHOP.replace('trust = ["crm"]', "")) == {"crm", "shop"}
    assert affected(tmp_path, fleet, fleet.replace('topic = "orders"', 'topic = "sales"')) == {"bus", "crm", "erp"}
    assert affected(tmp_path, fleet, f'{fleet}\n[hub.fleet]\nlisten = "127.0.0.1:{free_port()}"') == set()
    bank = "[broker.bus]\n[router.desk]\n[service.rates]\nclass = 'bank:Rates'\n"
    assert affected(tmp_path, bank, bank + "[service.loans]\nclass = 'bank:Loans'") == {"bus", "desk"}
    assert affected(tmp_path, bank, bank + "[actor.counter]\nclass = 'app:Counter'") == set()
