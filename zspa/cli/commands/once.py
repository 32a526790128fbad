"""`zspa-node run --once`.

Actors take rounds until one changes nothing. Whatever fails, the rest go on, so that one run does all that can be
done and names every failure. Only the end of a domain stops them all. The failures are remembered for `status`.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

import msgspec

from zspa.actors.tasks import all_of, alongside
from zspa.cli.commands.command import INTERRUPTED, load_configuration, until_stopped
from zspa.cli.commands.status import exit_status, show_statuses
from zspa.cli.diagnosis.failed_run import recall, remember
from zspa.cli.diagnosis.health import ActorStatus, own_status, seen_from_outside
from zspa.cli.file.configuration import Configuration
from zspa.cli.launching.actor_process import ActorProcess
from zspa.cli.launching.launcher import Launcher
from zspa.cli.launching.planning import prepare
from zspa.cli.logs import LogStyle
from zspa.cli.reaching.operator import Operator
from zspa.cli.reaching.operator_key import OperatorKey
from zspa.cli.reaching.presence import Presence
from zspa.errors import ConfigError, Error, Invalid
from zspa.kinds.actor import NO_ANSWER, SiteActor, Status
from zspa.kinds.failures import ALL_WORK, Failure

Result = TypeVar("Result")

log = logging.getLogger(__name__)


def run_once(actors: Sequence[str], as_json: bool, style: LogStyle) -> int:
    configuration = load_configuration()
    if style.level == logging.INFO:
        # The report at the end tells of progress.
        style = msgspec.structs.replace(style, level=logging.WARNING)
    run = _Run(configuration, configuration.chosen(actors), style)
    if (statuses := until_stopped(run.carry_out())) is None:
        return INTERRUPTED
    # What has ended an actor goes to standard error, as under `run`. A person need not read it twice.
    shown = [status for status in statuses if as_json or status.name not in run.endings]
    show_statuses(shown, as_json, details=False)
    if run.endings:
        is_wrong_setting = any(isinstance(error, ConfigError) for error in run.endings.values())
        lines = dict.fromkeys(str(error) for error in run.endings.values())
        raise (ConfigError if is_wrong_setting else Error)("\n".join(lines))
    return exit_status(statuses)


class _Ended(Exception):
    """The actor that was being asked has ended."""


class _Run:
    def __init__(self, configuration: Configuration, actors: list[str], style: LogStyle) -> None:
        self._configuration, self._actors, self._style = configuration, actors, style
        self.endings: dict[str, Error] = {}
        """Why an actor could not start or go on: a wrong setting, or the end of its process."""
        self._has_ended = {name: asyncio.Event() for name in configuration.kinds}
        self._failures: dict[str, list[Failure]] = {name: [] for name in configuration.kinds}
        self._final: dict[str, Status] = {}
        """The status of each actor that has seen the run through."""

    async def carry_out(self) -> list[ActorStatus]:
        try:
            plan = await prepare(self._configuration, self._actors)
        except Invalid:
            raise
        except (Error, OSError) as error:
            self._remember_refusal(error)
            raise
        self._actors = list(plan.actors)
        async with Launcher(plan, begin=False, log=self._style) as launcher:
            # Refuses a file of a newer zspa before it could be overwritten.
            earlier = {name: recall(self._configuration.folder(name)) for name in self._actors}
            try:
                await all_of(self._start(process) for process in launcher.processes.values())
                if not self.endings:
                    await self._work(launcher)
            finally:
                now = time.time()
                for name, run in earlier.items():
                    self._remember(launcher.processes[name], run.failures if run else [], now)
            return [self._report(name) for name in self._actors if name in self._final or self._failures[name]]

    async def _start(self, process: ActorProcess) -> None:
        try:
            await process.start()
        except Error as error:
            self._end(process.name, error)

    async def _work(self, launcher: Launcher) -> None:
        async with Operator(self._configuration) as operator:
            with suppress(_Ended):
                deaths = all_of(self._watch(process) for process in launcher.processes.values())
                await alongside(self._take_rounds(operator), deaths)

    async def _watch(self, process: ActorProcess) -> None:
        """Raises `_Ended` if a domain dies, since the others could only wait for it."""
        try:
            await process.died()
        except Error as error:
            self._end(process.name, error)
        if process.name in self._configuration.domains:
            raise _Ended

    async def _take_rounds(self, operator: Operator) -> None:
        playing, first = set(self._actors), True

        async def take_turn(name: str) -> bool:
            """Returns whether anything changed. An actor that has failed may have sent something before that."""
            try:
                reached = await self._unless_it_ends(name, operator.reach(name))
                outcome = await self._unless_it_ends(name, reached.ask(SiteActor.take_round, first, timeout=None))
            except _Ended:
                pass
            except Error as error:
                self._failures[name].append(Failure.of(error))
            else:
                self._failures[name] = outcome.failures
                if outcome.can_go_on:
                    return outcome.changed
            playing.remove(name)
            return True

        while any(await all_of(take_turn(name) for name in self._actors if name in playing)) or first:
            first = False
        await all_of(self._ask_status(operator, name) for name in self._actors)

    async def _ask_status(self, operator: Operator, name: str) -> None:
        with suppress(_Ended):
            self._final[name] = await self._unless_it_ends(name, own_status(operator, name))

    async def _unless_it_ends(self, name: str, asking: Coroutine[Any, Any, Result]) -> Result:
        async def watch() -> NoReturn:
            await self._has_ended[name].wait()
            raise _Ended

        try:
            return await alongside(asking, watch())
        except ConfigError as error:
            self._end(name, error)
            raise _Ended from None

    def _end(self, name: str, error: Error) -> None:
        if name not in self.endings:
            self.endings[name] = error
            self._failures[name].append(Failure.of(error))
            self._has_ended[name].set()

    def _report(self, name: str) -> ActorStatus:
        own = self._final.get(name, Status(NO_ANSWER))
        return seen_from_outside(self._configuration, name, own, self._failures[name], records=self._style.records)

    def _remember(self, process: ActorProcess, earlier: list[Failure], now: float) -> None:
        """An actor that was cut short may not have come to the work at which it failed before."""
        name = process.name
        failures = list(self._failures[name])
        if status := self._final.get(name):
            unsaid = [text for text in status.problems if not any(one.whole in text for one in failures)]
            failures += [Failure(ALL_WORK, text, status.without_records.get(text, text)) for text in unsaid]
        elif failures:
            failed_again = {one.work for one in failures}
            failures += [one for one in earlier if one.work not in failed_again]
        try:
            if status or failures:
                remember(self._configuration.folder(name), failures, now)
        except OSError as error:
            # The run then stays unfinished in the lock file, which needs no room on a full disk.
            log.warning("cannot note for `status` how the run of %s ended: %s", name, error)
        else:
            process.finish()

    def _remember_refusal(self, error: Error | OSError) -> None:
        """`status` may not meet the same mistake: a variable may be unset for cron alone."""
        now = time.time()
        # The key refuses root in another user's folder. The error to tell is the first one, whatever happens here.
        with suppress(Error, OSError), OperatorKey(self._configuration.state):
            for name in self._actors:
                folder = self._configuration.folder(name)
                if Presence(folder).launcher is None:
                    earlier = recall(folder)
                    kept = [one for one in earlier.failures if one.work != ALL_WORK] if earlier else []
                    remember(folder, [Failure.of(error), *kept], now)
