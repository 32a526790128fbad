"""An actor that hangs is started again, and one that is busy or was suspended is left alone."""

import signal
import time

import psutil
import pytest

from tests import toy
from tests.sites import has_ended, wait_until

TILL = """
import os, time, zspa

class Till(zspa.SimpleConnector):
    def rows(self, table, columns):
        if os.path.exists("jammed"):
            os.remove("jammed")
            time.sleep(100)
        return []
"""
PARENT = """
import multiprocessing, subprocess, time, zspa

class Parent(zspa.Actor):
    async def on_start(self):
        subprocess.Popen(["sleep", "100"])
        multiprocessing.get_context("fork").Process(target=time.sleep, args=[100], daemon=True).start()
"""


@pytest.fixture
def site(site):
    toy.offer_to(site)
    site.configure("[run]\nhung_after = '500ms'\n[toy.a]")
    return site


def test_a_stopped_process_and_a_blocked_event_loop_are_killed_and_started_again(site):
    launcher = site.run()
    for count, hang in enumerate(
        [lambda: psutil.Process(site.pid("a")).suspend(), (site.folder / "a.blocks").touch], 1
    ):
        before = site.pid("a")
        hang()
        wait_until(lambda count=count: launcher.stderr.count("a is running again") == count)
        assert launcher.stderr.count("a hung, with no sign of life for") == count
        assert not psutil.pid_exists(before)


def test_the_processes_that_a_dead_actor_has_started_end_with_it_and_do_not_hold_up_its_restart(site):
    site.configure("[run]\nhung_after = '2s'\n[actor.parent]\nclass = 'parent:Parent'")
    (site.folder / "parent.py").write_text(PARENT)
    launcher = site.run()
    host = psutil.Process(site.pid("parent"))
    program, fork = host.children()
    host.kill()
    launcher.wait_for("parent is running again")
    assert "parent was killed by signal 9" in launcher.stderr
    wait_until(lambda: has_ended(program) and has_ended(fork))


def test_a_thread_that_stays_in_one_call_restarts_its_agent_and_a_slow_one_does_not(site):
    site.configure("""
        [run]
        hung_after = "200ms"
        [toy.slow]
        [agent.stuck]
        solution = "python:till:Till"
        publish = [{ object = "Sale", topic = "sales", table = "sales", fields = ["total"] }]
    """)
    (site.folder / "till.py").write_text(TILL)
    (site.folder / "slow.seconds").write_text("5")
    launcher = site.run()
    (site.folder / "jammed").touch()
    (site.folder / "slow.thread-plods").touch()
    launcher.wait_for("stuck: hung: one of its threads has been in rows (till.py:8)")
    launcher.wait_for("stuck is running again")
    wait_until((site.folder / "slow.finished").exists)
    assert "slow: hung" not in launcher.stderr


def test_neither_a_busy_loop_nor_a_suspended_machine_is_taken_for_a_hang(site):
    (site.folder / "a.seconds").write_text("1.2")
    launcher = site.run()
    everything = [psutil.Process(launcher.process.pid), psutil.Process(site.pid("a"))]
    (site.folder / "a.computes").touch()
    wait_until((site.folder / "a.finished").exists)
    for process in everything:
        process.suspend()
    time.sleep(1.2)
    # The launcher last, or a pause between the two would be a real hang.
    for process in reversed(everything):
        process.resume()
    assert site.json("status")[0]["pid"] == everything[1].pid
    assert launcher.stop(signal.SIGTERM) == 0
    assert "hung" not in launcher.stderr
