"""Two agents and a broker as users run them, sealed, from SQLite to SQLite."""

import sqlite3
import time
from contextlib import closing
from functools import partial
from statistics import quantiles

from benchmarks.agent_site import ROWS_IN_TABLE, copy, loaded_site, new_customers
from benchmarks.broker import ZSPA_NODE
from benchmarks.customers import Customers
from benchmarks.growth import growth_figures, with_growth
from benchmarks.peers import dlt_merge
from benchmarks.row import Figure, Row, cost

_CHANGED_ROWS = 1000
_EDITS = 300
_LONGEST_EDIT_SECONDS = 120
_DLT, _DLT_ARROW = "dlt sql_table, merge", "dlt sql_table, merge, pyarrow"
_TIME, _MEMORY = "time, without the start", "most memory of an agent"
_MEMORIES = {"source": "most memory of the publisher", "target": "most memory of the receiver"}
_MEMORY_FIGURES = [cost(name, "MB", bound=200) for name in _MEMORIES.values()]


def first_load(trial):
    sizes = 1, trial.scaled(ROWS_IN_TABLE / 10), trial.scaled(ROWS_IN_TABLE)
    start, *sites = (trial.kept(loaded_site, rows, anew=True) for rows in sizes)
    costs = (
        {_TIME: site.seconds[-1] - start.seconds[-1], _MEMORY: max(site.most_megabytes.values())} for site in sites
    )
    return {"throughput": sizes[-1] / sites[-1].seconds[-1]} | _memories(sites[-1]) | with_growth(*costs)


def changed_rows(trial):
    site = trial.kept(loaded_site, trial.scaled(ROWS_IN_TABLE))
    site.customers.change(trial.scaled(_CHANGED_ROWS))
    return {"time": site.run_once().verified().seconds[-1]} | _memories(site)


def _memories(site):
    return {name: site.most_megabytes[agent] for agent, name in _MEMORIES.items()}


def dlt_first_load(backend, trial):
    customers, seconds = trial.kept(_loaded_by_dlt, backend, anew=True)
    return customers.rows / seconds


def dlt_changed_rows(backend, trial):
    customers, _ = trial.kept(_loaded_by_dlt, backend)
    customers.change(trial.scaled(_CHANGED_ROWS))
    return dlt_merge.load_seconds(trial, customers, backend)


def _loaded_by_dlt(trial, backend):
    customers = Customers(trial.folder, trial.scaled(ROWS_IN_TABLE))
    return customers, dlt_merge.load_seconds(trial, customers, backend)


def edit_latency(trial):
    site = trial.kept(_site_with_triggers)
    trial.start(ZSPA_NODE, "-c", site.file, "run")
    databases = (sqlite3.connect(path, isolation_level=None) for path in (site.customers.source, site.customers.target))
    source, target = (trial.enter_context(closing(database)) for database in databases)
    # The first edit waits for the processes to start.
    keys = site.customers.some_keys(trial.scaled(_EDITS) + 2)
    _, *latencies = (_time_edit(source, target, key) for key in keys)
    percentiles = quantiles(latencies, n=100, method="inclusive")
    return {"median": percentiles[49], "99th percentile": percentiles[98]}


def _site_with_triggers(trial):
    return copy(trial.folder, new_customers(trial.folder, trial.scaled(ROWS_IN_TABLE)), capture="triggers").verified()


def _time_edit(source, target, key):
    # Spread out, or each edit would meet the agent at the same point of its cycle.
    time.sleep(key % 50 / 1000)
    started = time.monotonic()
    edit = f"Moved at {started}", key
    source.execute("UPDATE customers SET city = ? WHERE id = ?", edit)
    while not target.execute("SELECT 1 FROM customers WHERE city = ? AND id = ?", edit).fetchall():
        if time.monotonic() - started > _LONGEST_EDIT_SECONDS:
            raise RuntimeError(f"the edit of row {key} did not arrive")
        time.sleep(0.001)
    return 1000 * (time.monotonic() - started)


ROWS = [
    Row(
        "first-load",
        "a million rows of five columns from SQLite to SQLite, sealed, with `run --once`",
        [Figure("throughput", "rows/s", ratio=1), *_MEMORY_FIGURES, *growth_figures({_TIME: "s", _MEMORY: "MB"})],
        first_load,
        {_DLT: partial(dlt_first_load, "sqlalchemy"), _DLT_ARROW: partial(dlt_first_load, "pyarrow")},
    ),
    Row(
        "changed-rows",
        "1,000 changed rows among that million, found without triggers; dlt reloads them all",
        [cost("time", "s", ratio=5), *_MEMORY_FIGURES],
        changed_rows,
        {_DLT_ARROW: partial(dlt_changed_rows, "pyarrow")},
    ),
    Row(
        "edit-latency",
        f"from an edit among that million to its arrival, with triggers, {_EDITS} times a run",
        [cost("median", "ms"), cost("99th percentile", "ms", bound=100)],
        edit_latency,
    ),
]
