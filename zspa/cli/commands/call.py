"""`zspa-node call`."""

from typing import BinaryIO

import click
from msgspec.structs import replace

from zspa.cli.commands.command import FAILED, with_operator
from zspa.cli.commands.option_types import seconds
from zspa.cli.output import cell, json_option, show_json
from zspa.cli.reaching.operator import Operator
from zspa.cli.reaching.presence import Presence
from zspa.cli.terminal import inert_xml, say, show
from zspa.errors import Invalid, Unreachable
from zspa.services.caller import DEFAULT_TIMEOUT_SECONDS, request_for
from zspa.services.canonical import read_request, read_response, write_request, write_response
from zspa.services.messages import MAX_DOCUMENT_BYTES, Request
from zspa.services.party import CallingActor


@click.command()
@click.argument("service", required=False)
@click.argument("data", default="")
@click.option("--client", metavar="ID", help="Whom the request is about.")
@click.option(
    "--live-time", type=seconds, metavar="SECONDS", help="Ask the proxy; an answer younger than this will do."
)
@click.option("--xml", "file", type=click.File("rb"), metavar="FILE", help="A whole request, XML or JSON; - for stdin.")
@click.option("--as", "actor", metavar="ACTOR", help="A [caller.NAME] of the file. Default: the router's operator.")
@click.option("--timeout", type=seconds, metavar="SECONDS", help="How long to wait. Default: 60.")
@click.option("--accept-unsealed", is_flag=True, help="With --as: allow a service that cannot seal.")
@json_option
@with_operator
async def call(
    operator: Operator,
    service: str | None,
    data: str,
    client: str | None,
    live_time: float | None,
    file: BinaryIO | None,
    actor: str | None,
    timeout: float | None,
    accept_unsealed: bool,
    as_json: bool,
) -> int:
    """Ask SERVICE, and print the data of its response. With --xml, print the whole response."""
    if file and (service, client, live_time) == (None, None, None):
        request = read_request(file.read(MAX_DOCUMENT_BYTES + 1))
    elif not file and service and client is not None:
        request = request_for(service, data, client, live_time)
    else:
        raise click.UsageError("give either SERVICE DATA --client ID, or --xml FILE alone")
    patience = DEFAULT_TIMEOUT_SECONDS if timeout is None else timeout
    response = read_response(await call_through(operator, request, actor, patience, accept_unsealed))
    if as_json:
        show_json(replace(response, data=str(response.data)))
    elif file:
        document = write_response(response, request.format).decode()
        # JSON has a bare carriage return only as white space, where no escape may stand.
        show(inert_xml(document) if request.format == "xml" else document.replace("\r", ""))
    else:
        show(response.result())
    if response.stale is not None:
        say(f"{response.service} is down. This answer is {cell('age_seconds', response.stale)} old.")
    return FAILED if response.failure else 0


async def call_through(
    operator: Operator,
    request: Request,
    actor: str | None = None,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
    accept_unsealed: bool = False,
) -> bytes:
    """The response to a request of a caller of the file or, by default, of its router's operator."""
    configuration = operator.configuration
    name = actor or _only_calling_actor(configuration.kinds)
    if configuration.kinds.get(name) != "router":
        configuration.require(name, "caller")
    elif Presence(configuration.folder(name)).launcher is None:
        raise Unreachable(f"the router {name} is not running; start it and the services with `zspa-node run`")
    reached = await operator.reach(name)
    number = await reached.ask(CallingActor.start_call, write_request(request), timeout, accept_unsealed)
    while (document := await reached.ask(CallingActor.response_to, number)) is None:
        pass
    return document


def _only_calling_actor(kinds: dict[str, str]) -> str:
    for wanted in ("router", "caller"):
        match [name for name, kind in kinds.items() if kind == wanted]:
            case [only]:
                return only
            case [*several] if several:
                raise Invalid(f"the file has several {wanted}s; name one of {', '.join(several)} with --as")
    raise Invalid("the file has no router; add a [router.NAME], or a [caller.NAME] that joins a router's domain")
