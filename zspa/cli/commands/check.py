"""`zspa-node check`."""

import shutil
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

import click
import msgspec

from zspa.cli.commands.command import FAILED, INTERRUPTED, NEEDS_A_PERSON, load_configuration, until_stopped
from zspa.cli.commands.option_types import duration
from zspa.cli.diagnosis.check_file import Found, mistakes
from zspa.cli.diagnosis.check_site import SiteCheck
from zspa.cli.logs import LogStyle, log_to_standard_error
from zspa.cli.output import json_option, show_json, wrap
from zspa.cli.terminal import show
from zspa.errors import ConfigError
from zspa.kinds.backlogs import counted
from zspa.kinds.findings import Code, Finding

_WRONG_FILE = 2
_STATUSES: dict[Code, int] = {
    **dict.fromkeys(("ok", "note"), 0),
    **dict.fromkeys(("configuration", "missing-secret", "missing-table", "missing-column"), _WRONG_FILE),
    **dict.fromkeys(("does-nothing", "not-trusted", "little-disk", "needs-a-person"), NEEDS_A_PERSON),
}
"""Any other code is a failure."""


@click.command()
@click.argument("actors", nargs=-1, metavar="[ACTOR]...")
@click.option("--timeout", type=duration, default="10s", show_default=True, help="How long a solution may be silent.")
@json_option
def check(actors: Sequence[str], timeout: float, as_json: bool) -> int:
    """Validate the file, try every solution, domain, secret, hub and port, and say what to do about each fault.

    It changes nothing in a solution and publishes nothing. Exits with 2 if the file is wrong, else with 1 if
    anything fails, and else with 3 if anything needs a person.
    """
    log_to_standard_error("zspa-node", LogStyle())
    # A class of the user's own may print.
    with redirect_stdout(sys.stderr):
        found = _find(actors, timeout)
    if found is None:
        return INTERRUPTED
    if as_json:
        show_json([{"actor": actor, **msgspec.structs.asdict(finding)} for actor, finding in found])
    else:
        _show(found)
    statuses = {_STATUSES.get(finding.code, FAILED) for _, finding in found}
    return next((status for status in (_WRONG_FILE, FAILED, NEEDS_A_PERSON) if status in statuses), 0)


def _find(actors: Sequence[str], patience: float) -> list[Found] | None:
    """In the order of the file."""
    try:
        configuration = load_configuration()
    except ConfigError as error:
        return [(None, finding) for finding in mistakes(click.get_current_context().obj.absolute(), error)]
    for actor in actors:
        configuration.require(actor)
    found = until_stopped(SiteCheck(configuration, list(dict.fromkeys(actors or configuration.kinds)), patience).run())
    order = [None, *configuration.kinds]
    return found and sorted(found, key=lambda each: order.index(each[0]))


def _show(found: list[Found]) -> None:
    """What is wrong comes last, where it stays on the screen. One outage is said once, however many actors it stops."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    others: dict[Finding, list[str]] = {}
    for actor, finding in found:
        if finding.code == "ok":
            show("\n".join(wrap(f"ok  {_line(finding, [actor] if actor else [])}", width, indent=4)))
        else:
            others.setdefault(finding, []).extend([actor] if actor else [])
    for finding in sorted(others, key=lambda each: each.is_fault):
        title = finding.code.replace("-", " ").upper()
        lines = wrap(f"{title}  {_line(finding, others[finding])}", width, indent=4)
        show("\n".join(["", *lines, *wrap(f"    -> {finding.advice}", width, indent=7)]))
    faults = sum(finding.is_fault for finding in others)
    if faults:
        show(f"\n{counted(faults, 'thing')} to put right.")
    else:
        show(f"\nNothing fails, but see {counted(len(others), 'note')} above." if others else "\nAll is well.")


def _line(finding: Finding, actors: list[str]) -> str:
    return f"{', '.join([*actors, finding.subject])}: {finding.text}"
