"""`run`, `status` and the command line, with a kind of actor that the launcher has never heard of."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import zspa
from tests import toy
from tests.sites import ZSPA_NODE, example, has_ended, wait_until


@pytest.fixture
def site(site):
    toy.offer_to(site)
    site.configure("[toy.a]\n[toy.b]")
    return site


def test_each_actor_gets_a_process_and_no_secret_is_in_its_arguments(site):
    site.configure("[toy.a]\nword = '${env:WORD}'\n[toy.b]")
    site.env["WORD"] = "hunter2"
    launcher = site.run()
    del site.env["WORD"]
    statuses = site.json("status")
    children = psutil.Process(launcher.process.pid).children()
    assert {status["details"]["process"] for status in statuses} == {child.pid for child in children}
    assert [(status["running"], status["pid"]) for status in statuses] == [(True, site.pid(name)) for name in "ab"]
    assert statuses[0]["details"]["word"] == "hunter2"
    assert not any("hunter2" in argument for child in children for argument in child.cmdline())
    assert (launcher.stop(), launcher.stdout) == (0, "")
    assert all(map(has_ended, children))


def test_a_stopped_actor_answers_without_beginning(site):
    site.run("a")
    assert [(status["name"], status["running"]) for status in site.json("status")] == [("a", True), ("b", False)]
    assert [path.name for path in site.folder.glob("*.began")] == ["a.began"]
    assert "b (toy, stopped): playing\n" in (shown := site.node("status", "b").stdout)
    assert "disk: 1.5 MB" in shown


def test_a_command_names_the_contact_that_a_running_actor_has_lost(site):
    site.run()
    (contact := site.folder / "state/a/contact.json").unlink()
    lost, other = site.json("status", status=1)
    assert (str(contact) in lost["problems"][0], other["problems"]) == (True, [])


def test_commands_at_once_on_stopped_actors_all_get_their_answers(site):
    site.configure("[toy.a]\nflaw = 'slow'\n[toy.b]")
    commands = [site.start("status") for _ in range(5)]
    assert [(command.wait(), command.stderr) for command in commands] == [(0, "")] * 5


def test_run_once_goes_on_until_a_whole_round_changes_nothing(site):
    site.configure("[toy.a]\nrounds = 2\n[toy.b]")
    assert [status["details"]["rounds"] for status in site.json("run", "--once")] == [[True, False, False]] * 2
    assert not list(site.folder.glob("*.began"))


def test_what_needs_a_person_exits_with_3(site):
    site.configure("[toy.a]\nflaw = 'needy'")
    assert "needs a person: wants a hug" in site.node("run", "--once", status=3).stdout
    assert site.json("status", status=3)[0]["attention"] == ["wants a hug"]


def test_run_once_exits_with_1_for_what_it_cannot_reach_and_lets_the_others_finish(site):
    site.configure("[toy.a]\nflaw = 'unreachable'\n[toy.b]\nrounds = 3\n[toy.c]\nflaw = 'needy'")
    failed, finished, _ = site.json("run", "--once", status=1)
    assert failed["problems"] == ["the toy shop is closed"]
    assert len(finished["details"]["rounds"]) == 4


def test_run_once_exits_with_1_when_an_actor_dies(site):
    site.configure("[toy.a]\nflaw = 'dies'")
    assert "a ended with exit status 7" in site.node("run", "--once", status=1).stderr


@pytest.mark.parametrize("arguments", [["run"], ["run", "--once"]])
def test_a_setting_that_its_actor_finds_wrong_exits_with_2(site, arguments):
    site.configure("[toy.a]\nflaw = 'wrong'\n[toy.b]")
    assert f"error: {site.file}: toy.a.parts[2].name: the shop has no" in site.node(*arguments, status=2).stderr


def test_an_actor_that_cannot_start_ends_run(site):
    (site.folder / "b.broken").touch()
    assert "error: b: the toy is broken" in site.node("run", status=1).stderr


def test_c2_a_second_launcher_is_refused_by_name_and_disturbs_nothing(site):
    first = site.run()
    before = site.pid("a")
    refusal = site.node("run", status=1).stderr
    assert f"{site.folder / 'state/a'} is in use by process {first.process.pid}" in refusal
    assert site.json("status")[0]["pid"] == before


async def test_c2_a_state_folder_that_a_program_holds_is_refused_by_name(site):
    async with zspa.Node(site.folder / "state/b"):
        refusal = site.node("run", status=1).stderr
    assert f"{site.folder / 'state/b'} is in use by process {psutil.Process().pid}" in refusal


def test_c6_ctrl_c_ends_an_actor_that_will_not_stop(site):
    site.configure("[toy.a]\nflaw = 'deaf'")
    launcher = site.run()
    actor, pressed = psutil.Process(site.pid("a")), time.monotonic()
    assert launcher.stop(signal.SIGINT) == 0
    assert time.monotonic() - pressed < 2
    assert has_ended(actor)


def test_c7_a_killed_launcher_leaves_no_orphan_running_or_stopped_and_the_next_one_starts(site):
    launcher = site.run()
    actors = psutil.Process(launcher.process.pid).children()
    actors[0].suspend()
    wait_until(lambda: actors[0].status() == psutil.STATUS_STOPPED)
    launcher.stop(signal.SIGKILL)
    site.run()
    wait_until(lambda: all(map(has_ended, actors)))


def test_c8_an_actor_that_keeps_dying_is_restarted_with_back_off_while_the_others_run_on(site):
    launcher = site.run()
    other = site.pid("b")
    (site.folder / "a.broken").touch()
    psutil.Process(site.pid("a")).kill()
    launcher.wait_for("a was killed by signal 9; starting it again in 0.5 s")
    launcher.wait_for("a: the toy is broken; starting it again in 1 s")
    failing, healthy = site.json("status", status=1)
    assert "the toy is broken" in failing["problems"][0]
    assert (failing["running"], healthy["running"], healthy["problems"]) == (False, True, [])
    (site.folder / "a.broken").unlink()
    launcher.wait_for("a is running again")
    assert [status["pid"] for status in site.json("status")] == [site.pid("a"), other]


def test_c8_an_actor_that_starts_and_dies_again_and_again_is_unhealthy_while_it_is_up(site):
    site.configure("[toy.a]")
    launcher = site.run()
    for count in 1, 2, 3:
        psutil.Process(site.pid("a")).kill()
        wait_until(lambda count=count: launcher.stderr.count("a is running again") == count)
    assert "a was killed by signal 9; starting it again in 2 s" in launcher.stderr
    [status] = site.json("status", status=1)
    assert status["running"]
    assert "has ended 3 times in a row" in status["problems"][0]


def test_sigterm_waits_for_the_work_in_hand_and_a_second_signal_does_not(site):
    launcher = site.run()
    for name in "ab":
        (site.folder / f"{name}.in-hand").touch()
    launcher.process.terminate()
    wait_until(lambda: len(list(site.folder.glob("*.draining"))) == 2)
    (site.folder / "a.in-hand").unlink()
    wait_until((site.folder / "a.drained").exists)
    assert launcher.process.poll() is None
    assert launcher.stop() == 0
    assert not (site.folder / "b.drained").exists()


def test_the_operator_key_of_an_earlier_run_is_replaced(site):
    keys = []
    for _ in range(2):
        site.node("status")
        keys.append((site.folder / "state/.operator").read_bytes())
    assert keys[0] != keys[1]
    assert not any(path.stat().st_mode & 0o077 for path in [site.folder / "state", site.folder / "state/.operator"])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can use another user's files")
def test_root_leaves_no_files_in_another_users_state_folder(site):
    site.node("status", "a")
    os.chown(site.folder / "state/.operator", 4321, 4321)
    assert "sudo -u '#4321'" in site.node("status", status=1).stderr
    assert not (site.folder / "state/b/asking.lock").exists()
    assert "sudo -u '#4321'" in site.node("secrets", "set", "word", stdin="hunter2", status=1).stderr
    assert not (site.folder / "state/.secrets").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can use another user's files")
def test_root_does_not_take_over_another_users_secrets_by_bringing_them_under_a_passphrase(site):
    site.node("status")
    for path in (state := site.folder / "state", *state.rglob("*")):
        os.chown(path, 4321, 4321)
    site.configure("secrets.passphrase = 'new'\n[toy.a]")
    assert "sudo -u '#4321'" in site.node("check", status=1).stdout
    assert [path for path in state.rglob("*") if path.stat().st_uid != 4321] == []


def test_the_manuals_own_kind_runs(site, tmp_path):
    source = example("docs/configuration.md", "python")
    (tmp_path / "plugins/myclock.py").write_text(source)
    (tmp_path / "plugins/toy-1.dist-info/entry_points.txt").write_text("[zspa.kinds]\nclock = myclock:ClockSettings")
    site.configure("[clock.wall]\ninterval = '10ms'")
    site.run()
    wait_until(lambda: site.json("status")[0]["summary"] != "0 ticks")


def test_the_file_is_named_by_the_option_then_the_environment(site):
    (site.folder / "etc").mkdir()
    for name in ("option", "variable"):
        (site.folder / f"etc/{name}.toml").write_text(f"[toy.{name}]")
    site.env["ZSPA_CONFIG"] = "etc/variable.toml"
    assert site.json("status")[0]["name"] == "variable"
    assert site.json("-c", "etc/option.toml", "status")[0]["name"] == "option"
    assert (site.folder / "etc/state/option").is_dir()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["stauts"], "did you mean 'status'?"),
        (["run", "c"], "has no actor 'c'; choose from a, b"),
        (["run", "--json"], "--json needs --once"),
        (["-c", "nothing.toml", "status"], "there is no file"),
        (["-c", ".", "status"], "Is a directory"),
        (["publish", "orders", "x"], "has no broker"),
        (["publish", "orders", b"\xff"], "is not UTF-8 text"),
    ],
)
def test_wrong_usage_exits_with_2_and_says_why(site, arguments, message):
    done = site.node(*arguments, status=2)
    assert message in done.stderr
    assert not done.stdout


def imported_by(*arguments):
    trace = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, text=True, input="")
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in trace.stderr.splitlines()}


def test_help_imports_nothing_heavy():
    modules = imported_by(ZSPA_NODE, "--help")
    assert "click" in modules
    assert not modules & {"asyncio", "msgspec", "nacl", "pydantic", "rich", "sqlalchemy", "zmq"}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what a process has mapped")
def test_a_launcher_carries_no_library_of_its_actors(site):
    site.configure("[broker.bus]")
    mapped = " ".join(each.path for each in psutil.Process(site.run().process.pid).memory_maps())
    assert "msgspec" in mapped
    assert not [library for library in ("_ssl", "_hashlib", "_sodium", "pydantic", "zmq") if library in mapped]


def test_a_broker_process_imports_nothing_that_only_others_need():
    modules = imported_by("-c", "import zspa.cli.launching.host, brokers.native.settings, brokers.native.server.actor")
    assert "sqlite3" in modules
    assert not modules & {"click", "jinja2", "rich", "sqlalchemy"}
