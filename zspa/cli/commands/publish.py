"""`zspa-node publish`."""

import asyncio
import codecs
import os
import select
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from zspa.bus.domain import Publisher
from zspa.bus.message import Message
from zspa.cli.commands.command import with_operator
from zspa.cli.commands.option_types import duration, name_and_value
from zspa.cli.output import json_option, show_json
from zspa.cli.reaching.domains import domain_option, split_topic
from zspa.cli.reaching.operator import Operator
from zspa.cli.terminal import say
from zspa.errors import Error, TooLarge
from zspa.kinds.backlogs import counted

MAX_LINE_BYTES = 256 << 20
_READ_BYTES = 1 << 20


@click.command()
@click.argument("topic")
@click.argument("body", required=False)
@click.option("--subject", default="", help="What receivers select by, such as Order.shop.")
@click.option("--key", help="Messages with one key are handled in order.")
@click.option("--id", "message_id", help="A second message with this id is dropped. Needs BODY.")
@click.option("--content-type", default="", help="Such as application/json.")
@click.option("--property", "properties", type=name_and_value, multiple=True, metavar="NAME=VALUE")
@click.option("--ttl", type=duration, help="It expires after this long, such as 10m.")
@click.option("--delay", type=duration, help="It is delivered only after this long.")
@domain_option
@json_option
@with_operator
async def publish(
    operator: Operator,
    topic: str,
    body: str | None,
    message_id: str | None,
    properties: Sequence[tuple[str, str]],
    delay: float | None,
    domain: str | None,
    as_json: bool,
    **headers: Any,
) -> None:
    """Publish BODY or, without it, each line of standard input that is not empty. Nothing is sealed."""
    if body is None and sys.stdin is None:
        raise click.UsageError("standard input is closed, so give BODY")
    if message_id is not None:
        if body is None:
            raise click.UsageError("--id names one message, so it needs BODY")
        headers["id"] = message_id

    def compose(content: bytes) -> Message:
        due = None if delay is None else datetime.now(UTC) + timedelta(seconds=delay)
        return Message(content, properties=dict(properties), deliver_at=due, **headers)

    domain, topic = split_topic(topic, domain)
    bus = await operator.domain(domain)
    if body is None:
        count = await _publish_lines(bus.publisher(topic), compose)
    else:
        await bus.publish(topic, compose(body.encode()))
        count = 1
    if as_json:
        show_json({"topic": topic, "published": count})
    else:
        say(f"Published {counted(count, 'message')} to {topic}.")


async def _publish_lines(publisher: Publisher, compose: Callable[[bytes], Message]) -> int:
    confirmed = 0
    try:
        async with publisher:
            async for lines in _lines():
                for line in lines:
                    await publisher.send(compose(line))
                await publisher.flush()
                confirmed += len(lines)
    except (Error, asyncio.CancelledError):
        say(f"Stopped after {counted(confirmed, 'confirmed message')}. Some of the next lines may be stored too.")
        raise
    return confirmed


async def _lines() -> AsyncIterator[list[bytes]]:
    """The lines of standard input, as soon as they are there."""
    unended = bytearray()
    mark = codecs.BOM_UTF8
    while True:
        chunk = await _read()
        unended += chunk
        if len(unended) > MAX_LINE_BYTES:
            raise TooLarge("a line of standard input is longer than 256 MiB; each line is one message")
        if not chunk or b"\n" in chunk:
            *lines, rest = (bytes(unended).removeprefix(mark) + (b"" if chunk else b"\n")).split(b"\n")
            unended, mark = bytearray(rest), b""
            yield [body for line in lines if (body := line.removesuffix(b"\r"))]
        if not chunk:
            return


async def _read() -> bytes:
    # The loop cannot watch a regular file, and a thread that waits in read() would keep us from exiting.
    while not (await asyncio.to_thread(select.select, [0], [], [], 0.2))[0]:
        pass
    return os.read(0, _READ_BYTES)
