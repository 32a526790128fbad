"""The agents' other jobs, each at a size and at ten times that size."""

import math
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import NamedTuple

from benchmarks import solutions
from benchmarks.agent_site import SOURCE, TARGET, Site, agent, copy, new_customers, publish, receive
from benchmarks.growth import MOST_GROWTH
from benchmarks.row import Figure, Row, cost
from benchmarks.trial import free_port

_SPEED, _TIME, _MEMORY, _MEMORY_GROWTH = (
    "throughput, without the start",
    "time for ten times the rows, without the start",
    "most memory of an agent",
    "memory for ten times the rows",
)
_SCANNED = cost("rows that the server scans for each record", "rows")
_MATCH = 'match = ["email"]'
_HALF = "SELECT email FROM {} WHERE id % 2 ORDER BY balance"


class Run(NamedTuple):
    """One way of a job, and the figures that only this job has."""

    site: Site
    figures: Mapping[str, float] = {}


def there_and_back(folder, customers, solution):
    """What comes back from the solution shows that both ways were right."""
    writing = copy(folder / "in", customers, f"sqlite:///{customers.source}", solution)
    reading = copy(folder / "out", customers, solution, f"sqlite:///{customers.target}").verified()
    return Run(writing), Run(reading)


def csv(trial):
    return lambda folder, rows: there_and_back(folder, new_customers(folder, rows), f"csv:{folder}/customers.csv")


def guids(trial):
    def job(folder, rows):
        customers, file = new_customers(folder, rows), folder / "customers.csv"
        customers.export_with_guids(file)
        return [Run(copy(folder, customers, f"csv:{file}").verified())]

    return job


def postgresql(trial):
    server = solutions.postgresql(trial, free_port())

    def job(folder, rows):
        customers = new_customers(folder, rows)
        return there_and_back(folder, customers, solutions.new_database(server, folder.name, customers.create_table))

    return job


def rest(trial, side):
    def job(folder, rows):
        customers = new_customers(folder, rows)
        url = solutions.rest_api(trial, free_port(), getattr(customers, side))
        return [Run(copy(folder, customers, **{side: url}).verified())]

    return job


def wide(trial):
    return lambda folder, rows: [Run(copy(folder, new_customers(folder, rows, columns=200)).verified())]


def matched(folder, customers, solution):
    sender = agent("source", SOURCE, publish(customers.fields))
    return Site(folder, customers, sender, agent("target", solution, receive(customers.fields, _MATCH))).run_once()


def match(trial):
    def job(folder, rows):
        customers = new_customers(folder, rows)
        customers.alter(f"INSERT INTO target.customers (email) {_HALF.format('source.customers')}")
        return [Run(matched(folder, customers, TARGET).verified())]

    return job


def match_postgresql(trial):
    server = solutions.postgresql(trial, free_port())
    import psycopg

    def job(folder, rows):
        customers = new_customers(folder, rows)
        url = solutions.new_database(server, folder.name, customers.create_table.replace("INTEGER", "SERIAL"))
        with psycopg.connect(url, autocommit=True) as server_side, closing(sqlite3.connect(customers.source)) as source:
            half = [email for (email,) in source.execute(_HALF.format("customers"))]
            server_side.execute("INSERT INTO customers (email) SELECT unnest(%s::text[])", [half])
            # Or the server would do it in the middle of the job.
            server_side.execute("VACUUM ANALYZE")
            site = matched(folder, customers, url)
            [(scanned,)] = server_side.execute(
                "SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 'customers'"
            )
            with closing(sqlite3.connect(customers.target)) as target, target:
                found = server_side.execute("SELECT * FROM customers")
                target.executemany("INSERT INTO customers VALUES (?, ?, ?, ?, ?)", found)
        return [Run(site.verified(), {_SCANNED.name: scanned / rows})]

    return job


def two_way(trial):
    def job(folder, rows):
        customers = new_customers(folder, rows)
        customers.alter("""
            INSERT INTO target.customers SELECT * FROM source.customers WHERE id % 3;
            DELETE FROM source.customers WHERE id % 3 = 2;
            CREATE INDEX source.by_email ON customers (email);
            CREATE INDEX target.by_email ON customers (email);
        """)
        blocks = publish(customers.fields), receive(customers.fields, _MATCH)
        agents = agent("source", SOURCE, *blocks), agent("target", TARGET, *blocks)
        return [Run(Site(folder, customers, *agents).run_once().verified())]

    return job


def _starts(trial, prepare):
    """How long a job of one row takes in each way. The shorter of two, as the first may have to compile modules."""
    with trial:
        job = prepare(trial)
        twice = [job(trial.folder / name, 1) for name in ("first", "second")]
    return [min(run.site.seconds[0] for run in way) for way in zip(*twice, strict=True)]


def _measure(prepare, rows, ways, trial):
    """`prepare` gives the job, which runs a site for each way."""
    starts, job, figures = trial.kept(_starts, prepare), prepare(trial), {}
    sizes = {"small": trial.scaled(rows / 10), "large": trial.scaled(rows)}
    runs = [job(trial.folder / name, size) for name, size in sizes.items()]
    for way, start, small, large in zip(ways, starts, *runs, strict=True):
        # A job that is lost in the noise of starting gives no figure.
        short, long = (max(run.site.seconds[0] - start, 0) or math.nan for run in (small, large))
        less, more = (max(run.site.most_megabytes.values()) for run in (small, large))
        found = {_SPEED: sizes["large"] / long, _TIME: long / short, _MEMORY: more, _MEMORY_GROWTH: more / less}
        figures |= {way + name: value for name, value in found.items()} | large.figures
    return figures


def _row(name, about, prepare, rows, ways=("",), own_figures=()):
    figures = [
        figure
        for way in ways
        for figure in (
            Figure(way + _SPEED, "rows/s"),
            cost(way + _TIME, "x", bound=MOST_GROWTH),
            cost(way + _MEMORY, "MB"),
            cost(way + _MEMORY_GROWTH, "x", bound=10),
        )
    ]
    about = f"{rows // 10:,} and {rows:,} rows {about}"
    return Row(name, about, [*figures, *own_figures], partial(_measure, prepare, rows, ways))


_BOTH_WAYS = "writing: ", "reading: "

ROWS = [
    _row("csv", "from SQLite into a CSV file, and back", csv, 150_000, _BOTH_WAYS),
    _row("guids", "from a CSV file whose keys are in no order, into SQLite", guids, 500_000),
    _row("postgresql", "from SQLite into PostgreSQL, and back", postgresql, 50_000, _BOTH_WAYS),
    _row("rest-read", "from a REST API, 500 to a page, into SQLite", partial(rest, side="source"), 50_000),
    _row("rest-write", "from SQLite into a REST API", partial(rest, side="target"), 2000),
    _row("wide", "of 200 columns, from SQLite to SQLite", wide, 10_000),
    _row("match", "matched on a column without an index; the receiver has half of them", match, 100_000),
    _row("match-postgres", "matched in the same way in PostgreSQL", match_postgresql, 120_000, own_figures=[_SCANNED]),
    _row("two-way", "synced both ways; each side has a third of its own, and a third is shared", two_way, 30_000),
]
