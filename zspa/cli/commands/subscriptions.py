"""`zspa-node subscriptions`."""

import click
import msgspec

from zspa.cli.commands.command import FAILED, with_operator
from zspa.cli.output import json_option, report
from zspa.cli.reaching.domains import Survey, domain_option
from zspa.cli.reaching.operator import Operator
from zspa.cli.terminal import show
from zspa.errors import Error, Invalid, NotFound
from zspa.kinds.backlogs import counted
from zspa.kinds.mistakes import suggest

_COLUMNS = ["topic", "name", "owner", "consumers", "backlog", "oldest_seconds", "dead", "completed", "discarded"]


@click.group()
def subscriptions() -> None:
    """List or delete subscriptions."""


@subscriptions.command("list")
@click.argument("topic", required=False)
@domain_option
@json_option
@with_operator
async def list_(operator: Operator, topic: str | None, domain: str | None, as_json: bool) -> int:
    """List the subscriptions of every topic, or of TOPIC."""
    survey = Survey(operator)
    found = await survey.subscriptions(domain, topic)
    rows = [{"domain": one.domain_name, **msgspec.structs.asdict(one.report)} for one in found]
    several = len({one.domain_name for one in found}) > 1
    report(rows, as_json, columns=["domain"] * several + _COLUMNS, empty="No subscriptions.")
    return 0 if survey.complete else FAILED


@subscriptions.command()
@click.argument("topic")
@click.argument("name")
@click.option("--force", is_flag=True, help="Delete it though it has unsettled messages or dead letters.")
@domain_option
@with_operator
async def delete(operator: Operator, topic: str, name: str, force: bool, domain: str | None) -> None:
    """Delete the subscription NAME of TOPIC."""
    on_topic = await Survey(operator).subscriptions(domain, topic)
    found = [one for one in on_topic if one.report.name == name]
    if not found:
        raise NotFound(f"{topic} has no subscription {name!r}; {suggest(name, [one.report.name for one in on_topic])}")
    if len(found) > 1:
        raise Invalid(f"{name} is in the domains {', '.join(one.domain_name for one in found)}; name one with --domain")
    state = found[0].report
    held = f"{counted(state.backlog, 'unsettled message')} and {counted(state.dead, 'dead letter')}"
    if (state.backlog or state.dead) and not force:
        raise Error(f"{name} still has {held}; add --force to delete them with it")
    await found[0].domain.delete_subscription(state.topic, name)
    show(f"Deleted {name}, with {held}.")
