"""`zspa-node status`."""

import asyncio
import shutil
import sys
import time
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from zspa.actors.tasks import all_of
from zspa.cli.commands.command import FAILED, INTERRUPTED, NEEDS_A_PERSON, load_configuration, until_stopped
from zspa.cli.diagnosis.disk import Room
from zspa.cli.diagnosis.health import ActorStatus, status_of
from zspa.cli.diagnosis.status_screen import screen
from zspa.cli.file.configuration import Configuration
from zspa.cli.logs import LogStyle, log_to_standard_error
from zspa.cli.output import cell, heading, json_option, show_json, show_table
from zspa.cli.reaching.operator import Operator
from zspa.cli.terminal import one_line, say, show
from zspa.errors import Error

_WATCH_SECONDS = 2
_NOT_RUNNING = "it is not running; start `zspa-node run`"


class _Request(msgspec.Struct, frozen=True):
    actors: Sequence[str]
    details: bool
    running: bool
    as_json: bool


@click.command()
@click.argument("actors", nargs=-1, metavar="[ACTOR]...")
@click.option("--details", is_flag=True, help="Show all that each actor knows, records' keys and values too.")
@click.option("--watch", is_flag=True, help="Show it afresh every 2 s, until Ctrl-C.")
@click.option("--running", is_flag=True, help="Count a stopped actor as failing. For monitors.")
@json_option
def status(watch: bool, **options: Any) -> int:
    """Show how the file's actors, or those named, are doing, whether or not they run.

    Exits with 1 if anything is failing, and else with 3 if anything needs a person.
    """
    log_to_standard_error("zspa-node", LogStyle())
    result = until_stopped((_watch if watch else _once)(load_configuration(), _Request(**options)))
    return INTERRUPTED if result is None else result


async def _once(configuration: Configuration, request: _Request) -> int:
    statuses = await _gather(configuration, request)
    _show(configuration, statuses, request)
    return exit_status(statuses)


async def _watch(configuration: Configuration, request: _Request) -> int:
    """A mistake at the start ends it. Later ones are shown, since somebody may be in the middle of a repair."""
    statuses: list[ActorStatus] | Error = await _gather(configuration, request)
    while True:
        if not request.as_json:
            click.clear()
        if isinstance(statuses, Error):
            say(f"error: {statuses}")
        elif request.as_json:
            show(msgspec.json.encode(statuses).decode())
        else:
            _show(configuration, statuses, request)
            print(time.strftime("%Y-%m-%d %H:%M:%S; Ctrl-C ends this"), end=" " if sys.stdout.isatty() else "\n\n")
            sys.stdout.flush()
        await asyncio.sleep(_WATCH_SECONDS)
        try:
            configuration = Configuration(configuration.file)
            statuses = await _gather(configuration, request)
        except Error as error:
            statuses = error


async def _gather(configuration: Configuration, request: _Request) -> list[ActorStatus]:
    actors = configuration.chosen(request.actors)
    # Left again at once, so that watching does not keep a stopped broker at work.
    async with Operator(configuration) as operator:
        statuses = await all_of(status_of(operator, actor, records=request.details) for actor in actors)
    for each in statuses:
        if request.running and not each.running:
            each.problems.insert(0, _NOT_RUNNING)
    return statuses


def _show(configuration: Configuration, statuses: list[ActorStatus], request: _Request) -> None:
    if request.as_json or request.details or request.actors:
        show_statuses(statuses, request.as_json, details=True)
    else:
        show("\n".join(screen(statuses, Room.at(configuration.state), time.time(), shutil.get_terminal_size())))


def exit_status(statuses: Sequence[ActorStatus]) -> int:
    if any(status.problems for status in statuses):
        return FAILED
    return NEEDS_A_PERSON if any(status.attention for status in statuses) else 0


def show_statuses(statuses: Sequence[ActorStatus], as_json: bool, *, details: bool) -> None:
    """Actor by actor, with nothing left out."""
    if as_json:
        show_json(statuses)
        return
    for status in statuses:
        state = f"running as process {status.pid}" if status.running else "stopped"
        label = f"{status.name} ({status.kind}, {state})" if details else status.name
        show(one_line(f"{label}: {status.summary}"))
        for title, texts in (
            ("failing", status.problems),
            ("needs a person", status.attention),
            ("note", status.remarks),
        ):
            for text in texts:
                show(one_line(f"  {title}: {text}"))
        if details:
            _show_details(status.details)


def _show_details(details: dict[str, Any]) -> None:
    for name, value in details.items():
        if value and isinstance(value, list) and all(isinstance(row, dict) for row in value):
            show(one_line(f"  {heading(name)}:"))
            show_table(value, indent=4)
        elif value not in ([], {}):
            show(one_line(f"  {heading(name)}: {cell(name, value)}"))
    show("")
