"""`zspa-node cache`."""

import click

from zspa.cli.commands.command import with_operator
from zspa.cli.output import json_option, report, show_json
from zspa.cli.reaching.operator import Operator, Reached
from zspa.cli.terminal import say
from zspa.errors import Invalid
from zspa.kinds.backlogs import counted
from zspa.services.actors import ProxyActor

_service = click.option("--service", metavar="NAME", help="Only the answers of this service.")
_client = click.option("--client", metavar="ID", help="Only the answers about this client.")
_proxy = click.option("--proxy", metavar="ACTOR", help="Only this proxy, where there are several domains.")


@click.group()
def cache() -> None:
    """Look into the caching proxy, or empty it."""


@cache.command("list")
@_service
@_client
@_proxy
@click.option("--limit", type=click.IntRange(1, 10_000), default=100, help="At most so many. Default: 100.")
@json_option
@with_operator
async def list_(
    operator: Operator, service: str | None, client: str | None, proxy: str | None, limit: int, as_json: bool
) -> None:
    """List the stored answers, without their data."""
    proxies = await _proxies(operator, proxy)
    answers = [answer for each in proxies for answer in await each.ask(ProxyActor.answers, service, client, limit + 1)]
    report(answers[:limit], as_json, empty="No answers are stored.")
    if len(answers) > limit:
        say(f"These are the newest {limit}; see --limit, --service and --client.")


@cache.command()
@_service
@_client
@_proxy
@json_option
@with_operator
async def clear(operator: Operator, service: str | None, client: str | None, proxy: str | None, as_json: bool) -> None:
    """Forget stored answers: all, or those of a service or a client."""
    proxies = await _proxies(operator, proxy)
    count = sum([await each.ask(ProxyActor.clear, service, client, timeout=None) for each in proxies])
    if as_json:
        show_json({"cleared": count})
    else:
        say(f"Cleared {counted(count, 'answer')}.")


async def _proxies(operator: Operator, name: str | None) -> list[Reached]:
    configuration = operator.configuration
    names = [name] if name else [actor for actor, kind in configuration.kinds.items() if kind == "proxy"]
    if not names:
        raise Invalid(f"{configuration.file} has no proxy; run this command with the proxy's file, on its machine")
    return [await operator.reach(each, kind="proxy") for each in names]
