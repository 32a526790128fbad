"""`zspa-node dead-letters`."""

from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, TypeVar

import click

from zspa.bus.reports import DeadLetter
from zspa.cli.commands.command import FAILED, with_operator
from zspa.cli.commands.messages import as_fields, body_for_people
from zspa.cli.output import cell, heading, json_option, report, show_json
from zspa.cli.reaching.delegate import Delegate
from zspa.cli.reaching.domains import Found, Survey, domain_option
from zspa.cli.reaching.operator import Operator
from zspa.cli.reaching.pages import pages
from zspa.cli.terminal import one_line, say, show
from zspa.errors import Error, NotFound
from zspa.kinds.backlogs import counted
from zspa.trust.remarks import without_seal

Command = TypeVar("Command", bound=Callable[..., Any])

_COLUMNS = ["id", "topic", "subscription", "subject", "attempts", "reason", "description"]


def _selecting(command: Command) -> Command:
    topic = click.option("--topic", metavar="TOPIC", help="Only those of this topic.")
    subscription = click.option("--subscription", metavar="NAME", help="Only those of this subscription.")
    return topic(subscription(domain_option(json_option(command))))


def _naming(command: Command) -> Command:
    ids = click.argument("ids", nargs=-1, metavar="[ID]...")
    everything = click.option("--all", "everything", is_flag=True, help="Every one that the other options select.")
    return ids(everything(_selecting(command)))


class _Selection:
    """The dead letters that a command's options and ids name."""

    def __init__(self, operator: Operator, ids: Sequence[str], options: dict[str, str | None]) -> None:
        self.ids = list(dict.fromkeys(ids)) or None
        self._operator = operator
        self._options = options
        self._survey = Survey(operator)
        self._queues: list[Found] | None = None

    @property
    def exit_status(self) -> int:
        return 0 if self._survey.complete else FAILED

    async def queues(self) -> list[Found]:
        if self._queues is None:
            options = self._options
            found = await self._survey.subscriptions(options["domain"], options["topic"], options["subscription"])
            if options["subscription"] is not None and not found:
                raise NotFound(f"there is no subscription {options['subscription']!r}; see `subscriptions list`")
            self._queues = [one for one in found if one.report.dead]
        return self._queues

    async def letters(self, *, opened: bool = True) -> AsyncIterator[tuple[str, DeadLetter]]:
        """Each letter with its domain's name. Raises at the end if an id names none."""
        missing = dict.fromkeys(self.ids or ())
        for queue in await self.queues():
            owner = queue.owner if opened else None
            async for page in pages(queue.domain.dead_letters(queue.report.topic, queue.report.name, self.ids)):
                try:
                    if owner:
                        actor = await self._operator.reach(owner)
                        page = await actor.ask(Delegate.open_dead_letters, queue.domain_name, page)
                except Error as error:
                    say(one_line(f"{owner} cannot open its dead letters now: {error}"))
                    owner = None
                for letter in page:
                    missing.pop(letter.message.id, None)
                    yield queue.domain_name, letter
        if missing:
            raise NotFound(f"no dead letter has the id {', '.join(missing)}; see `dead-letters list`")

    async def confirmed(self, everything: bool) -> list[Found]:
        """The queues to change, once it is sure that the user has said which letters, and that all of them exist."""
        if everything == bool(self.ids):
            raise click.UsageError("name the dead letters either by their ids or with --all")
        if self.ids:
            async for _ in self.letters(opened=False):
                pass
        return await self.queues()


@click.group("dead-letters")
def dead_letters() -> None:
    """List, show, replay or purge the messages that could not be handled."""


@dead_letters.command("list")
@_selecting
@with_operator
async def list_(operator: Operator, as_json: bool, **options: str | None) -> int:
    """List dead letters, each with why it is one."""
    selection = _Selection(operator, (), options)
    rows = [_summary(domain, letter) async for domain, letter in selection.letters()]
    several = len({row["domain"] for row in rows}) > 1
    empty = "No dead letters in what could be reached." if selection.exit_status else "No dead letters."
    report(rows, as_json, columns=["domain"] * several + _COLUMNS, empty=empty)
    return selection.exit_status


@dead_letters.command("show")
@click.argument("ids", nargs=-1, required=True, metavar="ID...")
@_selecting
@with_operator
async def show_(operator: Operator, ids: Sequence[str], as_json: bool, **options: str | None) -> int:
    """Show dead letters with their headers and bodies."""
    selection = _Selection(operator, ids, options)
    letters = [pair async for pair in selection.letters()]
    if as_json:
        show_json([_summary(domain, letter) | as_fields(letter.message) for domain, letter in letters])
        return selection.exit_status
    for domain, letter in letters:
        for name, value in (_summary(domain, letter) | as_fields(letter.message)).items():
            if not name.startswith("body") and value not in (None, "", {}):
                show(one_line(f"{heading(name) + ':':<14}{cell(name, value)}"))
        show(f"\n{body_for_people(letter.message)}\n")
    return selection.exit_status


@dead_letters.command()
@_naming
@with_operator
async def replay(operator: Operator, ids: Sequence[str], everything: bool, as_json: bool, **options: str | None) -> int:
    """Deliver dead letters again, each to its own subscription alone."""
    selection = _Selection(operator, ids, options)
    queues = await selection.confirmed(everything)
    counts = [await queue.domain.replay(queue.report.topic, queue.report.name, selection.ids) for queue in queues]
    _show_count("replayed", sum(counts), as_json)
    return selection.exit_status


@dead_letters.command()
@_naming
@with_operator
async def purge(operator: Operator, ids: Sequence[str], everything: bool, as_json: bool, **options: str | None) -> int:
    """Delete dead letters for good."""
    selection = _Selection(operator, ids, options)
    queues = await selection.confirmed(everything)
    counts = [await queue.domain.purge(queue.report.topic, queue.report.name, selection.ids) for queue in queues]
    _show_count("purged", sum(counts), as_json)
    return selection.exit_status


def _show_count(done: str, count: int, as_json: bool) -> None:
    if as_json:
        show_json({done: count})
    else:
        show(f"{done.capitalize()} {counted(count, 'dead letter')}.")


def _summary(domain: str, letter: DeadLetter) -> dict[str, object]:
    return {
        "id": letter.message.id,
        "domain": domain,
        "topic": letter.topic,
        "subscription": letter.subscription,
        "sender": letter.sender,
        "subject": letter.message.subject,
        "reason": letter.reason,
        "description": without_seal(letter.description),
        "attempts": letter.attempts,
    }
