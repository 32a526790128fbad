"""How one actor is doing: what it says of itself, and what can be seen only from outside."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn, TypeVar

import msgspec

from zspa.actors.tasks import alongside
from zspa.cli.diagnosis.disk import MAKE_ROOM, NEARLY_FULL, Room, used_bytes
from zspa.cli.diagnosis.failed_run import recall
from zspa.cli.file.configuration import Configuration
from zspa.cli.reaching.operator import Operator
from zspa.cli.reaching.presence import Presence
from zspa.errors import ConfigError, Error, TimedOut, Unreachable
from zspa.kinds.actor import NO_ANSWER, Measure, SiteActor, Status
from zspa.kinds.failures import Failure, one_for_each_cause

Answer = TypeVar("Answer")

ANSWER_SECONDS = 20
_LOOK_SECONDS = 0.2
_CUT_SHORT = "`run --once` was killed, lost power or met a full disk before it had finished; run it again"


class ActorStatus(msgspec.Struct, frozen=True):
    name: str
    kind: str
    running: bool
    pid: int | None
    summary: str
    problems: list[str]
    attention: list[str]
    remarks: list[str]
    details: dict[str, Any]
    measures: list[Measure]


async def status_of(operator: Operator, actor: str, *, records: bool = False) -> ActorStatus:
    """How the actor is doing now, and what its last `run --once` failed to do. With `records`, it may quote them."""
    own = await own_status(operator, actor)
    status = seen_from_outside(operator.configuration, actor, own, records=records)
    status.problems.extend(remembered_failures(operator.configuration, actor, own, records=records))
    return status


async def own_status(operator: Operator, actor: str) -> Status:
    """What the actor says of itself, or why it says nothing."""
    try:
        return await answer_of(operator, actor, SiteActor.status)
    except ConfigError:
        raise
    except Error as error:
        failure = Failure.of(error)
        return Status(NO_ANSWER, problems=[failure.whole], without_records={failure.whole: failure.discreet})


def seen_from_outside(
    configuration: Configuration, actor: str, own: Status, failures: Sequence[Failure] = (), *, records: bool = False
) -> ActorStatus:
    """`own`, with the `failures` that the caller has seen, and what the actor's folder shows."""
    presence = Presence(configuration.folder(actor))
    pid = presence.host if presence.launcher is not None else None
    problems = [failure.line(records=records) for failure in _unsaid(failures, own)]
    if (trouble := _trouble(presence)) and not any(trouble in problem for problem in own.problems):
        problems.append(trouble)
    wordings = {} if records else own.without_records
    room = Room.at(presence.folder)
    return ActorStatus(
        actor,
        configuration.kinds[actor],
        pid is not None,
        pid,
        own.summary,
        [*problems, *_reworded(own.problems, wordings)],
        [*own.attention, *[f"{NEARLY_FULL}; {MAKE_ROOM}"] * room.is_little],
        own.remarks,
        _reworded(own.details, wordings),
        [
            *own.measures,
            Measure("state_bytes", used_bytes(presence.folder)),
            Measure("disk_free_bytes", room.free_bytes),
        ],
    )


def remembered_failures(configuration: Configuration, actor: str, own: Status, *, records: bool = False) -> list[str]:
    """Those of the last `run --once` that no run has put right, and of which `own` does not tell already."""
    folder = configuration.folder(actor)
    lines = [_CUT_SHORT] if Presence(folder).was_cut_short else []
    try:
        run = recall(folder)
    except (Error, OSError) as error:
        return [*lines, str(error)]
    if run:
        lines += [f"{run.heading}: {failure.line(records=records)}" for failure in _unsaid(run.failures, own)]
    return lines


def _unsaid(failures: Sequence[Failure], own: Status) -> list[Failure]:
    return one_for_each_cause(one for one in failures if not any(one.whole in problem for problem in own.problems))


def _reworded(value: Any, wordings: dict[str, str]) -> Any:
    """A JSON value in which each text that has another wording is replaced by that."""
    match value:
        case str():
            return wordings.get(value, value)
        case list():
            return [_reworded(item, wordings) for item in value]
        case dict():
            return {name: _reworded(item, wordings) for name, item in value.items()}
    return value


async def answer_of(operator: Operator, actor: str, handler: Callable[[Any], Awaitable[Answer]]) -> Answer:
    """Gives up as soon as the launcher suspects a hang, which to the transport looks like a broken network."""
    presence, reached = Presence(operator.configuration.folder(actor)), await operator.reach(actor)
    try:
        return await alongside(reached.ask(handler, timeout=ANSWER_SECONDS), _fail_when_silent(presence))
    except (Unreachable, TimedOut):
        if not (pid := presence.host):
            raise
    raise TimedOut(f"its process {pid} does not answer: it hangs, or is very busy; if this lasts, restart `run`")


async def _fail_when_silent(presence: Presence) -> NoReturn:
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        if presence.is_silent:
            raise TimedOut("its process hung")


def _trouble(presence: Presence) -> str:
    if presence.abandoned:
        return "`run` was killed, lost power or could not start; start `zspa-node run` again"
    return presence.trouble
