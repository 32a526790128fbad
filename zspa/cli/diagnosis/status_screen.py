"""All the actors of a file on one screen, for somebody who reads it out on the phone."""

import os
import textwrap
from collections.abc import Callable, Sequence

from zspa.cli.diagnosis.disk import Room
from zspa.cli.diagnosis.health import ActorStatus
from zspa.cli.output import cell, roughly, table_lines, wrap
from zspa.cli.terminal import one_line
from zspa.kinds.actor import DEAD, LAST_SYNC, NO_ANSWER, OLDEST, OUTBOX, WAITING
from zspa.kinds.backlogs import counted

_COLUMNS = ("actor", "kind", "state", "disk", "waiting", "oldest", "dead", "last sync")
_FEWEST_ROWS = 4
_NAMED = 4


def screen(statuses: Sequence[ActorStatus], room: Room, now: float, size: os.terminal_size) -> list[str]:
    """What does not fit is left out, the least urgent first, and counted."""
    width, height = max(size.columns, 40), size.lines - 1
    head = [*textwrap.wrap(_verdict(statuses), width), ""]
    foot = ["", f"Disk: {room}. For more: --details, or `zspa-node check`."]
    left = height - len(head) - len(foot)
    matters = _matters(statuses, width, left - 1 - min(len(statuses), _FEWEST_ROWS))
    return [*head, *_table(statuses, now, width, left - len(matters) - 1), *matters, *foot]


def _verdict(statuses: Sequence[ActorStatus]) -> str:
    stopped = sum(not status.running for status in statuses)
    failing = [status.name for status in statuses if status.problems]
    # `run` may be there, and trying to start one that fails.
    if stopped == len(statuses) and not failing:
        running = "Nothing runs; start `zspa-node run`."
    else:
        running = f"{len(statuses) - stopped} of {counted(len(statuses), 'actor')} running."
    if failing:
        return f"FAILING: {_some(failing)}. {running}"
    if needy := [status.name for status in statuses if status.attention]:
        return f"NEEDS A PERSON: {_some(needy)}. {running}"
    return f"{'STOPPED' if stopped == len(statuses) else 'PARTLY STOPPED' if stopped else 'ALL IS WELL'}. {running}"


def _table(statuses: Sequence[ActorStatus], now: float, width: int, most: int) -> list[str]:
    shown = list(statuses)
    if len(shown) > max(most, _FEWEST_ROWS):
        urgent = sorted(shown, key=_calm)[: max(most, _FEWEST_ROWS) - 1]
        shown = [status for status in shown if status in urgent]
    lines = list(table_lines([_row(status, now) for status in shown], _COLUMNS))
    start = lines[0].index("WAITING")
    for position, status in enumerate(shown, 1):
        # One that keeps no messages says its own line across those columns.
        if not _values(status, WAITING, OUTBOX):
            summary = "" if status.summary == NO_ANSWER else one_line(status.summary)
            line = (lines[position][:start] + summary).rstrip()
            lines[position] = line if len(line) <= width else f"{line[: max(width - 3, start)]}..."
    if rest := [status for status in statuses if status not in shown]:
        well = all(status.running and not status.problems and not status.attention for status in rest)
        lines.append(f"and {len(rest)} more{', all well' if well else ''}; --details shows all")
    return lines


def _calm(status: ActorStatus) -> tuple[bool, bool, bool, float]:
    return not status.problems, not status.attention, status.running, -sum(_values(status, WAITING, OUTBOX))


def _row(status: ActorStatus, now: float) -> dict[str, object]:
    oldest, last_sync = max(_values(status, OLDEST), default=0), max(_values(status, LAST_SYNC), default=0)
    return {
        "actor": status.name,
        "kind": status.kind,
        "state": _state(status),
        "disk": cell("_bytes", sum(_values(status, "state_bytes"))),
        "waiting": f"{sum(_values(status, WAITING, OUTBOX)):,.0f}",
        "oldest": roughly(oldest) if oldest else None,
        "dead": f"{sum(dead):,.0f}" if (dead := _values(status, DEAD)) else None,
        "last sync": f"{roughly(now - last_sync)} ago" if last_sync else None,
    }


def _state(status: ActorStatus) -> str:
    if status.running:
        return NO_ANSWER if status.summary == NO_ANSWER else "failing" if status.problems else "running"
    return "down" if status.summary == NO_ANSWER else "stopped"


def _values(status: ActorStatus, *names: str) -> list[float]:
    return [measure.value for measure in status.measures if measure.name in names]


def _matters(statuses: Sequence[ActorStatus], width: int, most: int) -> list[str]:
    paragraphs = [
        *_paragraphs("Failing", statuses, lambda status: status.problems),
        *_paragraphs("Needs a person", statuses, lambda status: status.attention),
        *_paragraphs("Note", statuses, lambda status: status.remarks),
    ]
    lines = [""] if paragraphs else []
    for count, paragraph in enumerate(paragraphs):
        wrapped = wrap(paragraph, width)
        if count and len(lines) + len(wrapped) + (count + 1 < len(paragraphs)) > most:
            return [*lines, f"and {len(paragraphs) - count} more; --details shows all"]
        lines += wrapped
    return lines


def _paragraphs(title: str, statuses: Sequence[ActorStatus], of: Callable[[ActorStatus], list[str]]) -> list[str]:
    """One outage is said once, however many actors it stops."""
    actors: dict[str, list[str]] = {}
    for status in statuses:
        for text in dict.fromkeys(of(status)):
            actors.setdefault(text, []).append(status.name)
    return [f"{title} ({_some(names)}): {text}" for text, names in actors.items()]


def _some(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED} more" if len(names) > _NAMED else "")
