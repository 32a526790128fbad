"""What zspa costs before it does anything: `--help`, the start of a small site, and that site at rest."""

import signal
import subprocess
import sys
import time

import psutil

from benchmarks.broker import ZSPA_NODE, resident_megabytes
from benchmarks.row import Row, cost
from zspa.cli.commands.demo.site import CONFIGURATION, DemoSite

_CALLS = 10
_SETTLING_SECONDS = 3
_IDLE_SECONDS = 10


def _milliseconds(trial, *command):
    samples = []
    for _ in range(trial.scaled(_CALLS)):
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        samples.append(1000 * (time.perf_counter() - started))
    return samples


def help_(trial):
    return {"time": _milliseconds(trial, ZSPA_NODE, "--help")}


def import_click(trial):
    return {"time": _milliseconds(trial, sys.executable, "-c", "import click")}


def small_site(trial):
    """The demo's site with the default `poll`, on its very first start.

    Memory is the plain sum of the resident sets of the launcher and all its children, in millions of bytes. So each
    page of a shared library counts once for every process. The proportional figure counts it once.
    """
    site = DemoSite(trial.folder / "site")
    site.create(CONFIGURATION.replace('poll = "200ms"\n', ""))
    started = time.perf_counter()
    launcher = trial.enter_context(subprocess.Popen([ZSPA_NODE, "-c", site.file, "run"], stderr=subprocess.PIPE))
    trial.callback(launcher.send_signal, signal.SIGINT)
    if not any(b"ready: bus, crm, erp" in line for line in launcher.stderr):
        raise RuntimeError("the site did not start")
    ready_seconds = time.perf_counter() - started
    while not site.in_step():
        if time.perf_counter() - started > 60:
            raise RuntimeError("the site did not get in step")
        time.sleep(0.1)
    time.sleep(trial.scaled(_SETTLING_SECONDS))
    processes = [psutil.Process(launcher.pid), *psutil.Process(launcher.pid).children(recursive=True)]
    before, seconds = _cpu_seconds(processes), trial.scaled(_IDLE_SECONDS)
    time.sleep(seconds)
    return {
        "ready": ready_seconds,
        "idle share of one core": 100 * (_cpu_seconds(processes) - before) / seconds,
        "idle memory, resident": sum(map(resident_megabytes, processes)),
        "idle memory, proportional": sum(_proportional_bytes(process) for process in processes) / 1e6,
    }


def _cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def _proportional_bytes(process):
    """macOS tells only what is the process's alone."""
    memory = process.memory_full_info()
    return getattr(memory, "pss", memory.uss)


ROWS = [
    Row(
        "help",
        "`zspa-node --help`, beside a Python that only imports click",
        [cost("time", "ms", ratio=1 / 3)],
        help_,
        {"import click": import_click},
    ),
    Row(
        "startup",
        "a launcher, a broker and two agents on SQLite: until ready, then idle, summed over the four processes",
        [
            cost("ready", "s", bound=2),
            cost("idle share of one core", "%", bound=2),
            cost("idle memory, resident", "MB", bound=200),
            cost("idle memory, proportional", "MB"),
        ],
        small_site,
    ),
]
