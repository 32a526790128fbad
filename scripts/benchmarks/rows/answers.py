"""How long a person waits for a running agent's answers."""

import json
import time
from functools import partial
from urllib.request import Request, urlopen

import psutil

from benchmarks.agent_site import ROWS_IN_TABLE, agent_process, loaded_site
from benchmarks.broker import ZSPA_NODE, memory_samples, zspa_node
from benchmarks.growth import growth_figures, with_growth
from benchmarks.row import Row

_START_SECONDS = 120
_MEMORY = "most memory of an agent"


def answers(trial):
    sites = (trial.kept(loaded_site, trial.scaled(rows)) for rows in (ROWS_IN_TABLE / 10, ROWS_IN_TABLE))
    return with_growth(*(_ask_all(trial, site.file.parent) for site in sites))


def _trace(agent, folder):
    if "customers 1" not in (history := zspa_node(folder, "trace", agent, "Customer", "1")):
        raise RuntimeError(history)


def _page(agent, folder):
    entrance = json.loads((folder / "state" / agent / "workbench.json").read_text())
    headers = {"Authorization": f"Bearer {entrance['token']}"}
    with urlopen(Request(f"{entrance['url'].rstrip('/')}/view", headers=headers)) as view:
        json.load(view)


_QUESTIONS = {
    "status": lambda folder: zspa_node(folder, "status"),
    "trace at the publisher": partial(_trace, "source"),
    "trace at the receiver": partial(_trace, "target"),
    "drift": lambda folder: zspa_node(folder, "drift", "target"),
    "the publisher's page": partial(_page, "source"),
    "the receiver's page": partial(_page, "target"),
}


def _ask_all(outer, folder):
    with outer.apart() as trial:
        launcher = trial.start(ZSPA_NODE, "-c", folder / "zspa.toml", "run")
        _wait_until_idle(launcher)
        # The first look starts the web server.
        _page("source", folder)
        with (
            memory_samples(agent_process(folder, "source")) as publisher,
            memory_samples(agent_process(folder, "target")) as receiver,
        ):
            seconds = {question: _seconds(ask, folder) for question, ask in _QUESTIONS.items()}
    return seconds | {_MEMORY: max(*publisher, *receiver)}


def _wait_until_idle(launcher):
    """The publisher begins by listing its table."""
    before, deadline = None, time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.5)
        actors = psutil.Process(launcher.pid).children()
        spent = sum(actor.cpu_times().user for actor in actors)
        if actors and before and spent - before < 0.03:
            return
        before = spent
    raise RuntimeError("the agents do not come to rest")


def _seconds(ask, folder):
    started = time.monotonic()
    ask(folder)
    return time.monotonic() - started


ROWS = [
    Row(
        "agent-answers",
        "`status`, `trace`, `drift` and the workbenches at a million records, and against 100,000",
        growth_figures(dict.fromkeys(_QUESTIONS, "s") | {_MEMORY: "MB"}),
        answers,
    )
]
