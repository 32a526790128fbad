"""`zspa-node publish` and `zspa-node tail` in a shell's pipes."""

import subprocess
import time

import psutil

from benchmarks.broker import ZSPA_NODE, Broker, resident_megabytes
from benchmarks.growth import growth_figures, with_growth
from benchmarks.pipeline import TOPIC
from benchmarks.row import Row

_LINES = 300_000
_LINE = '{"order": 1042, "customer": "Müller & Söhne", "items": ["tea", "jam"], "total": "17.50"}'
_STEPS = ("publish", "tail", "tail --json")
_TIME, _MEMORY = "{}: time, without the start", "{}: most memory"


def pipes(trial):
    """One line shows how long starting takes."""
    start, *jobs = (_through_pipes(trial, lines) for lines in (1, trial.scaled(_LINES / 10), trial.scaled(_LINES)))
    return with_growth(*(_costs(job, start) for job in jobs))


def _costs(job, start):
    times = {_TIME.format(step): job[step][0] - start[step][0] for step in _STEPS}
    return times | {_MEMORY.format(step): job[step][1] for step in _STEPS}


def _through_pipes(outer, lines):
    """The seconds, with its start, and the most megabytes of each step."""
    with outer.apart() as trial:
        Broker(trial)
        file = trial.folder / "lines"
        file.write_text(f"{_LINE}\n" * lines)
        with subprocess.Popen(["cat", file], stdout=subprocess.PIPE) as source:
            costs = {"publish": _run(trial, "publish", stdin=source.stdout, stderr=subprocess.DEVNULL)}
        for step in _STEPS[1:]:
            with subprocess.Popen(["wc", "-l"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as counter:
                costs[step] = _run(trial, f"{step} --count {lines}", stdout=counter.stdin)
                assert int(counter.communicate()[0]) == lines
        return costs


def _run(trial, words, **streams):
    started, megabytes = time.monotonic(), 0
    with psutil.Popen([ZSPA_NODE, *words.split(), TOPIC], cwd=trial.folder, **streams) as command:
        while command.poll() is None:
            megabytes = max(megabytes, resident_megabytes(command))
            time.sleep(0.01)
    assert command.returncode == 0, f"zspa-node {words} failed"
    return time.monotonic() - started, megabytes


ROWS = [
    Row(
        "pipes",
        f"{_LINES:,} lines through `publish` and `tail`, and the growth from a tenth of that",
        growth_figures({name.format(step): unit for step in _STEPS for name, unit in [(_TIME, "s"), (_MEMORY, "MB")]}),
        pipes,
    )
]
