"""`zspa-node parallel`."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import msgspec

from zspa.actors.background import in_background
from zspa.cli.commands.catalogue import hub_of
from zspa.cli.commands.command import FAILED, INTERRUPTED, load_configuration, until_stopped
from zspa.cli.file.configuration import Configuration
from zspa.cli.output import json_option, show_json, show_table
from zspa.cli.reaching.operator import Operator
from zspa.cli.reaching.presence import Presence
from zspa.cli.terminal import one_line, say
from zspa.errors import Error, Invalid, NotFound
from zspa.hub.parallel.records import LONGEST_RUN_SECONDS, Order, Result, spread
from zspa.hub.parallel.scenario import Scenario
from zspa.hub.parallel.settings import ExecutorSettings
from zspa.hub.records import EXECUTOR_TAG
from zspa.kinds.actor import SiteActor
from zspa.kinds.toml import text_of
from zspa.web.calling import call_json
from zspa.web.listening import check_token
from zspa.web.urls import Location

_TOKEN_VARIABLE = "ZSPA_EXECUTOR_TOKEN"
_MAX_RESULT_BYTES = 2**20
_LATENCIES = "p50", "p90", "p99", "max"


class Host(msgspec.Struct, frozen=True):
    name: str
    url: str
    token: str


class HostReport(msgspec.Struct, frozen=True):
    host: str
    result: Result | None = None
    refusal: str | None = None


@click.command()
@click.argument("scenario", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--sessions", type=click.IntRange(1, 10**6), required=True, help="How many, over all hosts.")
@click.option("--host", "urls", metavar="URL", multiple=True, help="Only this executor; repeatable.")
@json_option
def parallel(scenario: Path, sessions: int, urls: Sequence[str], as_json: bool) -> int:
    """Spread sessions of a scenario over executors, and report latencies and errors for each. Any error exits with 1.

    The hosts are the file's running executors, and those of [parallel.tokens] that its hub lists as live. The token
    of a --host is in [parallel.tokens] too, or else in $ZSPA_EXECUTOR_TOKEN.
    """
    text = text_of(scenario)
    Scenario.parse(text, scenario)
    if (reports := until_stopped(_run(text, sessions, urls))) is None:
        return INTERRUPTED
    _show(reports, as_json)
    return FAILED if any(not report.result or report.result.errors for report in reports) else 0


async def _run(scenario: str, sessions: int, urls: Sequence[str]) -> list[HostReport]:
    hosts = _named_hosts(urls) if urls else await _found_hosts(load_configuration())
    if not hosts:
        raise NotFound("no executor is at hand; run an [executor.NAME], list one in [parallel.tokens], or pass --host")
    return await asyncio.gather(*map(_order, hosts, spread(scenario, sessions, len(hosts))))


async def _order(host: Host, order: Order) -> HostReport:
    url, patience = f"{host.url.rstrip('/')}/sessions", LONGEST_RUN_SECONDS + 60
    post = partial(call_json, "POST", url, host.token, order, Result, timeout=patience, max_bytes=_MAX_RESULT_BYTES)
    try:
        return HostReport(host.name, await in_background(post))
    except Error as error:
        return HostReport(host.name, refusal=str(error))


def _named_hosts(urls: Sequence[str]) -> list[Host]:
    has_file = click.get_current_context().obj.exists()
    tokens = load_configuration().fleet.parallel().tokens if has_file else {}
    known, hosts = {Location.parse(url): token for url, token in tokens.items()}, {}
    for url in urls:
        try:
            place = Location.parse(url)
        except Invalid as error:
            raise Invalid(f"--host {error}") from None
        if not (token := known.get(place) or os.environ.get(_TOKEN_VARIABLE)):
            raise Invalid(f"there is no token for {url}; add it to [parallel.tokens], or set ${_TOKEN_VARIABLE}")
        hosts[place] = Host(url, url, check_token(token))
    return list(hosts.values())


async def _found_hosts(configuration: Configuration) -> list[Host]:
    listed = {
        Location.parse(url): Host(url, url, token) for url, token in configuration.fleet.parallel().tokens.items()
    }
    own = {Location.parse(host.url): host async for host in _own_hosts(configuration)}
    live = await _live_executors(configuration)
    for place, url in (live or {}).items():
        if place not in own and place not in listed:
            say(one_line(f"left out {url}, which has no token in [parallel.tokens]"))
    for place in listed.keys() - own.keys() - live.keys() if live is not None else ():
        say(one_line(f"left out {listed.pop(place).url}, which the hub does not list as live"))
    return list((listed | own).values())


async def _own_hosts(configuration: Configuration) -> AsyncIterator[Host]:
    for name in configuration.kinds:
        settings = configuration.settings(name)
        if isinstance(settings, ExecutorSettings) and Presence(configuration.folder(name)).launcher is not None:
            async with Operator(configuration) as operator:
                offer = await (await operator.reach(name)).ask(SiteActor.offer)
            if url := offer.services.get(EXECUTOR_TAG):
                yield Host(name, url, settings.token)


async def _live_executors(configuration: Configuration) -> dict[Location, str] | None:
    """None if no hub says. Sessions need none, so one that is down is only worth a remark."""
    if not (hub := hub_of(configuration)):
        return None
    try:
        agents = await hub.agents()
    except Error as error:
        say(one_line(f"going on without the hub: {error}"))
        return None
    live = {}
    for agent in (agent for agent in agents if agent.live and EXECUTOR_TAG in agent.tags):
        url = next((service.url for service in agent.services if service.name == EXECUTOR_TAG), agent.callback_url)
        with suppress(Invalid):
            live[Location.parse(url)] = url
    return live


def _show(reports: list[HostReport], as_json: bool) -> None:
    results = {report.host: report.result for report in reports if report.result}
    if as_json:
        show_json(
            [{"host": one.host, "refusal": one.refusal, **msgspec.to_builtins(one.result or {})} for one in reports]
        )
    elif results:
        show_table([_row(host, result) for host, result in results.items()])
    for report in reports:
        if report.refusal:
            say(one_line(f"error: {report.host}: {report.refusal}"))
        for text, count in report.result.failures.items() if report.result else ():
            say(one_line(f"error: {report.host}, {count} times: {text}"))


def _row(host: str, result: Result) -> dict[str, object]:
    seconds = {name: getattr(result, f"{name}_seconds") for name in _LATENCIES}
    latencies = {name: value and f"{1000 * value:,.1f} ms" for name, value in seconds.items()}
    counts = {"sessions": result.sessions, "calls": result.calls, "errors": result.errors}
    return {"host": host, **counts, **latencies, "total_seconds": result.total_seconds}
