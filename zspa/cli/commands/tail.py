"""`zspa-node tail`."""

import asyncio
import sys

import click
import msgspec

from zspa.bus.domain import Domain
from zspa.bus.options import SubscriptionKeywords
from zspa.cli.commands.command import with_operator
from zspa.cli.commands.messages import as_fields, body_for_people
from zspa.cli.output import json_option
from zspa.cli.reaching.delegate import Delegate
from zspa.cli.reaching.domains import domain_option, split_topic
from zspa.cli.reaching.operator import Operator, Reached
from zspa.cli.reaching.pages import PAGE_MESSAGES, Received, pages, received
from zspa.cli.terminal import one_line, show
from zspa.errors import Forbidden, Invalid
from zspa.kinds.mistakes import suggest


class _Printer:
    """Prints messages until it has printed enough."""

    def __init__(self, domain: str, topic: str, reader: Reached | None, count: int | None, as_json: bool) -> None:
        self.domain = domain
        self.topic = topic
        self._reader = reader
        self._left = sys.maxsize if count is None else count
        self._line = _json_line if as_json else _text_line

    @property
    def wanted(self) -> int:
        return min(self._left, PAGE_MESSAGES)

    async def print(self, page: list[Received]) -> None:
        if page := page[: self._left]:
            if self._reader:
                page = await self._reader.ask(Delegate.open_messages, self.domain, self.topic, page)
            # In a thread, so that a pager which is not reading stalls neither heartbeats nor a broker that we host.
            await asyncio.to_thread(show, "\n".join(map(self._line, page)))
            self._left -= len(page)


@click.command()
@click.argument("topic")
@click.option("--subscription", metavar="NAME", help="Carry on where the last `tail` with this name stopped.")
@click.option("--count", type=click.IntRange(min=1), metavar="N", help="Stop after N messages.")
@click.option("--new", is_flag=True, help="Start with the next message instead of the oldest.")
@click.option("--subject", metavar="PATTERN", default="*", help="Only subjects that fit, such as 'Order.*'.")
@click.option("--as", "actor", metavar="AGENT", help="Open sealed messages with this agent's keys.")
@domain_option
@json_option
@with_operator
async def tail(
    operator: Operator,
    topic: str,
    subscription: str | None,
    count: int | None,
    new: bool,
    subject: str,
    actor: str | None,
    domain: str | None,
    as_json: bool,
) -> None:
    """Print the messages that TOPIC keeps, one a line, and then wait for more. Nobody else loses a message by it."""
    domain, topic = split_topic(topic, domain)
    options = SubscriptionKeywords(start="now" if new else "oldest", subject=subject, expired="discard")
    reader = None if actor is None else await operator.reach(actor)
    domain = await _domain_of(reader, domain) if reader else operator.own_domain(domain)
    printer = _Printer(domain, topic, reader, count, as_json)
    if reader is None or domain in operator.configuration.domains:
        await _as_operator(await operator.domain(domain), subscription, options, printer)
    elif subscription is None:
        stream = await reader.ask(Delegate.follow, domain, topic, options)
        while printer.wanted:
            await printer.print(await reader.ask(Delegate.next_messages, stream))
    else:
        raise Invalid(f"--subscription works only on a broker of this file, which {domain} is not")


async def _domain_of(reader: Reached, named: str | None) -> str:
    joined = await reader.ask(Delegate.domains)
    if not joined:
        raise Invalid(f"{reader.name} is a member of no domain; give --as an agent that has joined one")
    if named in joined or (named is None and len(joined) == 1):
        return named or joined[0]
    raise Invalid(f"name one of the domains of {reader.name} with --domain; {suggest(named or '', joined)}")


async def _as_operator(domain: Domain, name: str | None, options: SubscriptionKeywords, printer: _Printer) -> None:
    for other in await domain.subscriptions(printer.topic) if name else ():
        if other.name == name and other.owner != domain.member:
            raise Forbidden(
                f"the subscription {name} belongs to {other.owner}, who would never get what is printed here; "
                "leave out --subscription, or choose a name of your own"
            )
    async with domain.subscribe(printer.topic, name, **options) as subscription:
        while printer.wanted:
            deliveries = await subscription.receive(printer.wanted)
            async for page in pages(received(deliveries)):
                await printer.print(page)
            for delivery in deliveries:
                await delivery.complete()


def _text_line(item: Received) -> str:
    body = body_for_people(item.message) if item.refusal is None else f"(not opened: {item.refusal})"
    return f"{one_line(item.message.subject) or '-'}\t{one_line(body)}"


def _json_line(item: Received) -> str:
    refusal = {} if item.refusal is None else {"not_opened": item.refusal}
    return msgspec.json.encode({"sender": item.sender, **as_fields(item.message), **refusal}).decode()
