"""`zspa-node plan`, `trace`, `drift`, `resync`, `conflicts`, `held` and `triggers`."""

from collections.abc import Sequence
from typing import Any

import click
import msgspec

from zspa.agent.model.values import encode, jsonable
from zspa.agent.operations.reports import MOST_LISTED
from zspa.agent.runtime.actor import Agent
from zspa.cli.commands.command import FAILED, NEEDS_A_PERSON, with_operator
from zspa.cli.output import json_option, report, show_json, show_table
from zspa.cli.reaching.operator import Operator, Reached
from zspa.cli.terminal import one_line, say, show
from zspa.errors import Invalid, NotFound
from zspa.kinds.backlogs import counted

_agent = click.argument("agent")
_any_agent = click.argument("agent", required=False)
_choice = click.argument("words", nargs=-1, metavar="[AGENT] [ID]...")
_all = click.option("--all", "everything", is_flag=True, help="All of the agent's.")


def _agents(operator: Operator) -> list[str]:
    return [name for name, kind in operator.configuration.kinds.items() if kind == "agent"]


async def _reach(operator: Operator, agent: str) -> Reached:
    return await operator.reach(agent, kind="agent")


def _exact(value: Any, as_json: bool) -> Any:
    """A field's value, with every digit of a number."""
    text = encode(jsonable(value))
    return msgspec.Raw(text) if as_json else text.decode()


@click.command()
@_agent
@json_option
@with_operator
async def plan(operator: Operator, agent: str, as_json: bool) -> None:
    """Show what an agent would publish and write now. Nothing changes."""
    actor, site = await _reach(operator, agent), operator.configuration.site
    previews = []
    if any(need.right == "subscribe" for need in site.residents[agent].needs):
        for partner in (name for name in site.partners_of(agent) if name in _agents(operator)):
            previews += await (await _reach(operator, partner)).ask(Agent.preview, timeout=None)
    planned = await actor.ask(Agent.plan, previews, timeout=None)
    if as_json:
        show_json(planned)
        return
    for title, rows in (
        ("Would publish", planned.publish),
        ("Would write", planned.write),
        ("Such as", planned.examples),
    ):
        if rows:
            show(f"{title}:")
            show_table(msgspec.to_builtins(rows), indent=2)
    for note in planned.notes:
        show(one_line(f"Note: {note}"))
    if not planned.examples:
        say("Nothing to publish or write.")


@click.command()
@_agent
@click.argument("kind", metavar="OBJECT")
@click.argument("key", nargs=-1, required=True)
@json_option
@with_operator
async def trace(operator: Operator, agent: str, kind: str, key: Sequence[str], as_json: bool) -> int:
    """Show one record's history at an agent.

    OBJECT and KEY are the agent's own object or table with its own key, or a sender's object with the sender's key.
    """
    events = await (await _reach(operator, agent)).ask(Agent.trace, kind, ",".join(key), timeout=None)
    advice = "check the spelling of both or, if it is another agent's record, trace it there"
    report(events, as_json, empty=one_line(f"{agent} knows nothing of {kind} {','.join(key)}; {advice}."))
    return 0 if events else FAILED


@click.command()
@_agent
@click.option("--repair", is_flag=True, help="Write what was received again.")
@json_option
@with_operator
async def drift(operator: Operator, agent: str, repair: bool, as_json: bool) -> int:
    """Compare what an agent received with its solution now. Exits with 3 if they differ."""
    found = await (await _reach(operator, agent)).ask(Agent.drift, repair, timeout=None)
    rows = [
        msgspec.structs.asdict(one) | {"received": _exact(one.received, as_json), "now": _exact(one.now, as_json)}
        for one in found.differences
    ]
    report([row if as_json or row["field"] else row | {"now": "missing"} for row in rows], as_json, empty="No drift.")
    for failure in found.failures:
        say(one_line(f"not repaired: {failure}"))
    if found.drifted:
        done = f"{found.repaired} repaired" if repair else "write them again with --repair"
        say(f"{found.drifted} of {counted(found.compared, 'record')} drifted; {done}.")
    return NEEDS_A_PERSON if found.drifted > found.repaired else 0


@click.command()
@_agent
@click.option(
    "--new-database", is_flag=True, help="The solution was replaced: its keys start afresh, and nothing is deleted."
)
@with_operator
async def resync(operator: Operator, agent: str, new_database: bool) -> None:
    """Ask the publishers of an agent's topics for everything again."""
    topics = await (await _reach(operator, agent)).ask(Agent.resync, new_database, timeout=None)
    if new_database:
        show(f"{agent} now takes its solution for a new one.")
    if topics:
        show(f"{agent} asks for everything on {', '.join(topics)}. It comes when both sides have run.")
    elif not new_database:
        raise Invalid(f"{agent} receives nothing; run `zspa-node resync` for the agent that lacks records")


