"""The command line of `scripts/bench`."""

import os
import pkgutil
import platform
import sys
from collections import defaultdict
from collections.abc import Mapping
from importlib import import_module

import click

from benchmarks import rows
from benchmarks.table import OURS, print_figure
from benchmarks.trial import NotInstalled, Trial

ROWS = {
    row.name: row
    for module in pkgutil.iter_modules(rows.__path__)
    for row in import_module(f"{rows.__name__}.{module.name}").ROWS
}


@click.command(epilog="\b\nRows:\n" + "\n".join(f"  {row.name:<16}{row.about}" for row in ROWS.values()))
@click.argument("names", nargs=-1, type=click.Choice(list(ROWS)), metavar="[ROW]...")
@click.option("--runs", type=click.IntRange(min=1), default=5, show_default=True, help="Runs of each contender.")
@click.option("--scale", type=click.FloatRange(min=0, min_open=True), default=1.0, help="Multiplies the jobs' sizes.")
@click.option("--no-peers", is_flag=True, help="Measure zspa alone.")
@click.option("--dir", "folder", type=click.Path(exists=True, file_okay=False), help="A folder on the disk to use.")
@click.option("--check", is_flag=True, help="Exit with 1 if a goal is missed.")
def main(names, runs, scale, no_peers, folder, check):
    """Measure the named rows, or all: zspa and its peers in turns, as the median of several runs with the spread."""
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    if scale != 1:
        print(f"Sizes are scaled by {scale:g}. The goals are meant for the full sizes.")
    met = []
    for row in (ROWS[name] for name in names or ROWS):
        print(f"\n{row.name}: {row.about}", flush=True)
        contenders = {OURS: row.ours, **({} if no_peers else row.peers)}
        samples = _measure(row, contenders, runs, scale, folder)
        met += [print_figure(figure, samples[figure.name]) for figure in row.figures]
    sys.exit(check and not all(met))


def _measure(row, contenders, runs, scale, folder):
    """Samples by figure and contender. Contenders take turns, so that a busy spell of the machine hits all alike."""
    samples = defaultdict(lambda: defaultdict(list))
    for _ in range(runs):
        for name, contender in list(contenders.items()):
            try:
                with Trial(scale, folder) as trial:
                    result = contender(trial)
            except NotInstalled as reason:
                print(f"  left out {name}: {reason}")
                del contenders[name]
                continue
            for figure, values in (result if isinstance(result, Mapping) else {row.figures[0].name: result}).items():
                samples[figure][name] += values if isinstance(values, list) else [values]
    return samples


if __name__ == "__main__":
    main(prog_name="scripts/bench")