async def _chosen(
    operator: Operator, words: Sequence[str], everything: bool, listing: Any
) -> list[tuple[Reached, Any]]:
    """The agents and ids that `[AGENT] [ID]...` names. Without an agent, an id must be one agent's alone."""
    agents = _agents(operator)
    if words and (words[0] in agents or not words[0].isdecimal()):
        agents, words = [words[0]], words[1:]
    if everything == bool(words) or not all(word.isdecimal() and len(word) < 19 for word in words):
        raise click.UsageError("name them either by the ids that `list` shows, or with --all")
    ids = [int(word) for word in words] or None
    reached = [await _reach(operator, agent) for agent in agents]
    if ids and len(reached) > 1:
        reached = [actor for actor in reached if any(one.id in ids for one in await actor.ask(listing, timeout=None))]
        if not reached:
            raise NotFound(f"no agent has the id {ids[0]}; see `list`")
        if len(reached) > 1:
            raise click.UsageError(f"put the agent before the ids: {' or '.join(actor.name for actor in reached)}")
    return [(actor, ids) for actor in reached]


async def _listed(operator: Operator, agent: str | None, listing: Any) -> list[dict[str, Any]]:
    rows = []
    for name in [agent] if agent else _agents(operator):
        found = await (await _reach(operator, name)).ask(listing, timeout=None)
        rows += [{"agent": name, **msgspec.structs.asdict(one)} for one in found]
        if len(found) == MOST_LISTED:
            say(f"Only the oldest {MOST_LISTED} of {name} are listed.")
    return rows


@click.group()
def conflicts() -> None:
    """List or resolve the edits that lost a merge."""


@conflicts.command("list")
@_any_agent
@json_option
@with_operator
async def list_conflicts(operator: Operator, agent: str | None, as_json: bool) -> None:
    """List the values that lost, each with the one that was kept."""
    rows = await _listed(operator, agent, Agent.conflicts)
    exact = [row | {side: _exact(row[side], as_json) for side in ("kept", "lost")} for row in rows]
    report(exact, as_json, empty="No conflicts.")


@conflicts.command()
@_choice
@_all
@click.option("--keep", type=click.Choice(["winner", "loser"]), default="winner", show_default=True)
@with_operator
async def resolve(operator: Operator, words: Sequence[str], everything: bool, keep: str) -> None:
    """Close conflicts. With `--keep loser` the value that lost is written, and travels as any edit does."""
    chosen = await _chosen(operator, words, everything, Agent.conflicts)
    counts = [await actor.ask(Agent.resolve, ids, keep == "loser", timeout=None) for actor, ids in chosen]
    show(f"Resolved {counted(sum(counts), 'conflict')}.")


@click.group()
def held() -> None:
    """List, release or drop mass deletes and uncertain adds."""


@held.command("list")
@_any_agent
@json_option
@with_operator
async def list_held(operator: Operator, agent: str | None, as_json: bool) -> None:
    """List what waits for a person."""
    report(await _listed(operator, agent, Agent.held), as_json, empty="Nothing is held.")


@held.command()
@_choice
@_all
@click.option("--onto", metavar="KEY", help="For an uncertain add: link it to this row instead of adding one.")
@with_operator
async def release(operator: Operator, words: Sequence[str], everything: bool, onto: str | None) -> None:
    """Go ahead: publish the deletes, or add the record."""
    chosen = await _chosen(operator, words, everything, Agent.held)
    show(f"Released {sum([await actor.ask(Agent.rule, ids, True, onto, timeout=None) for actor, ids in chosen])}.")


@held.command()
@_choice
@_all
@with_operator
async def drop(operator: Operator, words: Sequence[str], everything: bool) -> None:
    """Do not go ahead: publish nothing, or add nothing."""
    chosen = await _chosen(operator, words, everything, Agent.held)
    show(f"Dropped {sum([await actor.ask(Agent.rule, ids, False, None, timeout=None) for actor, ids in chosen])}.")


@click.group()
def triggers() -> None:
    """Take what `capture = "triggers"` installed out of a solution."""


@triggers.command()
@_agent
@with_operator
async def remove(operator: Operator, agent: str) -> None:
    """Remove an agent's triggers and their log. It installs them again if its file still asks for them."""
    removed = await (await _reach(operator, agent)).ask(Agent.remove_triggers, timeout=None)
    show("\n".join(f"Removed the {name}." for name in removed) or f"{agent} has nothing installed.")
